package core

import (
	"errors"

	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/state/command"
)

// A note holds at most this many lease questions and answers.
const maxNoteItems = 4096

// Letter is a note and the member that it is for.
type Letter struct {
	To   uint64
	Note *Note
}

// noteTo returns a note in the output that has room for one more item.
func (c *Core) noteTo(member uint64) *Note {
	for i := len(c.out.Notes) - 1; i >= 0; i-- {
		if l := c.out.Notes[i]; l.To == member && len(l.Note.LeaseQuestions)+len(l.Note.LeaseAnswers) < maxNoteItems {
			return l.Note
		}
	}
	note := &Note{}
	c.out.Notes = append(c.out.Notes, Letter{member, note})
	return note
}

// Note takes a note from a peer.
func (c *Core) Note(from uint64, note *Note) {
	if report := note.GetReport(); report != nil {
		p := c.roster.get(from, c.now)
		p.Report, p.HeardAt = report, c.now
		c.agreement.hear(from, report)
		c.guard.hear(from, report)
		c.scrub.planExtra(report.GetExtraScrubMs())
	}
	for _, question := range note.GetLeaseQuestions() {
		c.takeLeaseQuestion(from, question)
	}
	for _, answer := range note.GetLeaseAnswers() {
		c.takeLeaseAnswer(answer)
	}
	for _, refusal := range note.GetChangeRefusals() {
		c.replica.Refused(refusal.GetOrigin(), refusal.GetSerial(), leaderRefusal{refusal})
	}
}

func (c *Core) report() *Report {
	return &Report{
		Version:  c.cfg.Version,
		MinLevel: uint32(c.cfg.MinLevel),
		MaxLevel: uint32(c.cfg.MaxLevel),
		Applied:  c.view.Index(),
		Fenced:   c.fenced,
		Halted:   c.halted,
		Stalled:  c.stalled(),
		Leaving:  c.leaving,
		Digest:   c.agreement.digests.claim(),
		Scrub:    c.agreement.scrubs.claim(),

		ExtraScrubMs: c.scrub.extraMs,
	}
}

func (c *Core) sendReports(o *Outlook) {
	report := c.report()
	for _, p := range o.Members {
		if p.ID != c.id {
			c.noteTo(p.ID).Report = report
		}
	}
}

func (c *Core) vetChange(change *command.MemberChange) error {
	o := c.Outlook()
	o.Leader, o.Leading = c.id, true // the replica may have become so within this Flush
	return CheckMemberChange(o, change, c.cfg.StrictReconfig)
}

func (c *Core) sendRefusal(proposer command.Header, err error) {
	refusal := &ChangeRefusal{Origin: proposer.Origin, Serial: proposer.Serial, Message: err.Error()}
	for _, kind := range append([]error{replica.ErrOverloaded}, memberChangeRefusals...) {
		if errors.Is(err, kind) {
			refusal.Kind = kind.Error()
		}
	}
	note := c.noteTo(proposer.Member)
	note.ChangeRefusals = append(note.ChangeRefusals, refusal)
}

// leaderRefusal is the leader's error on the member that asked. It matches the same known error as it did there.
type leaderRefusal struct {
	refusal *ChangeRefusal
}

func (e leaderRefusal) Error() string { return e.refusal.GetMessage() }

func (e leaderRefusal) Is(target error) bool { return target.Error() == e.refusal.GetKind() }
