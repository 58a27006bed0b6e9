package state

import (
	"bytes"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
)

// The files in testdata pin a level: what apply does with its log, and that its state can still be read. Once a level
// is released they never change. If a test here fails, the change belongs in a new level.

var record = flag.Bool("record", false, "write the files in testdata that do not exist")

const (
	level1Log  = "testdata/level1.log"  // a line for each entry: the digest after it, and the entry in base64
	level1Rows = "testdata/level1.rows" // the store's stream at the end of that log
)

func recordedLog(t testing.TB, path string) (entries []*raftpb.Entry, digests []uint64) {
	for line := range strings.Lines(string(must(os.ReadFile(path)))) {
		var digest uint64
		var encoded string
		must(fmt.Sscanf(line, "%x %s", &digest, &encoded))
		e := new(raftpb.Entry)
		check(t, proto.Unmarshal(must(base64.StdEncoding.DecodeString(encoded)), e))
		entries, digests = append(entries, e), append(digests, digest)
	}
	return entries, digests
}

func TestLevel1IsAsRecorded(t *testing.T) {
	if _, err := os.Stat(level1Log); *record && errors.Is(err, os.ErrNotExist) {
		recordLevel1(t)
	}
	entries, digests := recordedLog(t, level1Log)
	f := newFixture(t, Options{})
	for i, o := range must(f.Apply(entries)).Entries {
		if o.Digest != digests[i] {
			t.Fatalf("entry %d gives digest %016x, and gave %016x when it was recorded", o.Index, o.Digest, digests[i])
		}
	}
	hash := f.hash()
	f.fs = vfs.NewCrashableMem()
	check(t, pebblestore.Import(f.fs, "", testStore, bytes.NewReader(must(os.ReadFile(level1Rows)))))
	if f.reopen(Options{}); f.hash() != hash || f.position.Digest != digests[len(digests)-1] {
		t.Fatal("the recorded state is not the one that its log gives")
	}
}

func recordLevel1(t *testing.T) {
	f, g := newFixture(t, Options{}), newGenerator(1)
	g.keys = 12
	var log, rows bytes.Buffer
	add := func(e *raftpb.Entry) Outcome {
		outcome := must(f.Apply([]*raftpb.Entry{e})).Entries[0]
		fmt.Fprintf(&log, "%016x %s\n", outcome.Digest, base64.StdEncoding.EncodeToString(must(proto.Marshal(e))))
		return outcome
	}
	expect := func(want error, texts ...string) {
		for _, text := range texts {
			if got := add(entryOf(f.position.Index+1, f.entryHeader(), commandOf(text))).Results[0].Err; !errors.Is(got, want) {
				t.Fatalf("%s: got %v, want %v", text, got, want)
			}
		}
	}
	script := func(texts ...string) {
		for _, text := range texts {
			add(entryOf(f.position.Index+1, f.entryHeader(), commandOf(text)))
		}
	}
	random := func(n int, caller *command.Caller) {
		for range n {
			g.revision, g.compacted = f.keys.Revision(), f.keys.Compacted()
			commands := []*command.Command{g.command(), g.command()}
			commands[0].Caller, commands[1].Caller = caller, command.Internal()
			add(entryOf(f.position.Index+1, f.entryHeader(), commands...))
		}
	}
	add(&raftpb.Entry{Index: new(uint64(2)), Term: new(uint64(testTerm))})
	add(entryOf(3, command.Header{Level: 1, Term: testTerm - 1}, putOf("ignored", nil)))
	script(`lease_grant {ID: 8 TTL: 10}`, `lease_grant {ID: 9 TTL: 10}`, `put {key: "leased" lease: 8}`,
		`lease_checkpoint {marks {lease {id: 9 grant_index: 5} remaining_ms: 2500}}`, `lease_expire {leases {id: 8 grant_index: 4}}`,
		`member_publish {id: 1 name: "one" client_urls: "http://one:2379" incarnation: 11}`, `set_level {level: 1 confirmed_by: 1}`,
		`member_change {kind: ADD_LEARNER id: 2 peer_urls: "http://two:2380" auto_promote: true}`, `member_change {kind: PROMOTE id: 2}`,
		`member_change {kind: ADD_VOTER id: 3 peer_urls: "http://three:2380"}`, `member_change {kind: REMOVE id: 3}`,
		`member_update {id: 2 peer_urls: "http://two:2381"}`,
		`alarm {member: 2 type: CORRUPT active: true cause: DISAGREEMENT}`, `put {key: "refused"}`, `alarm {member: 2 type: CORRUPT}`)
	random(60, nil)
	f.quota = f.keys.Size() + 100
	random(40, nil)
	f.quota = 0
	const root = `caller {proof: CREDENTIAL user: "root" credential_id: 1} `
	script(`auth {user_add {user: "root" password_hash: "x" id: 1}}`, `auth {user_grant_role {user: "root" role: "root"}}`,
		`auth {user_add {user: "ann" password_hash: "y" id: 2}}`, `auth {user_add {user: "bob" no_password: true id: 3}}`,
		`auth {role_add {name: "a"}}`, `auth {role_add {name: "b"}}`,
		`auth {role_grant_permission {name: "a" perm {permType: READWRITE key: "k0" range_end: "k6"}}}`,
		`auth {role_grant_permission {name: "a" perm {permType: READ key: "k7"}}}`,
		`auth {user_grant_role {user: "ann" role: "a"}}`, `auth {user_grant_role {user: "ann" role: "b"}}`,
		`auth {enable {signing_key: "0123456789abcdef0123456789abcdef"}}`)
	ann := &command.Caller{Proof: command.Caller_CREDENTIAL, User: "ann", CredentialId: 2}
	random(30, ann)
	script(root+`auth {user_change_password {user: "ann" password_hash: "z" id: 4}}`, root+`auth {role_revoke_permission {role: "a" key: "k7"}}`,
		root+`auth {role_delete {role: "b"}}`, root+`auth {user_revoke_role {name: "ann" role: "a"}}`, root+`auth {user_delete {name: "bob"}}`)
	random(3, ann)
	expect(auth.ErrPermissionDenied, `caller {proof: CREDENTIAL user: "ann" credential_id: 4} set_level {level: 1 confirmed_by: [1, 2]}`)
	const internal = `caller {proof: INTERNAL} `
	expect(nil, internal+`auth {supply_signing_key {signing_key: "this one replaces no key"}}`, root+`auth {disable {}}`)
	// Auth that is on with no key is what a restore leaves.
	expect(nil, `auth {enable {}}`, internal+`auth {supply_signing_key {signing_key: "fedcba9876543210fedcba9876543210"}}`, root+`auth {disable {}}`)

	expect(nil, `auth {role_add {name: "c"}}`, `auth {user_add {user: "cy" password_hash: "w" id: 5}}`,
		`auth {role_grant_permission {name: "c" perm {permType: READ key: "k1" range_end: "k3"}}}`,
		`auth {role_grant_permission {name: "c" perm {permType: WRITE key: "k4"}}}`,
		`auth {role_grant_permission {name: "c" perm {permType: READWRITE key: "k1" range_end: "k3"}}}`,
		`auth {role_grant_permission {name: "a" perm {permType: READWRITE key: "k0" range_end: "k6"}}}`,
		`auth {role_grant_permission {name: "a" perm {permType: WRITE key: "k0" range_end: "k6"}}}`,
		`auth {user_grant_role {user: "cy" role: "a"}}`, `auth {user_grant_role {user: "cy" role: "c"}}`,
		`auth {user_grant_role {user: "ann" role: "c"}}`, `auth {user_delete {name: "cy"}}`, `auth {role_delete {role: "c"}}`)

	expect(nil, `member_change {kind: ADD_LEARNER id: 4 peer_urls: "http://four:2380"}`,
		`alarm {member: 4 type: NOSPACE active: true cause: DISK}`, `member_change {kind: REMOVE id: 4}`,
		`member_change {kind: ADD_LEARNER id: 5 peer_urls: "http://five:2380"}`,
		`alarm {member: 5 type: NOSPACE active: true cause: MEMORY}`, `member_change {kind: REMOVE id: 5}`,
		`alarm {member: 2 type: NOSPACE active: true cause: MEMORY}`)
	script(`put {key: "no memory"}`, `alarm {member: 1 type: NOSPACE active: true cause: DISK}`)

	f.view(func(v *View) { must(v.disk.WriteTo(&rows)) })
	check(t, os.MkdirAll("testdata", 0o755))
	check(t, os.WriteFile(level1Log, log.Bytes(), 0o644))
	check(t, os.WriteFile(level1Rows, rows.Bytes(), 0o644))
}

func TestEveryLevelIsRecorded(t *testing.T) {
	for level := command.MinLevel; level <= command.MaxLevel; level++ {
		if _, err := os.Stat(fmt.Sprintf("testdata/level%d.log", level)); err != nil && !*record {
			t.Errorf("write a test like TestLevel3IsAsRecorded, and run it with -record: %v", err)
		}
	}
}
