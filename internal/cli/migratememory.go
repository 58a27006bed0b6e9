package cli

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/transfer/convert"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// memory measures the index from a snapshot, unless the database is too small to matter. The number of keys
// says too little: the index depends on their names, and on their history.
func (c *migrateChecker) memory(ctx context.Context) (result, detail string) {
	granted, err := pb.NewLeaseClient(c.voters[0].conn).LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
	if err != nil {
		return checkFailed, err.Error()
	}
	bound := etcdfile.IndexBound(c.sizeInUse(), int64(len(granted.Leases)))
	if limit := member.IndexLimit(c.cfg.MemoryBudget); bound >= limit {
		err = c.checkSnapshot(ctx, limit)
	}
	if _, tooLarge := errors.AsType[*image.IndexError](err); tooLarge {
		return checkFailed, err.Error()
	} else if err != nil {
		return checkFailed, fmt.Sprintf("the key index may take up to %s, and could not be measured from a snapshot: %v", formatBytes(bound), err)
	}
	return checkPassed, "the key index fits in a --memory-budget of " + formatBytes(c.cfg.MemoryBudget)
}

func (c *migrateChecker) checkSnapshot(ctx context.Context, limit int64) error {
	client, err := c.voters[0].conn.dial(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	snapshot, err := client.SnapshotWithVersion(ctx)
	if err != nil {
		return err
	}
	defer snapshot.Snapshot.Close()
	return convert.CheckSnapshotIndex(ctx, snapshot.Snapshot, c.cfg.DataDir, limit)
}
