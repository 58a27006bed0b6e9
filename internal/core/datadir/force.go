package datadir

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// scanBytes bounds the entries that a pass over the log reads at once.
const scanBytes = 16 << 20

// Force is what differs between one forcing of a new cluster and another.
type Force struct {
	// ID is random, and names the new history.
	ID  uint64    `json:"id,string"`
	Now time.Time `json:"-"`
	// Raise has the revision raised even if no voter is dropped.
	Raise bool `json:"raise"`
	// Lineage is that of the last backups of the history that is left, or zero.
	Lineage uint32 `json:"lineage"`
}

// LastIndex returns where the log ends.
func (d *Dir) LastIndex() uint64 {
	_, last := d.log.Bounds()
	return last.Index
}

// SyncedIndex returns where the log ends, or where it did before it lost entries.
func (d *Dir) SyncedIndex() uint64 {
	loss, _ := d.log.Loss()
	return max(loss.After, loss.Last.Index)
}

// FindEntry returns the first entry after an index that the log still has and that matches, or nil.
func (d *Dir) FindEntry(after uint64, match func(*raftpb.Entry) bool) (*raftpb.Entry, error) {
	return findEntry(d.log, after, match)
}

func findEntry(log *raftlog.Log, after uint64, match func(*raftpb.Entry) bool) (*raftpb.Entry, error) {
	base, last := log.Bounds()
	for next := max(after, base.Index) + 1; next <= last.Index; {
		entries, err := log.Entries(next, last.Index+1, scanBytes)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(entries, match); i >= 0 {
			return entries[i], nil
		}
		next += uint64(len(entries))
	}
	return nil, nil
}

// HasPendingMemberChange reports whether the log has a change of members that the state has yet to apply.
func (d *Dir) HasPendingMemberChange() (bool, error) {
	change, err := d.FindEntry(d.current.position().Index, changesMembers)
	return change != nil, err
}

func changesMembers(e *raftpb.Entry) bool { return e.GetType() != raftpb.EntryNormal }

// Force makes a member that is not running the only one of its cluster, for when a quorum is lost for good. Every entry
// in its log takes effect: its commit index may lag behind writes that were acknowledged. The dropped voters may have
// had later ones, so the revision is raised.
func (d *Dir) Force(f Force) error {
	if fence, fenced := d.Fenced(); fenced {
		return fmt.Errorf("this member is fenced (%s), so it cannot found a cluster: run `quoin repair`, use another member, or restore a backup", fence.Reason)
	}
	if d.current.position().Index == 0 {
		return errors.New("this member never received the cluster's state, so it cannot found a cluster: use another member")
	}
	if _, listed := d.members().Member(d.files.id.MemberID); !listed {
		return errRemoved
	}
	if d.members().Mixed() {
		return errMixed
	}
	_, lost := d.log.Loss()
	f.Raise = f.Raise || lost || d.hasOtherVoters()
	intent, err := json.Marshal(f)
	if err != nil {
		return err
	}
	if err := d.files.writeSmall(d.files.path(forcingName), intent); err != nil {
		return err
	}
	_, err = d.FinishForce(f.Now)
	return err
}

var errMixed = errors.New("this member's cluster is at level 0, where only etcd can force a new one: " +
	"run `quoin migrate back` on this member, and start etcd with --force-new-cluster")

var errRemoved = errors.New("this member has been removed from its cluster, so it cannot found one: use another member")

// FinishForce completes a Force that a crash interrupted, and reports whether there was one. Call it at every start:
// half of a Force is a state that no cluster had.
func (d *Dir) FinishForce(now time.Time) (found bool, err error) {
	path, f := d.files.path(forcingName), Force{Now: now}
	intent, err := d.files.readSmall(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err == nil {
		err = json.Unmarshal(intent, &f)
	}
	if _, lost := d.log.Loss(); lost && err == nil {
		err = d.log.AcceptLoss()
	}
	if err == nil {
		err = d.ApplyWholeLog(context.Background())
	}
	if err != nil {
		return true, err
	}
	refusal := errRemoved
	if self, listed := d.members().Member(d.files.id.MemberID); listed {
		refusal = nil
		if err = d.leaveHistory(f); err == nil {
			err = d.dropOthers(self)
		}
	}
	if err == nil {
		err = durable.Remove(d.files.FS, path)
	}
	return true, cmp.Or(err, refusal)
}

func (d *Dir) hasOtherVoters() bool {
	return slices.ContainsFunc(d.members().ConfState().GetVoters(), func(id uint64) bool { return id != d.files.id.MemberID })
}

// leaveHistory records the new history in the origin first, and then brings the state into line with that record.
// Below the level at which a state has a history, nothing else could tell after a crash where the old one ended.
func (d *Dir) leaveHistory(f Force) error {
	view := d.View()
	defer view.Release()
	if d.origin.GetStart() != f.ID {
		old := d.History()
		origin := &command.History{
			Cause: command.History_FORCED, Start: f.ID, TimeMs: f.Now.UnixMilli(),
			Parent: &command.History_Parent{Id: old.GetId(), Start: old.GetStart(), Lineage: f.Lineage, Index: view.Index(), Revision: view.Revision()},
		}
		// Raises stays false here, or the first leader would raise the revision again.
		if f.Raise || d.hasOtherVoters() {
			origin.RaisedTo = state.RaisedRevision(view.Revision(), f.Now)
		}
		if err := d.files.writeOrigin(origin); err != nil {
			return err
		}
		d.origin = origin
	}
	left := d.origin.GetParent()
	if view.Index() > left.GetIndex() || view.Revision() > left.GetRevision() || view.Cluster().History().GetStart() == f.ID {
		return nil
	}
	h := proto.CloneOf(d.origin)
	h.Raises = h.RaisedTo != 0
	return d.current.machine.LeaveHistory(h)
}

func (d *Dir) dropOthers(self cluster.Member) error {
	// A term of its own, so that these entries are never taken for ones that the old cluster wrote.
	term := d.log.HardState().Term + 1
	if self.Learner {
		if err := d.force(term, command.MemberChange_PROMOTE, self.ID); err != nil {
			return err
		}
	}
	for _, m := range d.members().Members() {
		if m.ID != self.ID {
			if err := d.force(term, command.MemberChange_REMOVE, m.ID); err != nil {
				return err
			}
		}
	}
	return d.current.store.Flush()
}

func (d *Dir) members() *cluster.State {
	view := d.View()
	defer view.Release()
	return view.Cluster()
}

// ApplyWholeLog commits and applies every entry of a member that is not running: its commit index can lag behind what
// was acknowledged.
func (d *Dir) ApplyWholeLog(ctx context.Context) error {
	if loss, lost := d.log.Loss(); lost {
		return fmt.Errorf("%w; use another member, or start this one so that it fetches them", &LossError{Dir: d.files.Dir, Loss: loss, Damage: d.log.Damage()})
	}
	last := d.LastIndex()
	if err := d.log.SyncCommit(last); err != nil {
		return err
	}
	for applied := d.current.position().Index; applied < last && ctx.Err() == nil; applied = d.current.position().Index {
		entries, err := d.log.Entries(applied+1, last+1, scanBytes)
		if err != nil {
			return err
		}
		if _, err := d.Apply(entries); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// force commits and applies a membership change with nobody's consent.
func (d *Dir) force(term uint64, kind command.MemberChange_Kind, id uint64) error {
	change, err := command.Encode(&command.Command{
		Caller: command.Internal(),
		Op:     &command.Command_MemberChange{MemberChange: &command.MemberChange{Kind: kind, Id: id}},
	})
	if err != nil {
		return err
	}
	header := command.Header{Level: command.MinLevel, Term: term, Member: d.files.id.MemberID}
	data, err := proto.Marshal(&raftpb.ConfChange{
		Type: raftpb.ConfChangeUpdateNode.Enum(), Context: command.EncodeEntry(header, [][]byte{change}),
	})
	if err != nil {
		return err
	}
	index := d.LastIndex() + 1
	entries := []*raftpb.Entry{{Index: new(index), Term: new(term), Type: raftpb.EntryConfChange.Enum(), Data: data}}
	if _, err := d.log.Append(raftlog.Batch{Hard: &raftlog.HardState{Term: term, Commit: index}, Entries: entries}); err != nil {
		return err
	}
	applied, err := d.Apply(entries)
	if err != nil {
		return err
	}
	for _, result := range applied.Entries[0].Results {
		if result.Err != nil {
			return fmt.Errorf("force a change to member %x: %w", id, result.Err)
		}
	}
	return nil
}
