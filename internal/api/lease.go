package api

import (
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// maxRenewals bounds the keep-alives of one stream that wait for the leader at once. One at a time, a client with many
// leases would lose them to the round trips.
const maxRenewals = 512

type leaseService struct {
	pb.UnimplementedLeaseServer
	*Server
}

func (s leaseService) LeaseGrant(ctx context.Context, r *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	return s.grant(ctx, r.ID, r.TTL)
}

func (s *Server) grant(ctx context.Context, id, ttl int64) (*pb.LeaseGrantResponse, error) {
	if id == 0 {
		id = 1 + rand.Int64N(math.MaxInt64)
	}
	// A lease must be able to outlast an election.
	ttl = max(ttl, int64(math.Ceil(1.5*s.opts.ElectionTimeout.Seconds())))
	grant := &command.Command_LeaseGrant{LeaseGrant: &pb.LeaseGrantRequest{ID: id, TTL: ttl}}
	return apply[*pb.LeaseGrantResponse](ctx, s, &command.Command{Op: grant})
}

func (s leaseService) LeaseRevoke(ctx context.Context, r *pb.LeaseRevokeRequest) (*pb.LeaseRevokeResponse, error) {
	return apply[*pb.LeaseRevokeResponse](ctx, s.Server, &command.Command{Op: &command.Command_LeaseRevoke{LeaseRevoke: r}})
}

// What an item of a reply takes in memory, from when it is listed until it has been encoded.
const (
	bytesPerListedKey   = 32
	bytesPerListedLease = 80
)

// reserveFor waits, with no view in hand, until there is memory for a reply of about the size that the present state gives.
func reserveFor(c *call, size func(*state.View) int) error {
	view := c.server.member.View()
	need := size(view)
	view.Release()
	return c.reserve(need)
}

func (s leaseService) LeaseTimeToLive(ctx context.Context, r *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error) {
	if r.Keys {
		err := reserveFor(callOf(ctx), func(view *state.View) (size int) {
			for key := range view.LeaseKeys(r.ID) {
				size += len(key) + bytesPerListedKey
			}
			return size
		})
		if err != nil {
			return nil, err
		}
	}
	ctx, cancel := s.withTimeout(ctx)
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
		if err := view.Auth().MayReadAll(callOf(ctx).caller, view.LeaseKeys(r.ID)); err != nil {
			return nil, err
		}
		reply.Keys = slices.Collect(view.LeaseKeys(r.ID))
	}
	return reply, nil
}

func (s leaseService) LeaseLeases(ctx context.Context, _ *pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error) {
	c := callOf(ctx)
	if err := reserveFor(c, func(view *state.View) int { return view.LeaseCount() * bytesPerListedLease }); err != nil {
		return nil, err
	}
	done, err := c.awaitScan()
	if err != nil {
		return nil, err
	}
	defer done()
	view, err := s.permittedView(ctx)
	if err != nil {
		return nil, err
	}
	defer view.Release()
	reply := &pb.LeaseLeasesResponse{Header: s.header(view.Revision())}
	for l := range view.Leases() {
		if err := view.Auth().MayReadAll(c.caller, view.LeaseKeys(l.ID)); err != nil {
			return nil, err
		}
		reply.Leases = append(reply.Leases, &pb.LeaseStatus{ID: l.ID})
	}
	return reply, nil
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

	requests := receiveAll[pb.LeaseKeepAliveRequest](c)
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
			if end = in.err; end == nil {
				r, end = s.beginRenewal(c, in.request.ID)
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
			if err := c.send(r.reply); err != nil {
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

func (s leaseService) beginRenewal(c *call, id int64) (*renewal, error) {
	caller, err := s.access.identity(c)
	if err != nil {
		return nil, err
	}
	view := s.member.View()
	defer view.Release()
	if err := view.Auth().MayWriteAll(caller, view.LeaseKeys(id)); err != nil {
		return nil, err
	}
	// The revision is taken first, so that the lease is known to have been alive at it.
	reply := &pb.LeaseKeepAliveResponse{Header: s.header(view.Revision()), ID: id}
	return &renewal{reply: reply, done: make(chan struct{})}, nil
}

func (s leaseService) renew(ctx context.Context, r *renewal) {
	defer close(r.done)
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	r.reply.TTL, r.err = s.member.RenewLease(ctx, r.reply.ID)
}
