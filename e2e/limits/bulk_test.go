package limits

import (
	"context"
	"fmt"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin/e2e/harness"
)

// scaled returns the real size in a full run, and a tenth of it otherwise.
func scaled(n int) int {
	if harness.Full() {
		return n
	}
	return n / 10
}

// bulkContext leaves time to load the full sizes on a busy machine.
func bulkContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 10*harness.Patience)
	t.Cleanup(cancel)
	return ctx
}

// steady returns a check that there has been no election, and that a short lease has been kept alive all along.
func steady(t *testing.T, c *harness.Cluster) (check func()) {
	ctx, leader := bulkContext(t), c.Leader()
	term, client := leader.Status().RaftTerm, c.Except(leader)[0].Client()
	lease, err := client.Grant(ctx, 3)
	harness.Check(t, err)
	renewals, err := client.KeepAlive(ctx, lease.ID)
	harness.Check(t, err)
	return func() {
		t.Helper()
		for len(renewals) > 0 {
			<-renewals
		}
		if _, alive := <-renewals; !alive {
			t.Error("the lease was lost")
		}
		if now := leader.Status().RaftTerm; now != term {
			t.Errorf("the term went from %d to %d", term, now)
		}
		c.WaitAgreed()
	}
}

func TestADeleteOfAMillionKeys(t *testing.T) {
	c := harness.Start(t, harness.Options{Size: 3})
	ctx, kv, keys := bulkContext(t), c.Leader().Stubs().KV, scaled(1_000_000)
	harness.Check(t, fill(ctx, kv, "k", keys, 8))
	check := steady(t, c)
	key, end := prefix("k")
	start := time.Now()
	reply, err := kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: key, RangeEnd: end})
	harness.Check(t, err)
	if t.Logf("deleted %d keys in %v", reply.Deleted, time.Since(start)); reply.Deleted != int64(keys) {
		t.Errorf("there were %d", keys)
	}
	harness.Check(t, compactAll(ctx, kv))
	check()
}

func TestAHundredThousandLeasesExpireTogether(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Size: 3})
	ctx, stubs, leases := bulkContext(t), c.Leader().Stubs(), scaled(100_000)
	end := time.Now().Add(time.Duration(leases) * 300 * time.Microsecond)
	var granters errgroup.Group
	granters.SetLimit(500)
	for i := range leases {
		granters.Go(func() error {
			lease, err := stubs.Lease.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: max(5, int64(time.Until(end)/time.Second))})
			if err == nil {
				_, err = stubs.KV.Put(ctx, &pb.PutRequest{Key: fmt.Appendf(nil, "k%d", i), Lease: lease.ID})
			}
			return err
		})
	}
	harness.Check(t, granters.Wait())
	check := steady(t, c)
	harness.Eventually(t, "all have expired", func(ctx context.Context) error {
		left, err := count(ctx, stubs.KV, "k")
		if err == nil && left > 0 {
			err = fmt.Errorf("%d are left", left)
		}
		return err
	})
	check()
}
