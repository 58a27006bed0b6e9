package state

import (
	"errors"
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// newMixedFixture is a lone member at level 0. salt stands for all that differs between members there.
func newMixedFixture(t *testing.T, series cluster.Series, salt string) *fixture {
	f := &fixture{t: t, fs: vfs.NewCrashableMem()}
	s := must(pebblestore.Open(f.fs, "", testStore))
	check(t, SetPlace(s, Place{Index: 1, Term: 1, Series: series, Members: []cluster.Member{{ID: self, Name: "one", PeerURLs: []string{"http://one:2380"}}}}))
	f.Machine = must(Open(s, Options{Etcd: EtcdOptions{
		MinLeaseTTL:  int64(len(salt)),
		HashPassword: func(password string) ([]byte, error) { return []byte(salt + password), nil },
	}}))
	t.Cleanup(f.stop)
	return f
}

// request applies one of etcd's requests, given in protobuf's text form.
func (f *fixture) request(text string) Outcome {
	f.t.Helper()
	data := must(proto.Marshal(parse(new(pb.InternalRaftRequest), text)))
	applied, err := f.Apply([]*raftpb.Entry{{Index: new(f.position.Index + 1), Term: new(uint64(testTerm)), Data: data}})
	check(f.t, err)
	return applied.Entries[0]
}

func TestEachSeriesAppliesAsItsEtcdDoes(t *testing.T) {
	const nested = `success {request_txn {success {request_put {key: "k"}}}}`
	withGuest := []string{
		`auth_user_add {name: "root" options {no_password: true}}`, `auth_user_grant_role {user: "root" role: "root"}`,
		`auth_user_add {name: "guest" options {no_password: true}}`, `auth_enable {}`,
	}
	for _, c := range []struct {
		name    string
		before  []string
		request string
		// writes has the series in which the request makes a revision.
		writes string
	}{
		{"a read of the future beside a put", nil, `txn {success {request_put {key: "k"}} success {request_range {key: "k" revision: 99}}}`, "456"},
		{"a nested put under NOSPACE", []string{`alarm {action: ACTIVATE alarm: NOSPACE}`}, `txn {` + nested + `}`, "4"},
		{"a nested put without permission", withGuest, `header {username: "guest" auth_revision: 99} txn {` + nested + `}`, "4"},
		{"a put from before a change to auth", withGuest, `header {username: "root" auth_revision: 1} put {key: "k"}`, ""},
		{"a put from since", withGuest, `header {username: "root" auth_revision: 99} put {key: "k"}`, "4567"},
		{"a put by a permission that was granted twice", append([]string{
			`auth_role_add {name: "r"}`, `auth_role_grant_permission {name: "r" perm {key: "k"}}`,
			`auth_role_grant_permission {name: "r" perm {permType: WRITE key: "k" range_end: "l"}}`,
			`auth_role_grant_permission {name: "r" perm {permType: READ key: "k" range_end: "l"}}`,
			withGuest[2], `auth_user_grant_role {user: "guest" role: "r"}`,
		}, withGuest[0], withGuest[1], withGuest[3]), `header {username: "guest" auth_revision: 99} put {key: "k1"}`, "4567"},
		{"a put under CORRUPT", []string{`alarm {action: ACTIVATE alarm: CORRUPT}`}, `put {key: "k"}`, ""},
	} {
		writes := ""
		for series := cluster.OldestSeries; series <= cluster.NewestSeries; series++ {
			f := newMixedFixture(t, series, "")
			for _, text := range c.before {
				check(t, f.request(text).Results[0].Err)
			}
			if f.request(c.request); f.keys.Revision() > 1 {
				writes += fmt.Sprint(uint8(series))
			}
		}
		if writes != c.writes {
			t.Errorf("%s is applied in the series %q, want %q", c.name, writes, c.writes)
		}
	}
}

func TestLevelZeroProposesOnlyWhatEtcdReads(t *testing.T) {
	f := newMixedFixture(t, 6, "")
	for text, want := range map[string]error{
		`put {key: "k"}`:                      nil,
		`begin_history {id: 1}`:               ErrLevelTooLow,
		`keyring {}`:                          ErrLevelTooLow,
		`put {key: "k" value: "too large.."}`: ErrNoSpace,
		`txn {success {request_put {key: "k"}} success {request_range {key: "k" revision: 99}}}`: kv.ErrFutureRev,
		`txn {success {request_put {key: "k"}} success {request_put {key: "k"}}}`:                kv.ErrDuplicateKey,
	} {
		f.view(func(v *View) {
			if entry, err := v.EtcdEntry(1, commandOf(text), v.Size()+10); !errors.Is(err, want) || (entry == nil) != (want != nil) {
				t.Errorf("%s: got %v, %v; want %v", text, entry, err, want)
			}
		})
	}
}

func TestLeavingLevelZeroMakesTheStatesEqual(t *testing.T) {
	members := []*fixture{newMixedFixture(t, 4, "one"), newMixedFixture(t, 4, "another")}
	for _, f := range members {
		for _, text := range []string{`auth_user_add {name: "u" password: "p"}`, `lease_grant {ID: 5 TTL: 1}`, `put {key: "k" lease: 5}`} {
			check(t, f.request(text).Results[0].Err)
		}
		if f.restart(); !f.cluster.Mixed() {
			t.Fatal("a restart leaves level 0")
		}
	}
	if members[0].hash() == members[1].hash() {
		t.Fatal("the members do not differ")
	}
	var raise *command.Command
	members[0].view(func(v *View) {
		if _, err := v.CompleteRaise(commandOf(`set_level {level: 2 confirmed_by: 1}`)); !errors.Is(err, ErrInvalidCommand) {
			t.Errorf("a level that the first release opens: %v", err)
		}
		if _, err := v.CompleteRaise(commandOf(`set_level {level: 3}`)); !errors.Is(err, cluster.ErrLevelUnconfirmed) {
			t.Errorf("a level that nobody has confirmed: %v", err)
		}
		raise = must(v.CompleteRaise(commandOf(fmt.Sprintf(`set_level {level: 3 confirmed_by: %d}`, self))))
	})
	var digests []uint64
	for _, f := range members {
		entry := entryOf(f.position.Index+1, command.Header{Term: testTerm, Member: self, Origin: 77}, raise)
		entry.Type, entry.Data = raftpb.EntryConfChange.Enum(), must(proto.Marshal(&raftpb.ConfChange{Context: entry.Data}))
		must(f.Apply([]*raftpb.Entry{entry}))
		f.restart()
		late := f.request(`put {key: "late"}`)
		if !late.Ignored || f.cluster.Level() != 3 {
			t.Errorf("at level %d, etcd's entry has the outcome %+v", f.cluster.Level(), late)
		}
		digests = append(digests, late.Digest)
	}
	if members[0].hash() != members[1].hash() || digests[0] != digests[1] || digests[0] == 0 {
		t.Errorf("the members differ, with the digests %x", digests)
	}
	members[1].do(`lease_revoke {ID: 5}`)
	members[1].expect(`key: "k"`, ``)
}
