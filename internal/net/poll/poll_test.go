package poll

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestRetryReportsEachReasonOnceAndReminds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
		defer cancel()
		var reports []string
		b := Backoff{First: time.Second, Longest: time.Second, Remind: time.Minute, Report: func(w *Waiting) { reports = append(reports, w.Reason) }}
		_, err := Retry(ctx, b, func() (int, error) {
			if reports == nil {
				return 0, WaitFor(nil, "DNS")
			}
			return 0, WaitFor(nil, "a leader")
		})
		if want := []string{"waiting for DNS", "waiting for a leader", "waiting for a leader"}; !slices.Equal(reports, want) {
			t.Errorf("it reported %q, want %q", reports, want)
		}
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "a leader") {
			t.Errorf("it ended with %v", err)
		}
	})
}
