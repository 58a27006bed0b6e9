package backup

import (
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
	timeUs int64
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
func marksOf(view *state.View, after uint64, now time.Time) (marks []*format.Mark) {
	steps := timeSteps(view.Journal(), after)
	if len(steps) == 0 {
		return nil
	}
	// What the member was started on, or has forgotten, is one mark with no beginning.
	if first := steps[0]; first.Index > after+1 || first.Index == view.Journal().Steps[0].Index {
		by := now.UnixMicro()
		if i := slices.IndexFunc(steps, func(s step) bool { return s.timeUs != 0 }); i >= 0 {
			by = steps[i].timeUs
		}
		marks, steps = []*format.Mark{markOf(first, 0, by)}, steps[1:]
	}
	// Entries with no time have changed nothing.
	steps = steps[sort.Search(len(steps), func(i int) bool { return steps[i].timeUs != 0 }):]
	for _, group := range groupSteps(steps) {
		last := group[len(group)-1]
		marks = append(marks, markOf(last, group[0].timeUs, last.timeUs))
	}
	return marks
}

func markOf(s step, firstUs, lastUs int64) *format.Mark {
	return &format.Mark{
		TimeMs: (lastUs + 999) / 1000, Revision: s.Revision, Index: s.Index, Digest: state.Conceal(s.Digest), FirstUs: firstUs, LastUs: lastUs,
	}
}

// groupSteps gives each step a group of its own, or else doubles the time that a group may span until maxMarks suffice.
func groupSteps(steps []step) (groups [][]step) {
	for width := int64(0); ; width = max(2*width, 1000) {
		rest := steps
		for groups = groups[:0]; len(rest) > 0 && len(groups) < maxMarks; {
			n := 1
			for n < len(rest) && rest[n].timeUs-rest[0].timeUs < width {
				n++
			}
			groups, rest = append(groups, rest[:n]), rest[n:]
		}
		if len(rest) == 0 {
			return groups
		}
	}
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
