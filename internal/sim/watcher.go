package sim

import (
	"fmt"
	"math"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/sim/model"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/watch"
)

// watcher is a client with one stream. Like clientv3, it resumes its watches elsewhere when its member goes.
type watcher struct {
	*world
	name    string
	caller  model.Caller
	watches []*clientWatch
	lastID  int64
	// sloth is how long it takes to read, and allowance how much it takes at once.
	sloth     time.Duration
	allowance int
	// whole is the largest revision that it gets in one piece, and fragment the size of the pieces of any other.
	whole, fragment int
	// restless has it leave a member for no reason.
	restless bool

	// proc and stream are nil while it is not connected.
	proc   *process
	stream *watch.Stream
	woken  bool
	// unsent is what is left of a batch that is in pieces, and joined the fragments of its first response so far.
	unsent []watch.Response
	joined []byte
}

type clientWatch struct {
	id             int64
	key, end       int
	prevKV, notify bool
	noDelete       bool
	// start is the revision that it last asked for, and next the first that it knows nothing of.
	start, next int64
}

// change is an event, in the model's terms. A delete has no record.
type change struct {
	revision     int64
	key          int
	record, prev model.Record
}

func (w *world) addWatcher() {
	x := &watcher{
		world: w, name: fmt.Sprint("watcher ", len(w.watchers)+1), caller: w.drawCaller(), restless: w.chance(40),
		sloth: pick(w, time.Millisecond, time.Millisecond, 3*heartbeat), allowance: pick(w, 1, 1000, 1<<20),
		whole: pick(w, 0, 300, 1<<20), fragment: pick(w, 1, 1, 200),
	}
	w.watchers = append(w.watchers, x)
	w.after(0, x.act)
}

// act does one thing that a client might, and comes back for more.
func (x *watcher) act() {
	x.after(x.around(3*heartbeat), x.act)
	if x.proc != nil && (x.proc.tainted || x.restless && !x.calm && x.chance(5)) {
		x.lose(x.proc)
	}
	if x.proc == nil {
		x.connect(x.anyNode().proc)
	}
	p := x.proc
	if p == nil || p.paused || len(x.unsent) > 0 {
		return
	}
	p.look(func(view *state.View) {
		switch n := x.rng.IntN(10); {
		case len(x.watches) < 3 && n < 4 && !x.clients.stopped:
			x.add(view, x.drawWatch())
		case len(x.watches) > 0 && n == 4 && !x.calm:
			x.stream.Cancel(view, x.watches[0].id)
			x.watches = x.watches[1:]
		case n < 8:
			x.stream.RequestProgress(view)
		default:
			x.stream.EndInterval(view)
		}
	})
	x.wake()
}

func (x *watcher) drawWatch() *clientWatch {
	cw := &clientWatch{end: model.Keys, prevKV: x.chance(50), notify: x.chance(50), noDelete: x.chance(10)}
	if x.caller.Guest {
		cw.end = model.GuestKeys
	} else if x.chance(50) {
		cw.key, cw.end = x.drawRange()
	}
	known := x.ledger.state.Revision
	cw.next = pick(x.world, 0, pick(x.world, x.ledger.revisions...).number, known+1+x.rng.Int64N(20))
	return cw
}

func (x *watcher) connect(p *process) {
	if p == nil || p.paused || p.tainted || p.status.Applied == 0 || !p.listens() {
		return
	}
	x.notef("%s connects to %v", x.name, p)
	x.proc, x.stream, x.woken = p, p.hub.Open(watch.Limits{Whole: x.whole, Message: math.MaxInt}, x.wake), false
	if x.caller.Guest {
		x.caller.Password = x.ledger.state.GuestPassword
	}
	resumed := x.watches
	x.watches = nil
	x.reachIf(len(resumed) > 0, WatchResumed)
	p.look(func(view *state.View) {
		for _, cw := range resumed {
			x.add(view, cw)
		}
		if len(resumed) == 0 && !x.clients.stopped {
			x.add(view, x.drawWatch())
		}
	})
	x.wake()
}

// moveTo resumes on a member that may be far behind, for which the watches then start in the future.
func (x *watcher) moveTo(p *process) {
	if x.proc != nil {
		x.lose(x.proc)
	}
	x.connect(p)
}

func (x *watcher) lose(p *process) {
	if x.proc == p {
		x.stream.Close()
		x.proc, x.stream, x.unsent, x.joined = nil, nil, nil, nil
	}
}

func (x *watcher) add(view *state.View, cw *clientWatch) {
	x.lastID++
	cw.id, cw.start = x.lastID, cw.next
	request := &pb.WatchCreateRequest{
		WatchId: cw.id, Key: keyOf(cw.key), RangeEnd: endOf(cw.key, cw.end), StartRevision: cw.start,
		PrevKv: cw.prevKV, ProgressNotify: cw.notify, Fragment: true,
	}
	if cw.noDelete {
		request.Filters = append(request.Filters, pb.WatchCreateRequest_NODELETE)
	}
	created := x.stream.Create(view, x.callerOf(x.caller, 0), request)
	x.notef("%s creates %+v at revision %d: %v", x.name, *cw, created.Revision, created.Err)
	if want := x.ledger.stateAt(x.proc.node, view).Check(x.caller, cw.key, cw.end); refusalOf(created.Err) != want {
		x.failf("%s is answered %v, where the model has %q", x.name, created.Err, want)
	}
	if created.Err == nil {
		x.reachIf(cw.start > view.Revision()+1, WatchFromFuture)
		if x.watches = append(x.watches, cw); cw.start == 0 {
			cw.next = created.Revision + 1
		}
	}
}

func (x *watcher) wake() {
	if stream := x.stream; !x.woken {
		x.woken = true
		x.proc.later(x.around(x.sloth), func() {
			if x.stream == stream && !x.proc.tainted {
				x.woken = false
				x.proc.look(x.pull)
			}
		})
	}
}

func (x *watcher) pull(view *state.View) {
	allowance := x.allowance
	if x.calm {
		x.sloth, allowance = time.Millisecond, 1<<20
	}
	if len(x.unsent) > 0 {
		x.pullFragment(view)
		return
	}
	batch, err := x.stream.Next(view, allowance)
	if err == nil && batch.Need > 0 {
		x.take(view, batch.Responses)
		batch, err = x.stream.Next(view, batch.Need)
	}
	if x.proc.metDamage(err) {
		x.lose(x.proc)
		return
	}
	x.must(err)
	if x.take(view, batch.Responses); batch.More {
		x.wake()
	}
}

// pullFragment reads each fragment from the view of the moment, so that anything may happen between two.
func (x *watcher) pullFragment(view *state.View) {
	r := x.unsent[0]
	err := r.Large.Permitted(view)
	if err == nil {
		x.joined, err = r.Large.AppendFragment(view, x.joined, x.fragment)
		if x.proc.metDamage(err) {
			x.lose(x.proc)
			return
		}
	}
	defer x.wake()
	switch {
	case err != nil:
		x.unsent[0] = x.stream.Abandon(view, r.Large, err)
	case !r.Large.Done():
		x.reach(WatchFragmented)
		return
	default:
		var response pb.WatchResponse
		x.must(proto.Unmarshal(x.joined, &response))
		i := slices.IndexFunc(x.watches, func(cw *clientWatch) bool { return cw.id == r.WatchID })
		x.takeEvents(x.watches[i], &response, x.ledger.stateAt(x.proc.node, view))
		x.unsent = x.unsent[1:]
	}
	rest := x.unsent
	x.unsent, x.joined = nil, nil
	x.take(view, rest)
}

// take stops at a response that comes in fragments.
func (x *watcher) take(view *state.View, responses []watch.Response) {
	now := x.ledger.stateAt(x.proc.node, view)
	for n, r := range responses {
		if r.Large != nil {
			x.unsent = responses[n:]
			return
		}
		i := slices.IndexFunc(x.watches, func(cw *clientWatch) bool { return cw.id == r.WatchID })
		switch {
		case r.WatchID == watch.NoID:
			for _, cw := range x.watches {
				x.takeProgress(cw, r.Revision, now)
			}
		case i < 0 && !r.Canceled:
			x.failf("%s hears from watch %d, which has ended", x.name, r.WatchID)
		case i < 0:
		case r.Canceled:
			x.takeCancel(x.watches[i], r, now)
			x.watches = slices.Delete(x.watches, i, i+1)
		case len(r.Events) == 0:
			x.takeProgress(x.watches[i], r.Revision, now)
		default:
			response, err := r.Decode()
			x.must(err)
			x.takeEvents(x.watches[i], response, now)
		}
	}
}

func (x *watcher) takeCancel(cw *clientWatch, r watch.Response, now model.State) {
	x.notef("%s loses watch %d: compacted at %d, %v", x.name, cw.id, r.CompactRevision, r.Err)
	switch {
	case r.Err != nil && refusalOf(r.Err) == now.Check(x.caller, cw.key, cw.end):
		x.reach(WatchForbidden)
		x.reachIf(x.caller.Password == now.GuestPassword && now.LoggedOut[x.caller.Login], WatchLoggedOut)
	case r.Err == nil && cw.next < r.CompactRevision && r.CompactRevision <= now.Compacted:
		x.reach(WatchCompacted)
	default:
		x.failf("%s: watch %+v is cancelled for no good reason: %+v", x.name, *cw, r)
	}
}

func (x *watcher) takeProgress(cw *clientWatch, revision int64, now model.State) {
	x.reach(WatchProgress)
	if revision > now.Revision || revision < cw.start || revision < cw.next-1 {
		x.failf("%s: watch %+v is told of progress to %d, by a member at %d", x.name, *cw, revision, now.Revision)
	}
	if missed := x.owed(cw, revision); len(missed) > 0 {
		x.failf("%s: watch %+v is told of progress to %d, and never got %+v", x.name, *cw, revision, missed)
	}
	cw.next = revision + 1
}

func (x *watcher) takeEvents(cw *clientWatch, response *pb.WatchResponse, now model.State) {
	if refusal := now.Check(x.caller, cw.key, cw.end); refusal != "" {
		x.failf("%s: watch %+v gets events from a state in which it is refused: %s", x.name, *cw, refusal)
	}
	var got []change
	for _, e := range response.GetEvents() {
		c := change{revision: e.GetKv().GetModRevision(), key: keyIn(e.GetKv()), prev: x.recordOf(e.GetPrevKv())}
		if e.GetType() == mvccpb.Event_PUT {
			c.record = x.recordOf(e.GetKv())
		}
		got = append(got, c)
	}
	last := got[len(got)-1].revision
	x.notef("%s gets %d events on watch %d, up to revision %d", x.name, len(got), cw.id, last)
	want := x.owed(cw, min(last, now.Revision))
	if !slices.EqualFunc(got, want, func(got, want change) bool {
		// The previous value goes when its revision is compacted, and only then.
		if got.prev == (model.Record{}) && want.revision <= now.Compacted {
			want.prev = model.Record{}
		}
		return got == want
	}) {
		x.failf("%s: watch %+v gets the wrong events:\n got %+v\nwant %+v", x.name, *cw, got, want)
	}
	cw.next = last + 1
}

// owed returns the events up to a revision that a watch has not had.
func (x *watcher) owed(cw *clientWatch, upTo int64) (changes []change) {
	all := x.ledger.revisions
	for i := max(len(all)-len(x.ledger.revisionsFrom(cw.next)), 1); i < len(all) && all[i].number <= upTo; i++ {
		before, after := &all[i-1].keys, &all[i].keys
		for key := cw.key; key < cw.end; key++ {
			if before[key] == after[key] || cw.noDelete && after[key] == (model.Record{}) {
				continue
			}
			c := change{revision: all[i].number, key: key, record: after[key]}
			if cw.prevKV {
				c.prev = before[key]
			}
			changes = append(changes, c)
		}
	}
	return changes
}

func (x *watcher) caughtUp() bool {
	return !slices.ContainsFunc(x.watches, func(cw *clientWatch) bool { return len(x.owed(cw, x.ledger.state.Revision)) > 0 })
}
