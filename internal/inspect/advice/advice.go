// Package advice is the one list of what can be wrong with a cluster.
//
// [Judge] is a pure function of what the members have said. quoin status,
// quoin doctor, the console, the leader's log and its metrics all show its
// findings, so they cannot contradict each other.
package advice

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/core/roster"
	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// The roles of a member.
const (
	Leader   = "leader"
	Follower = "follower"
	Learner  = "learner"
)

const (
	advice   = pb.Finding_ADVICE
	warning  = pb.Finding_WARNING
	critical = pb.Finding_CRITICAL
)

// A rule is one kind of finding. It looks at the cluster, or at each member that answered.
type rule struct {
	code string
	// hiddenBy is the code of an earlier rule whose finding explains this one's.
	hiddenBy string
	cluster  func(*survey) []*pb.Finding
	member   func(*survey, *pb.Member) *pb.Finding
}

// A cause comes before its effects, so that the first finding is the one to act on.
var rules = []rule{
	{code: "peer-certificate", cluster: peerCertificates},
	{code: "other-cluster", cluster: otherCluster},
	{code: "peer-refused", cluster: peersRefused},
	{code: "peer-url", cluster: peerURLs},
	{code: "link-down", cluster: linksDown},
	{code: "fenced", member: fenced},
	{code: "halted", member: halted},
	{code: "short-of-room", member: shortOfRoom},
	{code: "log-damaged", member: logDamaged},
	{code: "no-leader", cluster: noLeader},
	{code: "member-down", cluster: membersDown},
	{code: "starting", hiddenBy: "no-leader", member: starting},
	{code: "disagreement", hiddenBy: "fenced", cluster: disagreement},
	{code: "alarm", cluster: alarms},
	{code: "too-few-voters", cluster: tooFewVoters},
	{code: "join-refused", member: joinRefused},
	{code: "clock-skew", member: clockSkew},
	{code: "lagging", hiddenBy: "no-leader", member: lagging},
	{code: "flapping-leader", hiddenBy: "no-leader", cluster: flappingLeader},
	{code: "slow-fsync", member: slowFsync},
	{code: "no-fsync", member: noFsync},
	{code: "disk-low", hiddenBy: "alarm", member: diskLow},
	{code: "quota-near", hiddenBy: "alarm", cluster: quotaNear},
	{code: "index-near", hiddenBy: "alarm", member: indexNear},
	{code: "prefix-quota-full", cluster: prefixQuotaFull},
	{code: "prefix-quota-near", cluster: prefixQuotaNear},
	{code: "prefix-quota-too-large", cluster: prefixQuotaTooLarge},
	{code: "client-certificate", member: clientCertificate},
	{code: "tls-reload", member: tlsReload},
	{code: "certificate-expiry", member: certificateExpiry},
	{code: "auth-off", cluster: authOff},
	{code: "client-tls-off", member: clientTLSOff},
	{code: "peer-tls-off", member: peerTLSOff},
	{code: "encryption-pending", cluster: encryptionPending},
	{code: "etcd-version", cluster: otherEtcdVersion},
	{code: "backup-waiting", cluster: backupWaiting},
	{code: "migrating", cluster: migrating},
	{code: "backup-failing", cluster: backupFailing},
	{code: "no-backup", hiddenBy: "migrating", cluster: noBackup},
	{code: "never-compacted", cluster: neverCompacted},
	{code: "even-voters", hiddenBy: "too-few-voters", cluster: evenVoters},
	{code: "unfinished-upgrade", hiddenBy: "migrating", cluster: unfinishedUpgrade},
	{code: "log-dropped", member: logDropped},
}

// A survey is a cluster, with its members sorted for the rules.
type survey struct {
	*pb.Cluster
	now      time.Time
	answered []*pb.Member
	leader   *pb.Member // nil if there is none
	voters   int

	edges []edge
	// cut has the members that cannot talk to each other, and explained those of them for which a finding has said why.
	cut, explained map[pair]bool
}

// Judge fills in all of c that follows from its members' facts: the leader,
// roles, lag, agreement, health, and the findings, the gravest first. A
// learner must come with its role.
func Judge(c *pb.Cluster) {
	if c.Starting != "" {
		c.Findings = notAMember(c)
		return
	}
	s := &survey{Cluster: c, now: time.Unix(c.Time, 0)}
	s.summarise()
	c.Findings = nil
	found := make(map[string]bool)
	for _, r := range rules {
		if found[r.hiddenBy] {
			continue
		}
		for _, f := range r.apply(s) {
			f.Code, found[r.code] = r.code, true
			c.Findings = append(c.Findings, f)
		}
	}
	slices.SortStableFunc(c.Findings, func(a, b *pb.Finding) int { return cmp.Compare(b.Severity, a.Severity) })
}

func (r rule) apply(s *survey) (findings []*pb.Finding) {
	if r.cluster != nil {
		return r.cluster(s)
	}
	for _, m := range s.answered {
		if f := r.member(s, m); f != nil {
			f.Member = m.Id
			findings = append(findings, f)
		}
	}
	return findings
}

// Up reports whether a member has answered, or is connected and runs etcd.
func Up(m *pb.Member) bool { return m.Facts != nil || m.EtcdVersion != "" }

func serving(m *pb.Member) bool {
	return m.EtcdVersion != "" || m.Facts != nil && m.Facts.LostEntries == 0 && roster.Health{Fenced: m.Facts.Fenced, Halted: m.Facts.Halted, Short: m.Facts.Short}.Serves()
}

func (s *survey) summarise() {
	var term, applied uint64
	allServe := true
	for _, m := range s.Members {
		if m.Facts != nil {
			s.answered = append(s.answered, m)
			term, applied = max(term, m.Facts.Term), max(applied, m.Facts.Applied)
		}
		if allServe = allServe && serving(m) && !m.Facts.GetStarting() && !m.Facts.GetNeedsKey(); m.Role != Learner {
			s.voters, m.Role = s.voters+1, Follower
		}
	}
	s.traceLinks()
	s.Agree = len(s.answered) > 0
	for _, m := range s.answered {
		// A member that still believes in an older term leads nobody.
		if m.Facts.Leader == m.Id && m.Facts.Term == term {
			s.leader, s.Leader, m.Role = m, m.Id, Leader
		}
		s.Agree = s.Agree && m.Facts.Digest != "" && m.Facts.Digest == s.answered[0].Facts.Digest
	}
	if s.Migration != nil {
		s.summariseMixed(term)
	}
	// A leader that cannot be asked still leads over the connections that are open.
	for _, e := range s.edges {
		if s.leader == nil && e.Connected && !Up(e.to) && e.from.Facts.Leader == e.to.Id && e.from.Facts.Term == term {
			s.leader, s.Leader, e.to.Role = e.to, e.to.Id, Leader
		}
	}
	// The answers are moments apart, so a follower's may be ahead of the leader's.
	if s.leader.GetFacts() != nil {
		applied = s.leader.Facts.Applied
	}
	for _, m := range s.answered {
		m.Lag = applied - min(applied, m.Facts.Applied)
	}
	s.summariseBackups()
	if s.FailuresTolerated = 0; s.leader != nil {
		s.FailuresTolerated = int32(s.tolerated())
	}
	s.Healthy = s.leader != nil && allServe && len(s.cut) == 0 && s.Agree && len(s.Alarms) == 0
}

func (s *survey) quorum() int { return s.voters/2 + 1 }

// Name returns what people call a member: its name, or its ID until it has one.
func Name(m *pb.Member) string { return cmp.Or(m.Name, m.Id) }

func names(members []*pb.Member) string {
	all := make([]string, len(members))
	for i, m := range members {
		all[i] = Name(m)
	}
	return strings.Join(all, ", ")
}

func one(f *pb.Finding) []*pb.Finding { return []*pb.Finding{f} }

// roughly words a length of time in its largest unit.
func roughly(d time.Duration) string {
	switch d = d.Abs(); {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%d days", d/(24*time.Hour))
	case d >= 2*time.Hour:
		return fmt.Sprintf("%d hours", d/time.Hour)
	case d >= 2*time.Minute:
		return fmt.Sprintf("%d minutes", d/time.Minute)
	}
	return fmt.Sprintf("%d seconds", d/time.Second)
}
