package advice

import (
	"cmp"
	"fmt"
	"slices"

	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// lowWaterPercent is how much of the quota a store may fill for the next write to clear the alarm.
const lowWaterPercent = 90

// A delete frees nothing until it is compacted, and its revision is not known yet.
const deleteRemedy = "delete what `quoin top --sort size` shows to be large, and then run `quoin doctor` again for the revision to compact at."

const discards = "discards the history that `quoin undo` reads"

// compactCommand discards all the history that a member has now. It is empty if there is none, since the command would fail.
func compactCommand(f *pb.Facts) string {
	if f.GetRevision() <= max(f.GetCompacted(), 1) {
		return ""
	}
	return fmt.Sprintf("`quoin compact %d`", f.Revision)
}

// shrinkRemedy follows the remedy that loses nothing.
func (s *survey) shrinkRemedy() string {
	if compact := compactCommand(s.anyFacts()); compact != "" {
		return "Or run " + compact + ", which " + discards + ". If that is not enough, " + deleteRemedy
	}
	return "Or " + deleteRemedy
}

// tightest returns the facts of the member whose quota refuses writes first, the leader's if it is one such, or nil.
func (s *survey) tightest() *pb.Facts {
	if len(s.answered) == 0 {
		return nil
	}
	quota := func(m *pb.Member) uint64 { return uint64(m.Facts.QuotaBytes - 1) } // none is the largest
	least := slices.MinFunc(s.answered, func(a, b *pb.Member) int { return cmp.Compare(quota(a), quota(b)) }).Facts
	if least.QuotaBytes == s.anyFacts().QuotaBytes {
		return s.anyFacts()
	}
	return least
}

// quotaRemedy names a compaction only if that brings the store below a share of its quota.
func (s *survey) quotaRemedy(percent int64) string {
	const flag = "`--quota-backend-bytes` on every member"
	f := s.tightest()
	if f == nil || f.ReclaimableBytes == nil {
		return "Raise " + flag + ". " + s.shrinkRemedy()
	}
	freed, goal := *f.ReclaimableBytes, f.QuotaBytes/100*percent
	switch {
	case f.SizeBytes < goal && freed == 0:
		return "There is room now."
	case f.SizeBytes-freed < goal:
		return fmt.Sprintf("Raise %s, which loses nothing. Or run %s, which frees %s and %s.", flag, compactCommand(f), mebibytes(freed), discards)
	}
	return fmt.Sprintf("The current values take %s, so a compaction alone is not enough. Raise %s. Or %s", mebibytes(f.SizeBytes-freed), flag, deleteRemedy)
}

func mebibytes(n int64) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }

// NearQuota reports whether a store is so full that its remedy depends on Facts.ReclaimableBytes.
func NearQuota(f *pb.Facts) bool {
	return f.GetQuotaBytes() > 0 && 100*float64(f.SizeBytes) >= nearLimitPercent*float64(f.QuotaBytes)
}

func quotaNear(s *survey) []*pb.Finding {
	f := s.tightest()
	if !NearQuota(f) {
		return nil
	}
	return one(&pb.Finding{
		Severity: warning,
		Summary:  fmt.Sprintf("The store has reached %.0f%% of its quota", 100*float64(f.SizeBytes)/float64(f.QuotaBytes)),
		Cause:    "The quota counts every revision that has not been compacted. Past it, writes are refused.",
		Remedy:   s.quotaRemedy(nearLimitPercent),
	})
}
