package rolling

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"github.com/quoinkv/quoin/e2e/harness"
)

// chaos is one seed's cluster.
type chaos struct {
	*mixed
	random *rand.Rand
}

func (c *chaos) upTo(limit time.Duration) { time.Sleep(time.Duration(c.random.Int64N(int64(limit)))) }

func (c *chaos) end(m *harness.Member) {
	if !m.Running() {
		c.t.Fatalf("%s has exited by itself", m.Name)
	}
	if c.random.IntN(2) == 0 {
		m.Kill()
	} else {
		m.Stop()
	}
}

// resume starts a stopped member as either kind, whatever was interrupted on it.
func (c *chaos) resume(m *harness.Member, quoin bool) {
	if c.useQuoin(m); !quoin {
		m.Back().Run(c.t).OK(c.t)
		m.UseEtcd(c.etcd)
	}
	m.Start()
}

// interruptMove kills a conversion or a hand-back, at a moment that is early more often than late.
func (c *chaos) interruptMove(m *harness.Member) {
	command := m.Back()
	if !m.RunsQuoin() {
		m.UseQuoin()
		command = m.Command()
	}
	p := command.Start(c.t, m.Name+" moving")
	c.upTo(20 * time.Millisecond << c.random.IntN(5))
	p.Kill()
}

var faults = []struct {
	name  string
	cause func(c *chaos, m *harness.Member)
}{
	{"a swap", func(c *chaos, m *harness.Member) {
		c.end(m)
		c.resume(m, !m.RunsQuoin())
	}},
	{"a swap that is killed", func(c *chaos, m *harness.Member) {
		c.end(m)
		c.interruptMove(m)
		c.resume(m, c.random.IntN(2) == 0)
	}},
	{"a swap while cut off", func(c *chaos, m *harness.Member) {
		c.Isolate(m)
		c.upTo(time.Second) // a leader gathers entries that it cannot commit
		m.Kill()
		c.Heal()
		c.resume(m, !m.RunsQuoin())
	}},
	{"kill -9", func(c *chaos, m *harness.Member) {
		m.Kill()
		c.upTo(2 * time.Second)
		m.Start()
	}},
	{"kill -9 of all, and a swap", func(c *chaos, m *harness.Member) {
		c.Kill()
		if !m.RunsQuoin() {
			m.UseQuoin()
		} else {
			m.Back().Run(c.t).OK(c.t)
			m.UseEtcd(c.etcd)
		}
		c.Start()
	}},
	{"SIGSTOP", func(c *chaos, m *harness.Member) {
		m.Pause()
		c.upTo(2 * time.Second)
		m.Resume()
	}},
	{"a partition", func(c *chaos, m *harness.Member) {
		c.Isolate(m)
		c.upTo(3 * time.Second)
		c.Heal()
	}},
	{"a one-way cut", func(c *chaos, m *harness.Member) {
		c.Cut(c.Except(m)[c.random.IntN(2)], m)
		c.upTo(3 * time.Second)
		c.Heal()
	}},
}

func TestClientFaultsWhileMixed(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		began := time.Now()
		for s := *seed; !t.Failed() && (s == *seed || time.Since(began) < *length); s++ {
			t.Run(fmt.Sprint("seed=", s), func(t *testing.T) { faultRound(t, version, s) })
		}
	})
}

// faultRound puts a new cluster through every fault, and then through a finalize that is killed.
func faultRound(t *testing.T, version string, seed uint64) {
	flags := append(corruptionChecks(version), "--heartbeat-interval=50", "--election-timeout=500")
	c := &chaos{start(t, version, harness.Options{Proxy: true, Flags: flags}), rand.New(rand.NewPCG(seed, 0))}
	load := c.startLoad(seed)
	load.AddLocks(time.Minute)
	pick := func() *harness.Member {
		if c.random.IntN(2) == 0 {
			return c.Leader()
		}
		return c.Members[c.random.IntN(len(c.Members))]
	}
	load.AwaitWrites()
	c.over(pick())
	for _, i := range c.random.Perm(len(faults)) {
		load.AwaitWrites()
		m := pick()
		t.Logf("%v: %s, at %s, which runs %s", load.Elapsed(), faults[i].name, m.Name, filepath.Base(m.Binary))
		faults[i].cause(c, m)
	}
	for _, m := range c.Members {
		if !m.RunsQuoin() {
			c.over(m)
		}
	}
	c.settle()
	c.checkHashes()

	victim := pick()
	finalize := harness.Command{Path: harness.Quoin.Path(t), Args: append([]string{"upgrade", "finalize"}, c.ConnectionFlags(pick())...)}.Start(t, "finalize")
	c.upTo(20 * time.Millisecond << c.random.IntN(3))
	victim.Kill()
	finalize.Wait()
	// If it may go back, etcd must be able to read all that the others have.
	wentBack := victim.Back().Run(t).Code == 0
	t.Logf("%v: finalize, with kill -9 of %s; it went back: %t", load.Elapsed(), victim.Name, wentBack)
	if wentBack {
		victim.UseEtcd(c.etcd)
		victim.Start()
		load.AwaitWrites()
		c.checkHashes()
		c.over(victim)
	} else {
		victim.Start()
	}
	c.finalize()
	load.Finish()
	c.checkOrdinary()
}
