package debug

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

const (
	// DefaultLevel stands for each member's own --log-level.
	DefaultLevel = "default"
	// MaxLevelDuration is the longest time that a level may be set for.
	MaxLevelDuration = 30 * 24 * time.Hour
	// levelTimeout leaves the caller time to hear of a silent member, within the usual --command-timeout.
	levelTimeout = 3 * time.Second
)

// GetLogLevel returns the level of one member, or of all.
func (s *Service) GetLogLevel(ctx context.Context, r *quoinpb.GetLogLevelRequest) (*quoinpb.LogLevels, error) {
	return s.logLevels(ctx, &quoinpb.SetLogLevelRequest{Member: r.Member})
}

// SetLogLevel changes the level of one member, or of all.
func (s *Service) SetLogLevel(ctx context.Context, r *quoinpb.SetLogLevelRequest) (*quoinpb.LogLevels, error) {
	if _, err := logging.ParseLevel(r.Level); err != nil && r.Level != DefaultLevel {
		return nil, status.Error(codes.InvalidArgument, "quoin: "+err.Error())
	}
	if r.DurationMs < 0 || r.DurationMs > MaxLevelDuration.Milliseconds() {
		return nil, status.Errorf(codes.InvalidArgument, "quoin: the duration of a log level must be from 0 to %v", MaxLevelDuration)
	}
	return s.logLevels(ctx, r)
}

// logLevels changes nothing if r has no level.
func (s *Service) logLevels(ctx context.Context, r *quoinpb.SetLogLevelRequest) (*quoinpb.LogLevels, error) {
	asked := slices.DeleteFunc(s.members(), func(m cluster.Member) bool {
		return r.Member != "" && m.Name != r.Member && !strings.EqualFold(logging.ID(m.ID), r.Member)
	})
	if len(asked) == 0 {
		return nil, status.Errorf(codes.NotFound, "quoin: no member has the name or ID %.100q; `quoin status` lists them", r.Member)
	}
	return &quoinpb.LogLevels{Members: poll.All(ctx, levelTimeout, asked, func(ctx context.Context, m cluster.Member) *quoinpb.LogLevels_Member {
		reply, err := s.askLogLevel(ctx, m.ID, r)
		if err != nil {
			reply = &quoinpb.LogLevels_Member{Error: err.Error()}
		}
		reply.Id, reply.Name = m.ID, m.Name
		return reply
	})}, nil
}

func (s *Service) ownLogLevel(_ context.Context, r *quoinpb.SetLogLevelRequest) (*quoinpb.LogLevels_Member, error) {
	if s.level == nil {
		return nil, logging.ErrOwnLogger
	}
	switch lasts := time.Duration(r.DurationMs) * time.Millisecond; r.Level {
	case "":
	case DefaultLevel:
		s.level.Set(s.level.State().Configured, lasts)
	default:
		level, err := logging.ParseLevel(r.Level)
		if err != nil {
			return nil, err
		}
		s.level.Set(level, lasts)
	}
	now := s.level.State()
	reply := &quoinpb.LogLevels_Member{Level: logging.LevelName(now.Current), Configured: logging.LevelName(now.Configured)}
	if now.Left > 0 {
		reply.Next, reply.LeftMs = logging.LevelName(now.Next), now.Left.Milliseconds()
	}
	return reply, nil
}
