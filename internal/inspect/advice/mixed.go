package advice

import (
	"fmt"
	"slices"
	"strings"

	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// replaceRemedy is for a member at level 0, which may have no Quoin member to be repaired from.
const replaceRemedy = "replace it: `etcdctl member remove`, `etcdctl member add`, and a start with an empty data directory, as etcd or as Quoin."

func (s *survey) byLevel(usual, mixed string) string {
	if s.Migration != nil {
		return mixed
	}
	return usual
}

func (s *survey) etcdMembers() []*pb.Member {
	return slices.DeleteFunc(slices.Clone(s.Members), func(m *pb.Member) bool { return m.EtcdVersion == "" })
}

// summariseMixed finds a leader that runs etcd by the word of its followers, and the agreement by the last comparisons.
func (s *survey) summariseMixed(term uint64) {
	for _, m := range s.etcdMembers() {
		if slices.ContainsFunc(s.answered, func(f *pb.Member) bool { return f.Facts.Leader == m.Id && f.Facts.Term == term }) {
			s.leader, s.Leader, m.Role = m, m.Id, Leader
		}
	}
	var oldest *pb.Comparison
	differing, uncompared := s.compared()
	for _, m := range s.Members {
		if Up(m) && m.Comparison != nil && uncompared == nil && (oldest == nil || m.Comparison.Time < oldest.Time) {
			oldest = m.Comparison
		}
	}
	s.Agree = len(s.answered) > 0 && differing == nil && uncompared == nil
	s.Migration.ComparedRevision, s.Migration.ComparedTime = oldest.GetRevision(), oldest.GetTime()
}

// compared sorts out the members that are up, and are not known to hold the keys of the one that answers.
func (s *survey) compared() (differing, uncompared []*pb.Member) {
	for _, m := range s.Members {
		switch {
		case !Up(m) || m.Id == s.AnsweredBy:
		case m.Comparison == nil:
			uncompared = append(uncompared, m)
		case !m.Comparison.Equal:
			differing = append(differing, m)
		}
	}
	return differing, uncompared
}

func mixedDisagreement(s *survey) []*pb.Finding {
	differing, uncompared := s.compared()
	if differing == nil {
		return one(&pb.Finding{
			Severity: warning,
			Summary:  "The members could not all be compared",
			Cause:    fmt.Sprintf("No hash for a revision in common has come from %s yet: it has just connected, or is far behind.", names(uncompared)),
			Remedy:   "Let it catch up, and run `quoin migrate status` again.",
		})
	}
	var same, other []string
	for _, m := range s.Members {
		label := Name(m) + map[bool]string{true: " (Quoin)", false: " (etcd)"}[m.EtcdVersion == ""]
		if slices.Contains(differing, m) {
			other = append(other, label)
		} else if Up(m) && !slices.Contains(uncompared, m) {
			same = append(same, label)
		}
	}
	return one(&pb.Finding{
		Severity: critical,
		Summary:  "The members hold different data",
		Cause:    fmt.Sprintf("At revision %d the keys on %s differ from those on %s.", differing[0].Comparison.Revision, strings.Join(same, ", "), strings.Join(other, ", ")),
		Remedy:   "Save a snapshot of each side, and find which is wrong by reading the same keys on both. Then, for each wrong member in turn, " + replaceRemedy,
	})
}

func migrating(s *survey) []*pb.Finding {
	if s.Migration == nil {
		return nil
	}
	f := &pb.Finding{
		Severity: advice,
		Summary:  fmt.Sprintf("A move from etcd %s is under way: %d of %d members run Quoin", s.Migration.EtcdVersion, len(s.answered), len(s.Members)),
		Cause:    "At level 0 any member can go back to etcd. Scheduled backups, encryption and logouts wait for a higher level, and writes are not batched.",
		Remedy:   "When you are sure, run `quoin upgrade finalize`.",
	}
	if etcd := s.etcdMembers(); len(etcd)+len(s.answered) < len(s.Members) {
		f.Remedy = "Swap no other member until all are up."
	} else if len(etcd) > 0 {
		f.Remedy = "Start Quoin with `--migrate=rolling` in place of etcd on " + names(etcd) + ", one at a time. Then run `quoin upgrade finalize`."
	}
	return one(f)
}

func otherEtcdVersion(s *survey) []*pb.Finding {
	others := slices.DeleteFunc(s.etcdMembers(), func(m *pb.Member) bool {
		return strings.HasPrefix(m.EtcdVersion, s.Migration.GetEtcdVersion()+".") || m.EtcdVersion == "unknown"
	})
	if len(others) == 0 {
		return nil
	}
	return one(&pb.Finding{
		Severity: warning,
		Summary:  fmt.Sprintf("etcd %s runs on %s, in a cluster of etcd %s", others[0].EtcdVersion, names(others), s.Migration.GetEtcdVersion()),
		Cause:    "Quoin's members keep the cluster at the version that they joined, and no member of another version can be swapped.",
		Remedy:   "Return each Quoin member to etcd with `quoin migrate back`, bring all members to one version of etcd, and begin the move again.",
	})
}

func backupWaiting(s *survey) []*pb.Finding {
	if s.Migration == nil || !slices.ContainsFunc(s.answered, func(m *pb.Member) bool { return m.Facts.Backup != nil }) {
		return nil
	}
	return one(&pb.Finding{
		Severity: warning,
		Summary:  "No backup is taken until the move from etcd has ended",
		Cause:    "--backup-url needs a level above 0.",
		Remedy:   "Go on with `etcdctl snapshot save` until you have run `quoin upgrade finalize`.",
	})
}
