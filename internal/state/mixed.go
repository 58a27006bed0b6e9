package state

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// This file is how a state comes to level 0, and how it leaves.

// Place is where the keys of a state at level 0 stand in etcd's cluster.
type Place struct {
	Index, Term uint64
	Series      cluster.Series
	Members     []cluster.Member
	Removed     []uint64
	Alarms      []*pb.AlarmMember
}

// SetPlace durably completes a store that is empty, or that Builder.FinishKeys has left.
func SetPlace(s *pebblestore.Store, p Place) error {
	if err := p.Series.Check(); err != nil {
		return err
	}
	alarms := make([]cluster.Alarm, len(p.Alarms))
	for i, a := range p.Alarms {
		alarms[i] = cluster.Alarm{Member: a.GetMemberID(), Type: a.GetAlarm()}
	}
	batch := s.NewBatch()
	cluster.Mix(batch, p.Series, p.Members, p.Removed, alarms)
	batch.SetPosition(pebblestore.Position{Index: p.Index, Term: p.Term})
	if err := batch.Commit(); err != nil {
		return err
	}
	return s.Flush()
}

// Place returns where a view at level 0 stands.
func (v *View) Place() Place {
	p := Place{Index: v.Index(), Term: v.Term(), Series: v.cluster.EtcdSeries(), Members: v.cluster.Members(), Removed: v.cluster.RemovedIDs()}
	for _, a := range v.cluster.Alarms() {
		p.Alarms = append(p.Alarms, &pb.AlarmMember{MemberID: a.Member, Alarm: a.Type})
	}
	return p
}

// replacedTables are those that may differ between members at level 0: in salts, in leases' least TTLs and checkpoints,
// and in whatever etcd's bugs have left. HashKV covers the keys.
var replacedTables = []pebblestore.Table{pebblestore.Auth, pebblestore.Cluster, pebblestore.History, pebblestore.Leases}

// rows is a pebblestore.Writer, and a pebblestore.Reader once it is sorted.
type rows []*command.Row

func (r *rows) Set(t pebblestore.Table, key, value []byte) {
	*r = append(*r, &command.Row{Table: uint32(t), Key: key, Value: value})
}

func (r *rows) Delete(pebblestore.Table, []byte) {
	panic("state: a whole table is written without deleting")
}

func (r *rows) Scan(t pebblestore.Table, fn func(key, value []byte) error) error {
	for _, row := range *r {
		if row.GetTable() == uint32(t) {
			if err := fn(row.GetKey(), row.GetValue()); err != nil {
				return err
			}
		}
	}
	return nil
}

// CompleteRaise returns the command that leaves level 0, for the entry right after this view's. Apply never refuses it:
// an etcd member would panic on it all the same.
func (v *View) CompleteRaise(c *command.Command) (*command.Command, error) {
	set := c.GetSetLevel()
	switch level := command.Level(set.GetLevel()); {
	case !v.cluster.Mixed():
		return nil, cluster.ErrLevelChanged
	case level < command.HistoryLevel || level > command.MaxLevel:
		return nil, ErrInvalidCommand
	}
	if err := cmp.Or(v.auth.RequireRoot(c.GetCaller()), v.cluster.CheckLevel(set)); err != nil {
		return nil, err
	}
	var all rows
	v.auth.Rewrite(&all)
	v.cluster.WriteRaised(&all, command.Level(set.GetLevel()), v.Compacted())
	for l := range v.Leases() {
		lease.Write(&all, l)
	}
	slices.SortStableFunc(all, func(a, b *command.Row) int { return cmp.Or(cmp.Compare(a.Table, b.Table), bytes.Compare(a.Key, b.Key)) })
	whole := &command.SetLevel{Level: set.GetLevel(), ConfirmedBy: set.GetConfirmedBy(), Rows: all}
	return &command.Command{Caller: command.Internal(), Op: &command.Command_SetLevel{SetLevel: whole}}, nil
}

// leaveMixedLevel applies the one Entry that a log at level 0 can hold.
func (m *Machine) leaveMixedLevel(e *entry) error {
	all := rows(e.commands[0].GetSetLevel().GetRows())
	if len(e.commands) != 1 || len(all) == 0 {
		return errors.New("a cluster at level 0 has an entry in Quoin's format, which does not leave that level")
	}
	members, errCluster := cluster.Load(&all)
	users, errAuth := auth.Load(&all)
	leases, errLeases := lease.Load(&all)
	if err := errors.Join(errCluster, errAuth, errLeases); err != nil {
		return err
	}
	if members.ConfState().Equivalent(m.cluster.ConfState()) != nil {
		return errors.New("this member's list of members differs from the leader's: remove it, and add it again")
	}
	disk, err := m.store.Snapshot()
	if err != nil {
		return err
	}
	defer disk.Close()
	for _, t := range replacedTables {
		err := disk.Scan(t, func(key, _ []byte) error { m.batch.Delete(t, key); return nil })
		if err == nil {
			err = all.Scan(t, func(key, value []byte) error { m.batch.Set(t, key, value); return nil })
		}
		if err != nil {
			return err
		}
	}
	m.cluster, m.auth, m.leases = members, users, leases
	m.journal = newJournal(m.position, m.keys.Revision(), m.opts.Clock)
	// The digest begins here, from nothing that was this member's own.
	m.batch.TakeDigest()
	m.batch.FoldNumber(e.Header.Origin)
	return e.addResult(nil, nil)
}
