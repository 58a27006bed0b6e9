package advice

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/config"
	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// Tokens end by the clock, and restores to a time go by it.
const clockSkewLimit = 2 * time.Second

// severityOf returns how grave it is that some links do not work.
func severityOf(edges []edge) pb.Finding_Severity {
	if slices.ContainsFunc(edges, func(e edge) bool { return e.from.Role != Learner && e.to.Role != Learner }) {
		return critical
	}
	return warning
}

func (e edge) says() string {
	return fmt.Sprintf("%s says of %s: %s.", Name(e.from), Name(e.to), strings.TrimSuffix(e.Error, "."))
}

func diallers(edges []edge) string {
	var members []*pb.Member
	for _, e := range edges {
		members = append(members, e.from)
	}
	return names(members)
}

// A dispute is a link that fails for a certificate, with the member that showed it and the one that refused it.
type dispute struct {
	edge
	holder, judge *pb.Member
}

// atFault returns the member whose files are wrong. That is the judge, if it would refuse its own certificate for the
// same reason, or if another member accepts the holder's.
func (s *survey) atFault(d dispute) *pb.Member {
	accepted := s.edgesWhere(func(e edge) bool {
		return Works(e.Link) && (d.Fault == pb.Link_OWN_CERTIFICATE && e.from == d.holder || d.Fault == pb.Link_THEIR_CERTIFICATE && e.to == d.holder)
	})
	distrustful := strings.Contains(d.Error, "unknown authority") && strings.Contains(d.judge.Facts.GetCertificateFlaw(), "no authority")
	if d.holder.Facts.GetCertificateFlaw() == "" && (distrustful || accepted != nil) {
		return d.judge
	}
	return d.holder
}

func peerCertificates(s *survey) (findings []*pb.Finding) {
	var disputes []dispute
	for _, e := range s.edges {
		switch e.Fault {
		case pb.Link_OWN_CERTIFICATE:
			disputes = append(disputes, dispute{e, e.from, e.to})
		case pb.Link_THEIR_CERTIFICATE:
			disputes = append(disputes, dispute{e, e.to, e.from})
		}
	}
	// A member that has found a flaw in its own certificate knows most, so it comes first.
	members := slices.Clone(s.Members)
	slices.SortStableFunc(members, func(a, b *pb.Member) int {
		return cmp.Compare(min(len(b.Facts.GetCertificateFlaw()), 1), min(len(a.Facts.GetCertificateFlaw()), 1))
	})
	for _, m := range members {
		var own []dispute
		var edges []edge
		for _, d := range disputes {
			if s.atFault(d) == m || m.Facts.GetCertificateFlaw() != "" && d.judge == m {
				own, edges = append(own, d), append(edges, d.edge)
			}
		}
		if own != nil {
			s.explain(edges)
			f := certificateFinding(m, own[0])
			f.Member, f.Severity, f.Remedy = m.Id, severityOf(edges), f.Remedy+" "+reissue(s.Cluster, m)
			findings = append(findings, f)
		}
	}
	return findings
}

func certificateFinding(m *pb.Member, d dispute) *pb.Finding {
	flaw := m.Facts.GetCertificateFlaw()
	f := &pb.Finding{Summary: "The peer certificate of " + Name(m) + " is refused", Cause: d.says()}
	if refused := d.judge.Facts.GetRefusedCertificate(); flaw != "" {
		f.Cause = fmt.Sprintf("On %s, %s. %s", Name(m), flaw, f.Cause)
	} else if refused != "" && strings.Contains(d.Error, "remote error") { // an alert gives no details
		f.Cause += fmt.Sprintf(" The peer port of %s has just refused a certificate: %s.", Name(d.judge), refused)
	}
	if m == d.judge {
		f.Summary = fmt.Sprintf("A certificate keeps %s from talking to %s", Name(m), Name(d.holder))
	}
	f.Remedy = fmt.Sprintf("Give %s a peer certificate from the authority in `--peer-trusted-ca-file`, for both serverAuth and clientAuth, "+
		"that names the host in its peer URL.", Name(m))
	switch {
	case flaw == "" && m == d.judge:
		f.Summary = fmt.Sprintf("%s refuses the peer certificate of %s, which another member accepts", Name(m), Name(d.holder))
		f.Remedy = "Give " + Name(m) + " the `--peer-trusted-ca-file`, the lists of allowed and revoked certificates, and the time that the others have."
	case strings.Contains(cmp.Or(flaw, f.Cause), "expired"):
		f.Remedy = "Check the clocks, and renew the peer certificate of " + Name(m) + ": `quoin cert renew` does that for one that Quoin issued."
	case strings.Contains(f.Cause, "unknown authority"), strings.Contains(flaw, "no authority"):
		f.Remedy = "Give every member the same `--peer-trusted-ca-file`. " + f.Remedy
	}
	f.Remedy += " The files are read again with no restart."
	return f
}

func otherCluster(s *survey) (findings []*pb.Finding) {
	for _, m := range s.Members {
		edges := s.unexplained(func(e edge) bool { return e.to == m && e.Fault == pb.Link_OTHER_CLUSTER })
		if edges == nil {
			continue
		}
		s.explain(edges)
		f := &pb.Finding{
			Severity: severityOf(edges), Member: m.Id, Cause: edges[0].says(),
			Summary: fmt.Sprintf("%s and %s were not founded as one cluster", Name(m), diallers(edges)),
			Remedy: "Every founder needs the same `--initial-cluster`, names included, and the same `--initial-cluster-token`. " +
				"Correct them on the one that is wrong, stop it, move its data directory aside and keep it, and start it again.",
		}
		if s.leader != nil {
			f.Remedy += " The others have a leader, so that is " + Name(m) + ", the server that now runs at " + strings.Join(m.PeerUrls, ", ") + "."
		}
		findings = append(findings, f)
	}
	return findings
}

func peersRefused(s *survey) (findings []*pb.Finding) {
	for _, m := range s.Members {
		if edges := s.unexplained(func(e edge) bool { return e.to == m && e.Fault == pb.Link_REFUSED }); edges != nil {
			s.explain(edges)
			findings = append(findings, &pb.Finding{
				Severity: severityOf(edges), Member: m.Id, Cause: edges[0].says(),
				Summary: fmt.Sprintf("%s and %s will not talk to each other", Name(m), diallers(edges)),
				Remedy:  "Do what the refusal says. Move a data directory aside, and never delete it.",
			})
		}
	}
	return findings
}

// movedTo returns where a member says that it is, if that is not where the cluster lists it, and nobody reaches it there.
func (s *survey) movedTo(m *pb.Member) []string {
	urls, inward := m.Facts.GetPeerUrls(), s.edgesWhere(func(e edge) bool { return e.to == m })
	for _, e := range inward {
		if Works(e.Link) && !e.Unlisted {
			return nil
		}
		if m.Facts == nil && len(e.ClaimedUrls) > 0 {
			urls = e.ClaimedUrls
		}
	}
	uncalled := s.edgesWhere(func(e edge) bool { return e.from == m && e.Fault == pb.Link_NO_CALLBACK })
	if len(inward)+len(uncalled) == 0 || config.ShareURL(urls, m.PeerUrls) || config.SameURLs(urls, config.Default().ListenPeerURLs) {
		return nil
	}
	return urls
}

func peerURLs(s *survey) (findings []*pb.Finding) {
	var explained []edge
	for _, m := range s.Members {
		urls := s.movedTo(m)
		if len(urls) == 0 {
			continue
		}
		listed, actual := strings.Join(m.PeerUrls, ","), strings.Join(urls, ",")
		f := &pb.Finding{
			Severity: warning, Member: m.Id,
			Summary: Name(m) + " is not at the peer URL that the cluster lists",
			Cause:   fmt.Sprintf("It advertises %s, and is listed at %s. Only the members that it dials itself can find it.", actual, listed),
			Remedy:  fmt.Sprintf("Run `quoin member update %s --peer-urls %s`, or start it at %s again.", m.Id, actual, listed),
		}
		if m.Facts == nil {
			f.Cause = fmt.Sprintf("It is listed at %s. A server that cannot prove it dials in its name, and advertises %s.", listed, actual)
			f.Remedy = "Make sure that this is its URL. " + f.Remedy
		}
		edges := s.unexplained(func(e edge) bool { return e.to == m || e.from == m && e.Fault == pb.Link_NO_CALLBACK })
		if explained = append(explained, edges...); edges != nil {
			f.Severity, f.Cause = severityOf(edges), f.Cause+" "+edges[0].says()
		}
		if s.leader == nil {
			f.Remedy += " An update needs a leader, so first restart each member with the new URLs in `--initial-cluster`."
		}
		findings = append(findings, f)
	}
	s.explain(explained)
	return findings
}

func linksDown(s *survey) (findings []*pb.Finding) {
	var explained []edge
	for _, m := range s.Members {
		if !Up(m) && s.edgesWhere(func(e edge) bool { return e.to == m && e.Fault == pb.Link_STARTING }) != nil {
			continue // membersDown says so
		}
		// A failed callback is the other's failed dial, and is told as that if the other has answered.
		edges := s.unexplained(func(e edge) bool {
			return e.to == m && m.Running && e.Fault != pb.Link_NO_CALLBACK && !s.awaitsCallback(e)
		})
		summary := fmt.Sprintf("%s is running, but %s cannot reach it", Name(m), diallers(edges))
		if edges == nil {
			edges = s.unexplained(func(e edge) bool {
				return e.from == m && e.Fault == pb.Link_NO_CALLBACK && !slices.ContainsFunc(s.edges, func(back edge) bool {
					return back.from == e.to && back.to == m && !Works(back.Link) && back.Fault != pb.Link_NO_CALLBACK
				})
			})
			summary = Name(m) + " is running, but cannot be called back at its peer URL"
		}
		if explained = append(explained, edges...); edges != nil {
			f := &pb.Finding{Severity: severityOf(edges), Member: m.Id, Summary: summary, Cause: edges[0].says(), Remedy: reachRemedy(m, edges[0].Fault)}
			if !Up(m) && edges[0].Fault == pb.Link_SILENT {
				f.Remedy += " It may also be overloaded, or have just frozen."
			}
			findings = append(findings, f)
		}
	}
	s.explain(explained)
	return findings
}

// awaitsCallback reports whether a new dial on an open link may go unanswered only because the way back is down.
func (s *survey) awaitsCallback(e edge) bool {
	return e.Connected && e.Fault == pb.Link_SILENT && slices.ContainsFunc(s.edges, func(back edge) bool {
		return back.from == e.to && back.to == e.from && !back.Connected && back.Fault != pb.Link_NO_CALLBACK
	})
}

func reachRemedy(m *pb.Member, fault pb.Link_Fault) string {
	urls := strings.Join(m.PeerUrls, ", ")
	switch fault {
	case pb.Link_UNKNOWN_HOST:
		return "Make the host in " + urls + " resolve on every member."
	case pb.Link_SCHEME:
		return fmt.Sprintf("Give `--listen-peer-urls` on %s the scheme in %s, or run `quoin member update %s --peer-urls URL`.", Name(m), urls, m.Id)
	}
	return fmt.Sprintf("Check that `--listen-peer-urls` on %s serves %s, and that no firewall or proxy is in the way. Members dial each other both ways.", Name(m), urls)
}

// rejected reports whether every dial to a member was turned away. That is what its machine does if it does not run, and
// what a firewall may do while it does.
func (s *survey) rejected(m *pb.Member) bool {
	inward := s.edgesWhere(func(e edge) bool { return e.to == m })
	return !m.Running && inward != nil && !slices.ContainsFunc(inward, func(e edge) bool { return e.Fault != pb.Link_NOT_LISTENING })
}

func membersDown(s *survey) (findings []*pb.Finding) {
	for _, m := range s.Members {
		inward := s.edgesWhere(func(e edge) bool { return e.to == m })
		if Up(m) || m.Running && slices.ContainsFunc(inward, func(e edge) bool { return s.explained[pairOf(e.from, m)] }) {
			continue
		}
		f := s.memberDown(m, inward)
		if f.Member, f.Severity = m.Id, critical; m.Role == Learner {
			f.Severity = warning
		}
		findings = append(findings, f)
	}
	return findings
}

func (s *survey) memberDown(m *pb.Member, inward []edge) *pb.Finding {
	has := func(fault pb.Link_Fault) bool {
		return slices.ContainsFunc(inward, func(e edge) bool { return e.Fault == fault })
	}
	urls := strings.Join(m.PeerUrls, ", ")
	f := &pb.Finding{Summary: Name(m) + " does not answer", Cause: m.Error}
	switch {
	case has(pb.Link_STARTING):
		f.Summary = Name(m) + " is starting or stopping"
		f.Remedy = "If that lasts, run `quoin doctor` with its client URL, which says what it waits for."
	case m.Running:
		f.Remedy = "It is still connected, so it is overloaded or has only just stopped. Look at its machine, and run `quoin doctor` again."
	case m.Name == "":
		f.Summary = "Member " + m.Id + " was added, and has never started"
		f.Remedy = "Start it at " + urls + ", with `--join` or with `--initial-cluster-state=existing`."
	case s.rejected(m):
		f.Summary = "Connections to " + Name(m) + " are refused"
		f.Remedy = "Start it at " + urls + ". If it exits, its log says why. If it is running, look at its `--listen-peer-urls`, and for a firewall that rejects them."
	case has(pb.Link_UNKNOWN_HOST):
		f.Remedy = reachRemedy(m, pb.Link_UNKNOWN_HOST)
	case has(pb.Link_OTHER_SERVER):
		f.Cause = inward[slices.IndexFunc(inward, func(e edge) bool { return e.Fault == pb.Link_OTHER_SERVER })].says()
		f.Remedy = "Another server answers at " + urls + ". Start " + Name(m) + " with its own data directory, there or wherever it is now, and run `quoin doctor` again."
	default:
		f.Remedy = "It may be frozen, cut off, or on a machine that is down. Look at its process, and at the network to " + urls + "."
	}
	// With no leader nobody can be removed.
	if !m.Running && s.leader != nil {
		f.Remedy += " If it is gone for good, run `quoin member remove " + m.Id + "`."
	}
	return f
}

func joinRefused(_ *survey, m *pb.Member) *pb.Finding {
	if m.Facts.RefusedJoin == "" {
		return nil
	}
	return &pb.Finding{
		Severity: warning,
		Summary:  Name(m) + " is refusing a server that wants to join",
		Cause:    m.Facts.RefusedJoin + ".",
		Remedy:   "If that server is yours, give it the members' `--join-token-file`, and an `--initial-advertise-peer-urls` that they can reach.",
	}
}

// clockSkew holds each clock against the median, so that the one which is wrong is named whoever asks.
func clockSkew(s *survey, m *pb.Member) *pb.Finding {
	clocks := slices.DeleteFunc(slices.Clone(s.answered), func(m *pb.Member) bool { return m.Facts.TimeMs == 0 })
	if m.Facts.TimeMs == 0 {
		return nil
	}
	slices.SortStableFunc(clocks, func(a, b *pb.Member) int { return cmp.Compare(a.ClockAheadMs, b.ClockAheadMs) })
	usual := clocks[(len(clocks)-1)/2]
	skew, side := time.Duration(m.ClockAheadMs-usual.ClockAheadMs)*time.Millisecond, "ahead of"
	if skew < 0 {
		side = "behind"
	}
	if skew.Abs() < clockSkewLimit {
		return nil
	}
	return &pb.Finding{
		Severity: warning,
		Summary:  fmt.Sprintf("The clock of %s is %s %s that of %s", Name(m), roughly(skew), side, Name(usual)),
		Cause:    "Tokens and certificates end by the clock, and a restore to a point in time goes by it. Reads and writes stay correct.",
		Remedy:   "Have NTP set the clocks of all members.",
	}
}
