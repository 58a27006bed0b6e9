package sim

import (
	"errors"
	"slices"
	"strconv"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/policy"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/sim/model"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
)

// Some seeds begin at level 0, where the log is in etcd's format. etcd itself is not simulated, but for the way that it
// proposes. Nor are logins and the comparison of hashes, which are outside the core at that level.

const mixedEvery = 8

// mix turns a configuration into one that begins at level 0, without what needs a higher one.
func (w *world) mix() {
	c := &w.cfg
	c.Series = cluster.OldestSeries + cluster.Series(w.rng.IntN(int(cluster.NewestSeries-cluster.OldestSeries+1)))
	c.Auth, c.Restored, c.Encrypt, c.FoundingLevel, c.Mix = false, false, false, command.MaxLevel, w.drawMix(false)
	c.Faults = slices.DeleteFunc(c.Faults, func(f fault) bool { return f.name == divergence || f.name == changeOfKeys })
	c.Faults = append(c.Faults, fault{name: "etcd's proposal", strike: (*node).proposeAsEtcd})
	if w.chance(60) {
		w.after(w.between(0, c.Duration), w.keepFinalizing)
	}
}

func (w *world) beganMixed() bool { return w.cfg.Series != 0 }

func (w *world) mixed() bool { return w.ledger.level == command.MixedLevel }

// createMixed gives a founder the files that a takeover leaves, and a joiner empty ones.
func (n *node) createMixed(opts datadir.Options) error {
	if !n.founder {
		return datadir.CreateEmptyMixed(opts, n.identity(), n.cfg.Series)
	}
	const keys = "keys"
	if err := n.disk.RemoveAll(keys); err != nil {
		return err
	}
	store, err := pebblestore.Open(n.disk, keys, opts.Store)
	if err != nil {
		return err
	}
	b := state.NewBuilder(store, opts.State)
	if err = n.firstState(b); err == nil {
		err = b.FinishKeys()
	}
	if err == nil {
		err = state.SetPlace(store, state.Place{Index: 1, Term: 1, Series: n.cfg.Series, Members: b.Members})
	}
	if err := errors.Join(err, store.Close()); err != nil {
		return err
	}
	return datadir.CreateMixed(opts, n.identity(), keys, datadir.Log{Previous: raftlog.Position{Index: 1, Term: 1}})
}

// proposeAsEtcd hands a member a put with no term, as from an etcd member that takes it for the leader.
func (n *node) proposeAsEtcd() {
	p, from := n.proc, n.anyNode()
	if p == nil || from == n || !n.mixed() {
		return
	}
	key := n.rng.IntN(model.Keys)
	c := n.clients.ownCall(n.now, model.Request{Kind: model.Put, Key: key, End: key + 1})
	put := n.commandOf(c.request)
	entry, err := etcdlog.Encode(&etcdlog.Request{ID: etcdlog.RequestID(from.id, uint64(c.request.ID)), User: put.GetCaller().GetUser(), Command: put}, n.cfg.Series)
	n.must(err)
	p.later(n.around(n.cfg.Latency), func() {
		c.forwarded = p.status.Leader != p.id
		p.do(func(c *core.Core) {
			c.Step(&raftpb.Message{Type: raftpb.MsgProp.Enum(), From: &from.id, To: &n.id, Entries: []*raftpb.Entry{entry}})
		})
	})
}

// keepFinalizing is `quoin upgrade finalize` through any member, again and again. The operator does not wait for answers.
func (w *world) keepFinalizing() {
	if !w.mixed() || w.calm {
		return
	}
	w.after(w.around(w.cfg.ElectionTimeout/2), w.keepFinalizing)
	if p := w.anyNode().proc; p != nil {
		p.later(0, p.finalize)
	}
}

func (p *process) finalize() {
	var raise *command.SetLevel
	if p.do(func(c *core.Core) { raise = policy.ConfirmLevel(c.ViewCluster()) }); raise != nil && !p.ended {
		p.operator.finalized = true
		p.order(&command.Command{Op: &command.Command_SetLevel{SetLevel: raise}})
	}
}

// commitEtcd takes an entry in etcd's format.
func (l *ledger) commitEtcd(e *raftpb.Entry, outcome *state.Outcome) {
	w := l.w
	r, err := etcdlog.Decode(e, w.cfg.Series)
	if w.must(err); !w.mixed() {
		if w.reach(LateForEtcd); !outcome.Ignored {
			w.failf("entry %d is in etcd's format, and is applied at level %d", e.GetIndex(), l.level)
		}
		return
	}
	c, at := r.Command, raftlog.Position{Index: e.GetIndex(), Term: e.GetTerm()}
	if id, err := strconv.Atoi(r.User); err == nil {
		c.Caller = &command.Caller{AuthRevision: uint64(id)}
		w.reachIf(w.clients.calls[id-1].forwarded, ForwardedForEtcd)
	} else if revoke := c.GetLeaseRevoke(); revoke != nil {
		expired := &command.LeaseRef{Id: revoke.GetID(), GrantIndex: etcdlog.GrantIndex}
		c.Op = &command.Command_LeaseExpire{LeaseExpire: &command.LeaseExpire{Leases: []*command.LeaseRef{expired}}}
	}
	l.commitCommand(at, c, resultOf(outcome, 0))
}

// checkLeaving requires that the first entry which etcd could not read is the one that the operator has asked for.
func (l *ledger) checkLeaving(index uint64, entry *command.Entry, outcome *state.Outcome) {
	if commands := entry.GetCommands(); len(commands) != 1 || commands[0].GetSetLevel() == nil || outcome.Ignored || resultOf(outcome, 0) != nil {
		l.w.failf("entry %d is in Quoin's format, and does not leave level 0: %v", index, entry)
	}
	if !l.w.operator.finalized {
		l.w.failf("entry %d leaves level 0, and nobody asked for that", index)
	}
	l.w.reachIf(l.state.Revision > 1, LeftMixedLevel)
}
