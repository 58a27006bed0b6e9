package core_test

import (
	"errors"
	"fmt"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// tightRig is a lone member whose index is full at about forty keys.
type tightRig struct {
	*rig
	tight *node
}

func newTightRig(t *testing.T) tightRig {
	r := tightRig{rig: newRig(t, 1, func(n *node) { n.cfg.QuotaBytes = 0 })}
	r.tight = r.leader()
	r.setLimit(40 * 140)
	return r
}

func (r tightRig) setLimit(limit int64) {
	r.kill(r.tight)
	r.tight.cfg.IndexLimit = limit
	r.start(r.tight)
	r.run(3 * heartbeat)
}

// fill repeats a write until it is refused, and returns how many were taken.
func (r tightRig) fill(write func(i int) *command.Command) int {
	r.t.Helper()
	for i := range 600 {
		r.run(heartbeat)
		err := r.write(write(i))
		if errors.Is(err, state.ErrNoSpace) {
			return i
		}
		r.check(err)
	}
	r.t.Fatal("no write was refused")
	return 0
}

func (r tightRig) compact() {
	r.check(r.write(&command.Command{Op: &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: r.view().Revision()}}}))
	for range 3 {
		_, err := r.tight.storage.Maintain(0)
		r.check(err)
		r.run(heartbeat)
	}
}

func (r *rig) wantAlarm(causes ...command.AlarmChange_Cause) {
	r.t.Helper()
	var got []command.AlarmChange_Cause
	for _, alarm := range r.view().Cluster().Alarms() {
		got = append(got, alarm.Cause)
	}
	if fmt.Sprint(got) != fmt.Sprint(causes) {
		r.t.Fatalf("the alarms are %v, want %v", got, causes)
	}
}

// newKey makes a key that takes about 140 bytes of index.
func newKey(i int) *command.Command {
	return &command.Command{Op: &command.Command_Put{Put: &pb.PutRequest{Key: fmt.Appendf(nil, "k%03d%0120d", i, 0)}}}
}

func TestALoneMembersFullIndexRefusesWritesUntilTheBudgetIsRaised(t *testing.T) {
	for name, write := range map[string]func(int) *command.Command{
		"keys":      newKey,
		"revisions": func(int) *command.Command { return newKey(0) },
		"leases": func(i int) *command.Command {
			return &command.Command{Op: &command.Command_LeaseGrant{LeaseGrant: &pb.LeaseGrantRequest{ID: int64(i + 1), TTL: 600}}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTightRig(t)
			var before []int64
			taken := r.fill(func(i int) *command.Command {
				before = append(before, r.view().IndexBytes())
				return write(i)
			})
			if limit := r.tight.cfg.IndexLimit; before[taken-1] >= limit || before[taken] < limit {
				t.Errorf("a write was taken at %d bytes and refused at %d, with a limit of %d", before[taken-1], before[taken], limit)
			}
			r.setLimit(r.tight.cfg.IndexLimit * 21 / 20)
			r.wantAlarm(command.AlarmChange_MEMORY)
			r.setLimit(r.tight.cfg.IndexLimit * 2)
			r.wantAlarm()
		})
	}
}

func TestCompactionRelievesAFullIndex(t *testing.T) {
	r := newTightRig(t)
	r.fill(func(int) *command.Command { return newKey(0) })
	r.compact()
	r.wantAlarm()
}

func TestTombstonesThatNoCompactionCanReachDoNotKeepTheAlarmUp(t *testing.T) {
	r := newTightRig(t)
	r.fill(newKey)
	r.setLimit(r.tight.cfg.IndexLimit / 4)
	all := &pb.DeleteRangeRequest{Key: []byte("k"), RangeEnd: []byte("l")}
	r.check(r.write(&command.Command{Op: &command.Command_DeleteRange{DeleteRange: all}}))
	r.compact()
	if taken := r.fill(newKey); taken != 1 {
		t.Fatalf("%d writes were taken, want the one that lets a compaction pass the tombstones", taken)
	}
	r.compact()
	r.wantAlarm()
}

func TestOneShortageTakesOverFromTheOther(t *testing.T) {
	r := newTightRig(t)
	r.fill(func(int) *command.Command { return newKey(0) })
	*r.tight.free = 0
	r.compact()
	r.wantAlarm(command.AlarmChange_DISK)
}
