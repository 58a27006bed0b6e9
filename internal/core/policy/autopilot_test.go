package policy

import (
	"testing"
	"time"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// wantChange checks what a policy decides next and when, and applies it.
func (p *panel) wantChange(policy Policy, kind command.MemberChange_Kind, id uint64, at time.Duration) {
	p.t.Helper()
	decided, after := p.run(policy, at+time.Minute)
	change := decided.GetMemberChange()
	if change.GetKind() != kind || change.GetId() != id || after != at {
		p.t.Fatalf("decided %v after %v, want %v of member %d after %v", decided, after, kind, id, at)
	}
	p.look(func(v *roster.View) { p.must(CheckMemberChange(v, change, true)) })
	p.apply(decided)
}

func TestAutopilotPromotesOnlyLearnersThatJoined(t *testing.T) {
	p, pilot := newPanel(t, "vvvla"), NewAutopilot(AutopilotOptions{})
	p.wantChange(pilot, command.MemberChange_PROMOTE, 5, 10*time.Second)
	p.wantNothing(pilot, time.Minute)
}

func TestAutopilotStartsAgainWhenALearnerFalters(t *testing.T) {
	for name, falter := range map[string]func(*panel){
		"gone":    func(p *panel) { delete(p.running, 2) },
		"behind":  func(p *panel) { p.running[2].lag = 2500 },
		"stalled": func(p *panel) { p.running[2].report.Stalled = true },
		"fenced":  func(p *panel) { p.running[2].report.Fenced = "outvoted" },
		"halted":  func(p *panel) { p.running[2].report.Halted = "unknown entry" },
		"leaving": func(p *panel) { p.running[2].report.Leaving = true },
	} {
		t.Run(name, func(t *testing.T) {
			p, pilot := newPanel(t, "va"), NewAutopilot(AutopilotOptions{})
			p.wantNothing(pilot, 9*time.Second)
			falter(p)
			p.wantNothing(pilot, 15*time.Second)
			p.start(2, 1)
			p.running[2].lag = 500 // half a second's writes, as under any load
			p.wantChange(pilot, command.MemberChange_PROMOTE, 2, 10*time.Second)
		})
	}
}

func TestAutopilotWatchesAsAFollowerAndActsAsALeader(t *testing.T) {
	p, pilot := newPanel(t, "vvda"), NewAutopilot(AutopilotOptions{RemoveDeadAfter: time.Second, MinVoters: 3})
	p.leading = false
	p.wantNothing(pilot, time.Minute)
	p.leading = true
	p.wantChange(pilot, command.MemberChange_PROMOTE, 4, 0)
	p.wantChange(pilot, command.MemberChange_REMOVE, 3, removalGraceTimeouts*time.Second)
}

func TestAutopilotRemovesOneDeadVoterForEachReplacement(t *testing.T) {
	p, pilot := newPanel(t, "vvvddaa"), NewAutopilot(AutopilotOptions{RemoveDeadAfter: time.Minute, MinVoters: 3})
	delete(p.running, 7)
	p.wantChange(pilot, command.MemberChange_PROMOTE, 6, 10*time.Second)
	p.start(7, 1)
	p.wantChange(pilot, command.MemberChange_PROMOTE, 7, 10*time.Second)
	p.wantChange(pilot, command.MemberChange_REMOVE, 4, 40*time.Second)
	p.wantChange(pilot, command.MemberChange_REMOVE, 5, 0)
	delete(p.running, 2)
	p.wantNothing(pilot, 5*time.Minute)
}

func TestAutopilotLeavesTheDead(t *testing.T) {
	on := AutopilotOptions{RemoveDeadAfter: 5 * time.Second, MinVoters: 3}
	for name, c := range map[string]struct {
		members string
		opts    AutopilotOptions
	}{
		"by default":                      {"vvvd", AutopilotOptions{}},
		"with no replacement":             {"vvvvd", on},
		"with a learner that is not ours": {"vvdl", on},
		"at the least number of voters":   {"vvvd", AutopilotOptions{RemoveDeadAfter: 5 * time.Second, MinVoters: 4}},
	} {
		t.Run(name, func(t *testing.T) { newPanel(t, c.members).wantNothing(NewAutopilot(c.opts), time.Minute) })
	}
}

func TestAutopilotCountsOnlyUnbrokenSilence(t *testing.T) {
	p, pilot := newPanel(t, "vvvd"), NewAutopilot(AutopilotOptions{RemoveDeadAfter: time.Minute, MinVoters: 3})
	p.wantNothing(pilot, 59*time.Second)
	p.start(4, 1)
	p.wantNothing(pilot, time.Second)
	delete(p.running, 4)
	p.wantChange(pilot, command.MemberChange_REMOVE, 4, time.Minute)
}

func TestAutopilotRemovesOnlyDeadLearnersThatJoined(t *testing.T) {
	p, pilot := newPanel(t, "vla"), NewAutopilot(AutopilotOptions{RemoveDeadAfter: time.Second})
	delete(p.running, 2)
	p.running[3].report = nil // it is receiving a long snapshot
	p.wantNothing(pilot, 2*time.Minute)
	delete(p.running, 3)
	p.wantChange(pilot, command.MemberChange_REMOVE, 3, learnerPatience)
	p.wantNothing(pilot, 2*time.Minute)
}
