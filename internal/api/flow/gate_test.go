package flow

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A scene makes claims one after another, and records the order in which they are let in.
type scene struct {
	gate *Gate
	mu   sync.Mutex
	held []Grant
	log  []string
}

func newScene(capacity, reserve, queueBytes int) *scene {
	return &scene{gate: newGate(gateLimits{Capacity: capacity, Reserve: reserve, QueueBytes: queueBytes, MaxWait: time.Minute})}
}

func (q *scene) claim(ctx context.Context, client string, amounts ...int) {
	for _, amount := range amounts {
		go func() {
			grant, err := q.gate.Acquire(ctx, Claim{Client: client, Amount: amount, Bytes: 1})
			q.mu.Lock()
			defer q.mu.Unlock()
			switch {
			case errors.Is(err, ErrOverloaded):
				q.log = append(q.log, client+":refused")
			case err != nil:
				q.log = append(q.log, client+":left")
			default:
				q.held, q.log = append(q.held, grant), append(q.log, client)
			}
		}()
		synctest.Wait()
	}
}

func (q *scene) releaseOldest(n int) {
	for range n {
		grant := q.held[0]
		q.held = q.held[1:]
		grant.Release()
		synctest.Wait()
	}
}

func (q *scene) expect(t *testing.T, want string) {
	t.Helper()
	synctest.Wait()
	if got := strings.Join(q.log, " "); got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
	q.log = nil
}

func TestClientsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newScene(1, 0, 100)
		q.claim(t.Context(), "flood", 1, 1, 1, 1)
		q.claim(t.Context(), "a", 1, 1)
		q.claim(t.Context(), "b", 1)
		q.releaseOldest(7)
		q.expect(t, "flood flood a b flood a flood")
	})
}

func TestAClientAloneGetsAllAndAQuietOneTheReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newScene(40, 10, 100)
		q.claim(t.Context(), "flood", 10, 10, 10, 10, 10)
		q.expect(t, "flood flood flood flood")
		q.claim(t.Context(), "quiet", 10)
		q.claim(t.Context(), "late", 10)
		q.expect(t, "quiet")
		q.releaseOldest(1)
		q.expect(t, "late")
		q.releaseOldest(2)
		q.expect(t, "flood")
	})
}

func TestAHugeClaimIsNotStarvedAndRunsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newScene(40, 0, 100)
		q.claim(t.Context(), "flood", 10, 10, 10, 10, 30)
		q.claim(t.Context(), "huge", 1000, 1000)
		q.releaseOldest(4)
		q.expect(t, "flood flood flood flood huge")
		q.releaseOldest(2)
		q.expect(t, "flood huge")
	})
}

func TestAFullQueueRefusesOnlyTheFlooder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newScene(1, 0, 6)
		q.claim(t.Context(), "flood", 1, 1, 1, 1, 1)
		q.claim(t.Context(), "quiet", 1)
		q.expect(t, "flood flood:refused")
		q.releaseOldest(2)
		q.expect(t, "flood quiet")
	})
}

func TestLeavingLetsTheNextIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newScene(40, 0, 100)
		ctx, leave := context.WithCancel(t.Context())
		q.claim(t.Context(), "first", 30)
		q.claim(ctx, "large", 20)
		q.claim(t.Context(), "small", 5)
		q.expect(t, "first")
		leave()
		synctest.Wait()
		if held, waiting := q.gate.Held(), q.gate.Waiting(); held != 35 || waiting != 0 {
			t.Fatalf("%d is held and %d wait", held, waiting)
		}
		q.log = nil

		q.claim(t.Context(), "patient", 20)
		time.Sleep(time.Minute)
		q.expect(t, "patient:refused")
		q.claim(t.Context(), "last", 20)
		q.held[0].Resize(10)
		q.expect(t, "last")
	})
}

func TestNothingLeaksUnderChurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := newScene(100, 16, 20).gate
		var workers sync.WaitGroup
		for seed := range uint64(32) {
			workers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range 100 {
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(10)))
					grant, _ := gate.Acquire(ctx, Claim{Client: fmt.Sprint(seed % 5), Amount: random.IntN(50), Bytes: 1})
					cancel()
					if held := gate.Held(); held > 116 {
						t.Errorf("%d is held", held)
					}
					time.Sleep(time.Duration(random.IntN(3)))
					grant.Release()
				}
			})
		}
		workers.Wait()
		if gate.held != 0 || gate.queued != 0 || len(gate.shares) != 0 || len(gate.queue) != 0 {
			t.Fatalf("left over: %+v", gate)
		}
	})
}

func TestAClientKeepsToItsPortionWhileOthersCome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(gateLimits{Capacity: 10, Portion: portion{Amount: 3}, QueueBytes: 100, MaxWait: time.Minute})
		takeAll := func() int {
			for n := 0; ; n++ {
				grant, ok := g.Try("flooder", 1)
				if !ok {
					return n
				}
				defer grant.Release()
			}
		}
		alone := takeAll()
		quiet, _ := g.Try("quiet", 1)
		quiet.Release()
		beside := takeAll()
		time.Sleep(lately)
		if again := takeAll(); alone != 10 || beside != 3 || again != 10 {
			t.Errorf("it got %d alone, %d beside another, and %d once that had gone", alone, beside, again)
		}
	})
}

func TestAPortionKeepsTheQueueBehindItBusy(t *testing.T) {
	for name, test := range map[string]struct{ amount, want int }{
		"small claims count without their overhead": {11, 20},
		"large claims still overlap":                {110, 4},
	} {
		synctest.Test(t, func(t *testing.T) {
			reached := 0
			portion := portion{Amount: 20, Grants: 4, Overhead: 10, Reached: func() { reached++ }}
			q := &scene{gate: newGate(gateLimits{Capacity: 1000, Portion: portion, QueueBytes: 100, MaxWait: time.Minute})}
			q.claim(t.Context(), "quiet", 1)
			for range test.want + 2 {
				q.claim(t.Context(), "flooder", test.amount)
			}
			if got := len(q.held) - 1; got != test.want || reached != 2 {
				t.Errorf("%s: %d were let in and %d held back, want %d and 2", name, got, reached, test.want)
			}
			q.claim(t.Context(), "quiet", 1)
			if last := q.log[len(q.log)-1]; last != "quiet" {
				t.Errorf("%s: the quiet client waits behind the flood", name)
			}
			q.releaseOldest(2) // the quiet client's first, and one of the flood
			if last := q.log[len(q.log)-1]; last != "flooder" {
				t.Errorf("%s: the flood did not go on as soon as it had room", name)
			}
		})
	}
}
