package state

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/lease"
)

func TestEmptyStoreIsLikeEtcds(t *testing.T) {
	newFixture(t, Options{}).view(func(v *View) {
		got := must(v.HashKV(t.Context(), 0))
		if want := (kv.HashResult{Hash: 1084519789, Revision: 1, Compacted: -1}); got != want || v.Index() != 1 {
			t.Fatalf("got %+v at index %d, want %+v at 1", got, v.Index(), want)
		}
	})
}

func TestBadRequestsAreRefusedInApplyToo(t *testing.T) {
	f := newFixture(t, Options{})
	f.do(`compact {}`)
	deep := "txn {" + strings.Repeat("success {request_txn {", kv.MaxTxnDepth) + strings.Repeat("}}", kv.MaxTxnDepth) + "}"
	for text, want := range map[string]error{
		``:                               ErrInvalidCommand,
		`put {}`:                         kv.ErrEmptyKey,
		`delete_range {range_end: "\0"}`: kv.ErrEmptyKey,
		`put {key: "a" value: "v" ignore_value: true}`:            kv.ErrValueProvided,
		`put {key: "a" lease: 1 ignore_lease: true}`:              kv.ErrLeaseProvided,
		`txn {compare {}}`:                                        kv.ErrEmptyKey,
		`txn {failure {}}`:                                        kv.ErrKeyNotFound,
		`txn {success {request_range {key: "a" sort_target: 9}}}`: kv.ErrInvalidSort,
		`txn {success {request_range {key: "a" revision: -1}}}`:   kv.ErrCompacted,
		`compact {}`:                          kv.ErrCompacted,
		`lease_grant {TTL: 5}`:                ErrInvalidCommand,
		`lease_grant {ID: 1 TTL: 9000000001}`: lease.ErrTTLTooLarge,
		deep:                                  kv.ErrTooDeep,
	} {
		f.refuse(want, text)
	}
}

func TestNestedTxnGetsTheOperationsThatItsParentLeft(t *testing.T) {
	const get = `{request_range {key: "a"}}`
	txn := parse(new(pb.TxnRequest), `success `+get+` success {request_txn {failure `+get+` failure `+get+`}}`)
	if err := kv.ValidateTxn(txn, 4); err != nil || !kv.IsReadOnly(txn) || kv.IsSerializable(txn) {
		t.Fatalf("got %v, read-only %v, serializable %v", err, kv.IsReadOnly(txn), kv.IsSerializable(txn))
	}
	if err := kv.ValidateTxn(txn, 3); !errors.Is(err, kv.ErrTooManyOps) {
		t.Fatal(err)
	}
}

func TestEntryOfAnotherTermHasNoEffect(t *testing.T) {
	f := newFixture(t, Options{})
	h := f.entryHeader()
	h.Term--
	before := f.hash()
	o := must(f.Apply([]*raftpb.Entry{
		entryOf(2, h, putOf("a", nil)), entryOf(3, h, commandOf(`member_change {kind: ADD_VOTER id: 2 peer_urls: "http://b:1"}`)),
	})).Entries
	if !o[0].Ignored || !o[1].Ignored || o[1].ConfChange != nil || f.hash() != before || f.position.Index != 3 {
		t.Fatalf("got %+v", o)
	}
}

func TestApplyStopsBeforeWhatItCannotRead(t *testing.T) {
	next := command.MaxLevel + 1
	for name, entry := range map[string]*raftpb.Entry{
		"higher level": entryOf(3, command.Header{Level: next, Term: testTerm}, putOf("b", nil)),
		"level rises":  entryOf(3, command.Header{Level: 1, Term: testTerm}, commandOf(fmt.Sprintf(`set_level {level: %d confirmed_by: 1}`, next))),
		"no protobuf":  {Index: new(uint64(3)), Data: []byte{0xff}},
		"joint change": {Index: new(uint64(3)), Type: raftpb.EntryConfChangeV2.Enum()},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Options{})
			applied, err := f.Apply([]*raftpb.Entry{entryOf(2, f.entryHeader(), putOf("a", nil)), entry, entryOf(4, f.entryHeader(), putOf("c", nil))})
			if _, ok := errors.AsType[*command.UnreadableError](err); !ok || len(applied.Entries) != 1 {
				t.Fatalf("got %d entries and %v", len(applied.Entries), err)
			}
			f.collectAll()
			f.restart()
			f.expect(`key: "a" range_end: "z"`, `count: 1 kvs {key: "a" create_revision: 2 mod_revision: 2 version: 1}`)
		})
	}
}

func TestRefusedRiseOfLevelStopsNobody(t *testing.T) {
	newFixture(t, Options{}).refuse(cluster.ErrLevelUnconfirmed, fmt.Sprintf(`set_level {level: %d confirmed_by: 9}`, command.MaxLevel+1))
}

func TestOnlyRootAndMembersRaiseTheLevel(t *testing.T) {
	f := newFixture(t, Options{})
	f.do(`auth {user_add {user: "root" password_hash: "x" id: 1}}`, `auth {user_grant_role {user: "root" role: "root"}}`,
		`auth {user_add {user: "ann" password_hash: "y" id: 2}}`, `auth {enable {signing_key: "0123456789abcdef0123456789abcdef"}}`)
	// The second would stop this member, were it not refused.
	for _, level := range []command.Level{command.MaxLevel, command.MaxLevel + 1} {
		f.refuse(auth.ErrPermissionDenied,
			fmt.Sprintf(`caller {proof: CREDENTIAL user: "ann" credential_id: 2} set_level {level: %d confirmed_by: 1}`, level))
	}
	f.do(`caller {proof: INTERNAL} set_level {level: 1 confirmed_by: 1}`,
		`caller {proof: CREDENTIAL user: "root" credential_id: 1} set_level {level: 2 confirmed_by: 1}`)
}

func TestEntriesMustFollowEachOther(t *testing.T) {
	f := newFixture(t, Options{})
	for _, index := range []uint64{1, 2} { // the second fails because the machine has stopped
		if _, err := f.Apply([]*raftpb.Entry{entryOf(index, f.entryHeader(), putOf("a", nil))}); err == nil {
			t.Fatalf("entry %d was applied", index)
		}
	}
}

func TestMemberChangeTellsRaftOnlyWhatWasAccepted(t *testing.T) {
	f := newFixture(t, Options{})
	for _, step := range [][2]string{
		{`kind: ADD_LEARNER id: 2 peer_urls: "http://b:1"`, `type: ConfChangeAddLearnerNode node_id: 2`},
		{`kind: PROMOTE id: 2`, `type: ConfChangeAddNode node_id: 2`},
		{`kind: REMOVE id: 2`, `type: ConfChangeRemoveNode node_id: 2`},
	} {
		change := commandOf("member_change {" + step[0] + "}")
		same(t, step[0], f.run(change).ConfChange, parse(new(raftpb.ConfChange), step[1]))
		if again := f.run(change); again.ConfChange != nil || again.Results[0].Err == nil {
			t.Fatalf("%s was accepted twice", step[0])
		}
	}
	smuggled := f.run(putOf("a", nil), commandOf(`member_change {kind: ADD_VOTER id: 3 peer_urls: "http://c:1"}`))
	if !errors.Is(smuggled.Results[1].Err, ErrInvalidCommand) || len(f.cluster.Members()) != 1 {
		t.Fatalf("a normal entry changed the members: %+v", smuggled)
	}
}

func TestExpiryAndCheckpointHitOnlyTheGrantThatTheyName(t *testing.T) {
	f := newFixture(t, Options{})
	f.do(`lease_grant {ID: 7 TTL: 10}`, `lease_revoke {ID: 7}`, `lease_grant {ID: 7 TTL: 20}`, `put {key: "a" lease: 7}`)
	changes := func(text string) []lease.Change {
		return must(f.Apply([]*raftpb.Entry{entryOf(f.position.Index+1, f.entryHeader(), commandOf(text))})).Leases
	}
	marked := lease.Lease{ID: 7, TTL: 20, GrantIndex: 4, RemainingMs: 1500}
	for _, step := range []struct {
		text string
		want []lease.Change
	}{
		{`lease_expire {leases {id: 7 grant_index: 2}}`, nil},
		{`lease_checkpoint {marks {lease {id: 7 grant_index: 2} remaining_ms: 1}}`, nil},
		{`lease_checkpoint {marks {lease {id: 7 grant_index: 4} remaining_ms: 1500}}`, []lease.Change{{Lease: marked}}},
		{`lease_expire {leases {id: 7 grant_index: 4}}`, []lease.Change{{Lease: marked, Ended: true}}},
	} {
		f.expect(`key: "a" count_only: true`, `count: 1`)
		if got := changes(step.text); !slices.Equal(got, step.want) {
			t.Fatalf("%s: got %+v", step.text, got)
		}
		f.restart()
	}
	f.expect(`key: "a"`, ``)
}

func TestPermissionIsDecidedAtTheCommandsPlaceInTheLog(t *testing.T) {
	f := newFixture(t, Options{})
	const root, ann = `caller {proof: CERTIFICATE user: "root"} `, `caller {proof: CERTIFICATE user: "ann"} `
	f.do(`auth {user_add {user: "root" no_password: true id: 1}}`, `auth {user_grant_role {user: "root" role: "root"}}`,
		`auth {user_add {user: "ann" no_password: true id: 2}}`, `auth {role_add {name: "a"}}`,
		`auth {role_grant_permission {name: "a" perm {permType: READWRITE key: "a"}}}`, `auth {user_grant_role {user: "ann" role: "a"}}`,
		`lease_grant {ID: 1 TTL: 9}`, `put {key: "b" lease: 1}`)
	same(t, "enable", f.do(`auth {enable {signing_key: "0123456789abcdef0123456789abcdef"}}`), &pb.AuthEnableResponse{Header: &pb.ResponseHeader{Revision: 2}})
	for _, text := range []string{
		`put {key: "b"}`, `put {key: "a" lease: 1}`, `delete_range {key: "a" range_end: "c"}`, `txn {failure {request_put {key: "b"}}}`,
		`compact {revision: 1}`, `lease_revoke {ID: 1}`, `alarm {member: 1 type: NOSPACE active: true}`,
		`member_change {kind: ADD_VOTER id: 2 peer_urls: "http://b:1"}`, `member_update {id: 1 peer_urls: "http://b:1"}`,
	} {
		f.refuse(auth.ErrPermissionDenied, ann+text)
	}
	f.refuse(auth.ErrUserEmpty, `lease_grant {ID: 2 TTL: 9}`)
	put := commandOf(ann + `put {key: "a"}`)
	results := f.run(put, commandOf(root+`auth {user_revoke_role {name: "ann" role: "a"}}`), put).Results
	if results[0].Err != nil || !errors.Is(results[2].Err, auth.ErrPermissionDenied) {
		t.Fatalf("got %+v", results)
	}
	f.view(func(v *View) {
		_, rangeErr := v.Range(put.Caller, &pb.RangeRequest{Key: []byte("a")})
		_, txnErr := readTxn(v, put.Caller, parse(new(pb.TxnRequest), `compare {key: "a"}`))
		if !errors.Is(rangeErr, auth.ErrPermissionDenied) || !errors.Is(txnErr, auth.ErrPermissionDenied) {
			t.Fatalf("got %v and %v", rangeErr, txnErr)
		}
	})
}

func TestQuotaAlarmClearsItself(t *testing.T) {
	f := newFixture(t, Options{})
	f.quota = 1000
	put := func(key string) string { return fmt.Sprintf(`put {key: %q value: %q}`, key, strings.Repeat("v", 94)) }
	for _, key := range "abcdefghij" {
		f.do(put(string(key)))
	}
	f.refuse(ErrNoSpace, put("k"))
	f.restart()
	for _, small := range []string{`put {key: "k"}`, `lease_grant {ID: 1 TTL: 9}`, `txn {failure {request_txn {success {request_put {key: "k"}}}}}`} {
		f.refuse(ErrNoSpace, small)
	}
	f.do(`compact {revision: 11}`, `delete_range {key: "a"}`, `txn {success {request_delete_range {key: "b"}}}`)
	f.refuse(ErrNoSpace, `put {key: "k"}`)
	if f.do(`compact {revision: 13}`); len(f.cluster.Alarms()) != 1 {
		t.Fatal("`etcdctl alarm disarm` would find no alarm after the compaction")
	}
	f.do(put("a"), put("b"))
	f.refuse(ErrNoSpace, put("k"))
	f.quota = 2000
	f.do(put("k"))
}

func TestAlarmsOfOperators(t *testing.T) {
	f := newFixture(t, Options{})
	echo := parse(new(pb.AlarmResponse), `header {revision: 1} alarms {memberID: 5 alarm: NOSPACE}`)
	same(t, "raise", f.do(`alarm {member: 5 type: NOSPACE active: true}`), echo)
	f.do(`compact {revision: 1}`)
	f.refuse(ErrNoSpace, `put {key: "a"}`)
	same(t, "clear", f.do(`alarm {member: 5 type: NOSPACE}`), echo)
	same(t, "clear again", f.do(`alarm {member: 5 type: NOSPACE}`), &pb.AlarmResponse{Header: echo.Header})

	f.do(`put {key: "a"}`, `alarm {member: 5 type: CORRUPT active: true}`)
	for _, text := range []string{`put {key: "a"}`, `delete_range {key: "a"}`, `txn {}`, `compact {revision: 2}`, `lease_grant {ID: 1 TTL: 9}`, `lease_revoke {ID: 1}`} {
		f.refuse(ErrCorrupt, text)
	}
	f.expect(`key: "a" count_only: true`, `count: 1`)
}

func TestDigestCoversEachKindOfState(t *testing.T) {
	for _, form := range []string{
		`put {key: "a" value: "%d"}`, `put {key: "%d"}`, `lease_grant {ID: 1 TTL: %d}`, `compact {revision: %d}`,
		`auth {role_add {name: "%d"}}`, `alarm {member: %d type: NOSPACE active: true}`, `member_update {id: 1 peer_urls: "http://a:%d"}`,
	} {
		var digests, hashes [2]uint64
		for i := range digests {
			f := newFixture(t, Options{})
			f.do(`put {key: "z"}`, fmt.Sprintf(form, i+1), `delete_range {key: "z"}`)
			digests[i], hashes[i] = f.position.Digest, f.hash()
		}
		if digests[0] == digests[1] || hashes[0] == hashes[1] {
			t.Errorf("%s: digests %x, hashes %x", form, digests, hashes)
		}
	}
}

func TestSmallCommandCannotMakeAHugeReply(t *testing.T) {
	f := newFixture(t, Options{})
	const keys, size = 64, 1 << 16
	var lists strings.Builder
	for i := range keys {
		f.run(putOf(fmt.Sprint("k", i), make([]byte, size)))
	}
	for range 512<<20/(keys*size) + 1 {
		lists.WriteString(`success {request_range {key: "k" range_end: "l"}}`)
	}
	result := f.run(commandOf(`txn {` + lists.String() + `success {request_put {key: "a"}}}`)).Results[0]
	if !errors.Is(result.Err, kv.ErrReplyDropped) {
		t.Fatal(result.Err)
	}
	f.expect(`key: "a" count_only: true`, `count: 1`)
}

// damage changes the disk behind the machine's back.
func (f *fixture) damage(table pebblestore.Table, change func(b *pebblestore.Batch, key, value []byte)) {
	b := f.store.NewBatch()
	f.view(func(v *View) {
		check(f.t, v.disk.Scan(table, func(key, value []byte) error { change(b, key, value); return nil }))
	})
	check(f.t, b.Commit())
	check(f.t, f.refresh())
}

func TestScrubFindsWhatChecksumsCannot(t *testing.T) {
	for _, table := range []pebblestore.Table{pebblestore.Records, pebblestore.Values} {
		for name, change := range map[string]func(*pebblestore.Batch, []byte, []byte){
			"lost": func(b *pebblestore.Batch, key, _ []byte) { b.Drop(table, key, 0) },
			"altered": func(b *pebblestore.Batch, key, row []byte) {
				b.Set(table, key, append(slices.Clone(row[:len(row)-1]), '!'))
			},
		} {
			f := newFixture(t, Options{})
			f.do(`put {key: "a" value: "v"}`)
			f.damage(table, change)
			f.view(func(v *View) {
				if _, err := v.Hash(t.Context()); !errors.Is(err, pebblestore.ErrDamaged) {
					t.Errorf("%s row of table %c: got %v", name, table, err)
				}
			})
		}
	}
}

func TestDiskErrorStopsApplyAndIsNoResult(t *testing.T) {
	f := newFixture(t, Options{MemoryBudget: 1})
	f.do(`put {key: "a" value: "v"}`)
	f.damage(pebblestore.Values, func(b *pebblestore.Batch, key, _ []byte) { b.Drop(pebblestore.Values, key, 0) })
	f.do(`put {key: "a" value: "w"}`) // a put reads no disk
	f.damage(pebblestore.Values, func(b *pebblestore.Batch, key, _ []byte) { b.Drop(pebblestore.Values, key, 0) })
	_, err := f.Apply([]*raftpb.Entry{entryOf(4, f.entryHeader(), putOf("b", nil), commandOf(`txn {compare {key: "a" target: VALUE}}`))})
	if _, again := f.Collect(); !errors.Is(err, pebblestore.ErrDamaged) || again == nil {
		t.Fatalf("got %v, then %v", err, again)
	}
	f.expect(`key: "a" range_end: "z" count_only: true`, `count: 1`)
}
