package admission

import (
	"fmt"
	"slices"
	"testing"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/cluster"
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
func standingOf(t *testing.T, h *command.History) Standing {
	s := founders("m1", "m2", "", "m4")
	s.History = h
	change := func(next *cluster.State, err error) {
		if s.Applied = next; err != nil {
			t.Fatal(err)
		}
	}
	change(s.Applied.Publish(noRows{}, &command.MemberPublish{Id: 2, Name: "m2", Incarnation: 200}))
	change(s.Applied.ChangeMember(noRows{}, &command.MemberChange{Kind: command.MemberChange_REMOVE, Id: 4}))
	change(s.Applied.SetLevel(noRows{}, &command.SetLevel{Level: 2, ConfirmedBy: []uint64{1, 2, 3}}))
	return s
}

// founders is member 1 of voters with these names.
func founders(names ...string) Standing {
	var members []cluster.Member
	for i, name := range names {
		members = append(members, cluster.Member{ID: uint64(i + 1), Name: name, PeerURLs: []string{fmt.Sprint("http://", i+1)}})
	}
	return Standing{Applied: cluster.Found(noRows{}, members, command.MinLevel), History: founded, ID: 1, Incarnation: 100}
}

type noRows struct{}

func (noRows) Set(pebblestore.Table, []byte, []byte) {}
func (noRows) Delete(pebblestore.Table, []byte)      {}

func helloOf(id, incarnation uint64, h *command.History) Hello {
	return Hello{MemberID: id, Incarnation: incarnation, MaxLevel: command.MaxLevel, Context: Context{History: h}}
}

func TestAdmit(t *testing.T) {
	for name, c := range map[string]struct {
		own  *command.History
		peer Hello
		want Reason
	}{
		"a member":                                   {founded, helloOf(2, 200, founded), 0},
		"one that is not listed yet":                 {founded, helloOf(9, 900, founded), 0},
		"a release that names no history":            {founded, helloOf(2, 200, nil), 0},
		"by a directory that has no record":          {nil, helloOf(2, 200, founded), 0},
		"one restored after the ID was drawn":        {restored, helloOf(3, 300, justRestored), 0},
		"a fork that this member has yet to see":     {founded, helloOf(2, 200, &command.History{Cause: command.History_FORKED, Start: 10, Root: 11}), 0},
		"a removed member":                           {founded, helloOf(4, 400, founded), Removed},
		"another disk":                               {founded, helloOf(2, 201, founded), LostDisk},
		"an old binary":                              {founded, Hello{MemberID: 2, Incarnation: 200, MaxLevel: 1}, WrongLevel},
		"one from before a restore":                  {restored, helloOf(3, 300, founded), Stale},
		"the same, before the first leader":          {justRestored, helloOf(3, 300, founded), Stale},
		"one from an earlier restore of the file":    {restored, helloOf(3, 300, &command.History{Start: 20, Root: 22}), Stale},
		"a leftover whose place has been filled":     {refounded, helloOf(2, 201, founded), Stale},
		"a restored one, by a founded one":           {founded, helloOf(3, 300, justRestored), OtherCluster},
		"one that a force has dropped":               {forced, helloOf(4, 400, founded), Removed},
		"the same, with a root that it never learnt": {forced, helloOf(4, 400, &command.History{Start: 10, Root: 99}), Removed},
		"the same ID, from another history":          {forced, helloOf(4, 400, restored), Stale},
	} {
		if got := standingOf(t, c.own).admit(c.peer); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestOnlyAFoundedClusteryields(t *testing.T) {
	expecting := func(id, incarnation uint64) Hello { return Hello{MemberID: id, Context: Context{Expects: incarnation}} }
	restoredAt := func(url string) Hello {
		return Hello{MemberID: 9, PeerURLs: []string{url}, Context: Context{History: justRestored}}
	}
	alone, three := founders("m1"), standingOf(t, justFounded)
	for name, c := range map[string]struct {
		own  Standing
		peer Hello
		want bool
	}{
		"alone, to one that knows another disk here": {alone, expecting(9, 101), true},
		"alone, to a restored one":                   {alone, restoredAt("http://9"), true},
		"to a founder that knows another disk here":  {three, expecting(3, 101), true},
		"to a restored founder":                      {three, helloOf(3, 300, justRestored), true},
		"to one at a founder's URL":                  {founders("m1", "m2", "m3"), restoredAt("http://3"), true},
		"not to one at an added member's URL":        {founders("m1", "m2", ""), restoredAt("http://3"), false},
		"not to a leftover of an earlier cluster":    {three, expecting(9, 101), false},
		"not to one that knows this disk":            {alone, expecting(9, 100), false},
		"not to another empty founder":               {three, helloOf(3, 300, justFounded), false},
		"not to a restored stranger":                 {three, restoredAt("http://9"), false},
		"not to one whose place is filled":           {three, expecting(2, 101), false},
		"not to a removed member":                    {three, expecting(4, 101), false},
		"not after a restore":                        {standingOf(t, restored), expecting(3, 101), false},
		"not after a force":                          {standingOf(t, forced), expecting(3, 101), false},
		"not with a directory from the release":      {standingOf(t, nil), expecting(3, 101), false},
	} {
		if got := c.own.yields(c.peer); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestWhoseRefusalIsBelieved(t *testing.T) {
	for name, c := range map[string]struct {
		own  *command.History
		peer Hello
		want bool
	}{
		"a known directory":                     {restored, helloOf(2, 200, nil), true},
		"another directory in its place":        {restored, helloOf(2, 201, restored), false},
		"a new member of this history":          {restored, helloOf(9, 900, restored), true},
		"a member of another history":           {restored, helloOf(3, 300, founded), false},
		"a release, by a restored member":       {justRestored, helloOf(3, 300, nil), false},
		"a release, by a member that was empty": {justFounded, helloOf(3, 300, nil), true},
	} {
		if got := standingOf(t, c.own).believes(c.peer); got != c.want {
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
