package api

import (
	"context"
	"fmt"
	"strings"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/quoinkv/quoin/internal/api/fair"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/inspect"
	"github.com/quoinkv/quoin/internal/member"
)

// checkCondition refuses what this member, as it stands, must not answer.
func (s *Server) checkCondition(c *call) error {
	if s.stopping.Err() != nil {
		return member.ErrStopped
	}
	status := s.member.Status()
	if err := outOfService(status); err != nil && !c.method.diagnoses() {
		return err
	}
	if c.method.reads {
		if err := s.checkUndisputed(); err != nil {
			return err
		}
	}
	if status.Learner && !servedByLearner(c) {
		return rpctypes.ErrGRPCNotSupportedForLearner
	}
	if status.Leader == 0 && c.requiresLeader() {
		return rpctypes.ErrGRPCNoLeader
	}
	return nil
}

// outOfService returns why a member's state must not be served, if so.
func outOfService(status member.Status) error {
	switch {
	case status.Fenced != "":
		return fmt.Errorf("%w: %s", core.ErrFenced, inspect.RedactFence(status.Fenced)) // the caller is not known yet
	case status.Halted != "":
		return fmt.Errorf("%w: %s", replica.ErrHalted, status.Halted)
	}
	return nil
}

// diagnoses is true of the methods through which an operator learns what is wrong with a member.
func (m *method) diagnoses() bool {
	return m.own && m.name != quoinpb.Backup_Save_FullMethodName || m.name == pb.Maintenance_Status_FullMethodName ||
		strings.HasPrefix(m.name, "/"+grpc_health_v1.Health_ServiceDesc.ServiceName+"/")
}

func servedByLearner(c *call) bool {
	switch c.method.name {
	case pb.Maintenance_Status_FullMethodName, pb.Maintenance_Snapshot_FullMethodName:
		return true
	case pb.KV_Range_FullMethodName:
		return c.request.(*pb.RangeRequest).Serializable
	}
	return c.method.own
}

func (c *call) requiresLeader() bool {
	return c.metadata(rpctypes.MetadataRequireLeaderKey) == rpctypes.MetadataHasLeader
}

// followStatus ends the streams that the member can serve no longer, so that their clients turn to another.
func (s *Server) followStatus() {
	for {
		changed := s.member.StatusChanged()
		status := s.member.Status()
		broken := outOfService(status)
		if broken != nil {
			s.health.SetServingStatus("", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
		}
		if broken != nil || status.Leaderless {
			s.streams.end(func(c *call) error {
				if broken != nil && !c.method.diagnoses() {
					return broken
				}
				if status.Leaderless && c.requiresLeader() {
					return rpctypes.ErrGRPCNoLeader
				}
				return nil
			})
		}
		select {
		case <-changed:
		case <-s.stopping.Done():
			return
		}
	}
}

// openStreams are the calls that may last: streams, and those that wait for a lock or an election.
type openStreams struct {
	mu    sync.Mutex
	calls map[*call]struct{}
}

// openStream is a call's part in openStreams.
type openStream struct {
	place  fair.Grant
	cancel context.CancelFunc
	ended  error // guarded by openStreams.mu
}

// add gives the call a context that end can cancel.
func (o *openStreams) add(c *call) error {
	place, ok := c.server.budget.streams.Try(c.client(), 1)
	if !ok {
		return errTooManyStreams
	}
	c.open = &openStream{place: place}
	c.Context, c.open.cancel = context.WithCancel(c.Context)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.calls == nil {
		o.calls = map[*call]struct{}{}
	}
	o.calls[c] = struct{}{}
	return nil
}

// remove forgets any call, and returns why end canceled it, if it did.
func (o *openStreams) remove(c *call) error {
	if c.open == nil {
		return nil
	}
	c.open.cancel()
	c.open.place.Release()
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.calls, c)
	return c.open.ended
}

// end cancels each call for which why gives a reason.
func (o *openStreams) end(why func(*call) error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for c := range o.calls {
		c.open.end(why(c))
	}
}

// endOne cancels one call.
func (o *openStreams) endOne(c *call, why error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	c.open.end(why)
}

func (s *openStream) end(why error) {
	if why != nil && s.ended == nil {
		s.ended = why
		s.cancel()
	}
}
