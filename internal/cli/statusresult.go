package cli

import (
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/inspect/advice"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// statusResult is the cluster in the manner of the other commands' JSON. Protobuf's own would give numbers as strings.
type statusResult struct {
	ClusterID         string           `json:"cluster_id"`
	History           string           `json:"history,omitempty"`
	Healthy           bool             `json:"healthy"`
	LeaderID          string           `json:"leader_id,omitempty"`
	Agree             bool             `json:"agree"`
	ComparedIndex     uint64           `json:"compared_index"`
	FailuresTolerated int32            `json:"failures_tolerated"`
	Level             uint32           `json:"level"`
	AuthEnabled       bool             `json:"auth_enabled"`
	LastBackup        time.Time        `json:"last_backup,omitzero"`
	Backup            *statusBackup    `json:"backup,omitempty"`
	Starting          string           `json:"starting,omitempty"`
	Migration         *statusMigration `json:"migration,omitempty"`
	Members           []statusMember   `json:"members"`
	Alarms            []statusAlarm    `json:"alarms"`
	Findings          []findingResult  `json:"findings"`
}

// statusBackup is how far a restore would get now. With no backup, or with an error, it has no times.
type statusBackup struct {
	Revision        int64     `json:"revision"`
	Time            time.Time `json:"time,omitzero"`
	FullTime        time.Time `json:"full_time,omitzero"`
	AtRiskRevisions *int64    `json:"at_risk_revisions,omitempty"`
	AtRiskSeconds   *int64    `json:"at_risk_seconds,omitempty"`
	Error           string    `json:"error,omitempty"`
}

type statusLink struct {
	MemberID string `json:"member_id"`
	Works    bool   `json:"works"`
	Fault    string `json:"fault,omitempty"`
	Error    string `json:"error,omitempty"`
}

// statusMigration is there only at level 0.
type statusMigration struct {
	EtcdVersion      string    `json:"etcd_version"`
	ComparedRevision int64     `json:"compared_revision"`
	ComparedAt       time.Time `json:"compared_at,omitzero"`
}

func momentOf(unix int64) time.Time {
	if unix == 0 {
		return time.Time{}
	}
	return time.Unix(unix, 0).UTC()
}

type statusMember struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Role   string `json:"role"`
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
	// Running is set if it counts as down, and is known to run.
	Running    bool     `json:"running,omitempty"`
	PeerURLs   []string `json:"peer_urls"`
	ClientURLs []string `json:"client_urls"`
	// EtcdVersion is set if it runs etcd.
	EtcdVersion string `json:"etcd_version,omitempty"`
	// A member that is down, or runs etcd, has none.
	*memberFacts
}

type memberFacts struct {
	Version    string       `json:"version"`
	Started    time.Time    `json:"started"`
	Term       uint64       `json:"term"`
	Applied    uint64       `json:"applied"`
	Lag        uint64       `json:"lag"`
	Digest     string       `json:"digest,omitempty"`
	Revision   int64        `json:"revision"`
	Compacted  int64        `json:"compacted"`
	Keys       int64        `json:"keys"`
	Leases     int64        `json:"leases"`
	SizeBytes  int64        `json:"size_bytes"`
	QuotaBytes int64        `json:"quota_bytes"`
	DiskBytes  int64        `json:"disk_bytes"`
	Ready      bool         `json:"ready"`
	Links      []statusLink `json:"links,omitempty"`
}

type statusAlarm struct {
	Type     string `json:"type"`
	MemberID string `json:"member_id"`
}

type findingResult struct {
	Code     string `json:"code"`
	Severity string `json:"severity"`
	MemberID string `json:"member_id,omitempty"`
	Summary  string `json:"summary"`
	Cause    string `json:"cause"`
	Remedy   string `json:"remedy"`
}

func newStatusResult(c *inspectpb.Cluster) statusResult {
	r := statusResult{
		ClusterID: c.Id, History: c.History, Healthy: c.Healthy, LeaderID: c.Leader, Agree: c.Agree, ComparedIndex: c.ComparedIndex,
		FailuresTolerated: c.FailuresTolerated, Level: c.Level, AuthEnabled: c.AuthEnabled,
		Members: []statusMember{}, Alarms: []statusAlarm{}, Findings: findingResults(c),
	}
	r.LastBackup, r.Starting = momentOf(c.LastBackup), c.Starting
	if p := c.RestorePoint; p != nil {
		r.Backup = &statusBackup{Revision: p.Revision, Time: momentOf(p.Time), FullTime: momentOf(p.FullTime), Error: p.Error}
		if p.Time != 0 {
			r.Backup.AtRiskRevisions, r.Backup.AtRiskSeconds = &p.AtRiskRevisions, &p.AtRiskSeconds
		}
	}
	if m := c.Migration; m != nil {
		r.Migration = &statusMigration{m.EtcdVersion, m.ComparedRevision, momentOf(m.ComparedTime)}
	}
	for _, m := range c.Members {
		r.Members = append(r.Members, newStatusMember(m))
	}
	for _, alarm := range c.Alarms {
		r.Alarms = append(r.Alarms, statusAlarm{alarm.Type, alarm.Member})
	}
	return r
}

func newStatusMember(m *inspectpb.Member) statusMember {
	r := statusMember{ID: m.Id, Name: m.Name, Role: m.Role, PeerURLs: orEmpty(m.PeerUrls), ClientURLs: orEmpty(m.ClientUrls), EtcdVersion: m.EtcdVersion}
	r.State, r.Reason = stateOf(m)
	r.Running = m.Running && !advice.Up(m)
	if f := m.Facts; f != nil {
		r.memberFacts = &memberFacts{
			Version: f.Version, Started: time.Unix(f.Started, 0).UTC(), Term: f.Term, Applied: f.Applied, Lag: m.Lag, Digest: f.Digest,
			Revision: f.Revision, Compacted: f.Compacted, Keys: f.Keys, Leases: f.Leases,
			SizeBytes: f.SizeBytes, QuotaBytes: f.QuotaBytes, DiskBytes: f.DiskBytes, Ready: !f.Starting,
		}
		for _, l := range f.Links {
			link := statusLink{MemberID: l.Member, Works: advice.Works(l), Error: l.Error}
			if l.Fault != inspectpb.Link_NONE {
				link.Fault = strings.ReplaceAll(strings.ToLower(l.Fault.String()), "_", "-")
			}
			r.Links = append(r.Links, link)
		}
	}
	return r
}

const stateUp = "up"

func stateOf(m *inspectpb.Member) (state, reason string) {
	switch {
	case m.EtcdVersion != "":
	case m.Facts == nil:
		return "down", m.Error
	case m.Facts.Fenced != "":
		return "fenced", m.Facts.Fenced
	case m.Facts.Halted != "":
		return "halted", m.Facts.Halted
	case m.Facts.Short != "":
		return "short", m.Facts.Short
	}
	return stateUp, ""
}

func findingResults(c *inspectpb.Cluster) []findingResult {
	results := []findingResult{}
	for _, f := range c.Findings {
		results = append(results, findingResult{f.Code, severityOf(f), f.Member, f.Summary, f.Cause, f.Remedy})
	}
	return results
}

func severityOf(f *inspectpb.Finding) string { return strings.ToLower(f.Severity.String()) }
