package policy

import (
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/core/upkeep"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

func TestReencryptingWaitsOnlyForMuchGarbageInItsWay(t *testing.T) {
	file, err := keyring.ParseKeyFile(keyring.FormatKey([keyring.KeyBytes]byte{1}))
	if err != nil {
		t.Fatal(err)
	}
	p := newPanel(t, "v", func(opts *state.Options) { opts.KeyFile = file })
	policy := &Keyring{Random: rand.NewChaCha8([32]byte{}), StepBytes: 1000}
	write := func(prefix string, keys int) {
		for i := range keys {
			p.apply(&command.Command{Op: &command.Command_Put{Put: &pb.PutRequest{Key: fmt.Append(nil, prefix, i), Value: make([]byte, 1000)}}})
		}
	}
	var compacted int64
	compact := func() {
		p.look(func(v *roster.View) { compacted = v.State.Revision() })
		p.apply(&command.Command{Op: &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: compacted}}})
	}
	step := func(when string) {
		t.Helper()
		decided, _ := p.run(policy, time.Second)
		if decided.GetKeyring() == nil {
			t.Fatalf("%s: no step", when)
		}
		if reencrypt := decided.GetKeyring().GetReencrypt(); reencrypt != nil && reencrypt.Compacted != compacted {
			t.Fatalf("%s: the step names compaction %d, not %d", when, reencrypt.Compacted, compacted)
		}
		p.apply(decided)
	}
	p.apply(&command.Command{Op: &command.Command_SetLevel{SetLevel: &command.SetLevel{Level: 2, ConfirmedBy: []uint64{1}}}})
	p.start(1, 2)
	write("old", 30)
	write("kept", 30)
	step("declaring")
	step("the first key")

	write("new", 30)
	write("new", 30)
	compact()
	step("with garbage that is newer than the pass")
	write("old", 3)
	compact()
	step("with little garbage")

	write("old", 30)
	compact()
	p.wantNothing(policy, time.Second)
	for more := true; more; {
		more, err = p.machine.Collect()
		p.must(err)
	}
	step("after the collection")
}

// The log that was closed for the earlier round ends before entries under the old key.
func TestAPurgeBeginsAgainAfterARotation(t *testing.T) {
	file, err := keyring.ParseKeyFile(keyring.FormatKey([keyring.KeyBytes]byte{1}))
	p := newPanel(t, "v", func(opts *state.Options) { opts.KeyFile = file })
	p.must(err)
	p.apply(&command.Command{Op: &command.Command_SetLevel{SetLevel: &command.SetLevel{Level: 2, ConfirmedBy: []uint64{1}}}})
	p.start(1, 2)
	keys := &Keyring{Random: rand.NewChaCha8([32]byte{})}
	var logged bytes.Buffer
	purge := &upkeep.Purge{Self: new(roster.Self), Tasks: new(task.Queue), Log: slog.New(slog.NewTextHandler(&logged, nil))}
	step := func() {
		for decided, _ := p.run(keys, time.Second); decided != nil; decided, _ = p.run(keys, time.Second) {
			p.apply(decided)
		}
		p.look(func(v *roster.View) {
			*purge.Self, *purge.Tasks = v.Self, nil
			purge.Step(v)
			p.must((*purge.Tasks)[0].(*task.Func).Done(nil))
		})
	}
	step()
	var rotation *command.KeyringChange
	p.look(func(v *roster.View) { rotation, err = v.State.Keyring().Addition([keyring.KeyBytes]byte{9}, nil) })
	p.must(err)
	p.apply(&command.Command{Op: &command.Command_Keyring{Keyring: rotation}})
	if step(); logged.Len() > 0 {
		t.Fatalf("the new round has only begun, and the log says: %s", &logged)
	}
	if step(); !strings.Contains(logged.String(), "active_key=2") {
		t.Errorf("the round has ended, and the log says: %q", &logged)
	}
}
