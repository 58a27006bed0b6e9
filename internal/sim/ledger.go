package sim

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/sim/model"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// ledger is the committed log as the members first applied it, and what the model makes of it.
type ledger struct {
	w *world
	// entries is by index, from the first state's 1. revisions has a gap before each that was raised to.
	entries   []committed
	revisions []revision
	state     model.State
	quotas    quotas
	// full says that NOSPACE refused the last put.
	full bool
	// firstCredential stands for the guest's first password.
	firstCredential uint64

	proposedAt map[raftlog.Position]time.Duration
	leaders    map[uint64]uint64
	hashes     map[uint64]scrubResult
	stamps     map[int64]kv.Stamp
	leases     [model.Leases + 1][]leaseLife
	removed    map[uint64]bool
	learners   map[uint64]bool
	level      command.Level
	// origin is what the founders' directories say of their start.
	origin *command.History
	// history is nil until one has begun, and settled is true once the founding has ended without one.
	history *command.History
	settled bool
}

type revision struct {
	number int64
	keys   model.Records
}

type committed struct {
	term, digest uint64
	data         []byte
	after        model.State
	history      *command.History
	quotas       quotas
}

type scrubResult struct{ member, hash uint64 }

// leaseLife is one grant of a lease.
type leaseLife struct {
	grantIndex          uint64
	proposedAt, endedAt time.Duration
	ended, expired      bool
}

func newLedger(w *world) ledger {
	initial := model.Initial(w.cfg.Auth)
	level := command.MinLevel
	if w.beganMixed() {
		level = command.MixedLevel
	}
	return ledger{
		w: w, state: initial, entries: []committed{{}, {term: 1, after: initial}}, revisions: []revision{{number: initial.Revision}},
		proposedAt: map[raftlog.Position]time.Duration{}, leaders: map[uint64]uint64{}, hashes: map[uint64]scrubResult{},
		stamps:  map[int64]kv.Stamp{},
		removed: map[uint64]bool{}, learners: map[uint64]bool{}, level: level,
	}
}

func (l *ledger) lastIndex() uint64 { return uint64(len(l.entries) - 1) }

// revisionsFrom returns the revisions from a number on.
func (l *ledger) revisionsFrom(number int64) []revision {
	i, _ := slices.BinarySearchFunc(l.revisions, number, func(r revision, number int64) int { return cmp.Compare(r.number, number) })
	return l.revisions[i:]
}

func (l *ledger) sawLeader(id, term uint64) {
	if other := l.leaders[term]; other != 0 && other != id {
		l.w.failf("m%d and m%d both lead in term %d", other, id, term)
	}
	l.leaders[term] = id
}

func (l *ledger) sawProposed(batch []*raftpb.Message) {
	for _, m := range batch {
		for _, e := range m.GetEntries() {
			if at := (raftlog.Position{Index: e.GetIndex(), Term: e.GetTerm()}); l.proposedAt[at] == 0 {
				l.proposedAt[at] = l.w.now
			}
		}
	}
}

// sawApplied takes an entry that a member has applied: a new one, or one that must be what it was before.
func (l *ledger) sawApplied(n *node, e *raftpb.Entry, outcome *state.Outcome) {
	switch index := e.GetIndex(); {
	case n.tainted:
	case index == l.lastIndex()+1:
		l.commit(e, outcome)
	case index > l.lastIndex():
		l.w.failf("%v applies entry %d, and nobody has applied %d", n, index, l.lastIndex()+1)
	case l.entries[index].term != e.GetTerm() || !bytes.Equal(l.entries[index].data, e.GetData()):
		l.w.failf("a committed entry is lost: %v applies entry %d of term %d, where one of term %d was applied before",
			n, index, e.GetTerm(), l.entries[index].term)
	case l.entries[index].digest != outcome.Digest:
		l.w.failf("members disagree: %v has digest %x at index %d, and not %x", n, outcome.Digest, index, l.entries[index].digest)
	}
}

func (l *ledger) commit(e *raftpb.Entry, outcome *state.Outcome) {
	if len(e.GetData()) > 0 && etcdlog.Holds(e) {
		l.commitEtcd(e, outcome)
	} else {
		l.commitOwn(e, outcome)
	}
	l.entries = append(l.entries, committed{term: e.GetTerm(), digest: outcome.Digest, data: e.GetData(), after: l.state, history: l.history, quotas: l.quotas})
}

func resultOf(outcome *state.Outcome, command int) error {
	if err := outcome.Results[command].Err; !errors.Is(err, kv.ErrReplyDropped) { // which was applied
		return err
	}
	return nil
}

func (l *ledger) commitOwn(e *raftpb.Entry, outcome *state.Outcome) {
	w, data := l.w, e.GetData()
	if e.GetType() == raftpb.EntryConfChange {
		var change raftpb.ConfChange
		w.must(proto.Unmarshal(data, &change))
		data = change.GetContext()
	}
	var entry command.Entry
	w.must(proto.Unmarshal(data, &entry))
	w.reachIf(outcome.Ignored, IgnoredEntry)
	if len(data) > 0 && w.mixed() {
		l.checkLeaving(e.GetIndex(), &entry, outcome)
	}
	if command.Level(entry.GetLevel()) > l.level {
		w.failf("entry %d is of level %d, in a cluster at level %d", e.GetIndex(), entry.GetLevel(), l.level)
	}
	if !outcome.Ignored {
		at := raftlog.Position{Index: e.GetIndex(), Term: e.GetTerm()}
		for i, c := range entry.GetCommands() {
			before := l.state.Revision
			l.commitCommand(at, c, resultOf(outcome, i))
			l.noteStamps(before, &entry, c)
		}
	}
}

func (l *ledger) commitCommand(at raftlog.Position, c *command.Command, err error) {
	w := l.w
	if command.LevelOf(c) > l.level && !w.mixed() {
		w.failf("entry %d has a command of level %d, in a cluster at level %d", at.Index, command.LevelOf(c), l.level)
	}
	if isAlarm(err) {
		w.checkAlarmHasCause(err)
	}
	if id := requestIDOf(c); id != 0 {
		l.commitCall(at, w.clients.calls[id-1], err)
		return
	}
	if h := c.GetBeginHistory(); h != nil {
		l.commitHistory(at, h, err)
		return
	}
	if err != nil {
		w.notef("entry %d is refused: %v", at.Index, err)
		return
	}
	switch op := c.GetOp().(type) {
	case *command.Command_Compact:
		l.checkAutoCompaction(op.Compact.GetRevision())
		l.commitCall(at, w.clients.ownCall(l.proposedAt[at], model.Request{Kind: model.Compact, Revision: op.Compact.GetRevision()}), nil)
	case *command.Command_LeaseExpire:
		for _, ref := range op.LeaseExpire.GetLeases() {
			if life := l.life(ref.GetId()); !life.ended && life.grantIndex == ref.GetGrantIndex() {
				w.reach(LeaseExpired)
				l.commitCall(at, w.clients.ownCall(l.proposedAt[at], model.Request{Kind: model.Expire, Lease: ref.GetId()}), nil)
			}
		}
	case *command.Command_LeaseCheckpoint:
		w.reach(LeaseCheckpointed)
	case *command.Command_MemberChange:
		w.notef("entry %d changes the members: %v m%d", at.Index, op.MemberChange.GetKind(), op.MemberChange.GetId())
		l.commitMemberChange(op.MemberChange, l.leaders[at.Term])
	case *command.Command_SetLevel:
		w.notef("entry %d sets level %d", at.Index, op.SetLevel.GetLevel())
		if command.Level(op.SetLevel.GetLevel()) < l.level {
			w.failf("the level falls from %d", l.level)
		}
		w.reachIf(!w.calm && w.now > w.cfg.ElectionTimeout && command.Level(op.SetLevel.GetLevel()) > l.level, LevelRaised)
		if command.Level(op.SetLevel.GetLevel()) > l.level && w.hasFault(restart) && w.chance(50) {
			w.after(0, w.anyNode().rollBack) // just too late
		}
		l.level = command.Level(op.SetLevel.GetLevel())
		if l.level >= command.QuotaLevel && w.hasFault(changeOfQuota) { // so that most of the run has one
			w.after(heartbeat, w.anyNode().changeQuota)
		}
		l.settled = l.settled || l.level < command.HistoryLevel
	case *command.Command_Quota:
		l.commitQuota(op.Quota)
	case *command.Command_Keyring:
		w.reachIf(op.Keyring.GetAdd().GetKey().GetId() == 1 && l.state.Revision > 1, EncryptedInService)
		w.reachIf(op.Keyring.GetAdd().GetKey().GetId() > 1, KeyRotated)
		w.reachIf(op.Keyring.GetRemove() != nil, KeyRemoved)
	case *command.Command_Alarm:
		w.notef("entry %d sets %v of m%d to %v", at.Index, op.Alarm.GetType(), op.Alarm.GetMember(), op.Alarm.GetActive())
		if op.Alarm.GetCause() == command.AlarmChange_MEMORY {
			if w.cfg.IndexLimit == 0 {
				w.failf("the index is said to be full, and has no limit")
			}
			w.reachIf(op.Alarm.GetActive(), IndexFull)
			w.reachIf(!op.Alarm.GetActive(), IndexRelieved)
		}
		if op.Alarm.GetActive() && op.Alarm.GetCause() == command.AlarmChange_DISAGREEMENT {
			w.checkAlarmHasCause(state.ErrCorrupt)
		}
	}
}

// checkAutoCompaction holds a compaction that the leader has decided on to the revisions that must be kept.
func (l *ledger) checkAutoCompaction(revision int64) {
	if keep := l.w.cfg.KeepRevisions; l.w.cfg.KeepHistory == 0 {
		if keep == 0 || revision > l.state.Revision-keep {
			l.w.failf("revision %d of %d is compacted, where %d are to be kept", revision, l.state.Revision, keep)
		}
		l.w.reach(RevisionsKept)
	}
}

// checkCompactor holds that NOSPACE refuses the write of Kubernetes' compactor only below the level that admits it.
func (l *ledger) checkCompactor(r model.Request, err error) {
	refused := errors.Is(err, state.ErrNoSpace)
	switch compactor := isCompactors(r) && l.state.Check(r.Caller, 0, 1) == ""; {
	case r.Kind == model.Put:
		l.full = refused
	case compactor && refused && l.level >= command.HistoryLevel:
		l.w.failf("%v is refused: %w", r, err)
	case compactor:
		l.w.reachIf(l.full && err == nil, CompactorAdmitted)
	}
}

func (l *ledger) life(lease int64) *leaseLife { return &l.leases[lease][len(l.leases[lease])-1] }

func (l *ledger) commitCall(at raftlog.Position, c *call, err error) {
	w := l.w
	switch {
	case c.index != 0:
		w.failf("%v is applied twice, at indexes %d and %d", c.request, c.index, at.Index)
	case c.turnedAway:
		w.failf("%v is applied at index %d, though its caller was told that it never would be", c.request, at.Index)
	}
	c.index, c.appliedAt = at.Index, w.now
	l.checkCompactor(c.request, err)
	if isAlarm(err) || errors.Is(err, keyring.ErrKeyRemoved) || l.refusedByQuota(c.request, err) {
		c.due, c.voided = w.replyOf(nil, err), true
		return
	}
	l.state, c.due = l.state.Step(c.request)
	w.notef("entry %d has %v: %v", at.Index, c.request, c.due)
	if refusalOf(err) != c.due.Refusal {
		w.failf("%v was applied with the error %v, where the model has: %v", c.request, err, c.due)
	}
	if l.state.Revision > l.revisions[len(l.revisions)-1].number {
		l.revisions = append(l.revisions, revision{l.state.Revision, l.state.Keys})
	}
	switch r := c.request; {
	case err != nil:
		w.reachIf(c.due.Refusal == model.BadToken, StaleToken)
		w.reachIf(c.due.Refusal == model.BadToken && r.Caller.Password == l.state.GuestPassword && l.state.LoggedOut[r.Caller.Login], LoggedOut)
	case r.Kind == model.Grant:
		life := leaseLife{grantIndex: at.Index, proposedAt: l.proposedAt[at]}
		if w.mixed() {
			life.grantIndex = etcdlog.GrantIndex
		}
		l.leases[r.Lease] = append(l.leases[r.Lease], life)
	case r.Kind == model.Revoke || r.Kind == model.Expire:
		life := l.life(r.Lease)
		life.ended, life.expired, life.endedAt = true, r.Kind == model.Expire, w.now
	}
}

func (l *ledger) commitMemberChange(change *command.MemberChange, leader uint64) {
	w, id := l.w, change.GetId()
	if w.chance(50) { // while only some of the members know of it
		w.after(w.around(w.cfg.Latency), w.strike)
	}
	switch change.GetKind() {
	case command.MemberChange_REMOVE:
		w.reach(MemberRemoved)
		w.reachIf(id == leader, LeaderRemoved)
		l.removed[id] = true
		if left := len(w.voters()); !l.learners[id] && left < minVoters && !slices.Contains(w.operator.doomed, id) {
			w.failf("the autopilot removes m%d, which leaves %d voters", id, left)
		}
	case command.MemberChange_PROMOTE:
		w.reach(MemberPromoted)
		if l.learners[id] = false; !slices.Contains(w.operator.promotable, id) {
			w.failf("m%d is promoted, and nobody asked for that", id)
		}
	default:
		w.reach(MemberAdded)
		l.learners[id] = change.GetKind() == command.MemberChange_ADD_LEARNER
		n := w.addNode(id)
		n.mayLag = true
		n.restartSoon()
	}
}

// stateAt returns what a view must hold.
func (l *ledger) stateAt(n *node, view *state.View) model.State {
	if view.Index() > l.lastIndex() {
		l.w.failf("%v is at index %d, and nobody has applied %d", n, view.Index(), l.lastIndex()+1)
	}
	return l.entries[view.Index()].after
}

// checkState compares all of a member's state with the model's.
func (l *ledger) checkState(n *node, view *state.View) {
	if n.tainted || view.Index() == 0 {
		return
	}
	w, want := l.w, l.stateAt(n, view)
	if first := &l.entries[1]; first.digest == 0 && !w.beganMixed() {
		user, _ := view.Auth().User(guest)
		first.digest, l.firstCredential = view.Digest(), user.CredentialID
	}
	response, err := view.Range(command.Internal(), rangeOf(model.Request{End: model.Keys}))
	if n.metDamage(err) {
		return
	}
	w.must(err)
	got := want
	got.Keys, got.Revision, got.Compacted = w.replyOf(response, nil).Records, view.Revision(), view.Compacted()
	got.AuthEnabled = view.Auth().Enabled()
	for id := range got.Leases {
		_, got.Leases[id] = view.Lease(int64(id))
	}
	if digest := l.entries[view.Index()].digest; got != want || view.Digest() != digest {
		w.failf("%v's state at index %d is wrong:\n got %+v, digest %x\nwant %+v, digest %x", n, view.Index(), got, view.Digest(), want, digest)
	}
	if got, want := view.Cluster().History(), l.entries[view.Index()].history; !proto.Equal(got, want) {
		w.failf("%v's history at index %d is %v, and not %v", n, view.Index(), got, want)
	}
	l.checkStamps(n, view)
	l.checkQuotas(n, view)
}

// checkHash compares the hash of a state with any other at its index.
func (l *ledger) checkHash(n *node, index, hash uint64) {
	switch first, ok := l.hashes[index]; {
	case n.tainted:
	case !ok:
		l.hashes[index] = scrubResult{n.id, hash}
	case first.hash != hash:
		l.w.failf("members disagree: %v hashes index %d to %x, and m%d to %x", n, index, hash, first.member, first.hash)
	default:
		l.w.reachIf(first.member != n.id && !l.w.calm, ScrubsCompared)
	}
}

func (w *world) checkAlarmHasCause(err error) {
	if errors.Is(err, state.ErrNoSpace) && (w.cfg.QuotaBytes > 0 || w.cfg.IndexLimit > 0 || w.operator.ranLowOnDisk) {
		w.reach(NoSpace)
	} else if !errors.Is(err, state.ErrCorrupt) || !w.operator.everDiverged {
		w.failf("an alarm has no cause: %w", err)
	}
}
