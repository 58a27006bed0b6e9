package member

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startFirstOfTwo starts member 1. Member 2 has no address, and is played by the test.
func startFirstOfTwo(t *testing.T) peerHandler {
	cfg, log := config.Default(), slog.New(slog.DiscardHandler)
	cfg.DataDir, cfg.MemoryBudget = "data", 64<<20
	opts := StorageOptions(cfg, log)
	opts.FS = vfs.NewMem()
	check(t, datadir.Create(opts, datadir.Identity{ClusterID: 1, MemberID: 1, Incarnation: 11}, func(b *state.Builder) error {
		b.Members = []cluster.Member{{ID: 1}, {ID: 2, Name: "two", Incarnation: 22}}
		return nil
	}))
	store, err := datadir.Open(opts)
	check(t, err)
	t.Cleanup(func() { check(t, store.Close()) })
	m, err := Start(Options{Config: cfg, Dir: store, Logger: log, Metrics: prometheus.NewRegistry()})
	check(t, err)
	t.Cleanup(m.Close)
	return peerHandler{m}
}

func TestWhomAMemberAdmits(t *testing.T) {
	h := startFirstOfTwo(t)
	const level = command.MinLevel
	for name, c := range map[string]struct {
		hello admission.Hello
		want  admission.Reason
	}{
		"a member":                     {admission.Hello{MemberID: 2, Incarnation: 22, MinLevel: level, MaxLevel: level}, 0},
		"one that is not listed yet":   {admission.Hello{MemberID: 3, Incarnation: 33, MinLevel: level, MaxLevel: level}, 0},
		"one that has left this level": {admission.Hello{MemberID: 2, Incarnation: 22, MinLevel: level + 1, MaxLevel: level + 1}, 0},
		"one that is below this level": {admission.Hello{MemberID: 2, Incarnation: 22, MaxLevel: level - 1}, admission.WrongLevel},
		"a member with another disk":   {admission.Hello{MemberID: 2, Incarnation: 23, MinLevel: level, MaxLevel: level}, admission.LostDisk},
	} {
		var got admission.Reason
		if refusal := h.Admit(c.hello); refusal != nil {
			got = refusal.Reason
		}
		if got != c.want {
			t.Errorf("%s: the reason for refusal is %d, want %d", name, got, c.want)
		}
	}
}

// Messages arrive on net/http's goroutines, which would swallow the panic and leave Raft running, half way through a step.
func TestABrokenRaftInvariantStopsTheMember(t *testing.T) {
	h := startFirstOfTwo(t)
	one := new(uint64(1))
	h.Raft([]*raftpb.Message{{
		Type: raftpb.MsgApp.Enum(), From: new(uint64(2)), To: one, Term: new(uint64(5)), Index: one, LogTerm: one,
		Entries: []*raftpb.Entry{{Index: one, Term: new(uint64(5))}}, // in place of a committed entry
	}})
	if err := h.Err(); err == nil || !strings.Contains(err.Error(), "conflict with committed entry") {
		t.Errorf("the member's error is %v, want it stopped with Raft's reason", err)
	}
}

type panickingReader struct{}

func (panickingReader) Read([]byte) (int, error) { panic("a bug") }

func TestAPanicWhileStagingDoesNotBlockLaterSnapshots(t *testing.T) {
	h := startFirstOfTwo(t)
	func() {
		defer func() { _ = recover() }() // as net/http does
		_ = h.Snapshot(&raftpb.Message{Type: raftpb.MsgSnap.Enum()}, panickingReader{})
	}()
	if err := h.Snapshot(&raftpb.Message{Type: raftpb.MsgSnap.Enum()}, strings.NewReader("x")); !errors.Is(err, datadir.ErrBadSnapshot) {
		t.Errorf("the next snapshot got %v, want it read", err)
	}
}
