package poll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// Waiting is the error of a try that a later one may get past.
type Waiting struct {
	Reason string
	// Failures say, for each server that was of no help, why.
	Failures []string
	// Stuck means that it will not pass without the operator.
	Stuck bool
}

func (w *Waiting) Error() string { return w.Reason }

// WaitFor returns a *Waiting that names what is lacking.
func WaitFor(failures []string, format string, args ...any) error {
	return &Waiting{Reason: "waiting for " + fmt.Sprintf(format, args...), Failures: failures}
}

// Backoff paces a Retry.
type Backoff struct {
	// The pause doubles from First to Longest. Half of it is random, so that two servers which spoil each other's
	// tries fall out of step. A token on Wake ends it early.
	First, Longest time.Duration
	Wake           <-chan struct{}
	// Report is told of each new reason to wait, and of a lasting one again after Remind.
	Report func(*Waiting)
	Remind time.Duration
}

// Retry calls try until it returns something other than a *Waiting, or ctx ends.
func Retry[T any](ctx context.Context, b Backoff, try func() (T, error)) (T, error) {
	var reported *Waiting
	var reportedAt time.Time
	for pause := b.First; ; pause = min(2*pause, b.Longest) {
		result, err := try()
		w, waiting := errors.AsType[*Waiting](err)
		if !waiting {
			return result, err
		}
		isNew := reported == nil || w.Reason != reported.Reason || len(w.Failures) != len(reported.Failures)
		// A try that ctx has interrupted gives no true reason.
		if ctx.Err() == nil && (isNew || time.Since(reportedAt) >= b.Remind) {
			b.Report(w)
			reported, reportedAt = w, time.Now()
		}
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-b.Wake:
		case <-ctx.Done():
			return result, fmt.Errorf("%w: %v", ctx.Err(), cmp.Or(reported, w).Reason)
		}
	}
}
