package state

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/quota"
)

// These are as level1Log and level1Rows.
const (
	level3Log  = "testdata/level3.log"
	level3Rows = "testdata/level3.rows"
)

func TestLevel3IsAsRecorded(t *testing.T) {
	if _, err := os.Stat(level3Log); *record && errors.Is(err, os.ErrNotExist) {
		recordLevel3(t)
	}
	entries, digests := recordedLog(t, level3Log)
	f := newFixture(t, Options{})
	for i, o := range must(f.Apply(entries)).Entries {
		if o.Digest != digests[i] {
			t.Fatalf("entry %d gives digest %016x, and gave %016x when it was recorded", o.Index, o.Digest, digests[i])
		}
	}
	quotas := f.keys.Quotas().All()
	hash, history := f.hash(), f.cluster.History()
	f.fs = vfs.NewCrashableMem()
	check(t, pebblestore.Import(f.fs, "", testStore, bytes.NewReader(must(os.ReadFile(level3Rows)))))
	if f.reopen(Options{}); f.hash() != hash || history.GetId() != 8 || f.keys.Revision() != 9006 || len(quotas) != 2 || !slices.Equal(f.keys.Quotas().All(), quotas) {
		t.Fatal("the recorded state is not the one that its log gives")
	}
	same(t, "the history", f.cluster.History(), history)
}

func recordLevel3(t *testing.T) {
	f := newFixture(t, Options{})
	var log bytes.Buffer
	expect := func(want error, texts ...string) {
		for _, text := range texts {
			c, header := commandOf(text), f.entryHeader()
			header.Level = command.LevelOf(c)
			e := entryOf(f.position.Index+1, header, c)
			outcome := must(f.Apply([]*raftpb.Entry{e})).Entries[0]
			if got := outcome.Results[0].Err; !errors.Is(got, want) {
				t.Fatalf("%s: got %v, want %v", text, got, want)
			}
			fmt.Fprintf(&log, "%016x %s\n", outcome.Digest, base64.StdEncoding.EncodeToString(must(proto.Marshal(e))))
		}
	}
	expect(nil, `put {key: "a" value: "1"}`, `put {key: "a" value: "2"}`, `put {key: "b"}`, `set_level {level: 3 confirmed_by: 1}`)
	expect(cluster.ErrInvalidChange, `begin_history {cause: FOUNDED}`)
	expect(cluster.ErrHistoryBegun, `begin_history {id: 6 cause: FORKED}`)
	expect(ErrInvalidCommand, `begin_history {id: 6 raises: true raised_to: 4}`, `begin_history {id: 6 raises: true raised_to: 9000000000000000000}`)
	expect(nil, `begin_history {id: 7 cause: RESTORED start: 70 root: 7 time_ms: 1000 raises: true raised_to: 5000
		parent {id: 5 start: 50 lineage: 3 index: 40 revision: 4}}`, `put {key: "a" value: "3"}`, `delete_range {key: "b"}`)
	expect(kv.ErrCompacted, `compact {revision: 5000}`)
	expect(cluster.ErrHistoryBegun, `begin_history {id: 8 cause: FOUNDED}`, `begin_history {id: 8 cause: FORKED parent {id: 6}}`)
	expect(nil, `begin_history {id: 8 cause: FORKED start: 70 root: 7 time_ms: 2000 parent {id: 7} raises: true raised_to: 9000}`, `put {key: "c"}`)
	expect(quota.ErrInvalid, `quota {bytes: 1}`, `quota {prefix: "q"}`, `quota {prefix: "q" keys: -1}`)
	expect(nil, `put {key: "q/a" value: "12"}`, `quota {prefix: "q" bytes: 15 count {revision: 9001 store_bytes: 3}}`, `quota {prefix: "q/" keys: 1}`, `put {key: "q/a" value: "34"}`)
	expect(quota.ErrExceeded, `put {key: "q/b"}`, `put {key: "q/a" value: "567"}`, `txn {success {request_put {key: "d"}} success {request_put {key: "q/b"}}}`)
	expect(nil, `txn {success {request_put {key: "q/b"}} success {request_delete_range {key: "q/a"}}}`, `compact {revision: 9004}`,
		`put {key: "q/b" value: "567"}`, `quota {prefix: "q" keys: 5}`, `quota {prefix: "c" bytes: 1}`,
		`txn {success {request_put {key: "compact_rev_key" value: "9004"}}}`, `quota {prefix: "c" bytes: 0 keys: 0}`)
	login := func(index, id int) string {
		return fmt.Sprintf(`caller {proof: CREDENTIAL user: "root" credential_id: 1 login_index: %d login_id: %d} `, index, id)
	}
	expect(nil, `auth {user_add {user: "root" password_hash: "x" id: 1}}`, `auth {user_grant_role {user: "root" role: "root"}}`,
		`auth {enable {signing_key: "k"}}`, login(20, 1)+`auth {logout {}}`, login(20, 2)+`auth {role_add {name: "a"}}`)
	expect(auth.ErrInvalidToken, login(20, 1)+`put {key: "d"}`, login(20, 1)+`auth {logout {}}`)
	expect(nil, login(20, 2)+`auth {user_change_password {user: "root" password_hash: "y" id: 1}}`, login(30, 3)+`auth {logout {}}`)
	check(t, os.WriteFile(level3Log, log.Bytes(), 0o644))
	check(t, os.WriteFile(level3Rows, f.stream(), 0o644))
}
