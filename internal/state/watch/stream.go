package watch

import (
	"cmp"
	"container/list"
	"errors"
	"maps"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// Why a watch is refused, besides the errors of package auth.
var (
	ErrNegativeStart = errors.New("the start revision is negative")
	ErrEmptyRange    = errors.New("the range holds no key")
	ErrDuplicateID   = errors.New("the watch ID is in use")
	ErrStreamFull    = errors.New("too many watches: those of one stream may take 128 MiB, at 512 bytes and the keys for each; cancel some, or open another stream")
	ErrMemberFull    = errors.New("too many watches: those of one member may take 512 MiB, at 512 bytes and the keys for each; cancel some, or use another member")
)

// watch is one cursor.
type watch struct {
	span
	id     int64
	caller *command.Caller

	noPut, noDelete, prevKV, fragment, notify bool

	// next is the lowest revision that the watch may still be sent. It never falls. A watch that is not lagging (in
	// etcd, "synced") moves with its stream, and stands at the higher of this and Stream.next.
	next    int64
	lagging bool
	// floor is the lowest revision that a progress notification may carry.
	floor int64
	// compacted is the compaction revision at creation. What it removed stays hidden even while it can still be read.
	compacted int64
	// quiet is true if there was no event since the last interval of progress notifications began.
	quiet bool

	inStream *entry[*watch]
	inHub    *entry[*Stream]

	// The rest is scratch for a pass, in which the first watch of a group stands for all. It is good while grouped is
	// Stream.passes.
	grouped        uint64
	group          int
	hits, response int
}

func (w *watch) bytes() int { return watchBytes + len(w.key) + len(w.end) }

// wants applies the filters.
func (w *watch) wants(c kv.Change) bool {
	return c.Deleted() && !w.noDelete || !c.Deleted() && !w.noPut
}

// ended returns the reply to a watch that has been ended against its client's will.
func (w *watch) ended(view *state.View, why error) Response {
	return Response{WatchID: w.id, Revision: view.Revision(), Canceled: true, Err: why, Key: w.key, End: w.end}
}

// Stream is the watches of one client stream.
type Stream struct {
	hub    *Hub
	wake   func()
	listed *list.Element
	mark   mark // guarded by hub.mu

	watches      map[int64]*watch
	compactedIDs map[int64]bool // compacted watches keep their IDs until the client cancels them, as in etcd
	spans        index[*watch]
	bytes        int
	nextID       int64
	auth         *auth.State // the state in which every watch was last found to be permitted

	next        int64    // where the watches that are not lagging stand
	lagging     []*watch // those that stand below next, longest unserved first
	laggingTurn bool
	passes      uint64
	lastHits    int // the room that the last pass needed, and a little more

	progressAsked, notifyDue bool
	progressAt               int64 // the revision that progress is reported for

	outbox []Response
	limits Limits
}

// Len returns how many watches the stream has.
func (s *Stream) Len() int { return len(s.watches) }

// Create starts a watch and returns the reply, whose Err says why if it was refused.
func (s *Stream) Create(view *state.View, caller *command.Caller, r *pb.WatchCreateRequest) Response {
	key := r.Key
	if len(key) == 0 {
		key = []byte{0}
	}
	if err := s.check(view, caller, key, r); err != nil {
		return Refusal(view, err)
	}
	both := string(key) + string(r.RangeEnd) // one object for the garbage collector
	w := &watch{
		span:      span{both[:len(key)], both[len(key):]},
		id:        r.WatchId,
		caller:    caller,
		noPut:     slices.Contains(r.Filters, pb.WatchCreateRequest_NOPUT),
		noDelete:  slices.Contains(r.Filters, pb.WatchCreateRequest_NODELETE),
		prevKV:    r.PrevKv,
		fragment:  r.Fragment,
		notify:    r.ProgressNotify,
		next:      r.StartRevision,
		floor:     r.StartRevision,
		compacted: view.Compacted(),
		quiet:     true,
	}
	if r.StartRevision == 0 {
		w.next, w.floor = view.Revision()+1, view.Revision()
	}
	if r.WatchId == 0 {
		for s.inUse(s.nextID) {
			s.nextID++
		}
		w.id = s.nextID
	}
	if w.next < view.Compacted() {
		s.outbox = append(s.outbox, s.compacted(view, w))
	} else if err := s.add(view, w); err != nil {
		return Refusal(view, err)
	}
	if r.WatchId == 0 {
		s.nextID++
	}
	return Response{WatchID: w.id, Revision: view.Revision(), Created: true}
}

func (s *Stream) check(view *state.View, caller *command.Caller, key []byte, r *pb.WatchCreateRequest) error {
	if r.StartRevision < 0 {
		return ErrNegativeStart
	}
	if err := view.Auth().MayRead(caller, key, r.RangeEnd); err != nil {
		return err
	}
	if isEmptyRange(key, r.RangeEnd) {
		return ErrEmptyRange
	}
	if r.WatchId == NoID || (r.WatchId != 0 && s.inUse(r.WatchId)) {
		return ErrDuplicateID
	}
	if s.bytes+(len(s.compactedIDs)+1)*watchBytes+len(key)+len(r.RangeEnd) > maxStreamBytes {
		return ErrStreamFull
	}
	return nil
}

func (s *Stream) inUse(id int64) bool { return s.watches[id] != nil || s.compactedIDs[id] }

func (s *Stream) add(view *state.View, w *watch) error {
	if err := s.checkStart(view, w); err != nil {
		return err
	}
	if len(s.watches) == 0 {
		s.next, s.auth = view.Revision()+1, view.Auth()
	}
	s.skipAhead(view)
	var shared *entry[*Stream]
	if n := s.spans.find(w.span); n != nil {
		shared = n.entries[0].value.inHub
	}
	if err := s.hub.add(s, w, view, max(w.next, s.next), shared); err != nil {
		return err
	}
	w.inStream = s.spans.add(w.span, w)
	s.watches[w.id] = w
	s.bytes += w.bytes()
	if w.lagging = w.next < s.next; w.lagging {
		s.lagging = append(s.lagging, w)
	}
	return nil
}

// Cancel ends a watch and returns the reply. An unknown ID gets none.
func (s *Stream) Cancel(view *state.View, id int64) (Response, bool) {
	if !s.inUse(id) {
		return Response{}, false
	}
	delete(s.compactedIDs, id)
	if w := s.watches[id]; w != nil {
		s.remove(w)
		s.pruneLagging()
	}
	return Response{WatchID: id, Revision: view.Revision(), Canceled: true}, true
}

// remove leaves a lagging watch in s.lagging, so that many can be dropped from there at once.
func (s *Stream) remove(w *watch) {
	s.hub.remove(w, len(w.inStream.node.entries) > 1)
	s.spans.remove(w.inStream)
	delete(s.watches, w.id)
	s.bytes -= w.bytes()
}

func (s *Stream) pruneLagging() {
	s.lagging = slices.DeleteFunc(s.lagging, func(w *watch) bool { return s.watches[w.id] != w })
}

// Close ends all the watches, with no reply.
func (s *Stream) Close() {
	for _, w := range s.inOrder() {
		s.remove(w)
	}
	s.hub.close(s)
}

func (s *Stream) inOrder() []*watch {
	return slices.SortedFunc(maps.Values(s.watches), func(a, b *watch) int { return cmp.Compare(a.id, b.id) })
}
