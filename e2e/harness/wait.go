package harness

import (
	"context"
	"testing"
	"time"
)

// Patience bounds every wait for something that ought to happen. It is long
// because it only ever delays a failure, and test machines are busy.
const Patience = 90 * time.Second

const pollInterval = 50 * time.Millisecond

// Context returns a context that ends with the test, or after Patience.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually calls check until it returns nil, and fails the test with its
// last error after Patience. Each call gets a few seconds.
func Eventually(t testing.TB, what string, check func(ctx context.Context) error) {
	t.Helper()
	const attemptTimeout = 5 * time.Second
	deadline := time.Now().Add(Patience)
	for {
		ctx, cancel := context.WithTimeout(t.Context(), attemptTimeout)
		err := check(ctx)
		cancel()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", Patience, what, err)
		}
		time.Sleep(pollInterval)
	}
}

// Check fails the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
