# Load the completion script from the binary, so that it always matches the installed version.
source <(quoin completion bash)
