package token

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore/tabletest"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
)

// testCluster stands in for replication: a log of auth states, of which each member has applied some.
type testCluster struct {
	t       *testing.T
	id      uint64
	method  Method
	members []*testMember

	mu  sync.Mutex // guards the log and the members' fields
	log []*auth.State
}

type testMember struct {
	*Authority
	c        *testCluster
	applied  int
	answer   func([]byte) ([]byte, error)
	saved    []byte
	cutOff   bool
	catchUps int
	asks     int
}

// newCluster starts members whose auth is on as after a restore, with no signing key yet.
func newCluster(t *testing.T, size int, method Method) *testCluster {
	first, err := auth.Import(tabletest.Tables{}, true, 5, []*authpb.User{{Name: []byte(auth.Root), Roles: []string{auth.Root}}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	c := &testCluster{t: t, id: NewID(), method: method, log: []*auth.State{first}}
	for range size {
		c.members = append(c.members, &testMember{c: c})
	}
	for _, m := range c.members {
		m.start()
		t.Cleanup(m.stop)
	}
	return c
}

func (c *testCluster) locked(fn func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fn()
}

func (m *testMember) start() { m.Authority = New(m.c.method, m, slog.New(slog.DiscardHandler)) }

func (m *testMember) stop() {
	m.Close()
	m.Answer(nil)
}

func (m *testMember) login() string {
	m.c.t.Helper()
	token, err := m.Issue(m.c.t.Context(), "ann", 7)
	if err != nil {
		m.c.t.Fatal(err)
	}
	return token
}

func (m *testMember) expect(token string, want error, when string) *Proof {
	m.c.t.Helper()
	proof, err := m.Verify(m.c.t.Context(), token)
	if !errors.Is(err, want) {
		m.c.t.Fatalf("%s: got %v, want %v", when, err, want)
	}
	return proof
}

func (m *testMember) ClusterID() uint64 { return m.c.id }

func (m *testMember) Auth() (state *auth.State, index uint64) {
	m.c.locked(func() { state, index = m.c.log[m.applied], uint64(m.applied) })
	return state, index
}

func (m *testMember) Linearize(context.Context) error {
	m.c.locked(func() { m.applied, m.catchUps = len(m.c.log)-1, m.catchUps+1 })
	return nil
}

func (m *testMember) ChangeAuth(_ context.Context, change *command.AuthChange) (err error) {
	m.c.locked(func() {
		var next *auth.State
		next, _, err = m.c.log[len(m.c.log)-1].Apply(tabletest.Tables{}, command.Internal(), change)
		m.c.log, m.applied = append(m.c.log, next), len(m.c.log)
	})
	return err
}

func (m *testMember) Others() (ids []uint64, majority int) {
	for i, other := range m.c.members {
		if other != m {
			ids = append(ids, uint64(i))
		}
	}
	return ids, len(m.c.members) / 2
}

func (m *testMember) Ask(_ context.Context, id uint64, question []byte) ([]byte, error) {
	var answer func([]byte) ([]byte, error)
	m.c.locked(func() {
		m.asks++
		if other := m.c.members[id]; !m.cutOff && !other.cutOff {
			answer = other.answer
		}
	})
	if answer == nil {
		return nil, errors.New("unreachable")
	}
	return answer(question)
}

func (m *testMember) Answer(fn func([]byte) ([]byte, error)) { m.c.locked(func() { m.answer = fn }) }

func (m *testMember) Load() (data []byte, err error) {
	m.c.locked(func() { data = m.saved })
	return data, nil
}

func (m *testMember) Save(data []byte) error {
	m.c.locked(func() { m.saved = data })
	return nil
}
