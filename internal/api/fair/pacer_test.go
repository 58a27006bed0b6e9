package fair

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const (
	// Of four processors, a pacer keeps two free.
	testProcessors, testTarget = 4, 2.0
	testCost                   = 500 * time.Microsecond
)

// machine is a process on which each call really takes markup times its guessed cost.
type machine struct {
	*Pacer
	t      *testing.T
	markup time.Duration
	used   atomic.Int64
}

func onMachine(t *testing.T, markup time.Duration, test func(*testing.T, *machine)) {
	synctest.Test(t, func(t *testing.T) {
		m := &machine{t: t, markup: markup}
		m.Pacer = NewPacer(PaceLimits{
			Processors: testProcessors, CPU: func() time.Duration { return time.Duration(m.used.Load()) },
			QueueBytes: 100, MaxWait: time.Minute,
		})
		test(t, m)
	})
}

func workOf(client string, lane Lane, cost time.Duration) Work {
	return Work{Client: client, Lane: lane, Began: time.Now(), Cost: cost, Bytes: 1}
}

// client makes calls until it is stopped, or the test ends.
type client struct {
	calls, waits atomic.Int64
	stop         func()
}

func (m *machine) start(name string, lane Lane, callers int, cost, pause time.Duration) *client {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	c := &client{stop: func() {
		cancel()
		running.Wait()
	}}
	m.t.Cleanup(c.stop)
	for range callers {
		running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				if w := workOf(name, lane, cost); !m.Try(w) {
					c.waits.Add(1)
					if err := m.Wait(ctx, w); err != nil && ctx.Err() == nil {
						m.t.Errorf("%s was refused: %v", name, err)
					}
				}
				c.calls.Add(1)
				m.used.Add(int64(cost * m.markup))
			}
		})
	}
	return c
}

// flood wants five processors, by its guessed cost.
func (m *machine) flood(name string) *client {
	return m.start(name, Writes, 20, testCost, 2*time.Millisecond)
}

func (m *machine) quiet(name string) *client {
	return m.start(name, Writes, 1, testCost, 100*time.Millisecond)
}

// settle lets the rate adjust, and then counts for a second. It returns the load in that second.
func (m *machine) settle(clients ...*client) (load float64) {
	time.Sleep(lately + lately/2)
	for _, c := range clients {
		c.calls.Store(0)
		c.waits.Store(0)
	}
	before := m.used.Load()
	time.Sleep(time.Second)
	return time.Duration(m.used.Load() - before).Seconds()
}

func near(got, want float64) bool { return got > 0.85*want && got < 1.1*want }

func TestAFloodIsSlowedOnlyWhileAQuietClientCalls(t *testing.T) {
	for _, markup := range []time.Duration{1, 2, 5} {
		onMachine(t, markup, func(t *testing.T, m *machine) {
			flood := m.flood("flood")
			if m.settle(flood); flood.waits.Load() != 0 {
				t.Errorf("alone, it waited %d times", flood.waits.Load())
			}
			quiet := m.quiet("quiet")
			if load := m.settle(); !near(load, testTarget) || quiet.waits.Load() != 0 {
				t.Errorf("at %d times the guessed cost, the load is %.2f and the quiet client waited %d times", markup, load, quiet.waits.Load())
			}
			quiet.stop()
			if m.settle(flood); flood.waits.Load() != 0 {
				t.Errorf("alone again, it waited %d times", flood.waits.Load())
			}
		})
	}
}

func TestBusyClientsDoNotSlowEachOther(t *testing.T) {
	onMachine(t, 1, func(t *testing.T, m *machine) {
		a, b := m.flood("a"), m.flood("b")
		m.start("a", Reads, 1, testCost, 100*time.Millisecond) // a is not quiet for having little of one kind
		if m.settle(a, b); a.waits.Load()+b.waits.Load() != 0 {
			t.Errorf("they waited %d and %d times", a.waits.Load(), b.waits.Load())
		}
	})
}

func TestALoneCallSlowsNobody(t *testing.T) {
	onMachine(t, 1, func(t *testing.T, m *machine) {
		flood := m.flood("flood")
		for range 3 {
			probe := workOf("probe", Reads, testCost)
			m.Try(probe)
			time.Sleep(time.Millisecond)
			m.Force(probe) // a later part of the same call
			time.Sleep(lately)
		}
		if flood.waits.Load() != 0 {
			t.Errorf("the flood waited %d times", flood.waits.Load())
		}
	})
}

func TestFloodersShareByCostAndALesserClientNeverWaits(t *testing.T) {
	onMachine(t, 1, func(t *testing.T, m *machine) {
		m.quiet("quiet")
		cheap, dear := m.flood("cheap"), m.start("dear", Scans, 5, 10*testCost, time.Millisecond)
		lesser := m.start("lesser", Writes, 1, testCost, 3*testCost) // too busy to be quiet
		ownReads := m.start("dear", Reads, 1, testCost, 10*time.Millisecond)
		load := m.settle(cheap, dear, lesser, ownReads)
		if ratio := float64(cheap.calls.Load()) / float64(dear.calls.Load()); !near(load, testTarget) || !near(ratio, 10) {
			t.Errorf("the load is %.2f, with %.1f cheap calls to each dear one", load, ratio)
		}
		if lesser.waits.Load()+ownReads.waits.Load() != 0 {
			t.Errorf("the lesser client waited %d times, and a flooder's small reads %d", lesser.waits.Load(), ownReads.waits.Load())
		}
	})
}

func TestAFloodGoesOnInAProcessThatIsBusyAnyway(t *testing.T) {
	onMachine(t, 100, func(t *testing.T, m *machine) {
		m.quiet("quiet")
		flood := m.flood("flood")
		m.settle(flood)
		if rate := testCost.Seconds() * float64(flood.calls.Load()); !near(rate, testTarget/8) {
			t.Errorf("it got %.3f processors", rate)
		}
	})
}

func TestWorkThatWasNotWaitedForDelaysTheNextCallALittle(t *testing.T) {
	onMachine(t, 1, func(t *testing.T, m *machine) {
		m.quiet("quiet")
		time.Sleep(lately)
		for range 1000 {
			m.Force(workOf("flood", Reads, time.Second))
		}
		began := time.Now()
		if err := m.Wait(t.Context(), workOf("flood", Reads, testCost)); err != nil || time.Since(began) == 0 || time.Since(began) > maxForcedCredits*creditFor {
			t.Errorf("it got %v after %v", err, time.Since(began))
		}
	})
}

func TestAWaitEndsWithItsBounds(t *testing.T) {
	onMachine(t, 1, func(t *testing.T, m *machine) {
		quiet := m.quiet("quiet")
		time.Sleep(lately)
		m.Try(workOf("flood", Writes, time.Hour))
		wait := func(ctx context.Context, bytes int) <-chan error {
			w, ended := workOf("flood", Writes, testCost), make(chan error, 1)
			w.Bytes = bytes
			go func() { ended <- m.Wait(ctx, w) }()
			synctest.Wait()
			return ended
		}
		ctx, leave := context.WithCancel(t.Context())
		first, second, third := wait(ctx, 20), wait(t.Context(), 20), wait(ctx, 10)
		if err := <-wait(t.Context(), 1); !errors.Is(err, ErrOverloaded) {
			t.Errorf("past its half of the queue, a call got %v", err)
		}
		leave()
		if err := <-first; !errors.Is(err, context.Canceled) || !errors.Is(<-third, context.Canceled) {
			t.Errorf("a call whose caller left got %v", err)
		}
		if began, err := time.Now(), <-second; !errors.Is(err, ErrOverloaded) || time.Since(began) != time.Minute {
			t.Errorf("a patient call got %v after %v", err, time.Since(began))
		}

		last := wait(t.Context(), 1)
		quiet.stop()
		if began, err := time.Now(), <-last; err != nil || time.Since(began) > lately+lookEvery {
			t.Errorf("once the quiet client had gone, a call got %v after %v", err, time.Since(began))
		}
		time.Sleep(2 * lately)
		if m.Try(workOf("next", Reads, testCost)); len(m.accounts) != 1 || m.queued != 0 {
			t.Errorf("%d accounts and %d bytes are left", len(m.accounts), m.queued)
		}
	})
}
