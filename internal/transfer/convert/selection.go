package convert

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
)

const (
	pollInterval = 100 * time.Millisecond
	// remindAfter is how often an unchanged reason for waiting is logged again.
	remindAfter = 30 * time.Second
)

// selection is one member's part in choosing the source.
type selection struct {
	opts Options
	// post changes what this member tells the others.
	post func(*status, *etcdfile.DataDir)
	data *etcdfile.DataDir
	own  *replayer

	self status
	// members is the membership in the most up-to-date log that has been heard of, which ends at membersAt.
	members   []etcdfile.Member
	membersAt etcdfile.Position
	// sourceBaseline is what another member said that the source built.
	sourceBaseline *baseline
}

// stuck is a reason to wait that will not pass without the operator.
func stuck(format string, args ...any) error {
	return &poll.Waiting{Reason: fmt.Sprintf(format, args...), Stuck: true}
}

// run returns when this member is to build the first state, of these members, or when another has done so.
func (s *selection) run(ctx context.Context) (members []etcdfile.Member, isSource bool, err error) {
	s.members, s.membersAt = s.data.Members, s.data.Last()
	s.self = status{
		Cluster: s.data.WAL.ClusterID, ID: s.data.WAL.MemberID,
		Last: s.data.Last(), DBIndex: s.data.DB.Index, Members: s.data.Members, Keep: s.opts.Keep,
	}
	// A member that has only just been added does not find itself in its own log, and must ask the others.
	if i := slices.IndexFunc(s.members, s.isSelf); s.opts.Alone && i >= 0 {
		alone := s.members[i]
		alone.Learner = false
		return []etcdfile.Member{alone}, true, s.checkForce(ctx)
	}
	backoff := poll.Backoff{First: pollInterval, Longest: pollInterval, Remind: remindAfter, Report: s.report}
	isSource, err = poll.Retry(ctx, backoff, func() (bool, error) { return s.round(ctx) })
	return s.members, isSource, err
}

// checkForce returns why this member must not drop the others. The flag tends to stay in a unit file.
func (s *selection) checkForce(ctx context.Context) error {
	if s.data.Restored() && hasOtherVoters(s.data) {
		return errors.New("--force-new-cluster was refused: this directory has just been restored as one of several members. " +
			"Start it without the flag, or restore it again with only this member in --initial-cluster")
	}
	var voters, present int
	var others []string
	for _, a := range s.askAll(ctx) {
		if a.member.Learner {
			continue
		}
		if voters++; a.status != nil || errors.Is(a.err, errEarlierData) || errors.Is(a.err, errNotQuoin) {
			if present++; !s.isSelf(a.member) {
				others = append(others, describe(a.member))
			}
		}
	}
	if len(others) > 0 && present > voters/2 {
		return fmt.Errorf("--force-new-cluster was refused: the quorum is not lost, because this member can reach %s; "+
			"start it without the flag, or stop the others first", strings.Join(others, " and "))
	}
	return ctx.Err()
}

func (s *selection) isSelf(m etcdfile.Member) bool { return m.ID == s.self.ID }

func (s *selection) publish() { s.post(new(s.self), s.data) }

func (s *selection) report(w *poll.Waiting) {
	level := slog.LevelInfo
	if w.Stuck {
		level = slog.LevelError
	}
	s.opts.Logger.Log(context.Background(), level, "etcd's data is not converted yet", "reason", w.Reason)
}

// round asks the others once, and goes as far as their answers allow.
func (s *selection) round(ctx context.Context) (isSource bool, err error) {
	s.publish()
	answers := s.askAll(ctx)
	for _, a := range answers {
		if a.status != nil && a.Converted {
			s.sourceBaseline = a.Baseline
			return false, nil
		}
	}
	if s.learnMembers(answers) {
		return false, poll.WaitFor(nil, "the members that a more advanced log names")
	}
	if !slices.ContainsFunc(s.members, s.isSelf) {
		return false, stuck("member %x is not in the cluster, by the most advanced log that it has seen: if it was removed, delete its data", s.self.ID)
	}
	voters := slices.DeleteFunc(slices.Clone(answers), func(a answer) bool { return a.member.Learner })
	source, named, err := chooseSource(answers, voters)
	if err != nil {
		return false, err
	}
	s.self.Backs = source.ID
	s.publish()
	if !named && len(voters) > 1 {
		if err := s.compare(ctx, source, voters); err != nil {
			return false, err
		}
	}
	if source.ID != s.self.ID {
		return false, poll.WaitFor(nil, "%s to convert its copy", describe(source.member))
	}
	for _, a := range voters {
		// One that backs another may be building a state at this moment.
		if a.status != nil && a.ID != s.self.ID && a.Backs != s.self.ID {
			return false, poll.WaitFor(nil, "%s to accept this member's copy", describe(a.member))
		}
	}
	if ahead := mostAdvanced(voters); ahead.Last.After(s.self.Last) {
		if err := s.catchUp(ctx, ahead); err != nil {
			return false, err
		}
	}
	return true, nil
}

// catchUp replays another's log on the database that the operator named, whose own log may lack acknowledged writes.
func (s *selection) catchUp(ctx context.Context, ahead answer) error {
	err := s.own.replay(ctx, s.entriesOf(ctx, ahead))
	switch {
	case errors.Is(err, errTooFarBehind), errors.Is(err, etcdfile.ErrNotReplayable):
		return fmt.Errorf("%s is ahead of the copy that --convert-from names, and may hold acknowledged writes that cannot be "+
			"replayed on it, so name that member instead: %w", describe(ahead.member), err)
	case errors.Is(err, errFetch):
		return poll.WaitFor(nil, "%s: %v", describe(ahead.member), err)
	}
	return err
}

// learnMembers reports whether a more up-to-date log has other members than those who were just asked.
func (s *selection) learnMembers(answers []answer) bool {
	asked := s.members
	for _, a := range answers {
		if a.status != nil && a.Last.After(s.membersAt) {
			s.members, s.membersAt = a.Members, a.Last
		}
	}
	return !slices.EqualFunc(asked, s.members, func(a, b etcdfile.Member) bool {
		return a.ID == b.ID && a.Learner == b.Learner && slices.Equal(a.PeerURLs, b.PeerURLs)
	})
}

func describe(m etcdfile.Member) string { return fmt.Sprintf("member %q (%x)", m.Name, m.ID) }

// chooseSource gives every member that has the same answers the same result. A learner is never the source, because
// it could not be elected to hand its state on.
func chooseSource(answers, voters []answer) (source answer, named bool, err error) {
	var silent []string
	for _, a := range voters {
		if a.status == nil {
			silent = append(silent, fmt.Sprintf("%s: %v", describe(a.member), a.err))
		}
	}
	for _, a := range answers {
		if a.status == nil || a.Keep == "" {
			continue
		}
		i := slices.IndexFunc(voters, func(v answer) bool {
			return v.member.Name == a.Keep || strconv.FormatUint(v.member.ID, 16) == strings.TrimLeft(a.Keep, "0")
		})
		if i < 0 {
			return answer{}, false, stuck("--convert-from=%q on %s names no voting member", a.Keep, describe(a.member))
		}
		if named && source.member.ID != voters[i].member.ID {
			return answer{}, false, stuck("--convert-from names both %s and %s: give all members the same", describe(source.member), describe(voters[i].member))
		}
		source, named = voters[i], true
	}
	if named {
		if source.status == nil || len(silent) > (len(voters)-1)/2 {
			return answer{}, false, poll.WaitFor(nil, "the named member and a quorum to start Quoin; %s", strings.Join(silent, "; "))
		}
		return source, true, nil
	}
	if len(silent) > 0 {
		return answer{}, false, poll.WaitFor(nil, "every member to start Quoin (to move this one alone, start it with --migrate=rolling, after etcd has run on it if it is a restore; if one is lost for good, name the copy to keep with --convert-from); %s",
			strings.Join(silent, "; "))
	}
	if len(voters) == 0 {
		return answer{}, false, stuck("the cluster has no voting member")
	}
	return mostAdvanced(voters), false, nil
}

// mostAdvanced returns the voter with the most up-to-date log, of those that answered. If they are a quorum, that
// log holds every acknowledged write.
func mostAdvanced(voters []answer) (best answer) {
	for _, a := range voters {
		if a.status != nil && (best.status == nil || a.Last.After(best.Last) || a.Last == best.Last && a.DBIndex > best.DBIndex) {
			best = a
		}
	}
	return best
}

// compare returns nil once every voter has replayed the source's log, and all got the same.
func (s *selection) compare(ctx context.Context, source answer, voters []answer) error {
	done := func(c *comparison) bool { return c != nil && c.Source == source.ID && c.Last == source.Last }
	if !done(s.self.Check) && slices.ContainsFunc(voters, func(a answer) bool { return s.isSelf(a.member) }) {
		if err := s.runCheck(ctx, source); err != nil {
			return err
		}
	}
	for _, a := range voters {
		if !done(a.Check) {
			return poll.WaitFor(nil, "the members to compare their copies")
		}
	}
	var copies []string
	agree := true
	for _, a := range voters {
		if a.Check.Skipped == "" {
			agree = agree && a.Check.Result == source.Check.Result
			copies = append(copies, fmt.Sprintf("%s has %v", describe(a.member), a.Check.Result))
		}
	}
	if !agree {
		return stuck("the members' copies differ at the same Raft index, so none is converted until one member is restarted with "+
			"--convert-from=NAME, naming the copy to keep: %s", strings.Join(copies, "; "))
	}
	return nil
}

func (s *selection) runCheck(ctx context.Context, source answer) (err error) {
	c := &comparison{Source: source.ID, Last: source.Last}
	if source.ID == s.self.ID {
		c.Result, err = s.own.fingerprint(ctx, s.data.WAL.Entries)
	} else {
		c.Result, err = s.own.fingerprint(ctx, s.entriesOf(ctx, source))
		s.own.close()
		// What this copy cannot replay may be in the source's database already. If not, the source says so.
		if errors.Is(err, errTooFarBehind) || errors.Is(err, etcdfile.ErrNotReplayable) {
			s.opts.Logger.Warn("this member's copy cannot be compared with the others, and is not the one that is kept", "reason", err)
			c.Skipped, err = err.Error(), nil
		}
	}
	if errors.Is(err, errFetch) {
		return poll.WaitFor(nil, "%s: %v", describe(source.member), err)
	}
	if err == nil {
		s.self.Check = c
	}
	return err
}
