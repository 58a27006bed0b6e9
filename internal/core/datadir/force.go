package datadir

import (
	"cmp"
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

// forcedApplyBytes bounds one batch of a Force's replay.
const forcedApplyBytes = 16 << 20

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
func (s *Dir) LastIndex() uint64 {
	_, last := s.log.Bounds()
	return last.Index
}

// HasPendingMemberChange reports whether the log has a change of members that the state has yet to apply.
func (s *Dir) HasPendingMemberChange() (bool, error) {
	for next, last := s.current.position().Index+1, s.LastIndex(); next <= last; {
		entries, err := s.log.Entries(next, last+1, forcedApplyBytes)
		if err != nil || slices.ContainsFunc(entries, changesMembers) {
			return err == nil, err
		}
		next += uint64(len(entries))
	}
	return false, nil
}

func changesMembers(e *raftpb.Entry) bool { return e.GetType() != raftpb.EntryNormal }

// Force makes a member that is not running the only one of its cluster, for when a quorum is lost for good. Every entry
// in its log takes effect: its commit index may lag behind writes that were acknowledged. The dropped voters may have
// had later ones, so the revision is raised.
func (s *Dir) Force(f Force) error {
	if fence, fenced := s.Fenced(); fenced {
		return fmt.Errorf("this member is fenced (%s), so it cannot found a cluster: use another member, or restore a backup", fence.Reason)
	}
	if s.current.position().Index == 0 {
		return errors.New("this member never received the cluster's state, so it cannot found a cluster: use another member")
	}
	if _, listed := s.members().Member(s.dir.id.MemberID); !listed {
		return errRemoved
	}
	f.Raise = f.Raise || s.hasOtherVoters()
	intent, err := json.Marshal(f)
	if err != nil {
		return err
	}
	if err := s.dir.writeSmall(s.dir.path(forcingName), intent); err != nil {
		return err
	}
	_, err = s.FinishForce(f.Now)
	return err
}

var errRemoved = errors.New("this member has been removed from its cluster, so it cannot found one: use another member")

// FinishForce completes a Force that a crash cut short, and reports whether there was one. Call it at every start:
// half of a Force is a state that no cluster had.
func (s *Dir) FinishForce(now time.Time) (found bool, err error) {
	path, f := s.dir.path(forcingName), Force{Now: now}
	intent, err := s.dir.readSmall(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err == nil {
		err = json.Unmarshal(intent, &f)
	}
	if err == nil {
		err = s.applyWholeLog()
	}
	if err != nil {
		return true, err
	}
	refusal := errRemoved
	if self, listed := s.members().Member(s.dir.id.MemberID); listed {
		refusal = nil
		if err = s.leaveHistory(f); err == nil {
			err = s.dropOthers(self)
		}
	}
	if err == nil {
		err = s.dir.FS.Remove(path)
	}
	if err == nil {
		err = durable.SyncDir(s.dir.FS, s.dir.root)
	}
	return true, cmp.Or(err, refusal)
}

func (s *Dir) hasOtherVoters() bool {
	return slices.ContainsFunc(s.members().ConfState().GetVoters(), func(id uint64) bool { return id != s.dir.id.MemberID })
}

// leaveHistory records the new history in the origin first, and then brings the state into line with that record.
// Below the level at which a state has a history, nothing else could tell after a crash where the old one ended.
func (s *Dir) leaveHistory(f Force) error {
	view := s.View()
	defer view.Release()
	if s.origin.GetStart() != f.ID {
		old := s.History()
		origin := &command.History{
			Cause: command.History_FORCED, Start: f.ID, TimeMs: f.Now.UnixMilli(),
			Parent: &command.History_Parent{Id: old.GetId(), Start: old.GetStart(), Lineage: f.Lineage, Index: view.Index(), Revision: view.Revision()},
		}
		// Raises stays false here, or the first leader would raise the revision again.
		if f.Raise || s.hasOtherVoters() {
			origin.RaisedTo = state.RaisedRevision(view.Revision(), f.Now)
		}
		if err := s.dir.writeOrigin(origin); err != nil {
			return err
		}
		s.origin = origin
	}
	left := s.origin.GetParent()
	if view.Index() > left.GetIndex() || view.Revision() > left.GetRevision() || view.Cluster().History().GetStart() == f.ID {
		return nil
	}
	h := proto.CloneOf(s.origin)
	h.Raises = h.RaisedTo != 0
	return s.current.machine.LeaveHistory(h)
}

func (s *Dir) dropOthers(self cluster.Member) error {
	// A term of its own, so that these entries are never taken for ones that the old cluster wrote.
	term := s.log.HardState().Term + 1
	if self.Learner {
		if err := s.force(term, command.MemberChange_PROMOTE, self.ID); err != nil {
			return err
		}
	}
	for _, m := range s.members().Members() {
		if m.ID != self.ID {
			if err := s.force(term, command.MemberChange_REMOVE, m.ID); err != nil {
				return err
			}
		}
	}
	return s.current.store.Flush()
}

func (s *Dir) members() *cluster.State {
	view := s.View()
	defer view.Release()
	return view.Cluster()
}

func (s *Dir) applyWholeLog() error {
	_, last := s.log.Bounds()
	if err := s.log.SyncCommit(last.Index); err != nil {
		return err
	}
	for applied := s.current.position().Index; applied < last.Index; applied = s.current.position().Index {
		entries, err := s.log.Entries(applied+1, last.Index+1, forcedApplyBytes)
		if err != nil {
			return err
		}
		if _, err := s.Apply(entries); err != nil {
			return err
		}
	}
	return nil
}

// force commits and applies a membership change with nobody's consent.
func (s *Dir) force(term uint64, kind command.MemberChange_Kind, id uint64) error {
	change, err := command.Encode(&command.Command{
		Caller: command.Internal(),
		Op:     &command.Command_MemberChange{MemberChange: &command.MemberChange{Kind: kind, Id: id}},
	})
	if err != nil {
		return err
	}
	header := command.Header{Level: command.MinLevel, Term: term, Member: s.dir.id.MemberID}
	data, err := proto.Marshal(&raftpb.ConfChange{
		Type: raftpb.ConfChangeUpdateNode.Enum(), Context: command.EncodeEntry(header, [][]byte{change}),
	})
	if err != nil {
		return err
	}
	_, last := s.log.Bounds()
	entries := []*raftpb.Entry{{Index: new(last.Index + 1), Term: new(term), Type: raftpb.EntryConfChange.Enum(), Data: data}}
	if _, err := s.log.Append(raftlog.Batch{Hard: &raftlog.HardState{Term: term, Commit: last.Index + 1}, Entries: entries}); err != nil {
		return err
	}
	applied, err := s.Apply(entries)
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
