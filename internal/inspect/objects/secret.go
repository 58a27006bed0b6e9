package objects

import (
	"bytes"
	"regexp"
)

var (
	// secretKey matches under the usual --etcd-prefix, and under OpenShift's.
	secretKey  = regexp.MustCompile(`^/(registry|kubernetes\.io)/secrets/[^/]+/[^/]+$`)
	secretKind = regexp.MustCompile(`"kind"\s*:\s*"Secret"`)
)

// HoldsSecret reports whether a value is stored in a Secret's place. It needs no more of the value than its first bytes.
func HoldsSecret(key, value []byte) bool {
	return len(value) > 0 && secretKey.Match(key) || bytes.Contains(key, []byte("/secrets/")) &&
		(bytes.HasPrefix(value, []byte(`{"kind":"Secret","apiVersion":"v1"`)) || isProtobufSecret(value))
}

func isProtobufSecret(value []byte) bool {
	return bytes.Contains(value[:min(len(value), 20)], []byte("\x02v1\x12\x06Secret"))
}

// hideSecrets is a Describer that decodes nothing, so it hides the whole of a value that may have a Secret in it.
func hideSecrets(key, value, _ []byte, showSecrets bool) Description {
	if !showSecrets && (HoldsSecret(key, value) || isProtobufSecret(value) || secretKind.Match(value)) {
		return Description{YAML: "# hidden, as it may hold a Kubernetes Secret\n", Masked: true}
	}
	return Description{}
}
