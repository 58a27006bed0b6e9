// Package inspect answers quoin status, doctor and top, and the console.
//
// Whichever member is asked puts the question to all the others over the peer
// transport, so one endpoint and one login show the whole cluster. Nothing here
// needs a leader or writes to the log. The leader also asks by itself, once a
// minute, for its log and its metrics, and so does every member while there is none.
package inspect

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/inspect/traffic"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/member/join"
	"github.com/quoinkv/quoin/internal/net/listen"
	"github.com/quoinkv/quoin/internal/net/tlsconf"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/mixed"
)

// The calls between members.
const (
	methodFacts   = "inspect.facts"
	methodTraffic = "inspect.traffic"
	// maxReplyBytes bounds the reply to either.
	maxReplyBytes = 4 << 20
)

// Options are the parts of a member that a Service reports on.
type Options struct {
	Config  config.Config
	Member  *member.Member
	TLS     *tlsconf.Set
	Ports   *listen.Ports
	Join    *join.Service
	Traffic *traffic.Meter
	// Backups is nil without a backup URL.
	Backups *backup.Scheduler
	// Bridge is there whenever the cluster is at level 0.
	Bridge *mixed.Bridge
	// Metrics is read for the recent past, and gets the count of findings.
	Metrics *prometheus.Registry
	Logger  *slog.Logger
}

// Service is the Inspect gRPC service. The API decides who may call it.
type Service struct {
	inspectpb.UnimplementedInspectServer

	opts    Options
	member  *member.Member
	started time.Time
	past    past
	surveys singleflight.Group
	// location is nil without a backup URL.
	location       *location
	expectedVoters int
	expectedBy     string
	// scans lets one walk over the keys run at a time.
	scans chan struct{}

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// New starts a Service, which answers other members from now on. Close it before the member.
func New(opts Options) *Service {
	s := &Service{opts: opts, member: opts.Member, started: time.Now(), past: past{metrics: opts.Metrics}, scans: make(chan struct{}, 1)}
	s.ctx, s.stop = context.WithCancel(context.Background())
	if s.expectedVoters, s.expectedBy = expectedVoters(opts); opts.Backups != nil {
		s.location = newLocation(opts.Backups)
		s.running.Go(func() { s.location.run(s.ctx) })
		opts.Metrics.MustRegister(riskCollector{s})
	}
	handle(s, methodFacts, s.factsOrRelay)
	handle(s, methodTraffic, s.observe)
	r := newReporter(opts.Logger, opts.Metrics)
	s.running.Go(func() { s.report(r) })
	return s
}

// Close ends the Service's own work.
func (s *Service) Close() {
	s.stop()
	s.running.Wait()
}

// message is a pointer to a generated message M.
type message[M any] interface {
	*M
	proto.Message
}

func handle[Request any, P message[Request], Reply proto.Message](s *Service, method string, answer func(context.Context, P) (Reply, error)) {
	s.member.Peers().Handle(method, func(ctx context.Context, _ uint64, raw []byte, out io.Writer) error {
		request := P(new(Request))
		if err := proto.Unmarshal(raw, request); err != nil {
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
}

// ask puts a request to one member: to another by method, or to this one by local.
func ask[Request proto.Message, Reply any, P message[Reply]](
	ctx context.Context, s *Service, id uint64, method string, local func(context.Context, Request) (P, error), request Request,
) (P, error) {
	if id == s.member.Status().ID {
		return local(ctx, request)
	}
	raw, err := proto.Marshal(request)
	if err != nil {
		return nil, err
	}
	body, err := s.member.Peers().Call(ctx, id, method, raw)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	if raw, err = io.ReadAll(io.LimitReader(body, maxReplyBytes+1)); err != nil {
		return nil, err
	}
	if len(raw) > maxReplyBytes {
		return nil, fmt.Errorf("its reply is larger than %d bytes", maxReplyBytes)
	}
	reply := P(new(Reply))
	if err := proto.Unmarshal(raw, reply); err != nil {
		return nil, err
	}
	return reply, nil
}

func unix(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.Unix()
}
