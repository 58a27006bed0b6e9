package debug

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/inspect/bundle"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

const (
	// MaxCPUProfile is the longest CPU profile that a bundle may have.
	MaxCPUProfile = time.Minute
	// BundleTimeout is how long a member has to make its files and send them, beside the CPU profile's own time.
	BundleTimeout = bundle.Timeout + 10*time.Second
)

func cpuProfileTime(r *quoinpb.BundleRequest) time.Duration {
	return time.Duration(r.CpuProfileMs) * time.Millisecond
}

// Bundle sends each member's files, or why it gave none.
func (s *Service) Bundle(r *quoinpb.BundleRequest, stream quoinpb.Debug_BundleServer) error {
	if cpuProfileTime(r) > MaxCPUProfile {
		return status.Errorf(codes.InvalidArgument, "quoin: a CPU profile may last %v at most", MaxCPUProfile)
	}
	select {
	case s.bundling <- struct{}{}:
	case <-stream.Context().Done():
		return stream.Context().Err()
	}
	redactor := bundle.Redactor{Names: s.names()}
	asked := slices.DeleteFunc(s.members(), func(m cluster.Member) bool { return slices.Contains(r.Skip, m.ID) })
	replies := poll.All(stream.Context(), BundleTimeout+cpuProfileTime(r), asked, func(ctx context.Context, m cluster.Member) *quoinpb.MemberBundle {
		reply, err := s.askBundle(ctx, m.ID, r)
		if err != nil {
			reply = &quoinpb.MemberBundle{Error: redactor.Text(err.Error())}
		}
		reply.Id, reply.Name = m.ID, m.Name
		return reply
	})
	<-s.bundling // before sending, so that a client which has stopped reading holds up no other
	for _, reply := range replies {
		if err := stream.Send(reply); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) ownBundle(ctx context.Context, r *quoinpb.BundleRequest) (*quoinpb.MemberBundle, error) {
	if s.life.Err() != nil {
		return nil, member.ErrStopped
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	reply := new(quoinpb.MemberBundle)
	for _, f := range s.collector.Collect(ctx, s.names(), min(cpuProfileTime(r), MaxCPUProfile)) {
		reply.Files = append(reply.Files, &quoinpb.MemberBundle_File{Name: f.Name, Data: f.Data, Error: f.Error})
	}
	return reply, nil
}

func (s *Service) names() (names []string) {
	for _, m := range s.members() {
		names = append(names, m.Name)
	}
	return names
}
