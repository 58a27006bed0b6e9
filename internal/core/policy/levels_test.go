package policy

import (
	"slices"
	"testing"
	"time"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/command"
)

func (p *panel) wantLevel(policy Policy, level uint32, at time.Duration) *command.Command {
	p.t.Helper()
	decided, after := p.run(policy, at+time.Minute)
	if decided.GetSetLevel().GetLevel() != level || after != at {
		p.t.Fatalf("decided %v after %v, want level %d after %v", decided, after, level, at)
	}
	return decided
}

// settledPanel has three voters and a learner at level 1, all of which have just been upgraded.
func settledPanel(t *testing.T, levels *Levels) *panel {
	p := newPanel(t, "vvvl")
	p.apply(p.wantLevel(levels, 1, 0))
	p.wantNothing(levels, 2*time.Minute)
	for id := range uint64(4) {
		p.start(id+1, 2)
	}
	return p
}

func TestANewClusterStartsAtTheHighestLevelOfAllItsFounders(t *testing.T) {
	p, levels := newPanel(t, "vvu"), NewLevels(time.Hour)
	p.start(1, 4)
	p.start(2, 3)
	p.wantNothing(levels, time.Minute)
	p.start(3, 4)
	if by := p.wantLevel(levels, 3, 0).GetSetLevel().GetConfirmedBy(); !slices.Equal(by, []uint64{1, 2, 3}) {
		t.Errorf("confirmed by %v", by)
	}
}

func TestTheSoakRunsFromTheLastUpgrade(t *testing.T) {
	levels := NewLevels(time.Minute)
	p := settledPanel(t, levels)
	p.wantNothing(levels, 50*time.Second)
	p.start(4, 1) // the learner is rolled back
	p.wantNothing(levels, 2*time.Minute)
	p.start(4, 2)
	p.wantNothing(levels, 20*time.Second)
	p.look(func(v *roster.View) {
		if left, soaking := levels.SoakLeft(&v.Self); !soaking || left != 40*time.Second {
			t.Errorf("the soak has %v left (%v)", left, soaking)
		}
	})
	delete(p.running, 2) // a restart and an election do not begin it again
	p.leading = false
	p.wantNothing(levels, 10*time.Second)
	p.start(2, 2)
	p.leading = true
	p.wantLevel(levels, 2, 30*time.Second)
}

// The member that is away may come back with its old binary.
func TestTheLevelWaitsForEveryMembersLiveWord(t *testing.T) {
	levels := NewLevels(time.Minute)
	p := settledPanel(t, levels)
	p.wantNothing(levels, 30*time.Second)
	delete(p.running, 3)
	p.wantNothing(levels, 5*time.Minute)
	p.start(3, 1)
	p.wantNothing(levels, 5*time.Minute)
	p.start(3, 2)
	p.running[3].report.Leaving = true
	p.wantNothing(levels, 5*time.Minute)
	p.start(3, 2)
	p.wantLevel(levels, 2, 0)
}

func TestAMemberThatNeverStartedHoldsTheLevel(t *testing.T) {
	levels := NewLevels(time.Minute)
	p := settledPanel(t, levels)
	added := &command.MemberChange{Kind: command.MemberChange_ADD_LEARNER, Id: 5, PeerUrls: []string{"http://5"}}
	p.apply(&command.Command{Op: &command.Command_MemberChange{MemberChange: added}})
	p.wantNothing(levels, 5*time.Minute)
	p.start(5, 2)
	p.wantLevel(levels, 2, time.Minute)
}

func TestWithNoSoakTheLevelWaitsForACommand(t *testing.T) {
	levels := NewLevels(0)
	p := settledPanel(t, levels)
	p.wantNothing(levels, 5*time.Minute)
	p.look(func(v *roster.View) {
		if raise := ConfirmLevel(v); raise.GetLevel() != 2 {
			t.Errorf("got %v, want level 2", raise)
		}
	})
}
