package agreement

import (
	"testing"
	"time"
	"unicode"

	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/roster"
)

// jury holds one ledger for each member, from 1 up, and the view that they share.
type jury struct {
	ledgers []ledger
	members []roster.Member
}

func newJury(size int) *jury {
	j := &jury{}
	for id := range uint64(size) {
		j.ledgers = append(j.ledgers, newLedger(4))
		j.members = append(j.members, roster.Member{ID: id + 1, Connected: true, Report: &control.Report{}})
	}
	return j
}

// juryOf has a member for each character, at index 7. A letter is a voter's hash, a capital a copy's, a digit a
// learner's, a dash a voter that is down, and ! one that is fenced.
func juryOf(hashes string) *jury {
	j := newJury(len(hashes))
	for i, hash := range hashes {
		j.ledgers[i].record(7, uint64(unicode.ToLower(hash)))
		j.ledgers[i].unverified, j.members[i].Learner = unicode.IsUpper(hash), hash == '1'
		switch hash {
		case '-':
			j.members[i].Connected, j.members[i].Report = false, nil
		case '!':
			j.members[i].Report.Fenced = "outvoted"
		}
	}
	return j
}

// talk lets each member whose link is up hear each other one.
func (j *jury) talk() {
	for from := range j.ledgers {
		claim := j.ledgers[from].claim()
		for to := range j.ledgers {
			if to != from && j.members[from].Connected {
				j.ledgers[to].hear(uint64(from+1), claim)
			}
		}
	}
}

func (j *jury) finding(member int) finding {
	f, _ := j.ledgers[member].vote(&roster.View{Self: roster.Self{ID: uint64(member + 1), ElectionTimeout: time.Second}, Members: j.members})
	return f
}

func TestTheVote(t *testing.T) {
	for _, tc := range []struct {
		name   string
		hashes string
		want   []finding
	}{
		{"all agree", "aaa", []finding{undecided, undecided, undecided}},
		{"one of three differs", "aab", []finding{undecided, undecided, outvoted}},
		{"two of two differ", "ab", []finding{noMajority, noMajority}},
		{"all three differ", "abc", []finding{noMajority, noMajority, noMajority}},
		{"the tiebreaker is down", "ab-", []finding{noMajority, noMajority}},
		{"two of five differ alike", "aaabb", []finding{undecided, undecided, undecided, outvoted, outvoted}},
		{"two against two", "aabb", []finding{noMajority, noMajority, noMajority, noMajority}},
		{"learners do not outvote", "a11", []finding{undecided, outvoted, outvoted}},
		{"a copy breaks no tie", "aAb", []finding{noMajority, noMajority, noMajority}},
		{"a copy can be outvoted", "aaB", []finding{undecided, undecided, outvoted}},
		{"a member and its copy are outvoted together", "aaabB", []finding{undecided, undecided, undecided, outvoted, outvoted}},
		{"two copies outvote nobody", "aabBB", []finding{noMajority, noMajority, noMajority, noMajority, noMajority}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			j := juryOf(tc.hashes)
			for range 3 {
				j.talk()
				// While reports are still on their way, nobody may reach a verdict that the full count denies.
				for i, want := range tc.want {
					if got := j.finding(i); got != want && got != undecided {
						t.Fatalf("member %d found %v early, want %v", i+1, got, want)
					}
				}
			}
			for i, want := range tc.want {
				if got := j.finding(i); got != want {
					t.Errorf("member %d found %v, want %v", i+1, got, want)
				}
			}
		})
	}
}

func TestWhoVerifiesACopy(t *testing.T) {
	for hashes, want := range map[string]bool{
		"A": true, "Aa": true, "Aaa": true, "AAA": true, "Aa!": true, "Aa1": true, "Aaaab": true, "Aaaa-": true,
		"Ab": false, "Aa-": false, "Aab": false, "Aaa--": false, "AAaa-": false,
	} {
		j := juryOf(hashes)
		j.talk()
		v := &roster.View{Self: roster.Self{ID: 1}, Members: j.members}
		if got := j.ledgers[0].verified(v, 7); got != want {
			t.Errorf("%s: verified = %v, want %v", hashes, got, want)
		}
		if len(hashes) > 1 && j.ledgers[0].verified(v, 8) {
			t.Errorf("%s: verified by hashes from before the copy", hashes)
		}
	}
}

func TestALateClaimGivesACopyNoVote(t *testing.T) {
	j := juryOf("abB")
	j.talk()
	j.talk()
	j.ledgers[0].hear(3, &control.Claim{Index: 5, Hash: 1})
	if got := j.finding(0); got != noMajority {
		t.Errorf("found %v, want no majority", got)
	}
}

func TestAMemberThatAlwaysLagsIsStillJudged(t *testing.T) {
	const lag, divergesAt = 20, 30 // the lag is more than the others remember
	j := newJury(3)
	for index := uint64(1); index < divergesAt+2*lag; index++ {
		j.ledgers[0].record(index+lag, index+lag)
		j.ledgers[1].record(index+lag, index+lag)
		hash := index
		if index >= divergesAt {
			hash = ^index
		}
		j.ledgers[2].record(index, hash)
		j.talk()
		if j.finding(0) != undecided || index < divergesAt && j.finding(2) != undecided {
			t.Fatalf("a healthy member was outvoted at index %d", index)
		}
	}
	if got := j.finding(2); got != outvoted {
		t.Errorf("the lagging member found %v, want it outvoted", got)
	}
}

func TestRotFoundByASecondScrubAtTheSameIndex(t *testing.T) {
	j := newJury(3)
	for _, hashes := range []string{"aaa", "baa"} {
		for i, hash := range hashes {
			j.ledgers[i].record(7, uint64(hash))
		}
		j.talk()
		j.talk()
	}
	if got := [3]finding{j.finding(0), j.finding(1), j.finding(2)}; got != [3]finding{outvoted, undecided, undecided} {
		t.Errorf("findings = %v, want only the first outvoted", got)
	}
}
