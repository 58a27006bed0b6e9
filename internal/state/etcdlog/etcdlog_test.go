package etcdlog

import (
	"errors"
	"testing"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

func commandOf(t testing.TB, text string) *command.Command {
	c := new(command.Command)
	if err := prototext.Unmarshal([]byte(text), c); err != nil {
		t.Fatal(err)
	}
	return c
}

// alike are commands that every series has a request for.
var alike = []string{
	`put {key: "k" value: "v" lease: 3 prev_kv: true}`,
	`delete_range {key: "a" range_end: "b"}`,
	`txn {compare {key: "k" version: 1} success {request_put {key: "k"}} failure {request_range {key: "k"}}}`,
	`compact {revision: 4}`,
	`lease_grant {ID: 3 TTL: 9}`,
	`lease_revoke {ID: 3}`,
	`lease_checkpoint {marks {lease {id: 3 grant_index: 1} remaining_ms: 2000}}`,
	`alarm {member: 7 type: NOSPACE active: true}`,
	`alarm {member: 7 type: CORRUPT}`,
	`auth {enable {}}`,
	`auth {disable {}}`,
	`auth {user_add {user: "u" no_password: true}}`,
	`auth {user_delete {name: "u"}}`,
	`auth {user_grant_role {user: "u" role: "r"}}`,
	`auth {role_grant_permission {name: "r" perm {key: "k"}}}`,
	`etcd_only {kind: LOGIN user: "u" secret: "token"}`,
	`etcd_only {kind: USER_ADD user: "u" secret: "password"}`,
	`member_change {kind: ADD_VOTER id: 7 peer_urls: "http://a:1"}`,
	`member_change {kind: ADD_LEARNER id: 7 peer_urls: "https://a:1"}`,
	`member_change {kind: PROMOTE id: 7}`,
	`member_change {kind: REMOVE id: 7}`,
	`member_update {id: 7 peer_urls: "http://b:1"}`,
	`member_publish {id: 7 name: "a" client_urls: "http://a:2"}`,
}

func TestACommandComesBackFromItsEntry(t *testing.T) {
	for series := cluster.OldestSeries; series <= cluster.NewestSeries; series++ {
		for _, text := range alike {
			sent := &Request{ID: RequestID(0xabcd1234, 5), Command: commandOf(t, text)}
			entry, err := Encode(sent, series)
			if err != nil {
				t.Fatalf("%v, %s: %v", series, text, err)
			}
			got, err := Decode(entry, series)
			if err != nil || !Holds(entry) || got.ID != sent.ID || !got.From(0xabcd1234) || got.From(0xabcd1235) || !proto.Equal(got.Command, sent.Command) {
				t.Errorf("%v, %s: got %+v, %v", series, text, got, err)
			}
		}
	}
}

func TestWhatEtcdWouldPanicOnIsNotEncoded(t *testing.T) {
	for text, want := range map[string]error{
		``:                                       ErrNoRequest,
		`set_level {level: 3}`:                   ErrNoRequest,
		`begin_history {id: 1}`:                  ErrNoRequest,
		`alarm {member: 1 type: 7 active: true}`: ErrUnknownAlarm,
		`keyring {}`:                             ErrNoRequest,
		`auth {logout {}}`:                       ErrNoRequest,
		`auth {role_grant_permission {name: "r"}}`:                         ErrNoRequest,
		`auth {user_add {user: "u" password_hash: "3.4 would ignore it"}}`: ErrNoRequest,
		`lease_expire {leases {id: 1} leases {id: 2}}`:                     ErrNoRequest,
		`member_change {kind: ADD_VOTER id: 7}`:                            ErrUnusableURL,
		`member_change {kind: ADD_VOTER id: 7 peer_urls: "http://a"}`:      ErrUnusableURL,
		`member_update {id: 7 peer_urls: "http://a:1/"}`:                   ErrUnusableURL,
	} {
		if _, err := Encode(&Request{ID: 1, Command: commandOf(t, text)}, cluster.OldestSeries); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", text, err, want)
		}
	}
}

func TestTheV2StoreIsFollowedOnlyForTheCluster(t *testing.T) {
	decode := func(method, path, value string) (*Request, error) {
		return Decode(&raftpb.Entry{Data: v2Request{9, method, path, value}.encode()}, 5)
	}
	if r, err := decode("PUT", versionPath, "3.6.0"); err != nil || r.Series != 6 {
		t.Errorf("a version: %+v, %v", r, err)
	}
	if r, err := decode("PUT", versionPath, "3.0.0"); err != nil || r.Series != 0 {
		t.Errorf("a new cluster's version: %+v, %v", r, err)
	}
	if _, err := decode("PUT", versionPath, "3.99.0"); err == nil {
		t.Error("an unknown version is followed")
	}
	if r, err := decode("SYNC", "", ""); err != nil || r.Command != nil {
		t.Errorf("a sync: %+v, %v", r, err)
	}
	if _, err := decode("PUT", "/1/key", "v"); !errors.Is(err, ErrV2Key) {
		t.Errorf("a user's key: %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, text := range alike {
		entry, _ := Encode(&Request{ID: 1, Command: commandOf(f, text)}, 5)
		f.Add(entry.Data, entry.GetType() == raftpb.EntryConfChange, uint8(1))
	}
	f.Fuzz(func(t *testing.T, data []byte, change bool, later uint8) {
		entry, series := &raftpb.Entry{Data: data}, cluster.OldestSeries+cluster.Series(later%4)
		if change {
			entry.Type = raftpb.EntryConfChange.Enum()
		}
		r, err := Decode(entry, series)
		if err != nil {
			return
		}
		if again, err := Encode(r, series); err == nil && !Holds(again) {
			t.Fatalf("%v is encoded as one of Quoin's entries", r.Command)
		}
	})
}
