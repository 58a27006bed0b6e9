package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// The keys that the ledger checks. Each group has one writer.
const (
	groupCount = 4
	groupKeys  = 16
	keyCount   = groupCount * groupKeys

	keyPrefix = "/keys/"
)

func keyName(key int) []byte { return fmt.Appendf(nil, "%s%03d", keyPrefix, key) }

func keyNumber(name []byte) int {
	key, _ := strconv.Atoi(strings.TrimPrefix(string(name), keyPrefix)) // another key's value would fail its check
	return key
}

func groupRange(group int) *pb.RangeRequest {
	return &pb.RangeRequest{Key: keyName(group * groupKeys), RangeEnd: keyName((group + 1) * groupKeys)}
}

func rangeOp(r *pb.RangeRequest) []*pb.RequestOp {
	return []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: r}}}
}

func hasVersion(key []byte, version int64) []*pb.Compare {
	return []*pb.Compare{{Key: key, Target: pb.Compare_VERSION, TargetUnion: &pb.Compare_Version{Version: version}}}
}

// write puts a key's next version. The compare keeps an attempt that was given up from landing twice.
func write(ctx context.Context, c *client) error {
	key := c.id*groupKeys + rand.N(groupKeys)
	version, floor := c.ledger.next(key), c.ledger.floor()
	put := &pb.PutRequest{Key: keyName(key), Value: valueAt(key, version)}
	reply, err := c.KV.Txn(ctx, &pb.TxnRequest{
		Compare: hasVersion(put.Key, version-1),
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: put}}},
		Failure: rangeOp(&pb.RangeRequest{Key: put.Key}),
	})
	if err != nil {
		return err
	}
	revision := reply.Header.Revision
	if reply.Succeeded {
		if revision <= floor {
			return violated("a write got revision %d, after an answer with %d", revision, floor)
		}
		return c.ledger.observe(key, span{version, revision, revision})
	}
	kvs := reply.Responses[0].GetResponseRange().Kvs
	if len(kvs) != 1 || kvs[0].Version != version || revision < floor {
		return violated("key %d had version %d by revision %d, and at %d is %v", key, version-1, floor, revision, kvs)
	}
	return c.ledger.observeValue(key, kvs[0], revision)
}

func (l *load) list(ctx context.Context, e endpoint, group int) (*mirror, error) {
	floor := l.ledger.floor()
	reply, err := e.KV.Range(ctx, groupRange(group))
	if err != nil {
		return nil, err
	}
	return l.ledger.listed(group, reply.Kvs, reply.Header.Revision, floor)
}

func read(ctx context.Context, c *client) error {
	return errorOf(c.list(ctx, c.anyEndpoint(), rand.N(groupCount)))
}

// listPast lists a group as it was up to that many revisions ago.
func (c *client) listPast(ctx context.Context, revisions int64) (*mirror, error) {
	group := rand.N(groupCount)
	request := groupRange(group)
	request.Revision = max(1, c.ledger.floor()-rand.N(revisions))
	reply, err := c.KV.Range(ctx, request)
	if err != nil {
		return nil, err
	}
	return c.ledger.listed(group, reply.Kvs, request.Revision, 0)
}

// pastRevisions reaches across the oldest that compaction keeps, now and then.
func (c *client) pastRevisions() int64 { return int64(c.cluster.period / (7 * time.Millisecond)) }

func readPast(ctx context.Context, c *client) error {
	return errorOf(c.listPast(ctx, c.pastRevisions()))
}

// watch follows a mirror until done says so. It reads nothing for the first lag.
func (e endpoint) watch(ctx context.Context, m *mirror, lag time.Duration, done func() bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := e.Watch.Watch(ctx)
	if err != nil {
		return err
	}
	keys := groupRange(m.group)
	create := &pb.WatchCreateRequest{Key: keys.Key, RangeEnd: keys.RangeEnd, StartRevision: m.revision + 1, PrevKv: true, ProgressNotify: true}
	if err := stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}); err != nil {
		return err
	}
	for pause(ctx, lag); !done(); {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if err := m.follow(response); err != nil {
			return err
		}
	}
	return nil
}

func (c *client) watchFromPast(ctx context.Context, revisions int64, lag time.Duration) error {
	m, err := c.listPast(ctx, revisions)
	if err != nil {
		return err
	}
	target := sync.OnceValue(c.ledger.floor) // as it is after the lag
	return c.watch(ctx, m, lag, func() bool { return m.revision > target() })
}

func watchBriefly(ctx context.Context, c *client) error { return c.watchFromPast(ctx, 100, 0) }

func watchSlowly(ctx context.Context, c *client) error {
	return c.watchFromPast(ctx, c.pastRevisions()/2, rand.N(c.cluster.period))
}

// watchThroughout follows a group as a controller does: it resumes where it was, and lists again only after a compaction.
func (l *load) watchThroughout(ctx context.Context, group int) {
	var m *mirror
	for ; ctx.Err() == nil; pause(ctx, 100*time.Millisecond) {
		var err error
		e := l.endpoints[0] // one stream lasts as long as the survivor
		if group > 0 {
			e = l.anyEndpoint()
		}
		if m == nil {
			m, err = l.list(l.asApp(ctx), e, group)
		}
		if err == nil {
			err = e.watch(l.asApp(ctx), m, 0, func() bool {
				l.followed[group].Store(m.revision)
				return false
			})
		}
		if l.report("the lasting watch", e, err) {
			return
		}
		if errors.Is(err, rpctypes.ErrCompacted) {
			m = nil
		}
	}
}
