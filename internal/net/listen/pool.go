package listen

import (
	"container/list"
	"context"
	"crypto/tls"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
)

const (
	// reservedFiles is how many descriptors clients can never take, if the
	// limit on open files is at least twice that. Otherwise it is half the limit.
	reservedFiles = 4096
	usualFiles    = 1024
	mostFiles     = 1 << 24
)

func openFileLimit() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return usualFiles
	}
	return int(min(limit.Cur, mostFiles))
}

func reservedOf(files int) int { return min(reservedFiles, files/2) }

// StoreFiles is how many of the reserved descriptors one stored state may keep open. A snapshot brings a second.
func StoreFiles() int { return reservedOf(openFileLimit()) / 4 }

// connectionLimits gives each role a limit of its own, so that a crowd of
// clients shuts out neither the peers nor the health checks.
func connectionLimits(files int) map[role]int {
	reserved := reservedOf(files)
	return map[role]int{clients: files - reserved, peers: max(16, reserved/4), scrapes: max(4, reserved/16)}
}

// A pool is the open connections of one role.
type pool struct {
	limit int

	mu      sync.Mutex
	open    map[*conn]struct{}
	unknown list.List // of *conn that have not said what they speak, oldest first
	closed  bool
}

// A conn is an accepted connection, below TLS.
type conn struct {
	net.Conn
	pool    *pool
	waiting *list.Element // its place in pool.unknown
	tls     atomic.Pointer[tls.ConnectionState]
	closed  chan struct{}
}

func newPool(limit int) *pool { return &pool{limit: limit, open: make(map[*conn]struct{})} }

// add takes raw in. If that passes the limit, the caller must close the one
// displaced: the oldest that is still in its handshake, which may be c.
func (p *pool) add(raw net.Conn) (c, displaced *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c = &conn{Conn: raw, pool: p, closed: make(chan struct{})}
	p.open[c], c.waiting = struct{}{}, p.unknown.PushBack(c)
	switch {
	case p.closed:
		return c, c
	case len(p.open) > p.limit:
		return c, p.unknown.Front().Value.(*conn)
	}
	return c, nil
}

// endHandshake keeps newcomers from displacing c.
func (c *conn) endHandshake() {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.pool.unknown.Remove(c.waiting)
}

func (c *conn) Close() error {
	c.pool.mu.Lock()
	c.pool.unknown.Remove(c.waiting)
	if _, open := c.pool.open[c]; open {
		close(c.closed)
	}
	delete(c.pool.open, c)
	c.pool.mu.Unlock()
	return c.Conn.Close()
}

func (p *pool) size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.open)
}

func (p *pool) all() []*conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.open))
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	for _, c := range p.all() {
		c.Close()
	}
}

// A handoff is the net.Listener through which a server gets its connections.
type handoff struct {
	conns  chan net.Conn
	done   <-chan struct{}
	cancel context.CancelFunc
}

func newHandoff(ctx context.Context) *handoff {
	ctx, cancel := context.WithCancel(ctx)
	return &handoff{conns: make(chan net.Conn), done: ctx.Done(), cancel: cancel}
}

func (h *handoff) give(c net.Conn) error {
	select {
	case h.conns <- c:
		return nil
	case <-h.done:
		return net.ErrClosed
	}
}

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case c := <-h.conns:
		return c, nil
	case <-h.done:
		return nil, net.ErrClosed
	}
}

func (h *handoff) Close() error   { h.cancel(); return nil }
func (h *handoff) Addr() net.Addr { return &net.TCPAddr{} }
