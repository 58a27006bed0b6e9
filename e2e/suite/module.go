//go:build tools

package suite

// The import keeps the suite, and what its tests need, in go.mod.
import _ "go.etcd.io/etcd/tests/v3/common"
