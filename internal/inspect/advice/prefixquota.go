package advice

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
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

// worstCase returns the most that the quotas with a limit on bytes let their prefixes take, in the store and in the index.
// Each put may make a key that is then deleted, and its bytes may all be in the key, which a lease holds again.
func worstCase(quotas []*pb.PrefixQuota) (store, index float64) {
	var outer []byte
	for _, q := range quotas { // in order of prefix, so an inner one follows its outer one
		if q.LimitBytes == 0 || outer != nil && bytes.HasPrefix(q.Prefix, outer) {
			continue
		}
		outer, store = q.Prefix, store+2*float64(q.LimitBytes)
		index += 2*float64(q.LimitBytes) + float64(q.LimitRevisions)*(kv.BytesPerKey+2*kv.BytesPerRecord)
	}
	return store, index
}

func prefixQuotaTooLarge(s *survey) []*pb.Finding {
	f := s.anyFacts()
	store, index := worstCase(s.Quotas)
	taken, limit, what, flag := store, f.GetQuotaBytes(), "the store", "--quota-backend-bytes"
	if limit <= 0 || taken <= float64(limit) {
		taken, limit, what, flag = index, f.GetIndexLimitBytes(), "the key index", "--memory-budget"
	}
	if limit <= 0 || taken <= float64(limit) {
		return nil
	}
	return one(&pb.Finding{
		Severity: advice,
		Summary:  "The quotas by prefix are too large to keep the cluster from NOSPACE",
		Cause:    fmt.Sprintf("With long keys that are put and deleted, they let their prefixes take %.0f MiB of %s, which has %d MiB.", math.Ceil(taken/(1<<20)), what, limit>>20),
		Remedy:   "Lower them with `quoin quota set`, or raise `" + flag + "`.",
	})
}
