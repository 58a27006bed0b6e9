package token

import (
	"math/rand/v2"
	"testing"
	"time"
)

const testTTL = 100 * time.Second

func second(n int) time.Time { return time.Unix(1e9+int64(n), 0) }

func TestATokenEndsNeverEarlyAndAtMostATenthLate(t *testing.T) {
	for seed := range uint64(200) {
		r, table := rand.New(rand.NewPCG(seed, 0)), newTable(testTTL)
		first := table.FirstDeadline(second(0))
		for now, live := 0, true; live; {
			idle := r.IntN(115)
			if r.IntN(2) == 0 {
				idle = r.IntN(5)
			}
			now += idle
			if r.IntN(2) == 0 {
				table.Tick(second(now))
			}
			if r.IntN(4) == 0 { // another member, or a restart
				next := newTable(testTTL)
				next.Merge(table.Since(0), second(now))
				table = next
			}
			if _, live = table.Use(1, first, second(now)); live && idle > 110 || !live && idle <= 100 {
				t.Fatalf("seed %d: live is %v after %d s without use", seed, live, idle)
			}
		}
	}
}

func TestABusyTokenSeldomChangesTheTable(t *testing.T) {
	table := newTable(testTTL)
	first := table.FirstDeadline(second(0))
	for now := range 1000 {
		table.Use(1, first, second(now))
	}
	if table.Version() > 100 || len(table.Since(table.Version()).Ids) != 0 || len(table.Since(table.Version()-1).Ids) != 1 {
		t.Errorf("version %d", table.Version())
	}
	if table.Tick(second(2000)); len(table.Since(0).Ids) != 0 {
		t.Error("an ended token is kept")
	}
}

func TestAHeldTokenLastsEverywhere(t *testing.T) {
	here, there := newTable(testTTL), newTable(testTTL)
	first := here.FirstDeadline(second(0))
	here.Hold(1)
	here.Hold(1)
	here.Release(1, first, second(1))
	here.Tick(second(500))
	there.Merge(here.Since(0), second(500))
	if _, live := there.Use(1, first, second(599)); !live {
		t.Error("a token with an open stream has ended on another member")
	}
	here.Release(1, first, second(900))
	if _, live := here.Use(1, first, second(1000)); !live {
		t.Error("closing the stream did not count as a use")
	}
	if _, live := here.Use(1, first, second(1111)); live {
		t.Error("a released token never ends")
	}
}

func TestAnEndedTokensDeadlineIsNeverUnderstated(t *testing.T) {
	for _, now := range []int{211, 500} {
		here, there := newTable(testTTL), newTable(testTTL)
		first := here.FirstDeadline(second(0))
		last, _ := here.Use(1, first, second(100))
		there.Merge(here.Since(0), second(now))
		here.Tick(second(now))
		for _, table := range []*table{here, there} {
			if until, live := table.Use(1, first, second(now)); live || until != last {
				t.Errorf("at %d s: live is %v until %d, want an end at %d", now, live, until, last)
			}
		}
	}
}

func TestACallIsJudgedAsOfItsArrivalThoughTheAnswerComesLate(t *testing.T) {
	here, there := newTable(testTTL), newTable(testTTL)
	first := here.FirstDeadline(second(0))
	there.Use(1, first, second(100))
	here.Merge(there.Since(0), second(211))
	here.Tick(second(211))
	if _, live := here.Use(1, first, second(209)); !live {
		t.Error("the token ended at 210 s, and a call of 209 s is refused")
	}
}
