package inspect

import (
	"testing"
	"time"
)

func TestASlowAnswerIsNoSkew(t *testing.T) {
	sent := time.UnixMilli(100_000)
	for read, want := range map[int64]int64{0: 0, 100_000: 0, 101_900: 0, 107_000: 5000, 95_000: -5000} {
		if got := clockAhead(read, sent, sent.Add(2*time.Second)); got != want {
			t.Errorf("a clock read at %d is %d ms ahead, want %d", read, got, want)
		}
	}
}
