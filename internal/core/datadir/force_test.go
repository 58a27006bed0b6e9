package datadir

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Below command.HistoryLevel the new history is in a file of its own, and from there on in the state too.
func TestPowerCutDuringAForce(t *testing.T) {
	for _, level := range []command.Level{command.HistoryLevel - 1, command.HistoryLevel} {
		t.Run(fmt.Sprint("level ", level), func(t *testing.T) { cutPowerDuringAForce(t, level) })
	}
}

func cutPowerDuringAForce(t *testing.T, level command.Level) {
	const lastRevision = 9
	force, p := Force{ID: 77, Now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}, newPowerCuts()
	s := found(t, options(p.mem))
	advance(t, s, 7)
	setLevel := &command.SetLevel{Level: uint32(level), ConfirmedBy: []uint64{1, 2, 3, 4}}
	_, err := s.Append(appendMessage(applied(s), []*raftpb.Entry{entryOf(8, &command.Command{Op: &command.Command_SetLevel{SetLevel: setLevel}})}))
	must(t, err)
	applyLog(t, s)
	appendUpTo(t, s, 11)
	must(t, s.Close())

	s = open(t, options(p.fs()))
	before := summarize(t, s)
	p.cuts = nil
	p.during("force", func() { must(t, s.Force(force)) }, func(m *moment) { m.acknowledged = 1 })
	want := summarize(t, s)
	if want.Members != 1 || want.Revision != state.RaisedRevision(lastRevision, force.Now) {
		t.Fatalf("with no power cut it gives %+v", want)
	}

	finished := 0
	for i, c := range p.cuts {
		if testing.Short() && i%5 != 0 {
			continue
		}
		s := open(t, options(c.fs))
		found, err := s.FinishForce(force.Now)
		if must(t, err); found {
			finished++
		} else if c.acknowledged == 0 && summarize(t, s) == before {
			must(t, s.Force(force)) // it had not begun
		}
		must(t, s.Abandon())

		s = open(t, options(c.fs))
		again, err := s.FinishForce(force.Now)
		must(t, err)
		_, members, err := s.Raft().InitialState()
		got, h := summarize(t, s), s.History()
		got.Digest = want.Digest // it covers the terms, and each attempt takes a new one
		if must(t, err); again || got != want || !slices.Equal(members.GetVoters(), []uint64{testID.MemberID}) ||
			h.GetStart() != force.ID || h.GetParent().GetRevision() != lastRevision || (h.GetId() != 0) != (level >= command.HistoryLevel) {
			t.Fatalf("cut %d: got %+v with %v in %v, still forcing: %v; want %+v", i, got, members, h, again, want)
		}
		must(t, s.Abandon())
	}
	if finished == 0 {
		t.Error("no cut fell inside the force")
	}
}
