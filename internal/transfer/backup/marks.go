package backup

import (
	"iter"
	"slices"
	"sort"
	"time"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
)

const (
	// maxMarks keeps a header small. Past it, entries that are close in time share a mark.
	maxMarks = 4096
	// maxMarkSpan is the longest mark that a time may fall into. All of that mark's entries are then included.
	maxMarkSpan = 25 * time.Millisecond
)

// step is a state.Step with the time at which it took effect, which is zero before the first entry that has one.
type step struct {
	state.Step
	TimeUs int64
}

// timeSteps dates the steps after an index. An entry's stamp is coarse, and from another member's clock. But it is all that
// there is for entries from before this member led, which it may have applied long after.
func timeSteps(j state.Journal, after uint64) (steps []step) {
	wanted := len(j.From(after + 1))
	first := len(j.Steps) - wanted
	for first > 0 && first < len(j.Steps) && j.Steps[first].ProposedMs == 0 {
		first-- // one with no stamp has the time of the last that had one
	}
	var at int64
	for _, s := range j.Steps[first:] {
		us := min(s.AppliedUs, (s.ProposedMs+1)*1000)
		if s.Index >= j.TermStart && s.AppliedUs-us > maxMarkSpan.Microseconds() {
			us = s.AppliedUs - maxMarkSpan.Microseconds()
		}
		at = max(at, us)
		steps = append(steps, step{s, at})
	}
	return steps[len(steps)-wanted:]
}

// marksOf says when the entries after an index took effect, as far as the view's member knows.
func marksOf(view *state.View, after uint64, now time.Time) []*format.Mark {
	steps := timeSteps(view.Journal(), after)
	if len(steps) == 0 {
		return nil
	}
	// What the member was started on, or has forgotten, is one mark with no beginning.
	var unknown []*format.Mark
	if first := steps[0]; first.Index > after+1 || first.Index == view.Journal().Steps[0].Index {
		by := now.UnixMicro()
		if i := slices.IndexFunc(steps, func(s step) bool { return s.TimeUs != 0 }); i >= 0 {
			by = steps[i].TimeUs
		}
		unknown, steps = []*format.Mark{markOf(first, 0, by)}, steps[1:]
	}
	// Entries with no time have changed nothing.
	steps = steps[sort.Search(len(steps), func(i int) bool { return steps[i].TimeUs != 0 }):]
	width := int64(0)
	for countMarks(steps, width) > maxMarks {
		width = max(2*width, 1000)
	}
	marks := unknown
	for group := range groups(steps, width) {
		last := group[len(group)-1]
		marks = append(marks, markOf(last, group[0].TimeUs, last.TimeUs))
	}
	return marks
}

func markOf(s step, firstUs, lastUs int64) *format.Mark {
	return &format.Mark{
		TimeMs: (lastUs + 999) / 1000, Revision: s.Revision, Index: s.Index, Digest: state.Conceal(s.Digest), FirstUs: firstUs, LastUs: lastUs,
	}
}

// groups yields runs of steps that each span less than width, and single steps if that is zero.
func groups(steps []step, width int64) iter.Seq[[]step] {
	return func(yield func([]step) bool) {
		for len(steps) > 0 {
			n := 1
			for n < len(steps) && steps[n].TimeUs-steps[0].TimeUs < width {
				n++
			}
			if !yield(steps[:n]) {
				return
			}
			steps = steps[n:]
		}
	}
}

func countMarks(steps []step, width int64) (n int) {
	for range groups(steps, width) {
		n++
	}
	return n
}

// markAt returns the last of a file's marks that a time includes, or nil. If the file cannot tell whether some entries
// came before the time, it returns their mark too.
func markAt(h *format.Header, t time.Time) (reached, unsure *format.Mark) {
	for _, m := range h.Marks {
		switch us := t.UnixMicro(); {
		case m.Index == 0: // from the first release
			if m.TimeMs <= t.UnixMilli() {
				reached = m
			}
		case m.LastUs <= us, m.FirstUs != 0 && m.FirstUs <= us && m.LastUs-m.FirstUs <= maxMarkSpan.Microseconds():
			reached = m
		case m.FirstUs <= us:
			return reached, m
		default:
			return reached, nil
		}
	}
	return reached, nil
}
