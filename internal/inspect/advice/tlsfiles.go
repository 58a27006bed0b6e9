package advice

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quoinkv/quoin/internal/config"
	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

const clientCertificateCode = "client-certificate"

// reissue names the command that makes a member's TLS files good. One that cannot be asked has its folder where the others do.
func reissue(c *pb.Cluster, m *pb.Member) string {
	dir := m.Facts.GetTls().GetSetupDirectory()
	for _, other := range c.Members {
		dir = cmp.Or(dir, other.Facts.GetTls().GetSetupDirectory())
	}
	name := config.ShellQuote(cmp.Or(m.Name, "NAME"))
	if dir != "" {
		return fmt.Sprintf("Run `quoin cert issue member %s %s`. If %s runs from a copy of its folder, copy the .crt and .key files there.", config.ShellQuote(dir), name, Name(m))
	}
	return fmt.Sprintf("If `quoin init` made the cluster, run `quoin cert issue member . %s` in its directory, and copy the .crt and .key files in members/%[1]s to %s.", name, Name(m))
}

func clientCertificateFinding(c *pb.Cluster, m *pb.Member, cause string) *pb.Finding {
	return &pb.Finding{
		Code: clientCertificateCode, Member: m.Id, Severity: critical, Cause: cause,
		Summary: "Clients refuse the certificate of " + Name(m),
		Remedy: "Its `--cert-file` must be in date, for serverAuth, from an authority that clients trust, and name the host in its client URL. " +
			"The files are read again with no restart. " + reissue(c, m),
	}
}

func clientCertificate(s *survey, m *pb.Member) *pb.Finding {
	own := m.Facts.Tls
	if flaw := own.GetClientFlaw(); flaw != "" {
		s.Healthy = false
		return clientCertificateFinding(s.Cluster, m, fmt.Sprintf("On %s, %s.", Name(m), flaw))
	}
	// No member knows whom clients trust, and a third authority may be right. The peers' on only some members is a mix-up.
	i := slices.IndexFunc(s.answered, func(other *pb.Member) bool {
		return other.Facts.Tls.GetSignedForClients() && !other.Facts.Tls.GetSignedForPeers()
	})
	if i < 0 || own.GetSignedForClients() || !own.GetSignedForPeers() {
		return nil
	}
	f := clientCertificateFinding(s.Cluster, m,
		fmt.Sprintf("Its `--cert-file` is from the authority for peers, while that of %s is from the one in `--trusted-ca-file`.", Name(s.answered[i])))
	f.Severity, f.Summary = warning, Name(m)+" shows its clients a peer's certificate"
	return f
}

func tlsReload(s *survey, m *pb.Member) *pb.Finding {
	failures := m.Facts.Tls.GetReloadFailures()
	if len(failures) == 0 {
		return nil
	}
	return &pb.Finding{
		Severity: warning,
		Summary:  Name(m) + " cannot load its TLS files, and would not start again",
		Cause:    strings.Join(failures, "; ") + ". It still uses what it read last.",
		Remedy:   "Do not restart it until the files are good again. " + reissue(s.Cluster, m),
	}
}
