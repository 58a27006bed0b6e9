package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/inspect"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/transfer/mixed"
)

// store is how a service reads and writes the replicated state in its caller's name.
type store struct {
	member *member.Member
	// timeout bounds each wait on the member.
	timeout time.Duration
	// bridge is there whenever the cluster is at level 0.
	bridge *mixed.Bridge
}

// write puts a command through the log, when its client's turn has come.
func (s store) write(ctx context.Context, reads flow.Footprint, cmd *command.Command) (result proto.Message, err error) {
	c := callOf(ctx)
	err = flow.AdmitWrite(ctx, &c.Flow, c.Access.Caller, reads, func() (took replica.Timing, err error) {
		if cmd.Caller, c.Proposed = c.Access.Caller, true; c.Access.Proof != nil {
			cmd.Caller = cmd.Caller.At(s.cluster().Level())
		}
		result, took, err = s.member.ProposeWithin(ctx, cmd, s.timeout)
		return took, err
	})
	return result, err
}

// propose is write for a command that reads no key, and whose result is of no use.
func (s store) propose(ctx context.Context, cmd *command.Command) error {
	_, err := s.write(ctx, flow.Footprint{}, cmd)
	return err
}

// reply is one of etcd's responses.
type reply interface {
	proto.Message
	GetHeader() *pb.ResponseHeader
}

// apply is write for a command whose result is etcd's reply, and completes the header of that.
func apply[R reply](ctx context.Context, s store, reads flow.Footprint, cmd *command.Command) (R, error) {
	result, err := s.write(ctx, reads, cmd)
	return complete[R](s, result, err)
}

func complete[R reply](s store, result proto.Message, err error) (R, error) {
	if unread, ok := errors.AsType[*kv.Unread](err); ok {
		result, err = unread.Response, s.fill(unread)
	}
	r, ok := result.(R)
	switch {
	case err != nil:
		return r, err
	case !ok || r.GetHeader() == nil:
		return r, fmt.Errorf("the command was applied, but its result is a %T", result)
	}
	s.stamp(r.GetHeader())
	return r, nil
}

// header returns the header of a reply at a revision.
func (s store) header(revision int64) *pb.ResponseHeader {
	h := &pb.ResponseHeader{Revision: revision}
	s.stamp(h)
	return h
}

// stamp fills in who answers.
func (s store) stamp(h *pb.ResponseHeader) {
	status := s.member.Status()
	h.ClusterId, h.MemberId, h.RaftTerm = status.ClusterID, status.ID, status.Term
}

// permittedView returns the applied state, if the call meets its method's rule on that very state. The caller must
// release the view.
func (s store) permittedView(ctx context.Context) (*state.View, error) {
	c, view := callOf(ctx), s.member.View()
	err := c.Access.Check(view.Auth())
	if err == nil && c.ReadsState {
		err = flow.Undisputed(view)
	}
	if err != nil {
		view.Release()
		return nil, err
	}
	return view, nil
}

// latestView is permittedView, with every write that was acknowledged before the call.
func (s store) latestView(ctx context.Context) (*state.View, error) {
	if err := Linearize(ctx); err != nil {
		return nil, err
	}
	return s.permittedView(ctx)
}

func (s store) cluster() *cluster.State { return flow.Peek(s.member, (*state.View).Cluster) }
func (s store) auth() *auth.State       { return flow.Peek(s.member, (*state.View).Auth) }

// OutOfService returns why a member's state must not be served, if so.
func OutOfService(health roster.Health) error {
	switch {
	case health.Serves():
		return nil
	case health.Fenced != "":
		reason := inspect.RedactFence(health.Fenced) // the caller may not be known yet
		return fmt.Errorf("%w %s", core.ErrFenced, strings.TrimPrefix(reason, core.ErrFenced.Error()+" "))
	}
	return fmt.Errorf("%w: %s", replica.ErrHalted, cmp.Or(health.Halted, health.Short))
}
