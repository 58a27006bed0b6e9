package rpc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// maxRenewals bounds the keep-alives of one stream that wait for the leader at once. One at a time, a client with many
// leases would lose them to the round trips.
const maxRenewals = 512

type leaseService struct {
	pb.UnimplementedLeaseServer
	store
	minTTL     int64
	wholeBytes int
}

// describe lets LeaseTimeToLive give a long reply.
func (s leaseService) describe() *grpc.ServiceDesc {
	desc, own := pb.Lease_ServiceDesc, unary("LeaseTimeToLive", s.timeToLive)
	desc.Methods = slices.Clone(desc.Methods)
	desc.Methods[slices.IndexFunc(desc.Methods, func(m grpc.MethodDesc) bool { return m.MethodName == own.MethodName })] = own
	return &desc
}

func (s leaseService) LeaseGrant(ctx context.Context, r *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	grant := &pb.LeaseGrantRequest{ID: cmp.Or(r.ID, 1+rand.Int64N(math.MaxInt64)), TTL: max(r.TTL, s.minTTL)}
	return apply[*pb.LeaseGrantResponse](ctx, s.store, flow.Footprint{}, &command.Command{Op: &command.Command_LeaseGrant{LeaseGrant: grant}})
}

func (s leaseService) LeaseRevoke(ctx context.Context, r *pb.LeaseRevokeRequest) (*pb.LeaseRevokeResponse, error) {
	return apply[*pb.LeaseRevokeResponse](ctx, s.store, flow.Footprint{}, &command.Command{Op: &command.Command_LeaseRevoke{LeaseRevoke: r}})
}

const fieldLeaseKeys protowire.Number = 5

// What an item of a reply takes in memory, from when it is listed until it has been encoded.
const (
	bytesPerListedKey   = 32
	bytesPerListedLease = 80
)

func (s leaseService) timeToLive(ctx context.Context, r *pb.LeaseTimeToLiveRequest) (anyReply, error) {
	if r.Keys { // first, or the time left would be out of date
		err := flow.AdmitRead(ctx, &callOf(ctx).Flow, flow.Read[flow.Estimate]{
			Visits: func(*state.View) int64 { return 1 },
			Plan: func(view *state.View) (flow.Estimate, error) {
				if _, memory := measureKeys(view.LeaseKeys(r.ID)); memory <= s.wholeBytes {
					return flow.Estimate(memory), nil
				}
				return longBytes, nil
			},
		})
		if err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	left, found, err := s.member.LeaseTimeLeft(ctx, r.ID)
	if err != nil {
		return nil, err
	}
	view, err := s.latestView(ctx)
	if err != nil {
		return nil, err
	}
	defer view.Release()
	reply := &pb.LeaseTimeToLiveResponse{Header: s.header(view.Revision()), ID: r.ID, TTL: -1}
	granted, exists := view.Lease(r.ID)
	if !found || !exists {
		return reply, nil
	}
	reply.TTL, reply.GrantedTTL = int64(left/time.Second), granted.TTL
	if r.Keys {
		if err := view.Auth().MayReadAll(callOf(ctx).Access.Caller, view.LeaseKeys(r.ID)); err != nil {
			return nil, err
		}
		keys := view.LeaseKeys(r.ID) // they are in memory, and outlast the view
		if size, memory := measureKeys(keys); memory > s.wholeBytes {
			return &wire.Long{Size: proto.Size(reply) + size, Encode: func(w io.Writer) error { return writeKeys(w, reply, keys) }}, nil
		}
		reply.Keys = slices.Collect(keys)
	}
	return reply, nil
}

// measureKeys returns what a lease's keys take on the wire, and in a reply that is built whole.
func measureKeys(keys iter.Seq[[]byte]) (size, memory int) {
	for key := range keys {
		size += protowire.SizeTag(fieldLeaseKeys) + protowire.SizeBytes(len(key))
		memory += len(key) + bytesPerListedKey
	}
	return size, memory
}

func writeKeys(w io.Writer, reply *pb.LeaseTimeToLiveResponse, keys iter.Seq[[]byte]) error {
	b, err := proto.Marshal(reply)
	if err != nil {
		return err
	}
	for key := range keys {
		if b = protowire.AppendBytes(protowire.AppendTag(b, fieldLeaseKeys, protowire.BytesType), key); len(b) < wire.ChunkBytes {
			continue
		}
		if _, err := w.Write(b); err != nil {
			return err
		}
		b = b[:0]
	}
	_, err = w.Write(b)
	return err
}

func (s leaseService) LeaseLeases(ctx context.Context, _ *pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error) {
	c, reply := callOf(ctx), new(pb.LeaseLeasesResponse)
	err := flow.AdmitRead(ctx, &c.Flow, flow.Read[flow.Estimate]{
		Visits: func(*state.View) int64 { return flow.ShortReadKeys + 1 }, // even one lease may have any number of keys
		Plan: func(view *state.View) (flow.Estimate, error) {
			return flow.Estimate(view.LeaseCount() * bytesPerListedLease), c.Access.Check(view.Auth())
		},
		Build: func(view *state.View, _ flow.Estimate) error {
			reply.Header = s.header(view.Revision())
			for l := range view.Leases() {
				if err := view.Auth().MayReadAll(c.Access.Caller, view.LeaseKeys(l.ID)); err != nil {
					return err
				}
				reply.Leases = append(reply.Leases, &pb.LeaseStatus{ID: l.ID})
			}
			return nil
		},
	})
	return reply, err
}

// renewal is one keep-alive that is under way.
type renewal struct {
	reply *pb.LeaseKeepAliveResponse
	err   error
	done  chan struct{}
}

// LeaseKeepAlive renews leases side by side, and replies in the order of the requests.
func (s leaseService) LeaseKeepAlive(stream pb.Lease_LeaseKeepAliveServer) error {
	c := callOf(stream.Context())
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(c)
	defer cancel()

	requests := wire.ReceiveAll[pb.LeaseKeepAliveRequest](c, &c.Wire)
	var renewals []*renewal
	var end error // why no more requests are taken
	for end == nil || len(renewals) > 0 {
		var oldestDone <-chan struct{}
		if len(renewals) > 0 {
			oldestDone = renewals[0].done
		}
		taken := requests
		if end != nil || len(renewals) == maxRenewals {
			taken = nil
		}
		select {
		case in := <-taken:
			var r *renewal
			if end = in.Err; end == nil {
				r, end = s.beginRenewal(c, in.Request.ID)
			}
			if end == nil {
				renewals = append(renewals, r)
				running.Go(func() { s.renew(ctx, r) })
			}
		case <-oldestDone:
			r := renewals[0]
			if renewals = renewals[1:]; r.err != nil {
				return r.err
			}
			if err := c.Wire.Send(r.reply); err != nil {
				return err
			}
		case <-c.Done():
			return c.Err()
		}
	}
	if errors.Is(end, io.EOF) {
		return nil
	}
	return end
}

func (s leaseService) beginRenewal(c *Call, id int64) (*renewal, error) {
	view := s.member.View()
	defer view.Release()
	caller, err := c.Access.Identity(view.Auth())
	if err != nil {
		return nil, err
	}
	if err := view.Auth().MayWriteAll(caller, view.LeaseKeys(id)); err != nil {
		return nil, err
	}
	// The revision is taken first, so that the lease is known to have been alive at it.
	reply := &pb.LeaseKeepAliveResponse{Header: s.header(view.Revision()), ID: id}
	return &renewal{reply: reply, done: make(chan struct{})}, nil
}

func (s leaseService) renew(ctx context.Context, r *renewal) {
	defer close(r.done)
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	r.reply.TTL, r.err = s.member.RenewLease(ctx, r.reply.ID)
}
