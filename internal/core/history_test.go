package core_test

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

func afterRestore(n *node) {
	n.opts.History = &command.History{Cause: command.History_RESTORED, Raises: true}
}

func (r *rig) restart(n *node) {
	r.kill(n)
	r.start(n)
}

func TestTheFirstLeaderBeginsTheOnlyHistory(t *testing.T) {
	r := newRig(t, 3, func(n *node) { n.opts.History = &command.History{Cause: command.History_FOUNDED} })
	r.run(electionTimeout)
	first := r.view().Cluster().History()
	if first.GetId() == 0 || first.GetRoot() != first.GetId() || first.GetStart() == 0 || first.GetCause() != command.History_FOUNDED ||
		r.view().Revision() != 1 {
		t.Fatalf("the history is %v, at revision %d", first, r.view().Revision())
	}
	r.restart(r.leader())
	r.run(3 * electionTimeout)
	for _, n := range r.nodes {
		if got := n.storage.History().GetId(); got != first.GetId() {
			t.Errorf("member %d has history %x, want %x", n.id, got, first.GetId())
		}
	}
}

func TestARestoredQuorumIsReadyOnlyOnceItHasRaisedItsRevision(t *testing.T) {
	r := newRig(t, 3, afterRestore, func(n *node) { n.absent = n.id == 3 })
	began, n := r.now, r.nodes[0]
	for !n.Status().Ready && r.now.Sub(began) < 5*electionTimeout {
		r.run(heartbeat / 10)
	}
	view := n.ViewCluster().State
	if least := state.RaisedRevision(1, began); !n.Status().Ready || view.Revision() < least || view.Compacted() != view.Revision() {
		t.Errorf("ready: %v, at revision %d, compacted at %d; want %d or more", n.Status().Ready, view.Revision(), view.Compacted(), least)
	}
}

func TestAClusterThatHasServedIsNotRaisedWithItsLevel(t *testing.T) {
	r := newRig(t, 1, afterRestore, func(n *node) { n.cfg.MaxLevel = command.HistoryLevel - 1 })
	r.run(3 * electionTimeout)
	n := r.nodes[0]
	if !n.Status().Ready || r.view().Cluster().History() != nil {
		t.Fatalf("below the level it is ready: %v, with the history %v", n.Status().Ready, r.view().Cluster().History())
	}
	n.cfg.MaxLevel = command.MaxLevel
	r.restart(n)
	r.run(3 * electionTimeout)
	if h := r.view().Cluster().History(); h.GetCause() != command.History_RESTORED || r.view().Revision() != 1 {
		t.Errorf("the history is %v, at revision %d", h, r.view().Revision())
	}
}

// rollBackTwo returns three stopped members, of which the first two have lost a write that all had applied.
func rollBackTwo(t *testing.T) (r *rig, committed uint64) {
	r = newRig(t, 3)
	r.run(electionTimeout)
	earlier := []vfs.FS{r.nodes[0].copyDisk(), r.nodes[1].copyDisk()}
	r.check(r.write(&command.Command{Op: &command.Command_Put{Put: &pb.PutRequest{Key: []byte("acknowledged")}}}))
	r.run(heartbeat)
	committed = r.view().Index()
	for _, n := range r.nodes {
		r.kill(n)
	}
	r.nodes[0].opts.FS, r.nodes[1].opts.FS = earlier[0], earlier[1]
	return r, committed
}

func (r *rig) wantTheWriteKept() {
	r.t.Helper()
	r.run(5 * electionTimeout)
	for _, n := range r.nodes {
		if revision := n.ViewCluster().State.Revision(); revision != 2 || !n.Status().Ready {
			r.t.Errorf("member %d is at revision %d, and ready: %v", n.id, revision, n.Status().Ready)
		}
	}
}

func TestARolledBackQuorumFollowsTheMemberThatIsAhead(t *testing.T) {
	r, _ := rollBackTwo(t)
	for _, n := range r.nodes {
		r.start(n)
	}
	r.wantTheWriteKept()
}

func TestARolledBackQuorumElectsNobodyBehindItsBackups(t *testing.T) {
	r, committed := rollBackTwo(t)
	for _, n := range r.nodes[:2] {
		n.cfg.Committed = committed
		r.start(n)
	}
	if r.run(10 * electionTimeout); r.leader() != nil {
		t.Fatalf("member %d leads without the write", r.leader().id)
	}
	r.start(r.nodes[2])
	r.wantTheWriteKept()
}

func TestMembersThatHaveHeardFromAllFailOverAtOnce(t *testing.T) {
	r := newRig(t, 3)
	for _, n := range r.nodes {
		r.kill(n)
	}
	for _, n := range r.nodes {
		r.start(n)
	}
	if r.run(heartbeat / 2); r.leader() == nil {
		t.Fatal("members that have all started elect nobody")
	}
	r.kill(r.leader())
	if r.run(heartbeat); r.leader() == nil {
		t.Error("the others wait to hear from the dead leader again")
	}
}
