package member

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// One waiter serves all of these calls, each of which meets what the one before has left of the timer.
func TestEachCallOfAWaiterHasItsOwnTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := new(waiters).get()
		for i, c := range []struct{ idle, timeout, answerAfter time.Duration }{
			{timeout: 10, answerAfter: 1},
			{timeout: 20, answerAfter: 15},
			{timeout: 20},
			{timeout: 50, answerAfter: 1},
			{timeout: 5},
			{timeout: 5, answerAfter: 1},
			{idle: 100, timeout: 7},
			{timeout: 5, answerAfter: 1},
			{answerAfter: 30},
			{timeout: 3},
		} {
			time.Sleep(c.idle)
			began, want, wantErr := time.Now(), c.timeout, context.DeadlineExceeded
			if c.answerAfter > 0 {
				want, wantErr = c.answerAfter, nil
				time.AfterFunc(c.answerAfter, func() { w.readDone(nil) })
			}
			var deadline time.Time
			if c.timeout > 0 {
				deadline = began.Add(c.timeout)
			}
			if _, err := w.receive(t.Context(), deadline); !errors.Is(err, wantErr) || time.Since(began) != want {
				t.Fatalf("call %d ended with %v after %v, want %v after %v", i, err, time.Since(began), wantErr, want)
			}
		}
	})
}
