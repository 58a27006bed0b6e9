package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

const (
	keyCount         = 4
	clientsPerMember = 2
	callTimeout      = 3 * time.Second
	// thinkTime keeps the history short enough to check on any machine.
	thinkTime = 10 * time.Millisecond
	// receiptKey is written with each delete, which otherwise leaves no sign of who made it.
	receiptKey = "receipt"
)

type verb int

const (
	list verb = iota
	put
	swap // put, if the key holds the expected value
	remove
)

// store is the value of each key, empty if it is absent.
type store [keyCount]string

// call is one request and what came of it.
type call struct {
	client     int
	start, end time.Duration

	verb     verb
	key      int
	value    string // unique, so that the history shows whether a write happened
	expected string

	failed   bool // so it may or may not have happened
	revision int64
	seen     store // by a list
	swapped  bool
}

type load struct {
	began   time.Time
	writes  atomic.Int64
	cancel  context.CancelFunc
	running sync.WaitGroup
	calls   [][]call // by client
}

func startLoad(t *testing.T, c *harness.Cluster, seed uint64, options []harness.ClientOption) *load {
	ctx, cancel := context.WithCancel(t.Context())
	l := &load{began: time.Now(), cancel: cancel, calls: make([][]call, clientsPerMember*len(c.Members))}
	for id := range l.calls {
		// One client of each member stays with it when it is cut off.
		client := c.Client(options...)
		if id < len(c.Members) {
			client = c.Members[id].Client(options...)
		}
		l.running.Go(func() { l.run(ctx, id, client, rand.New(rand.NewPCG(seed, uint64(id)))) })
	}
	t.Cleanup(l.running.Wait)
	return l
}

func (l *load) now() time.Duration { return time.Since(l.began) }

func (l *load) run(ctx context.Context, id int, client *clientv3.Client, random *rand.Rand) {
	var known store
	for n := 0; ctx.Err() == nil; n++ {
		verbs := []verb{list, list, list, put, put, swap, swap, remove}
		c := call{client: id, verb: verbs[random.IntN(len(verbs))], key: random.IntN(keyCount), value: fmt.Sprint(id, "/", n)}
		c.expected = known[c.key]
		// Reads are given up soon, so that a member that is cut off is asked again and again.
		timeout := callTimeout
		if c.verb == list || random.IntN(2) == 0 {
			timeout /= 10
		}
		attempt, cancel := context.WithTimeout(ctx, timeout)
		c.start = l.now()
		c.failed = c.send(attempt, client) != nil
		c.end = l.now()
		cancel()

		l.calls[id] = append(l.calls[id], c)
		switch {
		case c.failed:
		case c.verb == list:
			known = c.seen
		default:
			l.writes.Add(1)
		}
		time.Sleep(time.Duration(random.Int64N(int64(2 * thinkTime))))
	}
}

func (c *call) send(ctx context.Context, client *clientv3.Client) error {
	key := strconv.Itoa(c.key)
	switch c.verb {
	case list:
		reply, err := client.Get(ctx, "0", clientv3.WithRange(strconv.Itoa(keyCount)))
		if err != nil {
			return err
		}
		c.revision = reply.Header.Revision
		for _, kv := range reply.Kvs {
			c.seen[kv.Key[0]-'0'] = string(kv.Value)
		}
	case put:
		reply, err := client.Put(ctx, key, c.value)
		if err != nil {
			return err
		}
		c.revision = reply.Header.Revision
	case swap:
		holds := clientv3.Compare(clientv3.Value(key), "=", c.expected)
		if c.expected == "" {
			holds = clientv3.Compare(clientv3.Version(key), "=", 0)
		}
		reply, err := client.Txn(ctx).If(holds).Then(clientv3.OpPut(key, c.value)).Commit()
		if err != nil {
			return err
		}
		c.revision, c.swapped = reply.Header.Revision, reply.Succeeded
	case remove:
		reply, err := client.Txn(ctx).Then(clientv3.OpDelete(key), clientv3.OpPut(receiptKey, c.value)).Commit()
		if err != nil {
			return err
		}
		c.revision = reply.Header.Revision
	}
	return nil
}

// awaitWrites waits for the cluster to serve again.
func (l *load) awaitWrites(t *testing.T) {
	t.Helper()
	target := l.writes.Load() + 100
	harness.Eventually(t, "acknowledged writes", func(context.Context) error {
		if n := l.writes.Load(); n < target {
			return fmt.Errorf("%d are missing", target-n)
		}
		return nil
	})
}

func (l *load) stop() []call {
	l.cancel()
	l.running.Wait()
	return slices.Concat(l.calls...)
}
