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
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/poll"
)

const (
	// surveyTimeout bounds all rounds of questions together, within the usual --command-timeout.
	surveyTimeout = 4 * time.Second
	// answerTimeout is how long a member has to say how it is.
	answerTimeout = 2 * time.Second
	// catchUpWait is how much of that it may spend reaching the index that it is asked about.
	catchUpWait = 300 * time.Millisecond
	// redialWait is the longest pause between a member's dials, and relayTimeout how long an answer by way of another may take.
	redialWait   = 250 * time.Millisecond
	relayTimeout = 1200 * time.Millisecond
)

var errSurveyOver = errors.New("the survey has run out of time")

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
	ctx, cancel := context.WithTimeoutCause(ctx, surveyTimeout, errSurveyOver)
	defer cancel()
	status := s.member.Status()
	view := s.member.View()
	state, index := view.Cluster(), view.Index()
	c := &inspectpb.Cluster{
		Id: logging.ID(status.ClusterID), AnsweredBy: logging.ID(status.ID), Time: time.Now().Unix(),
		Level: uint32(state.Level()), AuthEnabled: view.Auth().Enabled(), History: logging.ID(state.History().GetId()),
	}
	c.Quotas = inspectpb.DescribeQuotas(view.Quotas())
	view.Release()
	if len(state.Members()) == 0 {
		// It knows no users either, so it must not pass on what the others would tell it.
		c.Starting = "waiting for the leader to send it the cluster's state"
		advice.Judge(c)
		return c
	}

	for _, a := range state.Alarms() {
		c.Alarms = append(c.Alarms, &inspectpb.Alarm{Member: logging.ID(a.Member), Type: a.Type.String(), Cause: strings.ToLower(a.Cause.String())})
	}
	var asked []target
	for _, m := range state.Members() {
		described := &inspectpb.Member{Id: logging.ID(m.ID), Name: m.Name, PeerUrls: m.PeerURLs, ClientUrls: m.ClientURLs}
		if m.Learner {
			described.Role = advice.Learner
		}
		asked, c.Members = append(asked, target{id: m.ID, Member: described}), append(c.Members, described)
	}
	slices.SortStableFunc(c.Members, func(a, b *inspectpb.Member) int { return cmp.Compare(a.Name, b.Name) })

	if state.Mixed() {
		c.Migration = &inspectpb.Migration{EtcdVersion: state.EtcdSeries().String()}
		s.askAndConfirm(ctx, s.describeMixed(asked), 0)
		advice.Judge(c)
		return c
	}
	// Members remember the digests of recent indexes only. If one is too far from
	// this member's, the index of the last or of the first may still suit all.
	c.ComparedIndex = index
	var listing sync.WaitGroup
	var stored *inspectpb.RestorePoint
	if s.location != nil && status.Leader == 0 {
		listing.Go(func() { stored = s.location.read(ctx) })
	}
	applied, complete := s.askAndConfirm(ctx, asked, index)
	if !complete {
		for _, index := range []uint64{slices.Min(applied), slices.Max(applied)} {
			if !complete && index != c.ComparedIndex && ctx.Err() == nil {
				c.ComparedIndex = index
				for _, m := range asked {
					if m.Facts != nil {
						m.Facts.Digest = "" // it is of another index, and its member may not answer again in time
					}
				}
				_, complete = s.askAll(ctx, asked, index, answerTimeout)
			}
		}
	}
	listing.Wait()
	c.RestorePoint = stored
	if advice.Judge(c); c.RestorePoint == nil && s.location != nil {
		c.RestorePoint = s.location.read(ctx)
		advice.Judge(c)
	}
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
	// via is the member that passes the question on, or zero.
	via uint64
}

// askAndConfirm is askAll, and looks again where the answers contradict each other. A link between two members that
// answer may be about to come up, and one to a member that does not may be about to break. If that one holds, it leads
// to the member's answer. It also waits for the members' own dials to end.
func (s *Service) askAndConfirm(ctx context.Context, members []target, index uint64) (applied []uint64, complete bool) {
	applied, complete = s.askAll(ctx, members, index, answerTimeout)
	if !slices.ContainsFunc(members, func(m target) bool { return dialling(m) || contradicted(m, members) }) {
		return applied, complete
	}
	_ = poll.Pause(ctx, redialWait) // Status sees the end of ctx
	for again := true; again && ctx.Err() == nil; again = slices.ContainsFunc(members, dialling) {
		applied, complete = s.askAll(ctx, members, index, answerTimeout)
	}
	var relayed []target
	for i := range members {
		m := &members[i]
		for _, other := range members {
			if l := linkTo(other, *m); m.Facts == nil && l != nil && advice.Works(l) && other.id != s.member.Status().ID {
				m.via = other.id
			}
		}
		if m.via != 0 {
			relayed = append(relayed, *m)
		}
	}
	more, alsoComplete := s.askAll(ctx, relayed, index, relayTimeout)
	for i := range members {
		if members[i].Facts == nil {
			members[i].via = 0 // so that it is not asked again
		}
	}
	return append(applied, more...), complete && alsoComplete
}

func dialling(m target) bool {
	return slices.ContainsFunc(m.Facts.GetLinks(), (*inspectpb.Link).GetDialling)
}

// contradicted reports whether some member's link to m says otherwise than the survey's own call did.
func contradicted(m target, members []target) bool {
	return slices.ContainsFunc(members, func(other target) bool {
		l := linkTo(other, m)
		return l != nil && (m.Facts != nil && !advice.Works(l) || m.Facts == nil && advice.ShowsLife(l))
	})
}

func linkTo(from, to target) *inspectpb.Link {
	for _, l := range from.Facts.GetLinks() {
		if l.Member == to.Id {
			return l
		}
	}
	return nil
}

// askAll fills in the facts of the members that have not failed before. It
// returns how far those that answered are, and whether all gave a digest.
func (s *Service) askAll(ctx context.Context, members []target, index uint64, timeout time.Duration) (applied []uint64, complete bool) {
	answers := poll.All(ctx, timeout, members, func(ctx context.Context, m target) *inspectpb.Facts {
		if m.Error == "" || m.via != 0 {
			s.askOne(ctx, m, index)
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

func (s *Service) askOne(ctx context.Context, m target, index uint64) {
	request, sent := &inspectpb.FactsRequest{DigestAt: index}, time.Now()
	if m.via != 0 {
		request.RelayTo = m.id
	}
	facts, err := ask(ctx, s, cmp.Or(m.via, m.id), methodFacts, s.facts, request)
	switch {
	case m.Facts != nil && errors.Is(context.Cause(ctx), errSurveyOver): // it was not given its time, so its last answer stands
	case err != nil:
		m.Facts, m.Error = nil, cmp.Or(m.Error, explain(ctx, err))
	case m.via == 0 || facts.Id == m.Id: // the first release would answer for itself
		m.Facts, m.Error, m.ClockAheadMs = facts, "", clockAhead(facts.TimeMs, sent, time.Now())
	}
}

// clockAhead returns the least by which a clock differs from this one, if it was read between two moments.
func clockAhead(readMs int64, from, to time.Time) int64 {
	if readMs == 0 {
		return 0
	}
	return readMs - min(max(readMs, from.UnixMilli()), to.UnixMilli())
}

// explain words a failed call without the name of its method, which means nothing to an operator.
func explain(ctx context.Context, err error) string {
	if ctx.Err() != nil {
		return "no answer came within " + answerTimeout.String()
	}
	return oneLine(cmp.Or(errors.Unwrap(err), err).Error())
}
