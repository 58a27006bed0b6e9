package inspect

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/inspect/advice"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/poll"
)

const (
	// answerTimeout is how long a member has to say how it is.
	answerTimeout = 2 * time.Second
	// catchUpWait is how much of that it may spend reaching the index that it is asked about.
	catchUpWait = 300 * time.Millisecond
)

// Status asks every member how it is, and judges the answers. Callers who come
// while that is under way share it.
func (s *Service) Status(ctx context.Context, _ *inspectpb.StatusRequest) (*inspectpb.Cluster, error) {
	result, _, _ := s.surveys.Do("", func() (any, error) { return s.survey(s.ctx), nil })
	// Stopping cuts a survey short, which must not pass for members being down.
	if s.ctx.Err() != nil {
		return nil, member.ErrStopped
	}
	return proto.CloneOf(result.(*inspectpb.Cluster)), ctx.Err()
}

func (s *Service) survey(ctx context.Context) *inspectpb.Cluster {
	status := s.member.Status()
	view := s.member.View()
	state, index := view.Cluster(), view.Index()
	c := &inspectpb.Cluster{
		Id: logging.ID(status.ClusterID), AnsweredBy: logging.ID(status.ID), Time: time.Now().Unix(),
		Level: uint32(state.Level()), AuthEnabled: view.Auth().Enabled(), History: logging.ID(state.History().GetId()),
	}
	c.Quotas = inspectpb.DescribeQuotas(view.Quotas())
	view.Release()

	for _, a := range state.Alarms() {
		c.Alarms = append(c.Alarms, &inspectpb.Alarm{Member: logging.ID(a.Member), Type: a.Type.String(), Cause: strings.ToLower(a.Cause.String())})
	}
	var asked []target
	for _, m := range state.Members() {
		described := &inspectpb.Member{Id: logging.ID(m.ID), Name: m.Name, PeerUrls: m.PeerURLs, ClientUrls: m.ClientURLs}
		if m.Learner {
			described.Role = advice.Learner
		}
		asked, c.Members = append(asked, target{m.ID, described}), append(c.Members, described)
	}
	slices.SortStableFunc(c.Members, func(a, b *inspectpb.Member) int { return cmp.Compare(a.Name, b.Name) })

	if state.Mixed() {
		c.Migration = &inspectpb.Migration{EtcdVersion: state.EtcdSeries().String()}
		s.askAll(ctx, s.describeMixed(asked), 0)
		advice.Judge(c)
		return c
	}
	// Members remember the digests of recent indexes only. If one is too far from
	// this member's, the index of the last or of the first may still suit all.
	c.ComparedIndex = index
	applied, complete := s.askAll(ctx, asked, index)
	if !complete {
		for _, index := range []uint64{slices.Min(applied), slices.Max(applied)} {
			if !complete && index != c.ComparedIndex {
				c.ComparedIndex = index
				_, complete = s.askAll(ctx, asked, index)
			}
		}
	}
	advice.Judge(c)
	return c
}

// describeMixed adds what this member knows of the others at level 0, and returns those that may run Quoin.
func (s *Service) describeMixed(members []target) (others []target) {
	comparisons := s.opts.Bridge.Comparisons()
	for _, m := range members {
		if last, found := comparisons[m.id]; found {
			m.Comparison = &inspectpb.Comparison{Revision: last.Revision, Time: last.At.Unix(), Equal: last.Equal}
		}
		if s.member.RunsEtcd(m.id) {
			m.EtcdVersion = cmp.Or(s.opts.Bridge.VersionOf(m.id), "unknown")
		} else {
			others = append(others, m)
		}
	}
	return others
}

// A target is a member to ask, and what is known of it.
type target struct {
	id uint64
	*inspectpb.Member
}

// askAll fills in the facts of the members that have not failed before. It
// returns how far those that answered are, and whether all gave a digest.
func (s *Service) askAll(ctx context.Context, members []target, index uint64) (applied []uint64, complete bool) {
	answers := poll.All(ctx, answerTimeout, members, func(ctx context.Context, m target) *inspectpb.Facts {
		if m.Error == "" {
			var err error
			if m.Facts, err = ask(ctx, s, m.id, methodFacts, s.facts, &inspectpb.FactsRequest{DigestAt: index}); err != nil {
				m.Error = explain(ctx, err)
			}
		}
		return m.Facts
	})
	complete = true
	for _, facts := range answers {
		if facts != nil {
			applied, complete = append(applied, facts.Applied), complete && facts.Digest != ""
		}
	}
	return applied, complete
}

// explain words a failed call without the name of its method, which means nothing to an operator.
func explain(ctx context.Context, err error) string {
	if ctx.Err() != nil {
		return "no answer came within " + answerTimeout.String()
	}
	return valid(cmp.Or(errors.Unwrap(err), err).Error())
}
