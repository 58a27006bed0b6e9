package cluster

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/e2e/harness"
)

// fillQuota rewrites one key until that is refused, and returns how many writes got through.
func fillQuota(t *testing.T, m *harness.Member) (writes int) {
	t.Helper()
	for client := m.Client(); writes < 100; writes++ {
		_, err := client.Put(harness.Context(t), "/a/k", strings.Repeat("v", 100_000-len("/a/k")))
		if status.Code(err) == codes.ResourceExhausted {
			break
		}
		harness.Check(t, err)
	}
	return writes
}

func TestAQuotaOutlastsRestartsSnapshotsAndRestores(t *testing.T) {
	t.Parallel()
	location := t.TempDir()
	c := harness.Start(t, harness.Options{Size: 3, Flags: []string{
		"--quota-backend-bytes=4000000", "--backup-url=" + location, "--backup-ship-interval=100ms",
	}})
	c.WaitFounded()
	quoin(t, c, "quota set /a/ --bytes 1MB --keys 5").OK(t)
	if writes := fillQuota(t, c.Members[0]); writes != 10 {
		t.Fatalf("%d writes of 100 kB got through", writes)
	}
	c.Etcdctl("put", "last", "full").OK(t)
	want := quoin(t, c, "quota list --json").OK(t)

	c.Members[1].Kill()
	c.Members[1].Start()
	c.AddMember(false).Start()
	c.WaitAgreed()
	for _, m := range c.Members {
		if got := quoin(t, c, "quota list --json", m).OK(t); got != want || fillQuota(t, m) != 0 {
			t.Errorf("%s has %s, want %s", m.Name, got, want)
		}
	}
	if alarms := c.Etcdctl("alarm", "list").OK(t); alarms != "" {
		t.Errorf("the alarms are %q", alarms)
	}
	c.Etcdctl("compact", fmt.Sprint(c.WaitAgreed())).OK(t)
	if writes := fillQuota(t, c.Members[2]); writes != 9 {
		t.Errorf("after a compaction, %d writes got through", writes)
	}

	saved, moment := t.TempDir()+"/saved", time.Now().Format(time.RFC3339Nano)
	quoin(t, c, "backup save "+saved).OK(t)
	quoin(t, c, "quota set /a/ --bytes 500kB").OK(t)
	quoin(t, c, "quota set /b/ --keys 1").OK(t)
	harness.Eventually(t, "the quotas to be shipped", func(context.Context) error {
		if result := harness.Quoin.Run(t, "restore", location, "--dry-run"); !strings.Contains(result.Stdout, "2 quotas") {
			return fmt.Errorf("%v", result)
		}
		return nil
	})
	c.Kill()
	// A restore compacts, so only the last value is left.
	for source, writes := range map[string]int{saved: 9, location: 4, location + " --to-time=" + moment: 9} {
		restored := harness.New(t, harness.Options{})
		m := restored.Members[0]
		harness.Quoin.Run(t, append([]string{"restore", "--data-dir=" + m.DataDir, "--name=" + m.Name,
			"--initial-cluster=" + restored.InitialCluster()}, strings.Fields(source)...)...).OK(t)
		m.Start()
		if got := fillQuota(t, m); got != writes {
			t.Errorf("restored from %s, %d writes got through, want %d", source, got, writes)
		}
		m.Kill()
	}
	t.Run("the release restores the rest", func(t *testing.T) { restoresTo(t, release(t), "full", saved) })
}
