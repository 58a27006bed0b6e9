package watch

import (
	"container/list"
	"slices"
	"sync"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/kv"
)

const (
	// maxScanned bounds the changes that one step reads, except that a revision is always finished.
	maxScanned = 10_000

	// A watch counts as watchBytes plus its keys against the memory of its stream and of its member.
	watchBytes     = 512
	maxStreamBytes = 128 << 20
	maxHubBytes    = 512 << 20

	// maxTooLarge bounds Hub.tooLarge. The oldest is forgotten first.
	maxTooLarge = 1024
)

// Hub follows the change log for all the streams of a member. It is safe for concurrent use.
type Hub struct {
	mu      sync.Mutex
	spans   index[*Stream] // each distinct span of each stream, once
	streams list.List      // of *Stream, in the order in which they were opened
	watches int
	bytes   int
	seen    int64 // every change up to this revision has been marked on the streams that it concerns
	auth    *auth.State
	// tooLarge has the revisions that have ended a watch with a TooLargeError.
	tooLarge []int64
}

// mark is the revisions that a stream must look at. It is zero if there are none.
type mark struct{ first, last int64 }

// Open returns a stream without watches. The hub calls wake when Next may have something new. It does so under its
// lock, so wake must neither block nor call into this package.
func (h *Hub) Open(limits Limits, wake func()) *Stream {
	s := &Stream{hub: h, limits: limits, wake: wake, watches: map[int64]*watch{}, compactedIDs: map[int64]bool{}}
	h.mu.Lock()
	defer h.mu.Unlock()
	s.listed = h.streams.PushBack(s)
	return s
}

// Idle reports that there is no watch, so that Advance need not be called until one is created.
func (h *Hub) Idle() bool {
	_, watches := h.Count()
	return watches == 0
}

// Count returns how many streams and watches are open.
func (h *Hub) Count() (streams, watches int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.streams.Len(), h.watches
}

// Advance takes one bounded step through the changes that are new in view, and wakes the streams that they concern.
func (h *Hub) Advance(view *state.View) (more bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.spans.empty() {
		return false
	}
	if h.auth != view.Auth() {
		h.auth = view.Auth()
		h.eachStream(func(s *Stream) { s.wake() })
	}
	if oldest := view.OldestChange(); h.seen+1 < oldest {
		h.skipUnread(oldest - 1)
	}
	if h.seen >= view.Revision() {
		return false
	}

	var revision int64
	scanned, reached := 0, view.Revision()
	markStream := func(s *Stream) { h.mark(s, revision, revision) }
	err := view.Changes(h.seen+1, reached, func(c kv.Change) bool {
		if c.Revision() != revision && scanned >= maxScanned {
			reached = revision
			return false
		}
		revision = c.Revision()
		scanned++
		h.spans.match(c.Key(), markStream)
		return true
	})
	if err != nil {
		// Each stream meets the same error, and has a client to report it to.
		h.skipUnread(reached)
	}
	h.seen = reached
	return reached < view.Revision()
}

// skipUnread passes over changes that cannot be read, and so may concern any stream.
func (h *Hub) skipUnread(to int64) {
	h.eachStream(func(s *Stream) { h.mark(s, h.seen+1, to) })
	h.seen = to
}

func (h *Hub) eachStream(fn func(*Stream)) {
	for e := h.streams.Front(); e != nil; e = e.Next() {
		fn(e.Value.(*Stream))
	}
}

// mark wakes a stream only for its first mark: one that is marked already is at work, and will look again.
func (h *Hub) mark(s *Stream, first, last int64) {
	if s.mark == (mark{}) {
		s.mark = mark{first, last}
		s.wake()
		return
	}
	s.mark = mark{min(s.mark.first, first), max(s.mark.last, last)}
}

// pending returns the first and last revisions from next on that s must look at.
// If there are none, last is zero, and first is the lowest revision that the hub has not read.
func (h *Hub) pending(s *Stream, next int64) (first, last int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.mark.last < next {
		s.mark = mark{}
		return max(next, h.seen+1), 0
	}
	return max(next, s.mark.first), s.mark.last
}

// add starts to follow a watch that was created in view, and needs every change from the given revision on.
// Watches of one stream with the same span share an entry: shared is that of such a watch, if there is one.
func (h *Hub) add(s *Stream, w *watch, view *state.View, from int64, shared *entry[*Stream]) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.bytes+w.bytes() > maxHubBytes {
		return ErrMemberFull
	}
	if h.spans.empty() {
		h.seen, h.auth = max(h.seen, view.Revision()), view.Auth()
	}
	h.watches++
	h.bytes += w.bytes()
	if w.inHub = shared; shared == nil {
		w.inHub = h.spans.add(w.span, s)
	}
	if from <= h.seen {
		h.mark(s, from, h.seen)
	}
	return nil
}

// remove forgets a watch, and its entry unless another watch shares that.
func (h *Hub) remove(w *watch, shared bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.watches--
	h.bytes -= w.bytes()
	if !shared {
		h.spans.remove(w.inHub)
	}
}

func (h *Hub) close(s *Stream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.streams.Remove(s.listed)
}

func (h *Hub) noteTooLarge(revision int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Contains(h.tooLarge, revision) {
		h.tooLarge = append(h.tooLarge[max(len(h.tooLarge)+1-maxTooLarge, 0):], revision)
	}
}

func (h *Hub) wasTooLarge(revision int64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Contains(h.tooLarge, revision)
}
