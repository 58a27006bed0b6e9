// Package poll asks many servers at once, and asks again until the answer will do.
package poll

import (
	"context"
	"sync"
	"time"
)

// All asks every target at once, for no longer than timeout. It returns the answers in the targets' order.
func All[T, A any](ctx context.Context, timeout time.Duration, targets []T, ask func(context.Context, T) A) []A {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answers := make([]A, len(targets))
	var asking sync.WaitGroup
	for i, target := range targets {
		asking.Go(func() { answers[i] = ask(ctx, target) })
	}
	asking.Wait()
	return answers
}

// Until calls done, with a pause between calls, until it reports true. It returns ctx's error if that ends first.
func Until(ctx context.Context, pause time.Duration, done func() bool) error {
	for !done() {
		if err := Pause(ctx, pause); err != nil {
			return err
		}
	}
	return nil
}

// Pause waits for a while. It returns ctx's error if that ends first.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
