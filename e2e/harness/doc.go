// Package harness runs clusters of real Quoin or etcd processes for the
// end-to-end tests.
//
// Everything listens on loopback ports that are reserved against other test
// processes. Whatever a test starts is killed when the test ends, and the tail
// of its output is logged if the test failed; `go test -artifacts` keeps the
// whole of it. A member that panics fails its test.
//
// Functions that take a testing.TB, and methods of values made with one, fail
// that test in place of returning an error. Call them from its goroutine.
//
// These variables change what runs:
//
//	QUOIN_E2E_BIN      a directory of prebuilt programs; those it lacks are built
//	QUOIN_E2E_SERVER   "etcd" runs the tests against etcd, to check the tests
//	QUOIN_E2E_CLIENTS  when set, the tests that need non-Go programs run too
//	QUOIN_E2E_FULL     when set, the slowest tests run too
package harness
