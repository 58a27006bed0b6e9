package harness

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"testing"

	"golang.org/x/time/rate"
)

// network is the proxies in front of a cluster's peer URLs, and the cuts
// between its members. It learns who dialled a proxy from the kernel, so it
// works for either server and under TLS.
//
// A cut holds bytes back and closes nothing, as a real partition does. What
// was held arrives late, once the cut is healed.
//
// With a bandwidth, each link has one budget for all its connections. Each of
// them has at most one piece waiting for it, so they take turns, and the rest
// of their bytes wait in the sockets.
type network struct {
	mu      sync.Mutex
	members map[int]*Member // by process id
	cuts    map[link]bool
	healed  chan struct{} // closed and replaced by each heal

	bandwidth int // in bytes a second, or 0 for no limit
	budgets   map[link]*rate.Limiter
}

const (
	pieceBytes = 8 << 10
	// burstBytes lets a link make up for a pump that woke late.
	burstBytes = 4 * pieceBytes
	// readAheadBytes keeps the kernel from taking in megabytes on a slow link's behalf.
	readAheadBytes = 64 << 10
)

// link is one direction between two members.
type link struct{ from, to *Member }

func newNetwork() *network {
	return &network{members: map[int]*Member{}, cuts: map[link]bool{}, healed: make(chan struct{}), budgets: map[link]*rate.Limiter{}}
}

func (n *network) register(pid int, m *Member) {
	n.mu.Lock()
	defer n.mu.Unlock()
	maps.DeleteFunc(n.members, func(_ int, earlier *Member) bool { return earlier == m })
	n.members[pid] = m
}

func (n *network) cut(l link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cuts[l] = true
}

func (n *network) heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cuts)
	close(n.healed)
	n.healed = make(chan struct{})
}

// await returns once l is open, or ctx has ended.
func (n *network) await(ctx context.Context, l link) {
	for ctx.Err() == nil {
		n.mu.Lock()
		isCut, healed := n.cuts[l], n.healed
		n.mu.Unlock()
		if !isCut {
			return
		}
		select {
		case <-healed:
		case <-ctx.Done():
		}
	}
}

// budget returns nil if l has no limit.
func (n *network) budget(l link) *rate.Limiter {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.budgets[l] == nil && n.bandwidth > 0 {
		n.budgets[l] = rate.NewLimiter(rate.Limit(n.bandwidth), burstBytes)
	}
	return n.budgets[l]
}

// dialer returns the member that opened conn, or nil if none did.
func (n *network) dialer(conn net.Conn) *Member {
	n.mu.Lock()
	members := maps.Clone(n.members)
	n.mu.Unlock()
	return members[dialerOf(conn, slices.Collect(maps.Keys(members)))]
}

// proxy forwards connections from front to back, where m listens, until the test ends.
func (n *network) proxy(t testing.TB, m *Member, front, back string) {
	t.Helper()
	listener, err := net.Listen("tcp4", front)
	Check(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { n.forward(ctx, conn, m, back) })
		}
	})
	t.Cleanup(func() {
		cancel()
		listener.Close()
		running.Wait()
	})
}

func (n *network) forward(ctx context.Context, in net.Conn, to *Member, address string) {
	defer in.Close()
	from := n.dialer(in)
	n.await(ctx, link{from, to})
	out, err := net.Dial("tcp4", address)
	if err != nil {
		n.await(ctx, link{to, from}) // a refusal cannot cross a cut either
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() {
		in.Close()
		out.Close()
	})
	var pumps sync.WaitGroup
	pumps.Go(func() { defer cancel(); n.pump(ctx, out, in, link{from, to}) })
	pumps.Go(func() { defer cancel(); n.pump(ctx, in, out, link{to, from}) })
	pumps.Wait()
}

func (n *network) pump(ctx context.Context, dst, src net.Conn, l link) {
	buffer, budget := make([]byte, 32<<10), n.budget(l)
	if budget != nil {
		buffer = buffer[:pieceBytes]
		if src.(*net.TCPConn).SetReadBuffer(readAheadBytes) != nil {
			return
		}
	}
	for {
		size, readErr := src.Read(buffer)
		if budget != nil && budget.WaitN(ctx, size) != nil {
			return
		}
		n.await(ctx, l)
		if ctx.Err() != nil {
			return
		}
		if _, err := dst.Write(buffer[:size]); err != nil || readErr != nil {
			return
		}
	}
}

// Isolate cuts the given members off from the others, in both directions.
// Clients still reach them all. It needs Options.Proxy.
func (c *Cluster) Isolate(side ...*Member) {
	c.t.Helper()
	for _, inside := range side {
		for _, outside := range c.Except(side...) {
			c.Cut(inside, outside)
			c.Cut(outside, inside)
		}
	}
}

// Cut holds back the bytes that one member sends to another. It needs Options.Proxy.
func (c *Cluster) Cut(from, to *Member) {
	c.t.Helper()
	if !c.options.Proxy {
		c.t.Fatal("partitions need Options.Proxy")
	}
	c.network.cut(link{from, to})
}

// Throttle gives each direction between two members a bandwidth. It comes
// before Start, and needs Options.Proxy.
func (c *Cluster) Throttle(bytesPerSecond int) {
	c.t.Helper()
	if !c.options.Proxy || len(c.Running()) > 0 {
		c.t.Fatal("a bandwidth needs Options.Proxy, and members that have not started")
	}
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.network.bandwidth = bytesPerSecond
}

// Heal ends all cuts.
func (c *Cluster) Heal() { c.network.heal() }
