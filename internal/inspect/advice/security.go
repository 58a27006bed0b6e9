package advice

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

const (
	expiryWarning  = 30 * 24 * time.Hour
	expiryCritical = 7 * 24 * time.Hour
)

func certificateExpiry(s *survey, m *pb.Member) *pb.Finding {
	if len(m.Facts.Certificates) == 0 {
		return nil
	}
	first := slices.MinFunc(m.Facts.Certificates, func(a, b *pb.Certificate) int { return cmp.Compare(a.NotAfter, b.NotAfter) })
	left := time.Unix(first.NotAfter, 0).Sub(s.now)
	f := &pb.Finding{
		Severity: critical,
		Summary:  fmt.Sprintf("The %s certificate of %s expires in %s", first.Use, Name(m), roughly(left)),
		Cause:    fmt.Sprintf("New connections fail after %s.", time.Unix(first.NotAfter, 0).UTC().Format(time.RFC3339)),
		Remedy:   "Replace " + first.File + ": `quoin cert renew` does that for one that Quoin issued. It is read again with no restart.",
	}
	switch {
	case left > expiryWarning:
		return nil
	case left > expiryCritical:
		f.Severity = warning
	case left <= 0:
		f.Summary = fmt.Sprintf("The %s certificate of %s expired %s ago", first.Use, Name(m), roughly(left))
	}
	return f
}

func authOff(s *survey) []*pb.Finding {
	var open []string
	for _, m := range s.answered {
		open = append(open, m.Facts.Exposure.GetOpenClientUrls()...)
	}
	if s.AuthEnabled || len(open) == 0 {
		return nil
	}
	slices.Sort(open)
	return one(&pb.Finding{
		Severity: warning,
		Summary:  "Anyone who can reach the cluster can read and change everything",
		Cause:    "Auth is off, and no certificate is demanded on " + strings.Join(slices.Compact(open), ", ") + ".",
		Remedy:   "Run `quoin user add root`, `quoin user grant-role root root` and `quoin auth enable`, or demand certificates with `--trusted-ca-file`. For a new cluster, `quoin init` does both.",
	})
}

func clientTLSOff(_ *survey, m *pb.Member) *pb.Finding {
	urls := m.Facts.Exposure.GetClearClientUrls()
	if len(urls) == 0 {
		return nil
	}
	return &pb.Finding{
		Severity: warning,
		Summary:  Name(m) + " serves clients without TLS",
		Cause:    "Values, passwords and tokens cross the network unencrypted on " + strings.Join(urls, ", ") + ".",
		Remedy:   "Listen on https URLs, with `--cert-file` and `--key-file`.",
	}
}

func peerTLSOff(_ *survey, m *pb.Member) *pb.Finding {
	exposure := m.Facts.Exposure
	urls := slices.Concat(exposure.GetClearPeerUrls(), exposure.GetOpenPeerUrls())
	if len(urls) == 0 {
		return nil
	}
	return &pb.Finding{
		Severity: warning,
		Summary:  Name(m) + " does not verify its peers",
		Cause:    "Anyone who can tap or forge the traffic to " + strings.Join(urls, ", ") + " can read all data, or pose as a member.",
		Remedy:   "Use https peer URLs, with `--peer-cert-file`, `--peer-key-file` and `--peer-trusted-ca-file`.",
	}
}

func encryptionPending(s *survey) []*pb.Finding {
	for _, m := range s.answered {
		if why := m.Facts.EncryptionPending; why != "" {
			severity, summary := warning, "Encryption at rest is asked for, and is not on yet"
			if m.Facts.NeedsKey {
				severity, summary = critical, "Writes wait until the members have the same key file"
			}
			return one(&pb.Finding{
				Severity: severity,
				Summary:  summary,
				Cause:    Name(m) + " says: " + why + ".",
				Remedy:   "Give every member the same `--encryption-key-file`, and finish any upgrade with `quoin upgrade finalize`.",
			})
		}
	}
	return nil
}
