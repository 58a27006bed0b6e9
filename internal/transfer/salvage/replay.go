package salvage

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// pageKeys is how many keys are listed at once.
const pageKeys = 10_000

// replay applies the entries that the rows had yet to take. They were acknowledged, but may now do something else.
type replay struct {
	*run
	machine     *state.Machine
	lost, stale keySet
	// overwritten are the keys that were lost until an entry changed them.
	overwritten []string
	// diverged says that the keys, the revision or the rights may differ from what the entries met the first time.
	diverged bool
	// lacksHistory says that changes which a quota had counted are lost, or left out of rows that are not placed.
	lacksHistory bool
	// blindThrough is the last revision after which a change to any key may be missing.
	blindThrough int64
	unreadable   int
	// pastGap says that entries are lost before the next, which may have been refused for what they did.
	pastGap bool
}

// goOnWithLoss brings the rows to the end of the log, and begins a history there.
func (r *run) goOnWithLoss(ctx context.Context, store *pebblestore.Store, keys *keyspace) (*datadir.Loss, error) {
	if err := r.replayRest(ctx, store, keys); err != nil {
		return nil, err
	}
	r.result.Notes = slices.Concat(r.lostEntries(), r.result.Notes, r.authNotes)
	machine, err := state.Open(store, r.Storage.State)
	if err != nil {
		return nil, err
	}
	defer machine.Close()

	old, now := r.history(), time.Now()
	origin := &command.History{
		Cause: command.History_FORCED, Start: rand.Uint64() | 1, TimeMs: now.UnixMilli(), Raises: true,
		RaisedTo: state.RaisedRevision(r.result.Revision+int64(len(r.result.Lost)), now),
		Parent:   &command.History_Parent{Id: old.GetId(), Start: old.GetStart(), Index: r.last.Index, Revision: r.result.Revision},
	}
	if r.backups != nil {
		origin.Parent.Id, origin.Parent.Lineage = cmp.Or(old.GetId(), r.backups.Last.History.GetId()), r.backups.Last.Lineage
	}
	if err := machine.GoOnAlone(r.files.Identity().MemberID, r.result.Lost, origin); err != nil {
		return nil, err
	}
	r.result.RaisedTo, origin.Raises = origin.RaisedTo, false // or the first leader would raise it again
	var report bytes.Buffer
	r.result.WriteLoss(&report, math.MaxInt)
	return &datadir.Loss{Origin: origin, Report: report.Bytes(), RootPassword: r.rootPassword}, nil
}

func (r *run) replayRest(ctx context.Context, store *pebblestore.Store, keys *keyspace) error {
	machine, err := state.Open(store, r.Storage.State)
	if err != nil {
		return err
	}
	defer machine.Close()
	p := r.newReplay(machine, keys)
	for raw, err := range r.files.Entries(r.at.Index) {
		if err = cmp.Or(err, ctx.Err()); err == nil {
			err = p.apply(raw)
		}
		if err != nil {
			return err
		}
	}
	p.conclude(keys)
	if !r.authInDoubt() {
		return nil
	}
	view := machine.View()
	defer view.Release()
	return r.closeAuth(store, view)
}

func (r *run) newReplay(machine *state.Machine, keys *keyspace) *replay {
	p := &replay{run: r, machine: machine, lost: keySet{}, stale: keySet{}, lacksHistory: !keys.whole() || !r.placed}
	unknown := slices.Concat(keys.unknown, keys.inferred)
	// A missing file leaves no trace before the compaction, nor if it had only the last deletions of a revision.
	if from := max(r.backedUpThrough()+1, firstRevision); r.remains.Unlisted && from <= r.revision {
		unknown, p.blindThrough = append(unknown, Span{from, min(r.compacted, r.revision)}), r.revision
	}
	r.result.Unknown = mergeSpans(unknown)
	for _, s := range r.result.Unknown {
		p.blindThrough = max(p.blindThrough, s.To)
	}
	maps.Copy(p.stale, keys.mayBeLive)
	if keys.anyInferred {
		r.note("Some changes are taken from commands in the log that fit what is left of them. Those are very likely the right ones, " +
			"but a refused command can fit too, so their keys and revisions are listed.")
	}
	view := machine.View()
	defer view.Release()
	for _, a := range r.mayBeSkipped {
		r.endsUnknown = r.endsUnknown || a.opaque()
		p.doubt(view, a.ops, a.lease)
	}
	if r.endsUnknown {
		p.goBlind(r.revision)
		p.pastGap = r.behind || r.lostWithin(0, r.at.Index)
	}
	for key, h := range keys.live.Scan {
		if h.lost {
			p.lost[key] = true
		}
		if h.unsure || h.inferred {
			p.stale[key] = true
		}
		if _, known := view.Lease(h.lease); h.lease != 0 && !known {
			p.diverged = true
		}
	}
	// Backups that meet the log have every lease, and may have every user.
	inferred := r.tables.anyDamaged() && (!r.backupsMeetLog() || r.tables.damaged[pebblestore.Auth] && !r.authIsWhole)
	p.diverged = p.diverged || inferred || p.blindThrough > 0 || len(p.stale) > 0 || r.remains.Unlisted
	return p
}

// goBlind notes that any change may be missing after a revision.
func (p *replay) goBlind(revision int64) {
	p.blindThrough, p.diverged = revision, true
	if unknown := p.result.Unknown; len(unknown) == 0 || unknown[len(unknown)-1].To != 0 {
		p.result.Unknown = append(unknown, Span{From: revision + 1})
	}
}

func (p *replay) apply(raw *raftpb.Entry) error {
	before := p.machine.View()
	defer before.Release()
	if p.lostWithin(before.Index(), raw.GetIndex()) {
		p.goBlind(before.Revision())
		p.pastGap = true
	}
	ring, adapts := before.Keyring(), p.tables.anyDamaged() || p.pastGap
	if p.tables.damaged[pebblestore.Keyring] {
		ring = p.ring
	}
	e, err := decode(raw, ring)
	if err == nil && adapts {
		raw, err = p.adapt(raw, e)
	}
	if err != nil {
		return err
	}
	applied, err := p.machine.Apply([]*raftpb.Entry{raw})
	if err != nil {
		return err
	}
	after := p.machine.View()
	defer after.Release()
	if e.unexplained > 0 && adapts {
		p.unreadable += e.unexplained
		p.goBlind(after.Revision())
	}
	return p.follow(e, applied.Entries[0].Results, before, after)
}

// adapt returns an entry that can be applied to small tables which stand in for the lost ones, and leaves in e the
// commands that it has.
func (p *replay) adapt(raw *raftpb.Entry, e *logged) (*raftpb.Entry, error) {
	damaged := p.tables.damaged
	e.commands = slices.DeleteFunc(e.commands, func(c *command.Command) bool {
		return c.GetEncrypted() != nil || c.GetKeyring() != nil && (damaged[pebblestore.Keyring] || !p.placed || p.pastGap) ||
			c.GetAuth() != nil && damaged[pebblestore.Auth] && (!p.authIsWhole || !changesAuth(c))
	})
	adapted := &raftpb.Entry{Index: raw.Index, Term: raw.Term, Type: raftpb.EntryNormal.Enum()}
	var commands [][]byte
	for _, c := range e.commands {
		// Its token was checked before it was proposed, and names a credential that has a new ID now.
		if caller := c.GetCaller(); damaged[pebblestore.Auth] && caller.GetUser() != "" {
			c.Caller = &command.Caller{Proof: command.Caller_CERTIFICATE, User: caller.User}
		}
		encoded, err := command.Encode(c)
		if err != nil {
			return nil, err
		}
		commands = append(commands, encoded)
	}
	if commands != nil {
		adapted.Data = command.EncodeEntry(e.header, commands)
	}
	return adapted, nil
}

// follow clears the keys that an entry has overwritten, and marks those to which it may have done something else.
func (p *replay) follow(e *logged, results []state.Result, before, after *state.View) error {
	repeated := keySet{}
	var doubted []*command.Command
	endsLease := false
	for i, c := range e.commands {
		depends := results[i].Err != nil || p.pastGap
		for op := range allOps(opsOf(c)) {
			put := op.GetRequestPut()
			if put.GetIgnoreValue() && p.lost[string(put.Key)] {
				repeated[string(put.Key)] = true
			}
			if put != nil && p.quotaMayDiffer(before, put.Key) {
				p.diverged, depends = true, true
			}
			compares := op.GetRequestTxn().GetCompare()
			p.diverged = p.diverged || slices.ContainsFunc(compares, p.readsLostValue)
			depends = depends || len(compares) > 0 || put.GetIgnoreValue() || put.GetIgnoreLease()
		}
		if p.diverged && depends {
			doubted = append(doubted, c)
		}
		endsLease = endsLease || c.GetLeaseRevoke() != nil || c.GetLeaseExpire() != nil
	}
	err := after.Changes(before.Revision()+1, after.Revision(), func(c kv.Change) bool {
		key := string(c.Key())
		if p.lost[key] && !repeated[key] {
			delete(p.lost, key)
			p.overwritten = append(p.overwritten, key)
		}
		if !endsLease {
			delete(p.stale, key)
		} else if p.diverged && modifiedBy(before, c.Key(), p.blindThrough) {
			p.stale[key] = true // it may have left the lease
		}
		return true
	})
	for _, c := range doubted {
		for _, view := range []*state.View{before, after} {
			p.doubt(view, opsOf(c), c.GetLeaseRevoke().GetID())
		}
	}
	return err
}

// allOps yields operations, and those in both branches of the txns among them.
func allOps(ops []*pb.RequestOp) iter.Seq[*pb.RequestOp] {
	return func(yield func(*pb.RequestOp) bool) {
		for pending := slices.Clone(ops); len(pending) > 0 && yield(pending[0]); {
			txn := pending[0].GetRequestTxn()
			pending = append(append(pending[1:], txn.GetSuccess()...), txn.GetFailure()...)
		}
	}
}

func (p *replay) readsLostValue(c *pb.Compare) bool {
	if c.Target != pb.Compare_VALUE || len(c.RangeEnd) == 0 {
		return c.Target == pb.Compare_VALUE && p.lost[string(c.Key)]
	}
	for key := range p.lost {
		if inRange([]byte(key), c.Key, c.RangeEnd) {
			return true
		}
	}
	return false
}

// doubt marks the keys that some operations, or the end of a lease, may change.
func (p *replay) doubt(view *state.View, ops []*pb.RequestOp, lease int64) {
	for op := range allOps(ops) {
		if put := op.GetRequestPut(); put != nil {
			p.stale[string(put.Key)] = true
		}
		if deletion := op.GetRequestDeleteRange(); deletion != nil {
			for _, record := range keysIn(view, deletion.Key, deletion.RangeEnd) {
				p.stale[string(record.Key)] = true
			}
		}
	}
	for key := range view.LeaseKeys(lease) {
		p.stale[string(key)] = true
	}
}

// keysIn returns live keys without their values. That needs no disk, so only a range that is not valid fails.
func keysIn(view *state.View, from, end []byte) []*mvccpb.KeyValue {
	found, _ := view.Range(command.Internal(), &pb.RangeRequest{Key: from, RangeEnd: end, KeysOnly: true})
	return found.GetKvs()
}

// modifiedBy reports whether a key is live, and was last written by a revision.
func modifiedBy(view *state.View, key []byte, revision int64) bool {
	found := keysIn(view, key, nil)
	return len(found) > 0 && found[0].ModRevision <= revision
}

// conclude puts each key into one list of the result.
func (p *replay) conclude(keys *keyspace) {
	view := p.machine.View()
	defer view.Release()
	result, past := &p.result, keySet{}
	for _, key := range p.overwritten {
		keys.lostPast[key] = true
	}
	for from := []byte{0}; ; {
		page, _ := view.Range(command.Internal(), &pb.RangeRequest{Key: from, RangeEnd: []byte{0}, KeysOnly: true, Limit: pageKeys})
		for _, record := range page.GetKvs() {
			key := string(record.Key)
			switch _, known := view.Lease(record.Lease); {
			case record.Lease != 0 && !known:
				p.lost[key] = true
			case record.ModRevision <= p.blindThrough:
				p.stale[key] = true
			case keys.lostPast[key]:
				past[key] = true
			}
			from = append([]byte(key), 0)
		}
		if !page.GetMore() {
			break
		}
	}
	maps.DeleteFunc(p.stale, func(key string, _ bool) bool { return p.lost[key] })
	maps.DeleteFunc(past, func(key string, _ bool) bool { return p.lost[key] || p.stale[key] })
	result.Outcome, result.Index, result.Revision = Lossy, view.Index(), view.Revision()
	result.Lost, result.Stale, result.LostPast = p.lost.sorted(), p.stale.sorted(), past.sorted()
	if p.unreadable > 0 {
		p.note("Commands in the log that are lost with their data key: %d.", p.unreadable)
	}
	if members := len(view.Cluster().Members()); members > 1 {
		p.note("This member becomes the only one of its cluster, which had %d. Add the others again, with empty data directories.", members)
	}
}

func (s keySet) sorted() (keys [][]byte) {
	for _, key := range slices.Sorted(maps.Keys(s)) {
		keys = append(keys, []byte(key))
	}
	return keys
}
