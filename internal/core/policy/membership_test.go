package policy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// panel makes the views of member 1, from a real state and from what a test says about the other members.
type panel struct {
	t       *testing.T
	machine *state.Machine
	index   uint64
	now     time.Time
	leading bool
	commit  uint64
	// running has an entry for each member that is heard from.
	running map[uint64]*panelist
}

type panelist struct {
	since  time.Time
	report *control.Report
	lag    uint64
}

// newPanel takes a letter for each member, from ID 1: v is a voter, l a learner and a one that joined by itself.
// Those run; d is a voter that is down, u one that never started, and f one that has only just connected.
func newPanel(t *testing.T, letters string, options ...func(*state.Options)) *panel {
	p := &panel{t: t, index: 1, now: time.Unix(1000, 0), leading: true, commit: 1000, running: map[uint64]*panelist{}}
	var members []cluster.Member
	for i, letter := range letters {
		id := uint64(i + 1)
		m := cluster.Member{ID: id, PeerURLs: []string{fmt.Sprint("http://", id)}, Learner: letter == 'l' || letter == 'a', AutoPromote: letter == 'a'}
		if letter != 'u' {
			m.Name = fmt.Sprint("m", id)
		}
		if members = append(members, m); letter != 'd' && letter != 'u' {
			p.start(id, 1)
			if letter != 'f' {
				p.running[id].since = p.now.Add(-steadyAfter)
			}
		}
	}
	st, err := pebblestore.Open(vfs.NewMem(), "state", pebblestore.Options{Deterministic: true})
	p.must(err)
	t.Cleanup(func() { st.Close() })
	opts := state.Options{MaxLevel: command.MaxLevel}
	for _, option := range options {
		option(&opts)
	}
	builder := state.NewBuilder(st, opts)
	builder.Members = members
	p.must(builder.Finish())
	p.machine, err = state.Open(st, opts)
	p.must(err)
	t.Cleanup(p.machine.Close)
	return p
}

func (p *panel) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *panel) start(id uint64, maxLevel uint32) {
	p.running[id] = &panelist{since: p.now, report: &control.Report{MinLevel: 1, MaxLevel: maxLevel}}
}

func (p *panel) look(fn func(*roster.View)) {
	view := p.machine.View()
	defer view.Release()
	v := &roster.View{Self: roster.Self{ID: 1, Now: p.now, ElectionTimeout: time.Second, State: view}}
	if v.Raft.Leading, v.Raft.Commit = p.leading, p.commit; p.leading {
		v.Raft.Leader = v.ID
	}
	for _, m := range view.Cluster().Members() {
		peer := roster.Member{ID: m.ID, Learner: m.Learner}
		if r := p.running[m.ID]; r != nil {
			if r.report != nil {
				r.report.Applied = p.commit - r.lag
			}
			peer.Connected, peer.Since, peer.Report, peer.HeardAt, peer.Match = true, r.since, r.report, p.now, p.commit-r.lag
		}
		v.Members = append(v.Members, peer)
	}
	fn(v)
}

func (p *panel) apply(cmd *command.Command) {
	p.t.Helper()
	cmd.Caller = command.Internal()
	encoded, err := command.Encode(cmd)
	p.must(err)
	p.index++
	entry := &raftpb.Entry{Index: new(p.index), Term: new(uint64(1)), Data: command.EncodeEntry(command.Header{Level: command.LevelOf(cmd), Term: 1}, [][]byte{encoded})}
	if cmd.GetMemberChange() != nil {
		entry.Type = raftpb.EntryConfChange.Enum()
		entry.Data, err = proto.Marshal(&raftpb.ConfChange{Context: entry.Data})
		p.must(err)
	}
	applied, err := p.machine.Apply([]*raftpb.Entry{entry})
	p.must(err)
	p.must(applied.Entries[0].Results[0].Err)
}

// run steps a policy ten times a second, under a steady load of writes, until it decides something or d has passed.
func (p *panel) run(policy Policy, d time.Duration) (decided *command.Command, after time.Duration) {
	for start := p.now; p.now.Sub(start) < d; p.now, p.commit = p.now.Add(time.Second/10), p.commit+100 {
		var commands []*command.Command
		if p.look(func(v *roster.View) { commands = policy.Step(v) }); len(commands) > 0 {
			return commands[0], p.now.Sub(start)
		}
	}
	return nil, d
}

func (p *panel) wantNothing(policy Policy, d time.Duration) {
	p.t.Helper()
	if decided, after := p.run(policy, d); decided != nil {
		p.t.Fatalf("decided %v after %v", decided, after)
	}
}

func TestCheckMemberChange(t *testing.T) {
	add := func(kind command.MemberChange_Kind, joins bool) *command.MemberChange {
		return &command.MemberChange{Kind: kind, Id: 99, PeerUrls: []string{"http://new"}, AutoPromote: joins}
	}
	voter, learner, joiner := add(command.MemberChange_ADD_VOTER, false), add(command.MemberChange_ADD_LEARNER, false), add(command.MemberChange_ADD_LEARNER, true)
	remove := func(id uint64) *command.MemberChange {
		return &command.MemberChange{Kind: command.MemberChange_REMOVE, Id: id}
	}
	promote := func(id uint64) *command.MemberChange {
		return &command.MemberChange{Kind: command.MemberChange_PROMOTE, Id: id}
	}
	for _, c := range []struct {
		members     string
		change      *command.MemberChange
		lag         uint64 // of the member that is changed
		strict, lax error
	}{
		{members: "v", change: voter},
		{members: "v", change: learner},
		{members: "vvv", change: voter},
		{members: "vvvvd", change: voter},
		{members: "vvd", change: voter, strict: ErrUnhealthy},
		{members: "vvf", change: voter, strict: ErrUnhealthy},
		{members: "vvd", change: learner, strict: ErrUnhealthy},
		{members: "vvd", change: joiner},
		{members: "vvu", change: voter, strict: ErrNotEnoughStarted},
		{members: "vvdl", change: voter, strict: ErrUnhealthy},

		{members: "vvv", change: remove(1)},
		{members: "vv", change: remove(2)},
		{members: "vvd", change: remove(3)},
		{members: "vfu", change: remove(3)},
		{members: "vfdl", change: remove(4)},
		{members: "vvd", change: remove(2), strict: ErrUnhealthy},
		{members: "vff", change: remove(2), strict: ErrUnhealthy},
		{members: "vvu", change: remove(2), strict: ErrNotEnoughStarted},
		{members: "vl", change: remove(1), strict: cluster.ErrLastVoter, lax: cluster.ErrLastVoter},
		{members: "vvv", change: remove(9), strict: cluster.ErrMemberNotFound, lax: cluster.ErrMemberNotFound},

		{members: "vl", change: promote(2), lag: 100},
		{members: "vl", change: promote(2), lag: 101, strict: ErrLearnerNotReady, lax: ErrLearnerNotReady},
		{members: "vuul", change: promote(4), strict: ErrNotEnoughStarted},
		{members: "vv", change: promote(2), strict: cluster.ErrNotLearner, lax: cluster.ErrNotLearner},
	} {
		p := newPanel(t, c.members)
		if c.lag > 0 {
			p.running[c.change.Id].lag = c.lag
		}
		p.look(func(v *roster.View) {
			for strict, want := range map[bool]error{true: c.strict, false: c.lax} {
				if got := CheckMemberChange(v, c.change, strict); !errors.Is(got, want) {
					t.Errorf("%s, %v, strict %v: got %v, want %v", c.members, c.change, strict, got, want)
				}
				if want != nil && !errors.Is(DecodeRefusal(EncodeRefusal(command.Header{}, want)), want) {
					t.Errorf("%q would not reach a follower as itself", want)
				}
			}
		})
	}
}

// The first release names a refusal by its error's text. Both must understand the other, however the errors are worded now.
func TestRefusalsKeepTheReleasedCodes(t *testing.T) {
	codes := strings.Join(slices.Sorted(maps.Keys(refusalCodes)), "\n")
	if sum := fmt.Sprintf("%x", sha256.Sum256([]byte(codes))); !strings.HasPrefix(sum, "b676b58026ea95f4") {
		t.Errorf("the codes have changed, and now hash to %s", sum)
	}
	refusal := &control.ChangeRefusal{Code: "there is no such member", Message: "in other words"}
	if err := DecodeRefusal(refusal); !errors.Is(err, cluster.ErrMemberNotFound) || err.Error() != refusal.Message {
		t.Errorf("got %v", err)
	}
}
