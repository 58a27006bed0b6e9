package advice

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/quoinkv/quoin/internal/config"
	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// None of these is critical: a full prefix is its own team's trouble, and the cluster serves on.

func prefixQuotaRemedy(q *pb.PrefixQuota) string {
	// What cannot be typed is left off, which only widens the view.
	prefix := string(q.Prefix)
	if i := strings.IndexFunc(prefix, func(r rune) bool { return r == utf8.RuneError || r == '`' || r == '\\' || !unicode.IsPrint(r) }); i >= 0 {
		prefix = prefix[:i]
	}
	if prefix = config.ShellQuote(prefix); strings.HasPrefix(prefix, "-") || strings.HasPrefix(prefix, "'-") {
		prefix = "-- " + prefix
	}
	return "As root, see what is there, and how much of it is history, with `quoin top --sort size " + prefix + "`. " +
		"Deleting gives keys back, and a compaction the bytes and revisions of old values and deleted keys. Or raise the quota with `quoin quota set`."
}

// isFull reports whether a quota refuses a write of its prefix's usual size. Bytes seldom reach their limit exactly.
func isFull(q *pb.PrefixQuota) bool {
	usual := q.UsedBytes / max(q.UsedRevisions, 1)
	return q.Fullest().Percent() >= 100 || q.LimitBytes != 0 && q.UsedBytes+usual > q.LimitBytes
}

// quotasWhere returns the fullest quota that matches, or nil, and words how many others do.
func quotasWhere(s *survey, matches func(*pb.PrefixQuota) bool) (fullest *pb.PrefixQuota, others string) {
	found := slices.DeleteFunc(slices.Clone(s.Quotas), func(q *pb.PrefixQuota) bool { return !matches(q) })
	if len(found) == 0 {
		return nil, ""
	}
	if len(found) > 1 {
		others = fmt.Sprintf(" (and %d more in quoin quota list)", len(found)-1)
	}
	return slices.MaxFunc(found, func(a, b *pb.PrefixQuota) int { return cmp.Compare(a.Fullest().Percent(), b.Fullest().Percent()) }), others
}

func describeUse(q *pb.PrefixQuota) string {
	r := q.Fullest()
	return fmt.Sprintf("It uses %d of its %d %s.", r.Used, r.Limit, r.Name)
}

func prefixQuotaFull(s *survey) []*pb.Finding {
	q, others := quotasWhere(s, isFull)
	if q == nil {
		return nil
	}
	return one(&pb.Finding{
		Severity: warning,
		Summary:  fmt.Sprintf("The quota on %q is used up%s", q.Prefix, others),
		Cause:    describeUse(q) + " Writes that would pass that are refused. Deletes and other prefixes are not affected.",
		Remedy:   prefixQuotaRemedy(q),
	})
}

func prefixQuotaNear(s *survey) []*pb.Finding {
	q, others := quotasWhere(s, func(q *pb.PrefixQuota) bool { return q.Fullest().Percent() >= nearLimitPercent && !isFull(q) })
	if q == nil {
		return nil
	}
	return one(&pb.Finding{
		Severity: warning,
		Summary:  fmt.Sprintf("The prefix %q has reached %d%% of its quota%s", q.Prefix, int(q.Fullest().Percent()), others),
		Cause:    describeUse(q) + " Writes that would pass that are refused.",
		Remedy:   prefixQuotaRemedy(q),
	})
}

func prefixQuotaTooLarge(s *survey) []*pb.Finding {
	f := s.anyFacts()
	passesStore := func(q *pb.PrefixQuota) bool { return f.GetQuotaBytes() > 0 && q.LimitBytes >= f.QuotaBytes }
	q, others := quotasWhere(s, func(q *pb.PrefixQuota) bool {
		return passesStore(q) || f.GetIndexLimitBytes() > 0 && q.LimitRevisions >= f.IndexLimitBytes/kv.BytesPerRecord
	})
	if q == nil {
		return nil
	}
	cause := fmt.Sprintf("It allows %d revisions, and the key index has memory for at most %d.", q.LimitRevisions, f.IndexLimitBytes/kv.BytesPerRecord)
	flag := "--memory-budget"
	if passesStore(q) {
		cause, flag = fmt.Sprintf("It allows %d bytes, and the whole store %d.", q.LimitBytes, f.QuotaBytes), "--quota-backend-bytes"
	}
	return one(&pb.Finding{
		Severity: advice,
		Summary:  fmt.Sprintf("The quota on %q is too large to keep the cluster from NOSPACE%s", q.Prefix, others),
		Cause:    cause,
		Remedy:   "Lower it with `quoin quota set`, or raise `" + flag + "`.",
	})
}
