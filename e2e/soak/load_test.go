package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/quoinkv/quoin/e2e/harness"
)

// An activity is one thing that clients do, again and again.
type activity struct {
	name    string
	clients int
	// A client begins a turn about this often, and gives it up after timeout.
	every, timeout time.Duration
	turn           func(ctx context.Context, c *client) error
}

const (
	writing = "write"
	// longTurn is for turns that wait for something, or must outlast a fault.
	longTurn = 20 * time.Second
)

var activities = []activity{
	{writing, groupCount, 40 * time.Millisecond, 2 * time.Second, write},
	// Reads are given up soon, so that a member that is cut off is asked again and again.
	{"read", 2, 80 * time.Millisecond, 500 * time.Millisecond, read},
	{"read the past", 1, 500 * time.Millisecond, 2 * time.Second, readPast},
	{"watch and leave", 2, 500 * time.Millisecond, longTurn, watchBriefly},
	{"watch and lag", 1, time.Second, 3 * longTurn, watchSlowly},
	{"lease", 3, time.Second, harness.Patience + longTurn, holdLease},
	{"lock", 2, time.Second, longTurn, holdLock},
	{"election", 2, 2 * time.Second, longTurn, lead},
	{"login", 1, 500 * time.Millisecond, longTurn, logInAndOut},
	{"role", 1, 4 * time.Second, longTurn, addAndDeleteRole},
	{"gateway", 1, time.Second, longTurn, useGateway},
	{"console", 1, 3 * time.Second, longTurn, useConsole},
	{"maintenance", 1, 10 * time.Second, longTurn, maintain},
}

// endpoint is a member as the load knows it.
type endpoint struct {
	*harness.Stubs
	name, url string
	http      *http.Client
}

// client is one goroutine of the load. It stays with a member for some turns, or until one fails.
type client struct {
	endpoint
	*load
	id int // within its activity
}

type load struct {
	cluster   *cluster
	endpoints []endpoint
	ledger    ledger
	tallies   map[string]*tally // by activity
	// followed is the revision that each group's lasting watch has reached.
	followed [groupCount]atomic.Int64

	cancel  context.CancelFunc
	running sync.WaitGroup
}

type tally struct {
	done, failed atomic.Int64
	lastError    atomic.Value // a string
	awaited      int64        // done, when it was last waited for
}

func startLoad(c *cluster) *load {
	ctx, cancel := context.WithCancel(c.t.Context())
	l := &load{cluster: c, cancel: cancel, tallies: map[string]*tally{}}
	c.t.Cleanup(l.running.Wait)
	for _, m := range c.Members {
		// A fixed window makes a stream that is not read hold up its sender.
		stubs := m.Dial(c.ClientTLS(), grpc.WithDefaultCallOptions(grpc.WaitForReady(false)), grpc.WithInitialWindowSize(64<<10))
		l.endpoints = append(l.endpoints, endpoint{stubs, m.Name, m.ClientURL, m.HTTPClient()})
	}
	for _, a := range activities {
		counts := new(tally)
		l.tallies[a.name] = counts
		for id := range a.clients {
			l.running.Go(func() { l.repeat(ctx, a, &client{load: l, id: id}, counts) })
		}
	}
	for group := range groupCount {
		l.running.Go(func() { l.watchThroughout(ctx, group) })
	}
	return l
}

func (l *load) anyEndpoint() endpoint { return l.endpoints[rand.N(len(l.endpoints))] }

func (l *load) asApp(ctx context.Context) context.Context {
	return harness.WithToken(ctx, l.cluster.appToken)
}

// asRoot drops the token, which leaves the certificate.
func asRoot(ctx context.Context) context.Context { return metadata.NewOutgoingContext(ctx, nil) }

func (l *load) repeat(ctx context.Context, a activity, c *client, counts *tally) {
	for moveOn := true; ctx.Err() == nil; {
		if moveOn {
			c.endpoint = l.anyEndpoint()
		}
		due := time.Now().Add(a.every/2 + rand.N(a.every))
		turn, cancel := context.WithTimeout(l.asApp(ctx), a.timeout)
		err := a.turn(turn, c)
		cancel()
		switch {
		case l.report(a.name, c.endpoint, err):
			return
		case err != nil:
			counts.failed.Add(1)
			counts.lastError.Store(err.Error())
		default:
			counts.done.Add(1)
		}
		moveOn = err != nil || rand.N(4) == 0
		pause(ctx, time.Until(due))
	}
}

// report fails the test if err is a violation, and says whether it was.
func (l *load) report(what string, at endpoint, err error) bool {
	wrong := errors.As(err, new(violation))
	if wrong {
		l.cluster.t.Errorf("%v: %s, at %s: %v", l.cluster.elapsed().Round(time.Millisecond), what, at.name, err)
	}
	return wrong
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// await waits until an activity has had that many good turns.
func (l *load) await(name string, turns int64) {
	t, counts := l.cluster.t, l.tallies[name]
	harness.Eventually(t, fmt.Sprintf("the activity %q to succeed", name), func(context.Context) error {
		if t.Failed() {
			t.FailNow()
		}
		if counts.awaited = counts.done.Load(); counts.awaited < turns {
			return fmt.Errorf("its last error is: %v", counts.lastError.Load())
		}
		return nil
	})
}

// awaitWrites waits for the cluster to serve again.
func (l *load) awaitWrites() { l.await(writing, l.tallies[writing].done.Load()+20) }

// awaitEveryActivity requires that each has succeeded since the last call, and that no watch is stuck.
func (l *load) awaitEveryActivity() {
	for name, counts := range l.tallies {
		l.await(name, counts.awaited+1)
	}
	target := l.ledger.floor()
	harness.Eventually(l.cluster.t, fmt.Sprint("the watches to reach revision ", target), func(context.Context) error {
		for group := range l.followed {
			if at := l.followed[group].Load(); at < target {
				return fmt.Errorf("that of group %d is at %d", group, at)
			}
		}
		return nil
	})
}

// stop ends the load, and reads every key from every member.
func (l *load) stop() {
	t := l.cluster.t
	l.awaitWrites()
	l.cancel()
	l.running.Wait()
	for _, e := range l.endpoints {
		for group := range groupCount {
			harness.Eventually(t, "the last read from "+e.name, func(ctx context.Context) error {
				if _, err := l.list(ctx, e, group); !l.report("the last read", e, err) {
					return err
				}
				return nil
			})
		}
	}
	for _, a := range activities {
		t.Logf("%s: %d turns, and %d that failed", a.name, l.tallies[a.name].done.Load(), l.tallies[a.name].failed.Load())
	}
}
