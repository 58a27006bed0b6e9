package advice

import (
	"fmt"
	"slices"
	"strings"

	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

const (
	// A healthy follower trails by the few batches that are in flight.
	lagLimit = 10000
	// A start and a rolling restart of three members can change the leader four times.
	leaderChangesLimit = 4
)

func noLeader(s *survey) []*pb.Finding {
	if s.leader != nil {
		return nil
	}
	var missing []*pb.Member
	running, allRejected := 0, true
	for _, m := range s.Members {
		if m.Role != Learner && m.Running {
			running++
		} else if m.Role != Learner {
			missing, allRejected = append(missing, m), allRejected && s.rejected(m)
		}
	}
	together := slices.Max(append(s.followings(), 0))
	f := &pb.Finding{
		Severity: critical,
		Summary:  "No leader can be reached, so writes and consistent reads fail",
		Cause: fmt.Sprintf("A leader needs %d of the %d voters. Known to be running: %d. Able to work together: %d.",
			s.quorum(), s.voters, running, together),
	}
	switch {
	case together >= s.quorum():
		f.Remedy = "An election should end this within seconds. If it does not, the members' logs say why none stands."
	case running >= s.quorum():
		f.Remedy = "Enough voters are running, so nothing need be lost. Fix what the other findings name."
	case !allRejected:
		f.Remedy = "Bring back " + names(missing) + ". They may be running out of reach, with a leader and later writes, so look at their machines first. " +
			"For machines that you know to be lost, Quoin's recovery guide has a section, \"The quorum is lost\"."
	default:
		f.Remedy = "Look at the machines of " + names(missing) + " first. Connections to their peer URLs are refused, so either they are stopped, " +
			"or a firewall rejects this side while they have a leader and later writes. Start them or open the firewall, and nothing is lost. " +
			"Only if you have seen on those machines that they do not run, and their data is gone for good, run `quoin backup save` here, " +
			"and then restart the survivor that is furthest ahead with `--force-new-cluster`. " +
			"That loses any write which only they held."
		if s.Migration != nil {
			f.Remedy += " At level 0 that survivor must run etcd: `quoin migrate back` gives it its files."
		}
	}
	return one(f)
}

// notAMember is all that there is to say of a server that knows no cluster.
func notAMember(c *pb.Cluster) []*pb.Finding {
	f := &pb.Finding{
		Code: "starting", Severity: critical,
		Summary: "This server is not a working member yet",
		Cause:   "It is " + c.Starting + ".",
		Remedy:  "Let it work, since a restart would begin that again. Its log says how far it is.",
	}
	if strings.HasPrefix(c.Starting, "waiting") {
		f.Remedy = "Give it what it waits for. All servers must run and reach each other, with the same `--join`, `--bootstrap-expect` and `--join-token-file`, " +
			"and any peer certificates must be from one authority, for both serverAuth and clientAuth."
	}
	return one(f)
}

func starting(s *survey, m *pb.Member) *pb.Finding {
	if !m.Facts.Starting || !serving(m) || s.cut[pairOf(m, s.leader)] {
		return nil
	}
	return &pb.Finding{
		Severity: warning,
		Summary:  Name(m) + " is starting, and serves no client yet",
		Cause:    "It has not caught up with a leader since it started.",
		Remedy:   "Run `quoin status` again. If this lasts, read its log.",
	}
}

func tooFewVoters(s *survey) []*pb.Finding {
	expecting := slices.DeleteFunc(slices.Clone(s.answered), func(m *pb.Member) bool { return int(m.Facts.ExpectedVoters) <= s.voters })
	if len(expecting) == 0 {
		return nil
	}
	m := expecting[0]
	f := &pb.Finding{
		Severity: warning,
		Summary:  fmt.Sprintf("The cluster has %d of the %d voters that it is meant to have", s.voters, m.Facts.ExpectedVoters),
		Cause: fmt.Sprintf("%s on %s asked for %d. With all of its voters up, the cluster now survives %d failures.",
			m.Facts.ExpectedBy, Name(m), m.Facts.ExpectedVoters, s.voters-s.quorum()),
		Remedy: "Start more servers with `--join`, or add them with `quoin member add`.",
	}
	if i := slices.IndexFunc(s.Members, func(m *pb.Member) bool { return m.Role == Learner && serving(m) }); i >= 0 {
		f.Remedy = fmt.Sprintf("Make the learner %s a voter with `quoin member promote %s`.", Name(s.Members[i]), s.Members[i].Id)
	}
	f.Remedy += fmt.Sprintf(" If you meant to shrink it, restart %s with a `%s` that says so.", names(expecting), m.Facts.ExpectedBy)
	return one(f)
}

func fenced(s *survey, m *pb.Member) *pb.Finding {
	if m.Facts.Fenced == "" {
		return nil
	}
	f := &pb.Finding{
		Severity: critical,
		Summary:  Name(m) + " is fenced, and serves no client",
		Cause:    "It says: " + m.Facts.Fenced + ".",
		Remedy:   s.byLevel("Stop it, run `quoin repair` with its flags, and start it again. Its old state is kept.", "Keep its files, and "+replaceRemedy),
	}
	if why := s.misnamed(m); why != "" {
		f.Cause += " " + why
		f.Remedy = "Compare its `--name` and `--initial-cluster` with the others' list, and correct them. " + f.Remedy
	}
	return f
}

func halted(s *survey, m *pb.Member) *pb.Finding {
	if m.Facts.Halted == "" {
		return nil
	}
	return &pb.Finding{
		Severity: critical,
		Summary:  Name(m) + " has stopped applying the log",
		Cause:    "It says: " + m.Facts.Halted + ".",
		Remedy: s.byLevel("Restart it with the version that the others run, and without `--max-level`.",
			"Stop it, run `quoin migrate back` with its flags, and start etcd there, which reads that entry."),
	}
}

func disagreement(s *survey) []*pb.Finding {
	if s.Agree || len(s.answered) == 0 {
		return nil
	}
	if s.Migration != nil {
		return mixedDisagreement(s)
	}
	byDigest := make(map[string][]*pb.Member)
	for _, m := range s.answered {
		byDigest[m.Facts.Digest] = append(byDigest[m.Facts.Digest], m)
	}
	uncompared := byDigest[""]
	if delete(byDigest, ""); len(byDigest) < 2 {
		return one(&pb.Finding{
			Severity: warning,
			Summary:  "The members could not all be compared",
			Cause:    fmt.Sprintf("No digest for index %d came from %s: too far from the others in the log.", s.ComparedIndex, names(uncompared)),
			Remedy:   "Let it catch up, and run `quoin status` again.",
		})
	}
	var parties []string
	// Findings go to logs, so they quote no digest.
	for _, party := range byDigest {
		parties = append(parties, names(party))
	}
	slices.Sort(parties)
	return one(&pb.Finding{
		Severity: critical,
		Summary:  "The members hold different data",
		Cause:    fmt.Sprintf("At index %d there is one digest on %s.", s.ComparedIndex, strings.Join(parties, "; another on ")),
		Remedy:   "Stop the member that is wrong, run `quoin repair` with its flags, and start it again.",
	})
}

func alarms(s *survey) (findings []*pb.Finding) {
	for _, a := range s.Alarms {
		f := &pb.Finding{Severity: critical, Member: a.Member, Summary: "The " + a.Type + " alarm is up, so writes are refused"}
		switch a.Cause {
		case "quota":
			f.Cause = "The keys and their history have reached --quota-backend-bytes."
			f.Remedy = s.quotaRemedy(lowWaterPercent) + " The alarm clears itself."
		case "disk":
			f.Cause = "The disk of member " + a.Member + " is nearly full, and no quorum has room."
			f.Remedy = "Make room there. " + s.shrinkRemedy() + " The alarm clears itself."
		case "memory":
			f.Cause = "The index of keys, uncompacted revisions and leases takes half of --memory-budget on member " + a.Member + "."
			f.Remedy = s.indexRemedy() + " The alarm clears itself."
		case "disagreement":
			f.Cause = "The members differ, and no majority says which is right."
			f.Remedy = "Stop the one that is wrong, run `quoin repair` with its flags, start it, and run `quoin alarm disarm`."
		default:
			f.Cause = s.byLevel("An operator raised it.", "A member or an operator raised it: etcd's log does not say why.")
			f.Remedy = s.byLevel("Run `quoin alarm disarm`.", "See the log of member "+a.Member+", remove the cause, and run `quoin alarm disarm`.")
		}
		findings = append(findings, f)
	}
	return findings
}

// anyFacts returns the leader's facts, or else any member's, or else nil.
func (s *survey) anyFacts() *pb.Facts {
	if s.leader.GetFacts() == nil && len(s.answered) > 0 {
		return s.answered[0].Facts
	}
	return s.leader.GetFacts()
}

func lagging(_ *survey, m *pb.Member) *pb.Finding {
	if m.Lag <= lagLimit || !serving(m) {
		return nil
	}
	return &pb.Finding{
		Severity: warning,
		Summary:  fmt.Sprintf("%s is %d entries behind", Name(m), m.Lag),
		Cause:    "It is catching up after a stop, or its disk, CPU or network cannot keep pace.",
		Remedy:   "Run `quoin status` again. If the lag does not fall, give it the hardware that the others have.",
	}
}

func flappingLeader(s *survey) []*pb.Finding {
	var changes uint32
	for _, m := range s.answered {
		changes = max(changes, m.Facts.Recent.GetLeaderChanges())
	}
	if changes <= leaderChangesLimit {
		return nil
	}
	return one(&pb.Finding{
		Severity: warning,
		Summary:  fmt.Sprintf("The leader has changed %d times in ten minutes", changes),
		Cause:    "Members are restarting, or heartbeats come late: a stalling disk, a starved CPU or a lossy network.",
		Remedy:   "Look for restarts in the members' logs. Across a slow network, raise `--heartbeat-interval` and `--election-timeout` on all of them.",
	})
}

func evenVoters(s *survey) []*pb.Finding {
	if s.voters == 0 || s.voters%2 == 1 {
		return nil
	}
	return one(&pb.Finding{
		Severity: advice,
		Summary:  fmt.Sprintf("There are %d voters, an even number", s.voters),
		Cause:    fmt.Sprintf("They survive no more failures than %d would, and an even split stops both halves.", s.voters-1),
		Remedy:   "Start one more member with `--join`, or take one out with `quoin member remove`.",
	})
}

func unfinishedUpgrade(s *survey) []*pb.Finding {
	var highest uint32
	for _, m := range s.answered {
		highest = max(highest, m.Facts.MaxLevel)
	}
	older := slices.DeleteFunc(slices.Clone(s.answered), func(m *pb.Member) bool { return m.Facts.MaxLevel == highest })
	f := &pb.Finding{Severity: advice, Summary: fmt.Sprintf("An upgrade is unfinished: the cluster is at level %d of %d", s.Level, highest)}
	switch {
	case highest <= s.Level, s.anyFacts().GetFounding(): // founders raise it by themselves, once all have started
		return nil
	case len(older) > 0:
		f.Cause = "An older version, or --max-level, holds back " + names(older) + "."
		f.Remedy = "Upgrade the rest, then run `quoin upgrade finalize`."
	default:
		f.Cause = "Until the level rises, members can be rolled back, and the new level's features are off."
		f.Remedy = "Run `quoin upgrade finalize`, or wait for `--upgrade-soak` to pass."
	}
	return one(f)
}
