package core

import (
	"slices"
	"testing"

	"github.com/quoinkv/quoin/internal/state/command"
)

var (
	founded   = &command.History{Cause: command.History_FOUNDED, Start: 10, Root: 11, Id: 11}
	refounded = &command.History{Cause: command.History_FOUNDED, Start: 10, Root: 12, Id: 12}
	restored  = &command.History{Cause: command.History_RESTORED, Start: 20, Root: 21, Id: 21}
	forced    = &command.History{Cause: command.History_FORCED, Start: 30, Root: 30, Id: 30, Parent: &command.History_Parent{Id: 11, Start: 10}}
	// These two have had no leader yet.
	justFounded  = &command.History{Cause: command.History_FOUNDED, Start: 10}
	justRestored = &command.History{Cause: command.History_RESTORED, Start: 20}
)

// standingOf is member 1 of the voters 1 to 3, at level 2. Member 2 has run with directory 200, member 3 has never run,
// and member 4 has been removed.
func standingOf(t *testing.T, h *command.History) (s Standing) {
	p := newPanel(t, "vvuv")
	p.apply(&command.Command{Op: &command.Command_MemberPublish{MemberPublish: &command.MemberPublish{Id: 2, Name: "m2", Incarnation: 200}}})
	p.apply(&command.Command{Op: &command.Command_MemberChange{MemberChange: &command.MemberChange{Kind: command.MemberChange_REMOVE, Id: 4}}})
	p.apply(&command.Command{Op: &command.Command_SetLevel{SetLevel: &command.SetLevel{Level: 2, ConfirmedBy: []uint64{1, 2, 3}}}})
	p.look(func(o *Outlook) { s = Standing{Applied: o.View.Cluster(), History: h, ID: 1, Incarnation: 100} })
	return s
}

func applicantOf(id, incarnation uint64, h *command.History) Applicant {
	return Applicant{ID: id, Incarnation: incarnation, MaxLevel: command.MaxLevel, History: h}
}

func TestAdmit(t *testing.T) {
	for name, c := range map[string]struct {
		own  *command.History
		peer Applicant
		want Admission
	}{
		"a member":                                   {founded, applicantOf(2, 200, founded), Admitted},
		"one that is not listed yet":                 {founded, applicantOf(9, 900, founded), Admitted},
		"a release that names no history":            {founded, applicantOf(2, 200, nil), Admitted},
		"by a directory that has no record":          {nil, applicantOf(2, 200, founded), Admitted},
		"one restored after the ID was drawn":        {restored, applicantOf(3, 300, justRestored), Admitted},
		"a fork that this member has yet to see":     {founded, applicantOf(2, 200, &command.History{Cause: command.History_FORKED, Start: 10, Root: 11}), Admitted},
		"a removed member":                           {founded, applicantOf(4, 400, founded), RefusedAsRemoved},
		"another disk":                               {founded, applicantOf(2, 201, founded), RefusedForLostDisk},
		"an old binary":                              {founded, Applicant{ID: 2, Incarnation: 200, MaxLevel: 1}, RefusedForLevel},
		"one from before a restore":                  {restored, applicantOf(3, 300, founded), RefusedAsStale},
		"the same, before the first leader":          {justRestored, applicantOf(3, 300, founded), RefusedAsStale},
		"one from an earlier restore of the file":    {restored, applicantOf(3, 300, &command.History{Start: 20, Root: 22}), RefusedAsStale},
		"a leftover whose place has been filled":     {refounded, applicantOf(2, 201, founded), RefusedAsStale},
		"a restored one, by a founded one":           {founded, applicantOf(3, 300, justRestored), RefusedAsStranger},
		"one that a force has dropped":               {forced, applicantOf(4, 400, founded), RefusedAsRemoved},
		"the same, with a root that it never learnt": {forced, applicantOf(4, 400, &command.History{Start: 10, Root: 99}), RefusedAsRemoved},
		"the same ID, from another history":          {forced, applicantOf(4, 400, restored), RefusedAsStale},
	} {
		if got := standingOf(t, c.own).Admit(c.peer); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestOnlyAFoundedClusterYields(t *testing.T) {
	expecting := func(id, incarnation uint64) Applicant { return Applicant{ID: id, Expects: incarnation} }
	restoredAt := func(url string) Applicant { return Applicant{ID: 9, PeerURLs: []string{url}, History: justRestored} }
	of := func(letters string) (s Standing) {
		newPanel(t, letters).look(func(o *Outlook) { s = Standing{Applied: o.View.Cluster(), History: founded, ID: 1, Incarnation: 100} })
		return s
	}
	alone, three := of("v"), standingOf(t, justFounded)
	for name, c := range map[string]struct {
		own  Standing
		peer Applicant
		want bool
	}{
		"alone, to one that knows another disk here": {alone, expecting(9, 101), true},
		"alone, to a restored one":                   {alone, restoredAt("http://9"), true},
		"to a founder that knows another disk here":  {three, expecting(3, 101), true},
		"to a restored founder":                      {three, applicantOf(3, 300, justRestored), true},
		"to one at a founder's URL":                  {of("vvd"), restoredAt("http://3"), true},
		"not to one at an added member's URL":        {of("vvu"), restoredAt("http://3"), false},
		"not to a leftover of an earlier cluster":    {three, expecting(9, 101), false},
		"not to one that knows this disk":            {alone, expecting(9, 100), false},
		"not to another empty founder":               {three, applicantOf(3, 300, justFounded), false},
		"not to a restored stranger":                 {three, restoredAt("http://9"), false},
		"not to one whose place is filled":           {three, expecting(2, 101), false},
		"not to a removed member":                    {three, expecting(4, 101), false},
		"not after a restore":                        {standingOf(t, restored), expecting(3, 101), false},
		"not after a force":                          {standingOf(t, forced), expecting(3, 101), false},
		"not with a directory from the release":      {standingOf(t, nil), expecting(3, 101), false},
	} {
		if got := c.own.Yields(c.peer); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestWhoseRefusalIsBelieved(t *testing.T) {
	for name, c := range map[string]struct {
		own  *command.History
		peer Applicant
		want bool
	}{
		"a known directory":                     {restored, applicantOf(2, 200, nil), true},
		"another directory in its place":        {restored, applicantOf(2, 201, restored), false},
		"a new member of this history":          {restored, applicantOf(9, 900, restored), true},
		"a member of another history":           {restored, applicantOf(3, 300, founded), false},
		"a release, by a restored member":       {justRestored, applicantOf(3, 300, nil), false},
		"a release, by a member that was empty": {justFounded, applicantOf(3, 300, nil), true},
	} {
		if got := standingOf(t, c.own).Believes(c.peer); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestOnlyVotersOutnumber(t *testing.T) {
	s := standingOf(t, founded)
	by := func(ids ...uint64) bool {
		return s.Outnumbered(func(id uint64) bool { return slices.Contains(ids, id) })
	}
	if by(2) || by(2, 4, 9) || !by(2, 3) {
		t.Errorf("by one voter: %v; by one and two strangers: %v; by two: %v", by(2), by(2, 4, 9), by(2, 3))
	}
}
