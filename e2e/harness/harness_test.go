package harness

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"
)

// The harness is checked against etcd, so that a failure here is its own.

func TestPartitionUnderTLS(t *testing.T) {
	t.Parallel()
	c := Start(t, Options{Server: Etcd, Size: 3, TLS: true, Proxy: true})
	old := c.Leader()
	c.Isolate(old)

	leader := c.Leader(c.Except(old)...)
	leader.Etcdctl("put", "k", "v").OK(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if reply, err := old.Client().Get(ctx, "k"); err == nil {
		t.Fatalf("the isolated member answered %v", reply)
	}

	c.Heal()
	if revision := c.WaitAgreed(); revision != 2 {
		t.Errorf("the members agree at revision %d, want 2", revision)
	}
	if n := old.Metric("grpc_server_started_total", "grpc_method=HashKV"); n == 0 {
		t.Error("the metrics show no HashKV call")
	}
}

func TestMembershipAndRestart(t *testing.T) {
	t.Parallel()
	c := Start(t, Options{Server: Etcd})
	learner := c.AddMember(true)
	learner.Start()
	c.Promote(learner)
	learner.Restart()
	if learner.Status().IsLearner {
		t.Error("the promoted member is still a learner")
	}
}

func TestNoChildOutlivesItsTest(t *testing.T) {
	t.Parallel()
	var pid int
	t.Run("start", func(t *testing.T) {
		p := Command{Path: "sleep", Args: []string{"600"}}.Start(t, "sleep")
		p.Pause()
		pid = p.Pid()
	})
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("the child is still there: %v", err)
	}
}
