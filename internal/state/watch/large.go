package watch

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// Limits are the sizes at which a stream treats a revision differently.
type Limits struct {
	// Whole is the most memory that one revision may take in a batch. Beyond it, each watch is given a Large.
	Whole int
	// Message is the most bytes of events in one message. A watch that takes no fragments ends before a larger revision.
	Message int
}

// TooLargeError ends a watch that takes no fragments, at a revision that no message can hold.
type TooLargeError struct {
	Revision    int64
	Size, Limit int
}

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("the events of revision %d take %d bytes, and one message holds at most %d: watch with fragment or "+
		"without prev_kv, or read the keys again and watch from a later revision", e.Revision, e.Size, e.Limit)
}

// Large is one watch's events of one revision, which are read a piece at a time, from the batch's view or later ones.
//
// Nothing else may be sent on the stream between two fragments, since clientv3 joins whatever follows one. It resumes
// only from a whole response, so a stream that ends between fragments loses and repeats nothing.
type Large struct {
	watch    *watch
	revision int64
	withPrev bool
	// The sub-revisions of the next event and of the last.
	next, last            int64
	size, largest, events int
}

// Size returns the bytes of all the events.
func (l *Large) Size() int { return l.size }

// Events returns how many there are.
func (l *Large) Events() int { return l.events }

// MayFragment reports whether the watch takes fragments.
func (l *Large) MayFragment() bool { return l.watch.fragment }

// Done reports whether every event has been read.
func (l *Large) Done() bool { return l.next > l.last }

// MaxPiece returns the most that AppendEvents or AppendFragment adds at once.
func (l *Large) MaxPiece(limit int) int { return min(l.size, max(limit, l.largest)) + maxScalarBytes }

// Permitted returns why the watch's caller may no longer read its range, if so.
func (l *Large) Permitted(view *state.View) error {
	return view.Auth().MayRead(l.watch.caller, []byte(l.watch.key), []byte(l.watch.end))
}

// AppendEvents appends the next events as fields of a WatchResponse: one, or as many as keep a response below limit.
// It fails with kv.ErrCompacted once the revision is gone, and moves on only if it succeeds. A compaction at this very
// revision takes the previous values away, and the events then come to less than Size.
func (l *Large) AppendEvents(view *state.View, b []byte, limit int) (_ []byte, err error) {
	if l.revision < view.OldestChange() {
		return nil, kv.ErrCompacted
	}
	encoding, start, next := Response{prevFrom: l.revision}, len(b), l.last+1
	failure := view.ChangesWithin(l.revision, l.next, l.last, func(c kv.Change) bool {
		if !l.watch.contains(c.Key()) || !l.watch.wants(c) {
			return true
		}
		if len(b) > start && maxScalarBytes+len(b)-start+l.sizeOf(c) >= limit {
			next = c.Sub()
			return false
		}
		var e Event
		if e, err = (choice{c, l.withPrev}).read(); err == nil {
			b = encoding.appendEvent(b, &e)
		}
		return err == nil
	})
	if err := cmp.Or(failure, err); err != nil {
		return nil, err
	}
	l.next = next
	return b, nil
}

// AppendFragment is AppendEvents, with the flag that says whether more follow.
func (l *Large) AppendFragment(view *state.View, b []byte, limit int) ([]byte, error) {
	b, err := l.AppendEvents(view, b, limit)
	return appendNumber(b, fieldFragment, protowire.EncodeBool(err == nil && !l.Done())), err
}

func (l *Large) sizeOf(c kv.Change) int {
	prev := 0
	if l.withPrev {
		prev = c.PrevSize()
	}
	return bytesFieldSize(eventSize(c.Size(), prev, c.Deleted()))
}

// Abandon ends the watch of a Large that is not Permitted, or has been compacted, and returns the reply that says so.
func (s *Stream) Abandon(view *state.View, l *Large, why error) Response {
	s.remove(l.watch)
	s.pruneLagging()
	if errors.Is(why, kv.ErrCompacted) {
		return s.compacted(view, l.watch)
	}
	return l.watch.ended(view, why)
}

// respondInPieces gives a Large to each watch that has events in the pass's last revision. It reads no value.
func (p *pass) respondInPieces(view *state.View, batch *Batch) error {
	s, first := p.stream, len(batch.Responses)
	byWatch := map[*watch]*Large{}
	err := view.ChangesWithin(p.revision, 0, math.MaxInt64, func(c kv.Change) bool {
		s.spans.match(c.Key(), func(w *watch) {
			if !p.serves(w, c) {
				return
			}
			if byWatch[w] == nil {
				byWatch[w], w.quiet = w.startLarge(c), false
				batch.Responses = append(batch.Responses, Response{WatchID: w.id, Revision: view.Revision(), Large: byWatch[w]})
			}
			byWatch[w].count(c)
		})
		return true
	})
	if err != nil {
		batch.Responses = batch.Responses[:first]
		return err
	}
	for i := first; i < len(batch.Responses); i++ {
		l := batch.Responses[i].Large
		if err := s.checkSize(l); err != nil {
			s.hub.noteTooLarge(l.revision)
			s.remove(l.watch)
			batch.Responses[i] = l.watch.ended(view, err)
		}
	}
	batch.InPieces = true
	return nil
}

func (w *watch) startLarge(first kv.Change) *Large {
	return &Large{watch: w, revision: first.Revision(), withPrev: w.prevKV && first.Revision() > w.compacted, next: first.Sub()}
}

func (l *Large) count(c kv.Change) {
	size := l.sizeOf(c)
	l.last, l.size, l.largest, l.events = c.Sub(), l.size+size, max(l.largest, size), l.events+1
}

func (s *Stream) checkSize(l *Large) error {
	if l == nil || l.MayFragment() || l.size <= s.limits.Message {
		return nil
	}
	return &TooLargeError{l.revision, l.size, s.limits.Message}
}

// checkStart refuses a watch that would end at its first revision, if that has ended another. clientv3 passes on the
// reason of a refusal, and drops that of a cancellation.
func (s *Stream) checkStart(view *state.View, w *watch) error {
	if w.fragment || !s.hub.wasTooLarge(w.next) {
		return nil
	}
	var l *Large
	err := view.ChangesWithin(w.next, 0, math.MaxInt64, func(c kv.Change) bool {
		if w.contains(c.Key()) && w.wants(c) {
			if l == nil {
				l = w.startLarge(c)
			}
			l.count(c)
		}
		return true
	})
	return cmp.Or(err, s.checkSize(l))
}
