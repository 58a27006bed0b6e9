package inspect

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/inspect/advice"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state/cluster"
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
		Id: hex(status.ClusterID), AnsweredBy: hex(status.ID), Time: time.Now().Unix(),
		Level: uint32(state.Level()), AuthEnabled: view.Auth().Enabled(), History: hex(state.History().GetId()),
	}
	view.Release()

	for _, a := range state.Alarms() {
		c.Alarms = append(c.Alarms, &inspectpb.Alarm{Member: hex(a.Member), Type: a.Type.String(), Cause: strings.ToLower(a.Cause.String())})
	}
	asked := make(map[uint64]*inspectpb.Member)
	for _, m := range state.Members() {
		asked[m.ID] = describe(m)
		c.Members = append(c.Members, asked[m.ID])
	}
	slices.SortStableFunc(c.Members, func(a, b *inspectpb.Member) int { return cmp.Compare(a.Name, b.Name) })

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

func describe(m cluster.Member) *inspectpb.Member {
	d := &inspectpb.Member{Id: hex(m.ID), Name: m.Name, PeerUrls: m.PeerURLs, ClientUrls: m.ClientURLs}
	if m.Learner {
		d.Role = advice.Learner
	}
	return d
}

// askAll fills in the facts of the members that have not failed before. It
// returns how far those that answered are, and whether all gave a digest.
func (s *Service) askAll(ctx context.Context, members map[uint64]*inspectpb.Member, index uint64) (applied []uint64, complete bool) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for id, m := range members {
		if m.Error != "" {
			continue
		}
		asking.Go(func() {
			var err error
			if m.Facts, err = ask(ctx, s, id, methodFacts, s.facts, &inspectpb.FactsRequest{DigestAt: index}); err != nil {
				m.Error = explain(ctx, err)
			}
		})
	}
	asking.Wait()
	complete = true
	for _, m := range members {
		if m.Facts != nil {
			applied, complete = append(applied, m.Facts.Applied), complete && m.Facts.Digest != ""
		}
	}
	return applied, complete
}

// explain words a failed call without the name of its method, which means nothing to an operator.
func explain(ctx context.Context, err error) string {
	if ctx.Err() != nil {
		return "no answer came within " + answerTimeout.String()
	}
	return strings.ToValidUTF8(cmp.Or(errors.Unwrap(err), err).Error(), "?")
}
