package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
)

// A fault breaks something, or does an operator's work, and returns once that is undone. One strikes at a time.
type fault struct {
	name string
	// stops says that the victim's process may end, so that it cannot be the survivor.
	stops bool
	run   func(c *cluster, victim *harness.Member)
}

var faults = []fault{
	{"kill -9", true, func(c *cluster, m *harness.Member) {
		m.Kill()
		c.wait()
		m.Start()
	}},
	{"SIGTERM", true, func(c *cluster, m *harness.Member) {
		if code := m.Stop(); code != 0 {
			c.t.Errorf("%s exited with code %d", m.Name, code)
		}
		c.wait()
		m.Start()
	}},
	{"SIGSTOP", false, func(c *cluster, m *harness.Member) {
		m.Pause()
		c.wait()
		m.Resume()
	}},
	{"partition", false, func(c *cluster, m *harness.Member) {
		c.Isolate(m)
		c.wait()
		c.Heal()
	}},
	{"one-way cut", false, func(c *cluster, m *harness.Member) {
		c.Cut(pick(c.random, c.Except(m)), m)
		c.wait()
		c.Heal()
	}},
	{"damaged log", true, func(c *cluster, m *harness.Member) {
		m.Kill()
		segments := m.Segments()
		harness.Damage(c.t, segments[len(segments)-1], pick(c.random, []func([]byte) []byte{harness.ZeroTail, harness.CutTail, harness.FlipMiddle}))
		m.Start()
	}},
	{"full disk", true, (*cluster).fillDisk},
	{"leadership transfer", false, (*cluster).moveLeader},
	{"key rotation and snapshot", true, (*cluster).rotateKeyWithout},
	{"learner", false, func(c *cluster, _ *harness.Member) { c.addAndRemoveLearner() }},
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (f fault) strike(c *cluster) {
	candidates := c.Members
	if f.stops {
		candidates = c.Except(c.survivor)
	}
	victim, leader := pick(c.random, candidates), c.Leader()
	if c.random.IntN(3) == 0 && slices.Contains(candidates, leader) {
		victim = leader
	}
	c.t.Logf("%v: %s, at %s, while %s leads", c.elapsed().Round(time.Second), f.name, victim.Name, leader.Name)
	f.run(c, victim)
}

// wait lets a fault last.
func (c *cluster) wait() { time.Sleep(c.hold/5 + time.Duration(c.random.Int64N(int64(c.hold*4/5)))) }

func (c *cluster) fillDisk(m *harness.Member) {
	disk := c.disks[m]
	if disk == nil {
		return
	}
	harness.Eventually(c.t, m.Name+" to stop serving", func(context.Context) error {
		if disk.Fill(0); m.Metric("quoin_member_short") == 0 {
			return errors.New("it serves")
		}
		return nil
	})
	c.wait()
	disk.Clear()
	m.WaitReady()
}

// moveLeader hands leadership to m, or away from it if it leads.
func (c *cluster) moveLeader(m *harness.Member) {
	if c.Leader() == m {
		m = pick(c.random, c.Except(m))
	}
	request := &pb.MoveLeaderRequest{TargetID: m.ID()}
	harness.Eventually(c.t, m.Name+" to take over", func(ctx context.Context) error {
		return errorOf(c.Leader().Stubs().Maintenance.MoveLeader(ctx, request))
	})
}

// rotateKeyWithout rotates the data key while a member is down. The purge that follows cuts the others' logs, so that
// member comes back by snapshot.
func (c *cluster) rotateKeyWithout(away *harness.Member) {
	keyring := quoinpb.NewKeyringClient(c.survivor.Stubs().Conn)
	awaitPurged := func(members []*harness.Member) (ring *quoinpb.KeyringStatus) {
		harness.Eventually(c.t, "the purge of old keys", func(ctx context.Context) (err error) {
			if ring, err = keyring.List(ctx, &quoinpb.ListKeysRequest{}); err != nil {
				return err
			}
			for _, m := range members {
				if ring.Resealing || !slices.ContainsFunc(ring.Members, func(r *quoinpb.KeyringStatus_Member) bool { return r.Name == m.Name && r.Purged }) {
					return fmt.Errorf("the keyring is %v", ring)
				}
			}
			return nil
		})
		return ring
	}
	away.Kill()
	harness.Eventually(c.t, "a new key", func(ctx context.Context) error { return errorOf(keyring.Rotate(ctx, &quoinpb.RotateKeyRequest{})) })
	awaitPurged(c.Running())
	away.Start()
	away.WaitLog("caught up by snapshot")
	for _, key := range awaitPurged(c.Members).Keys {
		if key.Active {
			continue
		}
		harness.Eventually(c.t, "the removal of an old key", func(ctx context.Context) error {
			ring, err := keyring.List(ctx, &quoinpb.ListKeysRequest{})
			if err != nil || !slices.ContainsFunc(ring.Keys, func(k *quoinpb.KeyringStatus_Key) bool { return k.Id == key.Id }) {
				return err
			}
			return errorOf(keyring.Remove(ctx, &quoinpb.RemoveKeyRequest{Id: key.Id}))
		})
	}
}

func (c *cluster) addAndRemoveLearner() {
	m := c.AddMember(true)
	m.SetFlag("audit-log", auditLog(m))
	m.Start()
	c.removed = append(c.removed, strconv.FormatUint(m.ID(), 16))
	c.wait()
	c.checkHealth()
	c.RemoveMember(m)
	m.Wait()
	m.Stubs().Conn.Close()
	harness.Check(c.t, os.RemoveAll(m.DataDir))
}
