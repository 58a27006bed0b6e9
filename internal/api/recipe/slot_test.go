package recipe

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestASlotWaitsOnlyForACallThatIsLeaving(t *testing.T) {
	var all slots
	p, done := all.use("l/1")
	errJoined := errors.New("joined") // a failed join leaves the first call as the last to have joined
	retry := func(patience time.Duration, want error, when string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		if err := p.admit(ctx, attempt{}, func() error { return errJoined }); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", when, err, want)
		}
	}
	givenUp, ended := make(chan struct{}), make(chan struct{})
	if err := p.admit(t.Context(), attempt{givenUp, ended}, func() error { return nil }); err != nil {
		t.Fatal(err)
	}
	retry(time.Minute, errJoined, "while the first call waits")
	close(givenUp)
	retry(20*time.Millisecond, context.DeadlineExceeded, "while it leaves")
	close(ended)
	retry(time.Minute, errJoined, "once it has left")
	if done(); len(all.byKey) > 0 {
		t.Error("a slot outlives its calls")
	}
}
