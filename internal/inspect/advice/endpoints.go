package advice

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quoinkv/quoin/internal/config"
	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// memberAt returns the member that advertises an endpoint, or nil if none does, or several share it.
func memberAt(c *pb.Cluster, endpoint string) *pb.Member {
	if !strings.Contains(endpoint, "://") && !strings.HasPrefix(endpoint, "unix") {
		endpoint = "http://" + endpoint
	}
	given, err := config.ParseURL(endpoint)
	found := slices.DeleteFunc(slices.Clone(c.Members), func(m *pb.Member) bool {
		return !slices.ContainsFunc(config.URLs(m.ClientUrls), func(u config.URL) bool { return u.CanonicalAddress() == given.CanonicalAddress() })
	})
	if err != nil || len(found) != 1 {
		return nil
	}
	return found[0]
}

// ShouldServe reports whether a judged cluster gives no reason for an endpoint to turn a client away.
func ShouldServe(c *pb.Cluster, endpoint string) bool {
	m := memberAt(c, endpoint)
	return c.Leader != "" && (m == nil || serving(m) && !m.Facts.GetStarting())
}

// JudgeEndpoint adds to a judged cluster that a client, which has reached it at another endpoint, has failed at this one.
func JudgeEndpoint(c *pb.Cluster, endpoint, failure string) {
	m, cause := memberAt(c, endpoint), fmt.Sprintf("This command has tried %s: %s.", endpoint, failure)
	f := &pb.Finding{
		Code: "endpoint", Member: m.GetId(), Severity: warning, Cause: cause,
		Summary: "The endpoint " + endpoint + " cannot be used from here",
		Remedy:  "No one member advertises it. Correct `--endpoints` or ETCDCTL_ENDPOINTS, or check the proxy that is there.",
	}
	switch {
	case m == nil:
	case strings.Contains(failure, "x509:"):
		f, c.Healthy = clientCertificateFinding(c, m, cause), false
		if i := slices.IndexFunc(c.Findings, func(told *pb.Finding) bool { return told.Code == f.Code && told.Member == m.Id }); i >= 0 {
			f.Cause = c.Findings[i].Cause + " " + cause
			c.Findings = slices.Delete(c.Findings, i, i+1)
		}
	case strings.Contains(failure, "dial "), strings.Contains(failure, "does not answer"), strings.Contains(failure, "deadline exceeded"):
		f.Remedy = Name(m) + " is running. Check its `--listen-client-urls` and `--advertise-client-urls`, and any firewall or proxy on the way."
	default: // the alert that refuses a client's certificate is often lost to a reset or a broken pipe
		f.Severity, c.Healthy = critical, false
		f.Summary = Name(m) + " refuses this client, which another endpoint accepts"
		f.Remedy = "If the endpoint's scheme is right, give " + Name(m) + " the `--trusted-ca-file`, and the lists of allowed and revoked certificates, that the others have. " + reissue(c, m)
	}
	c.Findings = append(c.Findings, f)
	slices.SortStableFunc(c.Findings, func(a, b *pb.Finding) int { return cmp.Compare(b.Severity, a.Severity) })
}
