package limits

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/e2e/harness"
)

// onSmallDisks starts a cluster whose first members each have a disk of their own.
func onSmallDisks(t *testing.T, options harness.Options, megabytes ...int) (*harness.Cluster, []*harness.Disk) {
	harness.SkipOnEtcd(t)
	var disks []*harness.Disk
	for _, size := range megabytes {
		disk, allowed := harness.NewDisk(t, size)
		if !allowed {
			t.SkipNow()
		}
		disks = append(disks, disk)
	}
	c := harness.New(t, options)
	for i, disk := range disks {
		disk.Hold(c.Members[i])
	}
	c.Start()
	return c, disks
}

// floodUntilRefused has 32 writers put new keys of 1 MB through the members, and go on for a while after the refusal.
func floodUntilRefused(t *testing.T, keyPrefix string, members ...*harness.Member) (written int64) {
	var writers errgroup.Group
	var next, taken atomic.Int64
	for i := range 32 {
		writers.Go(func() error {
			kv, value := members[i%len(members)].Stubs().KV, randomBytes(1_000_000)
			for refused := 0; refused < 10; {
				_, err := kv.Put(harness.Context(t), &pb.PutRequest{Key: fmt.Appendf(nil, "%s%07d", keyPrefix, next.Add(1)), Value: value})
				switch {
				case errors.Is(rpctypes.Error(err), rpctypes.ErrNoSpace):
					refused++
				case err != nil:
					return err
				default:
					taken.Add(1)
				}
			}
			return nil
		})
	}
	harness.Check(t, writers.Wait())
	t.Logf("refused after %d MB", taken.Load())
	return taken.Load()
}

// creepUntilRefused takes all the room that one slow writer can. The alarm may clear again while the log shrinks.
func creepUntilRefused(t *testing.T, m *harness.Member) {
	kv, refusedSince, written := m.Stubs().KV, time.Now(), 0
	await(t, "the alarm to stay", func() bool {
		for ; ; written++ {
			err := fill(harness.Context(t), kv, fmt.Sprintf("k%03d", written), 25, 10_000)
			if errors.Is(rpctypes.Error(err), rpctypes.ErrNoSpace) {
				return time.Since(refusedSince) > time.Second
			}
			harness.Check(t, err)
			refusedSince = time.Now()
		}
	})
	t.Logf("refused after %d MB", written/4)
}

// deleteAThird leaves something in every file, so that no room comes back without a rewrite.
func deleteAThird(t *testing.T, kv pb.KVClient) {
	ctx, request := harness.Context(t), list("k")
	request.KeysOnly = true
	all, err := kv.Range(ctx, request, grpc.WaitForReady(true))
	harness.Check(t, err)
	for keys := range slices.Chunk(all.Kvs, 300) {
		txn := &pb.TxnRequest{}
		for i := 0; i < len(keys); i += 3 {
			remove := &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: keys[i].Key}}
			txn.Success = append(txn.Success, &pb.RequestOp{Request: remove})
		}
		_, err := kv.Txn(ctx, txn)
		harness.Check(t, err)
	}
	harness.Check(t, compactAll(ctx, kv))
	harness.Eventually(t, "writes work again", func(ctx context.Context) error { return fill(ctx, kv, "new", 1, 1_000_000) })
}

func TestFastWritersDoNotOutrunTheReserve(t *testing.T) {
	c, disks := onSmallDisks(t, harness.Options{}, 200)
	m := c.Members[0]
	// Until they are flushed, writes take room in the log too. So the alarm may come early, and must then clear by itself.
	var written int64
	await(t, "the disk to take 80 MB", func() bool {
		written += floodUntilRefused(t, fmt.Sprintf("k%d/", written), m)
		return written >= 80
	})
	t.Logf("%d MB are left", disks[0].Free()/megabyte)
	m.Kill()
	disks[0].Fill(0)
	m.Start()
	if found, err := count(harness.Context(t), m.Stubs().KV, "k"); err != nil || found != written {
		t.Fatalf("%d of %d keys are there: %v", found, written, err)
	}
	key, end := prefix("k")
	_, err := m.Stubs().KV.DeleteRange(harness.Context(t), &pb.DeleteRangeRequest{Key: key, RangeEnd: end})
	harness.Check(t, errors.Join(err, compactAll(harness.Context(t), m.Stubs().KV)))
	harness.Eventually(t, "writes work again", func(ctx context.Context) error { return fill(ctx, m.Stubs().KV, "new", 1, 1_000_000) })
}

func TestAFullDiskHasRoomToRewriteItsFiles(t *testing.T) {
	c, disks := onSmallDisks(t, harness.Options{}, 200)
	creepUntilRefused(t, c.Members[0])
	disks[0].Fill(30 * megabyte)
	deleteAThird(t, c.Members[0].Stubs().KV)
}

func TestEqualDisksRaiseTheAlarmWhileAllCanDelete(t *testing.T) {
	c, _ := onSmallDisks(t, harness.Options{Size: 3}, 200, 200, 200)
	floodUntilRefused(t, "k", c.Members...)
	c.WaitAgreed()
	deleteAThird(t, c.Members[0].Stubs().KV)
	c.WaitAgreed()
	for _, m := range c.Members {
		if strings.Contains(m.Log(), "has stopped applying and serving") {
			t.Errorf("%s stopped serving, although its disk is as large as the others'", m.Name)
		}
	}
}

func awaitFinding(t *testing.T, through *harness.Member, text string) (said string) {
	harness.Eventually(t, "doctor to say "+text, func(context.Context) error {
		doctor := harness.Quoin.Run(t, "doctor", "--json", "--endpoints="+through.ClientURL)
		if said = doctor.Stdout; !strings.Contains(said, text) {
			return fmt.Errorf("%v", doctor)
		}
		return nil
	})
	return said
}

func TestOneFullDiskStopsNobodyElse(t *testing.T) {
	for _, role := range []string{"follower", "leader"} {
		t.Run(role, func(t *testing.T) {
			c, disks := onSmallDisks(t, harness.Options{Size: 3}, 200)
			ctx, full, other := harness.Context(t), c.Members[0], c.Members[1]
			leader := map[string]*harness.Member{"follower": other, "leader": full}[role]
			_, err := c.Leader().Stubs().Maintenance.MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: leader.ID()})
			harness.Check(t, err)

			var writers errgroup.Group
			writers.Go(func() error { return fill(ctx, other.Stubs().KV, "k", 3000, 10<<10) })
			disks[0].Fill(0)
			harness.Check(t, writers.Wait())
			await(t, "the member to stop", func() bool {
				disks[0].Fill(0) // what it gives back of its ballast and its log can make up its reserve
				return full.Metric("quoin_member_short") == 1
			})
			awaitFinding(t, other, "its disk is nearly full")
			harness.Check(t, fill(ctx, other.Stubs().KV, "l", 100, 10<<10))
			if err := put(ctx, full.Stubs().KV, "k"); status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "MiB more is free") {
				t.Errorf("a put through the full member: %v", err)
			}
			if live, _ := full.Get("/livez"); live != http.StatusOK || full.Metric("quoin_member_short") != 1 {
				t.Errorf("/livez says %d, or the metric is not set", live)
			}

			disks[0].Clear()
			harness.Eventually(t, "the member to serve", func(ctx context.Context) error { return put(ctx, full.Stubs().KV, "k") })
			c.WaitAgreed()
		})
	}
}

func TestASnapshotWaitsForRoom(t *testing.T) {
	c, disks := onSmallDisks(t, harness.Options{Size: 3, Flags: []string{"--snapshot-count=10", "--snapshot-catchup-entries=1"}}, 300)
	ctx, tight, other := harness.Context(t), c.Members[0], c.Members[1]
	harness.Check(t, fill(ctx, other.Stubs().KV, "k", 60, 1_000_000))
	c.WaitAgreed()
	tight.Stop()
	disks[0].Fill(58 * megabyte)
	harness.Check(t, fill(ctx, other.Stubs().KV, "l", 30, 1_000_000))
	harness.Eventually(t, "the log to be compacted", func(ctx context.Context) error {
		if err := put(ctx, other.Stubs().KV, "m"); err != nil || len(c.Leader().Segments()) <= 2 {
			return err
		}
		return errors.New("it is not")
	})

	tight.Launch()
	said := awaitFinding(t, other, "needs a snapshot of about")
	for range 200 {
		harness.Check(t, put(ctx, other.Stubs().KV, "m"))
	}
	if sent := strings.Count(c.Leader().Log(), "sending a snapshot"); sent > 2 {
		t.Errorf("%d snapshots were sent", sent)
	}

	// As much as it asks for is enough.
	var more int64
	_, figure, _ := strings.Cut(said, "it resumes once ")
	_, err := fmt.Sscanf(figure, "%d MiB", &more)
	harness.Check(t, err)
	free := disks[0].Free()
	disks[0].Release(more * megabyte)
	t.Logf("it had %d MiB, and asked for %d more", free/megabyte, more)
	harness.Eventually(t, "the member to serve", func(ctx context.Context) error { return put(ctx, tight.Stubs().KV, "k") })
}

func TestAFullDiskAtTheStartIsNamed(t *testing.T) {
	c, disks := onSmallDisks(t, harness.Options{}, 100)
	m := c.Members[0]
	harness.Check(t, fill(harness.Context(t), m.Stubs().KV, "k", 100, 1000))
	m.Kill()
	harness.Check(t, os.RemoveAll(filepath.Join(m.DataDir, "quoin", "BALLAST")))
	disks[0].Fill(0)
	if result := m.Command().Run(t); !strings.Contains(result.Stderr, "no space left on device: nothing is damaged") || strings.Contains(result.Stderr, "repair") {
		t.Errorf("the start: %v", result)
	}
	disks[0].Clear()
	m.Start()
	if found, err := count(harness.Context(t), m.Stubs().KV, "k"); err != nil || found != 100 {
		t.Errorf("%d keys are there: %v", found, err)
	}
}
