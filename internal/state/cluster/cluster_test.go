package cluster

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore/tabletest"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	addVoter   = command.MemberChange_ADD_VOTER
	addLearner = command.MemberChange_ADD_LEARNER
	promote    = command.MemberChange_PROMOTE
	remove     = command.MemberChange_REMOVE
)

func ok(t *testing.T) func(*State, error) *State {
	return func(s *State, err error) *State {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
}

// voterAndLearner has voter 1, learner 2, and has removed 3.
func voterAndLearner(t *testing.T, w tabletest.Tables) *State {
	s := Found(w, []Member{
		{ID: 3, PeerURLs: []string{"c"}}, {ID: 1, PeerURLs: []string{"a"}}, {ID: 2, PeerURLs: []string{"b"}, Learner: true},
	}, 1)
	return ok(t)(s.ChangeMember(w, &command.MemberChange{Kind: remove, Id: 3}))
}

// These are the IDs that etcd prints when it is started with no flags.
func TestIDsAreEtcds(t *testing.T) {
	member := MemberID([]string{"http://localhost:2380"}, "etcd-cluster")
	if cluster := ClusterID([]uint64{member}); member != 0x8e9e05c52164694d || cluster != 0xcdf818194e3a8c32 {
		t.Errorf("member %x, cluster %x", member, cluster)
	}
	if MemberID([]string{"a", "b"}, "") != MemberID([]string{"b", "a"}, "") || ClusterID([]uint64{1, 2}) != ClusterID([]uint64{2, 1}) {
		t.Error("an ID depends on the order of its input")
	}
}

func TestRefusedMemberChanges(t *testing.T) {
	w := tabletest.Tables{}
	s, fresh := voterAndLearner(t, w), []string{"z"}
	for _, tc := range []struct {
		c    *command.MemberChange
		want error
	}{
		{nil, ErrInvalidChange},
		{&command.MemberChange{Kind: addVoter, PeerUrls: fresh}, ErrInvalidChange},
		{&command.MemberChange{Kind: addVoter, Id: 4}, ErrInvalidChange},
		{&command.MemberChange{Kind: addVoter, Id: 2, PeerUrls: fresh}, ErrMemberExists},
		{&command.MemberChange{Kind: addVoter, Id: 3, PeerUrls: fresh}, ErrMemberRemoved},
		{&command.MemberChange{Kind: addVoter, Id: 4, PeerUrls: []string{"z", "b"}}, ErrPeerURLExists},
		{&command.MemberChange{Kind: addLearner, Id: 4, PeerUrls: fresh, MaxLearners: 1}, ErrTooManyLearners},
		{&command.MemberChange{Kind: addLearner, Id: 4, PeerUrls: fresh, CheckedLevel: 2}, ErrLevelChanged},
		{&command.MemberChange{Kind: promote, Id: 1}, ErrNotLearner},
		{&command.MemberChange{Kind: promote, Id: 4}, ErrMemberNotFound},
		{&command.MemberChange{Kind: remove, Id: 4}, ErrMemberNotFound},
		{&command.MemberChange{Kind: remove, Id: 1}, ErrLastVoter},
	} {
		if _, err := s.ChangeMember(w, tc.c); !errors.Is(err, tc.want) {
			t.Errorf("%v: got %v, want %v", tc.c, err, tc.want)
		}
	}
	s = ok(t)(s.ChangeMember(w, &command.MemberChange{Kind: addLearner, Id: 4, PeerUrls: []string{"c"}, MaxLearners: 2, CheckedLevel: 1}))
	s = ok(t)(s.ChangeMember(w, &command.MemberChange{Kind: promote, Id: 2}))
	if conf := s.ConfState(); !slices.Equal(conf.Voters, []uint64{1, 2}) || !slices.Equal(conf.Learners, []uint64{4}) {
		t.Errorf("membership %v", conf)
	}
}

func TestAMemberKeepsItsFirstIncarnation(t *testing.T) {
	w := tabletest.Tables{}
	s := ok(t)(voterAndLearner(t, w).Publish(w, &command.MemberPublish{Id: 1, Name: "a", Incarnation: 7}))
	s = ok(t)(s.Publish(w, &command.MemberPublish{Id: 1, Name: "renamed", Incarnation: 7}))
	if _, err := s.Publish(w, &command.MemberPublish{Id: 1, Name: "a", Incarnation: 8}); !errors.Is(err, ErrOtherIncarnation) {
		t.Errorf("got %v", err)
	}
}

func TestLevelNeedsEveryMemberAndNeverFalls(t *testing.T) {
	w := tabletest.Tables{}
	s := voterAndLearner(t, w)
	if _, err := s.SetLevel(w, &command.SetLevel{Level: 2, ConfirmedBy: []uint64{1, 3}}); !errors.Is(err, ErrLevelUnconfirmed) {
		t.Errorf("without the learner: %v", err)
	}
	raised := ok(t)(s.SetLevel(w, &command.SetLevel{Level: 2, ConfirmedBy: []uint64{2, 1}}))
	if !s.Founding() || raised.Founding() || raised.Level() != 2 {
		t.Errorf("before %+v, after %+v", s, raised)
	}
	if _, err := raised.SetLevel(w, &command.SetLevel{Level: 1, ConfirmedBy: []uint64{1, 2}}); !errors.Is(err, ErrLevelLowered) {
		t.Errorf("lowering: %v", err)
	}
}

func TestWhoClearsAnAlarm(t *testing.T) {
	const operator, quota, disk = command.AlarmChange_OPERATOR, command.AlarmChange_QUOTA, command.AlarmChange_DISK
	w := tabletest.Tables{}
	alarm := func(s *State, active bool, cause command.AlarmChange_Cause) *State {
		return ok(t)(s.ChangeAlarm(w, &command.AlarmChange{Member: 2, Type: pb.AlarmType_NOSPACE, Active: active, Cause: cause}))
	}
	s := voterAndLearner(t, w)
	for _, raiser := range []command.AlarmChange_Cause{operator, quota, disk, command.AlarmChange_MEMORY} {
		raised := alarm(s, true, raiser)
		for _, clearer := range []command.AlarmChange_Cause{operator, quota, disk} {
			if up := alarm(raised, false, clearer).HasAlarm(pb.AlarmType_NOSPACE); up != (clearer != operator && clearer != raiser) {
				t.Errorf("raised by %v, cleared by %v: up is %v", raiser, clearer, up)
			}
		}
		left := ok(t)(raised.ChangeMember(w, &command.MemberChange{Kind: remove, Id: 2}))
		if up := left.HasAlarm(pb.AlarmType_NOSPACE); up != (raiser == operator || raiser == quota) {
			t.Errorf("raised by %v, and the member is removed: up is %v", raiser, up)
		}
	}
}

func TestStateIsImmutableAndEqualsWhatLoadReads(t *testing.T) {
	for seed := range uint64(30) {
		r, w := rand.New(rand.NewPCG(seed, 0)), tabletest.Tables{}
		s := voterAndLearner(t, w)
		for range 100 {
			before, rows := fmt.Sprint(*s), maps.Clone(w)
			id, urls := r.Uint64N(12)<<(r.IntN(2)*60), []string{fmt.Sprint(r.IntN(12))}
			var next *State
			var err error
			switch r.IntN(6) {
			case 0:
				next, err = s.UpdateMember(w, &command.MemberUpdate{Id: id, PeerUrls: urls})
			case 1:
				next, err = s.Publish(w, &command.MemberPublish{Id: id, Name: "n", ClientUrls: urls, Incarnation: r.Uint64N(3)})
			case 2:
				next, err = s.ChangeAlarm(w, &command.AlarmChange{
					Member: id, Type: pb.AlarmType(r.IntN(4) - 1), Active: r.IntN(3) > 0, Cause: command.AlarmChange_Cause(r.IntN(4)),
				})
			default:
				next, err = s.ChangeMember(w, &command.MemberChange{Kind: command.MemberChange_Kind(r.IntN(5)), Id: id, PeerUrls: urls, AutoPromote: true})
			}
			if fmt.Sprint(*s) != before || err != nil && (next != s || !maps.Equal(rows, w)) {
				t.Fatalf("seed %d: the old state changed, or a refusal (%v) wrote", seed, err)
			}
			s = next
			if loaded := ok(t)(Load(w)); fmt.Sprint(*loaded) != fmt.Sprint(*s) {
				t.Fatalf("seed %d: loaded %v, want %v", seed, *loaded, *s)
			}
		}
	}
}
