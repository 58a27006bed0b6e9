// Package debug serves quoin debug: the members' files for a bug report, and their log levels.
//
// Whichever member is called puts the same request to the others over the peer transport, so nothing here needs a
// leader. Package rpc decides who may call.
package debug

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/inspect/bundle"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

// Service is the Debug gRPC service.
type Service struct {
	quoinpb.UnimplementedDebugServer

	member    *member.Member
	name      string
	level     *logging.Level
	collector *bundle.Collector
	// bundling lets one bundle be collected at a time.
	bundling chan struct{}

	life context.Context
	stop context.CancelFunc

	askBundle   question[*quoinpb.BundleRequest, *quoinpb.MemberBundle]
	askLogLevel question[*quoinpb.SetLogLevelRequest, *quoinpb.LogLevels_Member]
}

// New returns a Service, which answers other members from now on. Close it before the member.
func New(source bundle.Source) *Service {
	s := &Service{
		member: source.Member, name: source.Config.Name, level: source.Log.Level,
		collector: &bundle.Collector{Source: source}, bundling: make(chan struct{}, 1),
	}
	s.life, s.stop = context.WithCancel(context.Background())
	s.askBundle = share(s.member, "debug.bundle", s.ownBundle)
	s.askLogLevel = share(s.member, "debug.log-level", s.ownLogLevel)
	return s
}

// Close ends the work for other members.
func (s *Service) Close() {
	s.stop()
	s.collector.Close()
}

// members returns the cluster's members by name. This one is among them, even before its state lists it.
func (s *Service) members() []cluster.Member {
	members, id := slices.Clone(flow.Peek(s.member, (*state.View).Cluster).Members()), s.member.Status().ID
	if !slices.ContainsFunc(members, func(m cluster.Member) bool { return m.ID == id }) {
		members = append(members, cluster.Member{ID: id, Name: s.name})
	}
	slices.SortStableFunc(members, func(a, b cluster.Member) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

// A question puts a request to one member, which may be this one. Its error is a sentence about that member.
type question[Request, Reply any] func(ctx context.Context, id uint64, request Request) (Reply, error)

type message[M any] interface {
	*M
	proto.Message
}

// share lets the other members call answer, and returns the way to call it on any member.
func share[Q, A any, Request message[Q], Reply message[A]](
	m *member.Member, method string, answer func(context.Context, Request) (Reply, error),
) question[Request, Reply] {
	m.Peers().Handle(method, func(ctx context.Context, _ uint64, raw []byte, out io.Writer) error {
		request := Request(new(Q))
		if err := unwrap(raw, flow.Peek(m, (*state.View).Auth), request); err != nil {
			return err
		}
		reply, err := answer(ctx, request)
		if err != nil {
			return err
		}
		if raw, err = proto.Marshal(reply); err == nil {
			_, err = out.Write(raw)
		}
		return err
	})
	return func(ctx context.Context, id uint64, request Request) (Reply, error) {
		switch {
		case id == m.Status().ID:
			return answer(ctx, request)
		case m.RunsEtcd(id):
			return nil, errors.New("it runs etcd, which does not have this command")
		}
		reply := Reply(new(A))
		err := callPeer(ctx, m, id, method, request, reply)
		switch {
		case err == nil:
			return reply, nil
		case ctx.Err() != nil:
			return nil, errors.New("no answer came in time")
		case strings.Contains(err.Error(), "has no method"): // the first release says it in no other way
			return nil, errors.New("it runs an older Quoin, which does not have this command, or it is still starting")
		}
		return nil, errors.New(strings.ToValidUTF8(cmp.Or(errors.Unwrap(err), err).Error(), "?"))
	}
}

func callPeer(ctx context.Context, m *member.Member, id uint64, method string, request, reply proto.Message) error {
	raw, err := wrap(ctx, request)
	if err != nil {
		return err
	}
	body, err := m.Peers().Call(ctx, id, method, raw)
	if err != nil {
		return err
	}
	defer body.Close()
	if raw, err = io.ReadAll(io.LimitReader(body, bundle.MaxBytes+1)); err != nil {
		return err
	}
	if len(raw) > bundle.MaxBytes {
		return fmt.Errorf("its reply is larger than %d bytes", bundle.MaxBytes)
	}
	return proto.Unmarshal(raw, reply)
}
