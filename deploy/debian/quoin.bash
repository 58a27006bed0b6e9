# The binary has the script, so that the two never differ.
source <(quoin completion bash)
