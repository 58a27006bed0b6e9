package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/command"
	"github.com/quoinkv/quoin/internal/durable"
	"github.com/quoinkv/quoin/internal/raftlog"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

// Repair gives a stopped member the state in a snapshot, and lifts its fence. The member keeps its vote, and every
// entry that the snapshot does not cover. The old state, which need not be readable, is moved to keptAt, which is
// empty if there was none.
func Repair(opts Options, snapshot io.Reader) (keptAt string, err error) {
	d, err := openDirectory(opts, false)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, d.lock.Close()) }()
	log, err := d.openLog()
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	h, err := d.readSnapshotHeader(snapshot)
	if err != nil {
		return "", err
	}
	if base, _ := log.Bounds(); h.at.Index < base.Index {
		return "", fmt.Errorf("%w: it ends at index %d, and this member's log starts only at %d; take one from a member that is up to date",
			ErrBadSnapshot, h.at.Index, base.Index+1)
	}
	if h.at.Index <= log.HardState().Commit && !log.Holds(h.at) {
		return "", fmt.Errorf("%w: its last entry, %d of term %d, is not the one that this member committed; %s",
			ErrBadSnapshot, h.at.Index, h.at.Term, replaceAdvice)
	}
	if err := log.Resume(); err != nil {
		return "", err
	}
	return d.replaceState(log, h, snapshot)
}

func (d *directory) replaceState(log *raftlog.Log, h snapshotHeader, rows io.Reader) (keptAt string, err error) {
	old := log.Generation()
	last, err := d.lastGeneration(old)
	if err != nil {
		return "", err
	}
	if err := d.sweep(old); err != nil {
		return "", err
	}
	fresh, err := d.receive(last+1, h, rows)
	if err != nil {
		return "", err
	}
	if err := fresh.close(); err != nil {
		return "", err
	}
	if err := d.keepState(old); err == nil {
		keptAt = d.keptPath(old)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if err := swap(log, fresh.generation, h.at); err != nil {
		return "", err
	}
	if err := d.sweep(fresh.generation); err != nil {
		return "", err
	}
	// Last, so that no crash leaves the old state in use without its fence.
	if err := d.FS.Remove(d.path(fenceName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	return keptAt, durable.SyncDir(d.FS, d.root)
}

// forcedApplyBytes bounds one batch of ForceNewCluster's replay.
const forcedApplyBytes = 16 << 20

// ForceNewCluster makes a stopped member the only one of its cluster, for when a quorum is lost for good. Every entry
// in its log takes effect: its commit index may lag behind writes that were acknowledged.
func ForceNewCluster(opts Options) (err error) {
	s, err := Open(opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if fence, fenced := s.Fenced(); fenced {
		return fmt.Errorf("this member is fenced (%s), so it cannot found a cluster: use another member, or restore a backup", fence.Reason)
	}
	if s.current.position().Index == 0 {
		return errors.New("this member never received the cluster's state, so it cannot found a cluster: use another member")
	}
	if err := s.applyWholeLog(); err != nil {
		return err
	}
	members, id := s.members(), s.dir.id.MemberID
	self, ok := members.Member(id)
	if !ok {
		return errors.New("this member has been removed from its cluster, so it cannot found one: use another member")
	}
	// A term of its own, so that these entries are never taken for ones that the old cluster wrote.
	term := s.log.HardState().Term + 1
	if self.Learner {
		if err := s.force(term, command.MemberChange_PROMOTE, id); err != nil {
			return err
		}
	}
	for _, m := range members.Members() {
		if m.ID != id {
			if err := s.force(term, command.MemberChange_REMOVE, m.ID); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Storage) members() *cluster.State {
	view := s.View()
	defer view.Release()
	return view.Cluster()
}

func (s *Storage) applyWholeLog() error {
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
func (s *Storage) force(term uint64, kind command.MemberChange_Kind, id uint64) error {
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
