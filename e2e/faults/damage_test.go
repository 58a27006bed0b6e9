package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/e2e/harness"
)

// putKeys writes numbered keys of 200 bytes, a few at a time.
func putKeys(t *testing.T, m *harness.Member, from, to int) {
	t.Helper()
	var writers errgroup.Group
	writers.SetLimit(4)
	for i := from; i < to; i++ {
		writers.Go(func() error {
			_, err := m.Stubs().KV.Put(harness.Context(t), &pb.PutRequest{Key: fmt.Appendf(nil, "k%05d", i), Value: bytes.Repeat([]byte("v"), 200)})
			return err
		})
	}
	harness.Check(t, writers.Wait())
}

func countKeys(t *testing.T, m *harness.Member) *pb.RangeResponse {
	t.Helper()
	reply, err := m.Stubs().KV.Range(harness.Context(t), &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l"), CountOnly: true}, grpc.WaitForReady(true))
	harness.Check(t, err)
	return reply
}

func wantKeys(t *testing.T, m *harness.Member, want int64) {
	t.Helper()
	if got := countKeys(t, m).Count; got != want {
		t.Fatalf("%s has %d keys of %d", m.Name, got, want)
	}
}

func damageTail(t *testing.T, m *harness.Member, change func([]byte) []byte) {
	segments := m.Segments()
	harness.Damage(t, segments[len(segments)-1], change)
}

func check(t *testing.T, m *harness.Member) harness.Result {
	return harness.Quoin.Run(t, "check", "--data-dir="+m.DataDir)
}

func startQuoin(t *testing.T, size int, flags ...string) *harness.Cluster {
	harness.SkipOnEtcd(t)
	t.Parallel()
	c := harness.Start(t, harness.Options{Size: size, Flags: flags})
	c.WaitFounded()
	return c
}

func TestALoneMemberRefusesALogThatHasLostItsTail(t *testing.T) {
	for name, change := range map[string]func([]byte) []byte{"zeroed": harness.ZeroTail, "cut": harness.CutTail} {
		t.Run(name, func(t *testing.T) {
			m := startQuoin(t, 1).Members[0]
			putKeys(t, m, 0, 3000)
			end := fmt.Sprintf(" to %d, which it had made durable", m.Status().RaftIndex)
			m.Kill()
			damageTail(t, m, change)
			if result := check(t, m); result.Code != 3 || !strings.Contains(result.Stdout, end) {
				t.Errorf("check: %v", result)
			}
			if result := m.Command().Run(t); result.Code != 1 || !strings.Contains(result.Stderr, end) {
				t.Fatalf("the start: %v", result)
			}

			m.SetFlag("force-new-cluster", "true")
			m.Start()
			if left := countKeys(t, m); left.Count < 2500 || left.Count >= 3000 || left.Header.Revision < 1e9 {
				t.Errorf("%d keys are left, at revision %d", left.Count, left.Header.Revision)
			}
			m.RemoveFlags("force-new-cluster")
			m.Restart()
			putKeys(t, m, 0, 10)
		})
	}
}

func TestALoneMemberStartsWithDamageThatItsStateCovers(t *testing.T) {
	m := startQuoin(t, 1).Members[0]
	putKeys(t, m, 0, 500)
	m.Stop()
	damaged := m.Segments()[0]
	harness.Damage(t, damaged, harness.FlipMiddle)
	m.Start()
	wantKeys(t, m, 500)
	harness.Eventually(t, "the damaged file to go", func(context.Context) error {
		if slices.Contains(m.Segments(), damaged) {
			return errors.New("it is there")
		}
		return nil
	})
	m.Stop()
	check(t, m).OK(t)
}

func TestTheOnlyGoodCopyStartsLast(t *testing.T) {
	c := startQuoin(t, 3)
	sound := c.Leader()
	behind, damaged := c.Except(sound)[0], c.Except(sound)[1]
	putKeys(t, sound, 0, 1000)
	behind.Kill()
	putKeys(t, sound, 1000, 1100)
	c.Kill()
	damageTail(t, damaged, harness.ZeroTail)

	behind.Launch()
	damaged.Launch()
	damaged.WaitLog("helps to elect none of them")
	sound.Start()
	for _, m := range c.Members {
		wantKeys(t, m, 1100)
	}
	c.WaitAgreed()
}

func TestOneDamagedLogOfThreeHealsAndIsReported(t *testing.T) {
	c := startQuoin(t, 3)
	leader := c.Leader()
	m, term := c.Except(leader)[0], leader.Status().RaftTerm
	for round, change := range []func([]byte) []byte{harness.ZeroTail, harness.CutTail, harness.FlipMiddle, func([]byte) []byte { return nil }} {
		putKeys(t, leader, 500*round, 500*(round+1))
		c.WaitAgreed()
		m.Kill()
		damageTail(t, m, change)
		m.Start()
		wantKeys(t, m, int64(500*(round+1)))
	}
	doctor := harness.Quoin.Run(t, "doctor", "--endpoints="+leader.ClientURL)
	if !strings.Contains(doctor.Stdout, "and is whole again") || m.Metric("quoin_log_damaged") != 1 || leader.Status().RaftTerm != term {
		t.Errorf("the term went from %d to %d, and doctor says: %v", term, leader.Status().RaftTerm, doctor)
	}
}

func TestThreeDamagedLogsHealEachOther(t *testing.T) {
	c := startQuoin(t, 3)
	putKeys(t, c.Leader(), 0, 2000)
	c.WaitAgreed()
	c.Kill()
	for i, m := range c.Members {
		damageTail(t, m, func(records []byte) []byte {
			clear(records[len(records)*(i+1)/4:][:4096])
			return records
		})
	}
	c.Start()
	for _, m := range c.Members {
		wantKeys(t, m, 2000)
	}
}

// No member can tell that the first two have gone back, until the third says so.
func TestTheLastGoodCopySurvivesBesideAQuorumThatWasRolledBack(t *testing.T) {
	c := startQuoin(t, 3)
	stale, good, behind := c.Members[0], c.Members[1], c.Members[2]
	putKeys(t, stale, 0, 100)
	c.WaitAgreed()
	behind.Kill()
	stale.Stop()
	old := filepath.Join(t.TempDir(), "old")
	harness.Check(t, os.CopyFS(old, os.DirFS(stale.DataDir)))
	stale.Start()
	putKeys(t, stale, 100, 300)
	stale.Kill()
	good.Stop()
	harness.Check(t, errors.Join(os.RemoveAll(stale.DataDir), os.Rename(old, stale.DataDir)))

	behind.Launch()
	stale.Start()
	good.Launch()
	// With a later term it is elected. The others then stop, or follow it if they have committed nothing else.
	harness.Eventually(t, "one side to stop or to follow", func(ctx context.Context) error {
		if slices.ContainsFunc(c.Members, func(m *harness.Member) bool {
			return !m.Running() && strings.Contains(m.Log(), "committed writes that the leader lacks")
		}) {
			return nil
		}
		reply, err := stale.Stubs().KV.Range(ctx, &pb.RangeRequest{Key: []byte("k00299")})
		if err == nil && reply.Count == 0 {
			err = errors.New("the old copy serves on, without the last writes")
		}
		return err
	})
	c.Kill()
	good.SetFlag("force-new-cluster", "true")
	good.Start()
	wantKeys(t, good, 300)
}

func TestALoneMemberIsNotForcedPastItsBackups(t *testing.T) {
	backups := t.TempDir()
	m := startQuoin(t, 1, "--backup-url="+backups).Members[0]
	m.WaitLog("backed up")
	putKeys(t, m, 0, 1000)
	harness.Eventually(t, "the backups to have all", func(context.Context) error {
		if result := harness.Quoin.Run(t, "restore", backups, "--dry-run"); !strings.Contains(result.Stdout, "revision 1001") {
			return fmt.Errorf("%v", result)
		}
		return nil
	})
	m.Kill()
	damageTail(t, m, harness.CutTail)
	if result := check(t, m); !strings.Contains(result.Stdout, "cannot apply") {
		t.Fatalf("check: %v", result)
	}
	m.SetFlag("force-new-cluster", "true")
	if result := m.Command().Run(t); result.Code != 1 || !strings.Contains(result.Stderr, "the backups go further") {
		t.Fatalf("the start: %v", result)
	}
	m.RemoveFlags("force-new-cluster")
	harness.Quoin.Run(t, "repair", "--data-dir="+m.DataDir, "--backup="+backups, "--accept-loss").OK(t)
	m.Start()
	wantKeys(t, m, 1000)
}
