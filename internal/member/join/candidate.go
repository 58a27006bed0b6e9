package join

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

const (
	// scratchDir, in the data directory, lasts from a server's first start with --join until it is a member.
	scratchDir  = "quoin.join"
	promiseFile = "PLEDGE"
	lockFile    = "LOCK"

	// callerMemory is how long a server that called counts as waiting. It calls far more often.
	callerMemory = 15 * time.Second
)

// candidate is this server while it looks for a cluster through --join: an acceptor, kept on disk.
type candidate struct {
	fs   vfs.FS
	path string
	lock io.Closer
	// news has a token when another server has announced the founders.
	news chan struct{}

	mu       sync.Mutex
	acceptor acceptor
	// callers has the peer URLs of other waiting servers, which --join need not name.
	callers map[string]time.Time
	// broken is the failure of a write, after which the promise on disk is unknown.
	broken error
}

type savedPromise struct {
	Incarnation uint64  `json:"incarnation,string"`
	Promise     promise `json:"pledge"`
}

// openCandidate takes up where an earlier start left off, or else begins with the incarnation that self has.
func openCandidate(fsys vfs.FS, dataDir string, self server) (*candidate, error) {
	dir := fsys.PathJoin(dataDir, scratchDir)
	if err := durable.MkdirAll(fsys, dir); err != nil {
		return nil, fmt.Errorf("create the data directory: %w", err)
	}
	lock, err := fsys.Lock(fsys.PathJoin(dir, lockFile))
	if err != nil {
		return nil, fmt.Errorf("the data directory %s may be in use by another process: %w", dataDir, err)
	}
	c := &candidate{
		fs: fsys, path: fsys.PathJoin(dir, promiseFile), lock: lock, news: make(chan struct{}, 1),
		acceptor: acceptor{self: self}, callers: map[string]time.Time{},
	}
	if err := c.load(); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return c, nil
}

func (c *candidate) load() error {
	data, err := durable.ReadFile(c.fs, c.path, maxMessageBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return c.save(c.acceptor)
	}
	if err != nil {
		return err
	}
	var saved savedPromise
	if json.Unmarshal(data, &saved) != nil || saved.Incarnation == 0 || validateFounders(saved.Promise.Founders) != nil {
		return fmt.Errorf("%s is damaged: once the other servers have formed the cluster, delete it and start again", c.path)
	}
	c.acceptor.self.Incarnation, c.acceptor.promise = saved.Incarnation, saved.Promise
	return nil
}

// save makes next the state, once it is on disk.
func (c *candidate) save(next acceptor) error {
	data, err := json.Marshal(savedPromise{next.self.Incarnation, next.promise})
	if err == nil {
		err = durable.WriteFile(c.fs, c.path, data)
	}
	if err != nil {
		c.broken = fmt.Errorf("write %s: %w", c.path, err)
		return c.broken
	}
	c.acceptor = next
	return nil
}

func (c *candidate) answer(req request) reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.broken != nil {
		return reply{Declined: "it has stopped"}
	}
	c.rememberCaller(req.From)
	next, r := c.acceptor.answer(req)
	if before := c.acceptor.promise; next.promise.Promised != before.Promised || next.promise.Accepted != before.Accepted {
		if c.save(next) != nil {
			return reply{Declined: "it cannot write to its disk"}
		}
	}
	if next.chosen != nil && c.acceptor.chosen == nil {
		select {
		case c.news <- struct{}{}:
		default:
		}
	}
	c.acceptor, r.Incarnation = next, next.self.Incarnation
	return r
}

func (c *candidate) rememberCaller(from server) {
	now := time.Now()
	maps.DeleteFunc(c.callers, func(_ string, at time.Time) bool { return now.Sub(at) > callerMemory })
	if from.Incarnation == c.acceptor.self.Incarnation {
		return
	}
	for _, u := range from.PeerURLs {
		if len(c.callers) < cluster.MaxMembers {
			c.callers[u] = now
		}
	}
}

func (c *candidate) callerURLs() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.callers))
}

// state returns the acceptor as it stands, or why it can go no further.
func (c *candidate) state() (acceptor, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.acceptor, c.broken
}

// sawCluster keeps this server out of any founding: the cluster may be out of reach later, but it is still there.
func (c *candidate) sawCluster() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.acceptor.clusterSeen = true
}

// renew gives the server another incarnation, and so another member ID.
func (c *candidate) renew(incarnation uint64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := c.acceptor
	next.self.Incarnation = incarnation
	return c.save(next)
}

// close ends all writing.
func (c *candidate) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.broken = fs.ErrClosed
	return c.lock.Close()
}

// RemoveScratch deletes what Form kept on disk. The data directory must be complete. Were a candidate's incarnation to
// outlast the member's other files, an empty disk could pass for a founder that has yet to start.
func (s *Service) RemoveScratch() error {
	fsys, dataDir := s.opts.FS, s.opts.Config.DataDir
	dir := fsys.PathJoin(dataDir, scratchDir)
	if _, err := fsys.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := fsys.RemoveAll(dir); err != nil {
		return err
	}
	return durable.SyncDir(fsys, dataDir)
}
