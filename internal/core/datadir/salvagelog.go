package datadir

import (
	"errors"
	"fmt"
	"iter"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/raftlog"
)

// A salvage sees a damaged log whole: the run that follows the state, an empty entry for each one that is lost, and the
// run with which the log ended.

// Follow chooses the entries that follow a state, or refuses one that the log does not continue.
func (s *Salvage) Follow(at raftlog.Position) error {
	err := s.d.continueLog(s.log, at)
	s.findLost()
	if _, lost := errors.AsType[*LossError](err); lost {
		return nil
	}
	return err
}

// FollowAny is Follow for a state whose position is not known. It reports whether damage may have taken entries from
// before the Bounds.
func (s *Salvage) FollowAny() (cut bool) {
	first := raftlog.Position{Index: 1, Term: 1}
	if base, end := s.log.Bounds(); base.Index > first.Index && s.log.Continue(first) {
		if _, last := s.log.Bounds(); last == first {
			cut = true
			s.log.Continue(end)
		}
	}
	s.findLost()
	return cut
}

func (s *Salvage) findLost() {
	s.lost, s.later = nil, raftlog.Position{}
	loss, lost := s.log.Loss()
	if !lost {
		return
	}
	for _, end := range []raftlog.Position{loss.Last, s.newest} {
		if start, _, found := s.log.Ancestors(end, loss.After, 1); found && start.Index > loss.After {
			s.lost, s.later = []raftlog.Loss{{After: loss.After, Last: start}}, end
			loss.After = end.Index
			break
		}
	}
	if s.later != loss.Last {
		loss.Last.Index = loss.After + loss.Count()
		s.lost = append(s.lost, loss)
	}
}

// Lost returns the entries within the Bounds that were synced and are gone, in order.
func (s *Salvage) Lost() []raftlog.Loss { return s.lost }

// Bounds returns the position before the log's first entry, and that of its last.
func (s *Salvage) Bounds() (base, last raftlog.Position) {
	base, last = s.log.Bounds()
	if len(s.lost) > 0 {
		if last = s.lost[len(s.lost)-1].Last; s.later.Index > last.Index {
			last = s.later
		}
	}
	return base, last
}

// Term returns the term at an index within the Bounds.
func (s *Salvage) Term(index uint64) (uint64, error) {
	if len(s.lost) == 0 || index <= s.lost[0].After {
		return s.log.Term(index)
	}
	entries, err := s.entriesAfter(index - 1)
	if err != nil {
		return 0, err
	}
	return entries[0].GetTerm(), nil
}

// Entries yields the log's entries after an index.
func (s *Salvage) Entries(after uint64) iter.Seq2[*raftpb.Entry, error] {
	return func(yield func(*raftpb.Entry, error) bool) {
		for _, last := s.Bounds(); after < last.Index; {
			entries, err := s.entriesAfter(after)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, e := range entries {
				if !yield(e, nil) {
					return
				}
			}
			after += uint64(len(entries))
		}
	}
}

// entriesAfter returns at least one.
func (s *Salvage) entriesAfter(index uint64) ([]*raftpb.Entry, error) {
	if _, last := s.log.Bounds(); index < last.Index {
		return s.log.Entries(index+1, last.Index+1, scanBytes)
	}
	for _, loss := range s.lost {
		if index >= loss.After && index < loss.Last.Index {
			return []*raftpb.Entry{{Index: new(index + 1), Term: new(loss.Last.Term), Type: raftpb.EntryNormal.Enum()}}, nil
		}
	}
	_, entries, _ := s.log.Ancestors(s.later, index, scanBytes)
	if len(entries) == 0 {
		return nil, fmt.Errorf("entry %d of the Raft log reads differently each time: copy the data directory to a sound disk first", index+1)
	}
	return entries, nil
}
