package backup

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/backup/format"
)

const (
	// markSpacing is how finely a time can be turned into a revision.
	markSpacing = 25 * time.Millisecond
	maxMarks    = 16_384
)

// timeline remembers when this member saw each revision. The state has no clock, so nothing else knows. Followers
// keep one too, for the changes that a leader dies without having shipped.
type timeline struct {
	mu    sync.Mutex
	marks []*format.Mark
}

// run also tells of each compaction on compactions, without waiting.
func (t *timeline) run(ctx context.Context, m Member, compactions chan<- struct{}) {
	var compacted int64
	for {
		changed := m.Changed()
		view := m.View()
		t.add(&format.Mark{Revision: view.Revision(), TimeMs: nowMs()})
		if view.Compacted() > compacted {
			compacted = view.Compacted()
			select {
			case compactions <- struct{}{}:
			default:
			}
		}
		view.Release()
		if !sleep(ctx, markSpacing) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (t *timeline) add(mark *format.Mark) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := len(t.marks); n > 0 && t.marks[n-1].Revision >= mark.Revision {
		return
	}
	if len(t.marks) == maxMarks {
		// Thinning out, unlike dropping the oldest, keeps some marks from all of a long outage of the target.
		for i := range maxMarks / 2 {
			t.marks[i] = t.marks[2*i+1]
		}
		t.marks = t.marks[:maxMarks/2]
	}
	t.marks = append(t.marks, mark)
}

// between forgets the marks up to from, and returns those up to to.
func (t *timeline) between(from, to int64) []*format.Mark {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.marks = slices.DeleteFunc(t.marks, func(m *format.Mark) bool { return m.Revision <= from })
	return slices.DeleteFunc(slices.Clone(t.marks), func(m *format.Mark) bool { return m.Revision > to })
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
