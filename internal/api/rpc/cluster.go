package rpc

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/policy"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
)

// Limits on a member's peer URLs, which every member holds in memory and dials.
const (
	maxPeerURLs     = 32
	maxPeerURLBytes = 1024
)

// membershipErrors are the refusals of a membership change, and what a client gets for each.
var membershipErrors = []struct{ ours, theirs error }{
	{cluster.ErrMemberExists, rpctypes.ErrGRPCMemberExist},
	{cluster.ErrMemberNotFound, rpctypes.ErrGRPCMemberNotFound},
	{cluster.ErrMemberRemoved, rpctypes.ErrGRPCMemberNotFound},
	{cluster.ErrPeerURLExists, rpctypes.ErrGRPCPeerURLExist},
	{cluster.ErrNotLearner, rpctypes.ErrGRPCMemberNotLearner},
	{cluster.ErrTooManyLearners, rpctypes.ErrGRPCTooManyLearners},
	{cluster.ErrLastVoter, WithoutCode(rpctypes.ErrGRPCMemberNotEnoughStarted)},
	{cluster.ErrTooManyMembers, status.Errorf(codes.FailedPrecondition, "quoin: a cluster has at most %d members: remove one first", cluster.MaxMembers)},
	{etcdlog.ErrUnusableURL, rpctypes.ErrGRPCMemberBadURLs},
	{policy.ErrLearnerNotReady, rpctypes.ErrGRPCLearnerNotReady},
	{policy.ErrNotEnoughStarted, WithoutCode(rpctypes.ErrGRPCMemberNotEnoughStarted)},
	{policy.ErrUnhealthy, rpctypes.ErrGRPCUnhealthy},
}

// clusterService is etcd's Cluster service. Its headers carry no revision.
type clusterService struct {
	pb.UnimplementedClusterServer
	store
	maxLearners int
	log         *slog.Logger
}

func (s clusterService) MemberList(ctx context.Context, r *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	if r.GetLinearizable() {
		if err := Linearize(ctx); err != nil {
			return nil, err
		}
	}
	view, err := s.permittedView(ctx)
	if err != nil {
		return nil, err
	}
	defer view.Release()
	return &pb.MemberListResponse{Header: s.header(0), Members: membersOf(view.Cluster())}, nil
}

func (s clusterService) MemberAdd(ctx context.Context, r *pb.MemberAddRequest) (*pb.MemberAddResponse, error) {
	urls, err := parsePeerURLs(r.GetPeerURLs())
	if err != nil {
		return nil, err
	}
	s.respell(urls, 0)
	change := &command.MemberChange{
		Kind: command.MemberChange_ADD_VOTER, Id: s.newMemberID(urls), PeerUrls: urls, MaxLearners: uint32(s.maxLearners),
	}
	if r.GetIsLearner() {
		change.Kind = command.MemberChange_ADD_LEARNER
	}
	if err := s.change(ctx, change); err != nil {
		return nil, err
	}
	added := &pb.Member{ID: change.Id, PeerURLs: urls, IsLearner: r.GetIsLearner()}
	return &pb.MemberAddResponse{Header: s.header(0), Member: added, Members: membersOf(s.cluster())}, nil
}

func (s clusterService) MemberRemove(ctx context.Context, r *pb.MemberRemoveRequest) (*pb.MemberRemoveResponse, error) {
	err := s.change(ctx, &command.MemberChange{Kind: command.MemberChange_REMOVE, Id: r.GetID()})
	if err != nil && (r.GetID() != s.member.Status().ID || !s.stoppedAsRemoved(ctx)) {
		return nil, err
	}
	members := slices.DeleteFunc(membersOf(s.cluster()), func(m *pb.Member) bool { return m.ID == r.GetID() })
	return &pb.MemberRemoveResponse{Header: s.header(0), Members: members}, nil
}

// stoppedAsRemoved reports whether a peer has told this member of its removal, which can come before it applies that.
func (s clusterService) stoppedAsRemoved(ctx context.Context) bool {
	stopped := s.member.ViewCluster(ctx, func(*roster.View) {}) != nil // waits for a stop that is under way
	return stopped && errors.Is(s.member.Err(), admission.ErrRemoved)
}

func (s clusterService) MemberPromote(ctx context.Context, r *pb.MemberPromoteRequest) (*pb.MemberPromoteResponse, error) {
	var err error
	if leader := s.member.Status().Leader; s.member.RunsEtcd(leader) {
		err = s.promoteAtEtcd(ctx, leader, r.GetID())
	} else {
		err = s.change(ctx, &command.MemberChange{Kind: command.MemberChange_PROMOTE, Id: r.GetID()})
	}
	if err != nil {
		return nil, err
	}
	return &pb.MemberPromoteResponse{Header: s.header(0), Members: membersOf(s.cluster())}, nil
}

func (s clusterService) MemberUpdate(ctx context.Context, r *pb.MemberUpdateRequest) (*pb.MemberUpdateResponse, error) {
	urls, err := parsePeerURLs(r.GetPeerURLs())
	if err != nil {
		return nil, err
	}
	s.respell(urls, r.GetID())
	update := &command.MemberUpdate{Id: r.GetID(), PeerUrls: urls}
	if err := s.propose(ctx, &command.Command{Op: &command.Command_MemberUpdate{MemberUpdate: update}}); err != nil {
		return nil, s.membershipError(err, r.GetID())
	}
	return &pb.MemberUpdateResponse{Header: s.header(0), Members: membersOf(s.cluster())}, nil
}

func (s clusterService) change(ctx context.Context, change *command.MemberChange) error {
	err := s.propose(ctx, &command.Command{Op: &command.Command_MemberChange{MemberChange: change}})
	return s.membershipError(err, change.GetId())
}

// membershipError logs the detail of a refusal, for which etcd's texts have no room.
func (s clusterService) membershipError(err error, id uint64) error {
	for _, row := range membershipErrors {
		if errors.Is(err, row.ours) {
			s.log.Info("refused a membership change", "member", strconv.FormatUint(id, 16), "reason", err)
			return row.theirs
		}
	}
	return err
}

// respell gives a URL that another member has that member's spelling, so that apply, which compares text, refuses it.
func (s clusterService) respell(urls []string, except uint64) {
	for _, m := range s.cluster().Members() {
		for _, taken := range m.PeerURLs {
			for i, u := range urls {
				if m.ID != except && config.CanonicalURL(u) == config.CanonicalURL(taken) {
					urls[i] = taken
				}
			}
		}
	}
}

// newMemberID follows etcd, but steps past the ID of a member that was added and removed within the second.
func (s clusterService) newMemberID(urls []string) uint64 {
	for second := time.Now().Unix(); ; second++ {
		if id := cluster.MemberID(urls, strconv.FormatInt(second, 10)); id != 0 && !s.cluster().Removed(id) {
			return id
		}
	}
}

func membersOf(c *cluster.State) (members []*pb.Member) {
	for _, m := range c.Members() {
		members = append(members, &pb.Member{ID: m.ID, Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, IsLearner: m.Learner})
	}
	return members
}

// parsePeerURLs returns the URLs sorted, and spelt as a member's configuration spells them.
func parsePeerURLs(given []string) ([]string, error) {
	if len(given) == 0 || len(given) > maxPeerURLs {
		return nil, rpctypes.ErrGRPCMemberBadURLs
	}
	urls := make([]string, len(given))
	for i, text := range given {
		text = strings.TrimSpace(text)
		u, err := config.ParseURL(text)
		if err != nil || len(text) > maxPeerURLBytes || strings.HasSuffix(text, "/") {
			return nil, rpctypes.ErrGRPCMemberBadURLs
		}
		urls[i] = u.String()
	}
	slices.Sort(urls)
	return slices.Compact(urls), nil
}
