package salvage

import (
	"context"
	"errors"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// applyEntries is how many entries are applied at once.
const applyEntries = 256

// replayFromFounding builds the state from the log alone, if that reaches back to when this member founded the cluster.
// The first state is then only its founder, and a digest proves that the right one was guessed.
func (r *run) replayFromFounding(ctx context.Context) (rebuilt bool, err error) {
	if r.base.Index != 1 || r.origin.GetCause() != command.History_FOUNDED && (r.origin != nil || !r.placed) {
		return false, nil
	}
	id := r.files.Identity()
	for _, self := range []cluster.Member{r.self(), {Name: r.Name, PeerURLs: r.PeerURLs}} {
		for _, urls := range [][]string{self.PeerURLs, slices.Sorted(slices.Values(self.PeerURLs))} {
			for _, incarnation := range []uint64{0, id.Incarnation} { // as with --initial-cluster, and with --join
				founder := cluster.Member{ID: id.MemberID, Name: self.Name, PeerURLs: urls, Incarnation: incarnation}
				if rebuilt, err := r.replayFoundedBy(ctx, founder); rebuilt || err != nil {
					return rebuilt, err
				}
			}
		}
	}
	return false, nil
}

func (r *run) replayFoundedBy(ctx context.Context, founder cluster.Member) (rebuilt bool, err error) {
	store, err := r.files.NewStore()
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	builder := state.NewBuilder(store, r.Storage.State)
	builder.Members = []cluster.Member{founder}
	if err := builder.Finish(); err != nil {
		return false, err
	}
	machine, err := state.Open(store, r.Storage.State)
	if err != nil {
		return false, err
	}
	defer machine.Close()
	if r.origin != nil && r.origin.Start != state.Conceal(standingOf(machine).digest) {
		return false, nil
	}
	through := r.files.Committed()
	if r.placed {
		through = r.at.Index
	}
	var entries []*raftpb.Entry
	var changes int64
	for e, err := range r.files.Entries(r.base.Index) {
		if err != nil {
			return false, err
		}
		if e.GetIndex() > through {
			break
		}
		if entries = append(entries, e); len(entries) == applyEntries || e.GetIndex() == through {
			applied, err := machine.Apply(entries)
			if err = errors.Join(err, ctx.Err()); err != nil {
				return false, err
			}
			entries, changes = nil, changes+int64(applied.Tally.Puts+applied.Tally.Deletes)
		}
	}
	end := standingOf(machine)
	if r.placed && end.digest != r.at.Digest {
		return false, nil
	}
	r.result = Result{Outcome: Exact, Index: through, Revision: end.revision, FromLog: changes}
	return true, store.Flush()
}

type standing struct {
	digest   uint64
	revision int64
}

func standingOf(m *state.Machine) standing {
	view := m.View()
	defer view.Release()
	return standing{view.Digest(), view.Revision()}
}
