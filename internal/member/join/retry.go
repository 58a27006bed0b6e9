package join

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// The pause between tries doubles from the first to the longest. Half of it is random, so that two servers which
// spoil each other's attempts fall out of step.
const (
	firstPause   = 50 * time.Millisecond
	longestPause = time.Second
)

// waiting is the error of a try that a later one may get past. It names what is lacking.
type waiting struct {
	what string
	// obstacles say, for each server that was of no help, why.
	obstacles []string
}

func (w *waiting) Error() string { return "waiting for " + w.what }

func waitFor(obstacles []string, format string, args ...any) error {
	return &waiting{what: fmt.Sprintf(format, args...), obstacles: obstacles}
}

// retry calls try until it returns something other than a *waiting. A token on wake cuts a pause short.
func retry[T any](ctx context.Context, s *Service, wake <-chan struct{}, try func() (T, error)) (T, error) {
	var (
		said   string
		saidAt time.Time
	)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		result, err := try()
		w, ok := errors.AsType[*waiting](err)
		if !ok {
			return result, err
		}
		if news := fmt.Sprint(w.what, len(w.obstacles)); ctx.Err() == nil && (news != said || time.Since(saidAt) >= repeatInterval) {
			if len(w.obstacles) > 0 {
				s.log.Info(w.Error(), "obstacles", w.obstacles)
			} else {
				s.log.Info(w.Error())
			}
			said, saidAt = news, time.Now()
		}
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-wake:
		case <-ctx.Done():
			return result, fmt.Errorf("stopped while %w: %w", w, ctx.Err())
		}
	}
}
