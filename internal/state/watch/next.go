package watch

import (
	"slices"
	"sync"

	"github.com/quoinkv/quoin/internal/state"
)

// Batch is what a stream has to send.
type Batch struct {
	Responses []Response
	// Bytes is the memory that the responses' events hold.
	Bytes int
	// More asks for another call of Next, without waiting to be woken.
	More bool
	// Need is not zero if the allowance cut the batch short. It is the allowance that the next revision takes.
	Need int
	// InPieces says that responses may have a Large.
	InPieces bool
}

// maxSpareResponses bounds the room that Release keeps for another batch.
const maxSpareResponses = 4096

// spareResponses holds *[]Response. They are not kept by their stream, which may never need them again.
var spareResponses sync.Pool

// Release lets a later batch use the memory of the responses. It need not be called.
func (b *Batch) Release() {
	if room := b.Responses; len(room) > 1 && cap(room) <= maxSpareResponses {
		clear(room)
		spareResponses.Put(new(room[:0]))
	}
	b.Responses = nil
}

// reserve makes room for more responses.
func (b *Batch) reserve(responses int) {
	if b.Responses == nil && responses > 1 {
		if room, ok := spareResponses.Get().(*[]Response); ok {
			b.Responses = *room
		}
	}
	b.Responses = slices.Grow(b.Responses, responses)
}

// Next moves the cursors on by one bounded step, and returns what they passed. The events hold at most allowance
// bytes of memory. After an error the stream is of no further use.
func (s *Stream) Next(view *state.View, allowance int) (Batch, error) {
	s.skipAhead(view)
	s.endForbidden(view)
	s.endCompacted(view)
	batch := Batch{Responses: s.outbox}
	s.outbox = nil
	if len(s.watches) == 0 {
		s.progressAsked, s.notifyDue = false, false
		return batch, nil
	}

	// Live and lagging watches take turns, so that neither kind holds up the other.
	var err error
	switch last := s.skipAhead(view); {
	case len(s.lagging) > 0 && (s.laggingTurn || last < s.next):
		err = s.serveLagging(view, allowance, &batch)
		s.laggingTurn = batch.Need > 0 && batch.Bytes == 0
	case last >= s.next:
		s.next, err = s.deliver(view, s.next, min(last, view.Revision()), allowance, &batch)
		s.laggingTurn = batch.Need == 0 || batch.Bytes > 0
	}
	if err != nil {
		return Batch{}, err
	}
	if batch.InPieces { // progress waits for the next batch, since a Large may yet be abandoned
		s.pruneLagging()
		batch.More = true
		return batch, nil
	}
	batch.More = s.skipAhead(view) >= s.next || len(s.lagging) > 0
	s.reportProgress(view, &batch)
	return batch, nil
}

// skipAhead moves the stream past revisions that hold nothing for it, and returns the last that it must look at.
func (s *Stream) skipAhead(view *state.View) int64 {
	first, last := s.hub.pending(s, s.next)
	s.next = min(first, view.Revision()+1)
	return max(last, s.progressAt)
}

// serveLagging serves the watch whose turn it is, and with it every other that the pass comes by.
func (s *Stream) serveLagging(view *state.View, allowance int, batch *Batch) error {
	from := s.lagging[0].next
	next, err := s.deliver(view, from, s.next-1, allowance, batch)
	if err != nil {
		return err
	}
	var served []*watch
	s.lagging = slices.DeleteFunc(s.lagging, func(w *watch) bool {
		if w.next < from || w.next >= next {
			return false
		}
		if w.next, w.lagging = next, next < s.next; w.lagging {
			served = append(served, w)
		}
		return true
	})
	s.lagging = append(s.lagging, served...)
	return nil
}

// position returns the first revision that w has not been served.
func (s *Stream) position(w *watch) int64 {
	if w.lagging {
		return w.next
	}
	return max(w.next, s.next)
}

func (s *Stream) endForbidden(view *state.View) {
	if s.auth == view.Auth() {
		return
	}
	s.auth = view.Auth()
	for _, w := range s.inOrder() {
		if err := s.auth.MayRead(w.caller, []byte(w.key), []byte(w.end)); err != nil {
			s.remove(w)
			s.outbox = append(s.outbox, w.ended(view, err))
		}
	}
	s.pruneLagging()
}

func (s *Stream) endCompacted(view *state.View) {
	oldest := view.OldestChange()
	candidates := s.lagging
	if s.next < oldest {
		candidates = s.inOrder()
	}
	for _, w := range candidates {
		if s.position(w) < oldest {
			s.remove(w)
			s.outbox = append(s.outbox, s.compacted(view, w))
		}
	}
	s.pruneLagging()
	s.next = max(s.next, oldest)
}

func (s *Stream) compacted(view *state.View, w *watch) Response {
	s.compactedIDs[w.id] = true
	return Response{WatchID: w.id, Canceled: true, CompactRevision: view.Compacted()}
}
