package advice

import (
	"fmt"
	"math/bits"
	"os"
	"slices"
	"strings"
	"testing"

	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

const now, day = 1_800_000_000, 86400

// sound is three members with nothing to report, of which a leads.
func sound() *pb.Cluster {
	c := &pb.Cluster{Time: now, Level: 2, ComparedIndex: 50000}
	for _, id := range []string{"a", "b", "c"} {
		c.Members = append(c.Members, &pb.Member{Id: id, Name: id, Facts: &pb.Facts{
			Leader: "a", Term: 3, Applied: 50000, Digest: "d1", MaxLevel: 2, Revision: 40000, Compacted: 30000,
			SizeBytes: 10, QuotaBytes: 100, DiskFreeBytes: 1 << 40,
			Recent:       &pb.Recent{Fsyncs: 1000, FsyncP99Seconds: 0.008, LeaderChanges: 1},
			Certificates: []*pb.Certificate{{Use: "peer", NotAfter: now + 90*day}},
			Exposure:     &pb.Exposure{},
			Backup:       &pb.Backup{IntervalSeconds: 3600, LastFull: now - 3000},
		}})
	}
	return c
}

// mix has all but b run etcd.
func mix(c *pb.Cluster) {
	c.Level, c.Migration, c.AnsweredBy, c.Members[1].Facts.Backup = 0, &pb.Migration{EtcdVersion: "3.5"}, "b", nil
	for _, m := range []*pb.Member{c.Members[0], c.Members[2]} {
		m.Facts, m.EtcdVersion, m.Comparison = nil, "3.5.20", &pb.Comparison{Revision: 40000, Time: now, Equal: true}
	}
}

func breakLink(from *pb.Member, to string, fault pb.Link_Fault) {
	from.Facts.Links = append(from.Facts.Links, &pb.Link{Member: to, Fault: fault, Error: "why"})
}

type members = []*pb.Member

var scenarios = []struct {
	name string
	edit func(*pb.Cluster, members)
	// want is "unhealthy" or not, then each finding as severity:code:member.
	want      string
	tolerated int32
}{
	{"sound", func(*pb.Cluster, members) {}, "", 1},
	{"busy", func(_ *pb.Cluster, m members) { m[0].Facts.Applied += 300 }, "", 1},
	{"follower down", func(_ *pb.Cluster, m members) { m[1].Facts = nil }, "unhealthy critical:member-down:b", 0},
	{"learner never started", func(c *pb.Cluster, m members) { c.Members = append(m, &pb.Member{Id: "d", Role: Learner}) },
		"unhealthy warning:member-down:d", 1},
	{"quorum lost", func(_ *pb.Cluster, m members) { m[0].Facts, m[1].Facts = nil, nil },
		"unhealthy critical:no-leader: critical:member-down:a critical:member-down:b", 0},
	{"deposed leader", func(_ *pb.Cluster, m members) { m[1].Facts.Term, m[1].Facts.Leader = 4, "" }, "unhealthy critical:no-leader:", 0},
	{"diverged", func(_ *pb.Cluster, m members) { m[2].Facts.Digest = "d2" }, "unhealthy critical:disagreement:", 1},
	{"not compared", func(_ *pb.Cluster, m members) { m[0].Facts.Digest = "" }, "unhealthy warning:disagreement:", 1},
	{"fenced", func(_ *pb.Cluster, m members) { m[2].Facts.Digest, m[2].Facts.Fenced = "d2", "why" }, "unhealthy critical:fenced:c", 0},
	{"halted", func(_ *pb.Cluster, m members) { m[2].Facts.Halted, m[2].Facts.Applied = "why", 1 }, "unhealthy critical:halted:c", 0},
	{"short of room", func(_ *pb.Cluster, m members) { m[2].Facts.Short, m[2].Facts.DiskFreeBytes = "why", 1 }, "unhealthy critical:short-of-room:c", 0},
	{"lost entries", func(_ *pb.Cluster, m members) { m[2].Facts.LogDamage, m[2].Facts.LostEntries = "where", 9 }, "unhealthy critical:log-damaged:c", 0},
	{"log repaired", func(_ *pb.Cluster, m members) { m[2].Facts.LogDamage = "where" }, "warning:log-damaged:c", 1},
	{"quota reached", func(c *pb.Cluster, m members) {
		c.Alarms, m[0].Facts.SizeBytes = []*pb.Alarm{{Member: "a", Type: "NOSPACE", Cause: "quota"}}, 100
	}, "unhealthy critical:alarm:a", 1},
	{"quota near", func(_ *pb.Cluster, m members) { m[0].Facts.SizeBytes = 80 }, "warning:quota-near:", 1},
	{"index near", func(_ *pb.Cluster, m members) { m[1].Facts.IndexBytes, m[1].Facts.IndexLimitBytes = 80, 100 }, "warning:index-near:b", 1},
	{"index full", func(c *pb.Cluster, m members) {
		c.Alarms, m[1].Facts.IndexBytes, m[1].Facts.IndexLimitBytes = []*pb.Alarm{{Member: "b", Type: "NOSPACE", Cause: "memory"}}, 100, 100
	}, "unhealthy critical:alarm:b", 1},
	{"lagging", func(_ *pb.Cluster, m members) { m[1].Facts.Applied = 100 }, "warning:lagging:b", 1},
	{"flapping", func(_ *pb.Cluster, m members) { m[1].Facts.Recent.LeaderChanges = 5 }, "warning:flapping-leader:", 1},
	{"slow disk", func(_ *pb.Cluster, m members) { m[1].Facts.Recent.FsyncP99Seconds = 0.256 }, "warning:slow-fsync:b", 1},
	{"one slow fsync", func(_ *pb.Cluster, m members) { m[1].Facts.Recent = &pb.Recent{Fsyncs: 3, FsyncP99Seconds: 2} }, "", 1},
	{"no fsync", func(_ *pb.Cluster, m members) { m[1].Facts.UnsafeNoFsync = true }, "warning:no-fsync:b", 1},
	{"disk low", func(_ *pb.Cluster, m members) { m[1].Facts.DiskFreeBytes, m[2].Facts.DiskFreeBytes = 1<<29, -1 }, "warning:disk-low:b", 1},
	{"prefix quotas", func(c *pb.Cluster, _ members) {
		c.Quotas = []*pb.PrefixQuota{{UsedKeys: 8, LimitKeys: 10}, {UsedBytes: 60, UsedRevisions: 2, LimitBytes: 89}, {LimitBytes: 100}}
	}, "warning:prefix-quota-full: warning:prefix-quota-near: advice:prefix-quota-too-large:", 1},
	{"prefix quotas that fit only one by one", func(c *pb.Cluster, _ members) {
		c.Quotas = []*pb.PrefixQuota{{Prefix: []byte("/a/"), LimitBytes: 30}, {Prefix: []byte("/b/"), LimitBytes: 30}}
	}, "advice:prefix-quota-too-large:", 1},
	{"prefix quotas within each other", func(c *pb.Cluster, _ members) {
		c.Quotas = []*pb.PrefixQuota{{Prefix: []byte("/a/"), LimitBytes: 30}, {Prefix: []byte("/a/b/"), LimitBytes: 30}}
	}, "", 1},
	{"prefix quota whose keys would fill the index", func(c *pb.Cluster, m members) {
		c.Quotas = []*pb.PrefixQuota{{LimitBytes: 30 << 20, LimitRevisions: 132_880}}
		for _, one := range m {
			one.Facts.QuotaBytes, one.Facts.IndexLimitBytes = 1<<30, 32<<20
		}
	}, "advice:prefix-quota-too-large:", 1},
	{"prefix quota with room", func(c *pb.Cluster, _ members) {
		c.Quotas = []*pb.PrefixQuota{{UsedKeys: 7, LimitKeys: 10, UsedBytes: 30, UsedRevisions: 2, LimitBytes: 45}}
	}, "", 1},
	{"certificates", func(_ *pb.Cluster, m members) {
		m[0].Facts.Certificates[0].NotAfter, m[1].Facts.Certificates[0].NotAfter = now+20*day, now-day
	}, "critical:certificate-expiry:b warning:certificate-expiry:a", 1},
	{"client certificate flawed", func(_ *pb.Cluster, m members) { m[1].Facts.Tls = &pb.TLSFacts{ClientFlaw: "why"} }, "unhealthy critical:client-certificate:b", 1},
	{"client certificates from three authorities", func(_ *pb.Cluster, m members) {
		m[0].Facts.Tls, m[1].Facts.Tls, m[2].Facts.Tls = &pb.TLSFacts{SignedForClients: true}, &pb.TLSFacts{SignedForPeers: true}, &pb.TLSFacts{}
	}, "warning:client-certificate:b", 1},
	{"TLS file unusable", func(_ *pb.Cluster, m members) { m[1].Facts.Tls = &pb.TLSFacts{ReloadFailures: []string{"why"}} }, "warning:tls-reload:b", 1},
	{"open to all", func(_ *pb.Cluster, m members) {
		urls := []string{"http://0.0.0.0:2379"}
		m[0].Facts.Exposure = &pb.Exposure{ClearClientUrls: urls, OpenClientUrls: urls, OpenPeerUrls: urls}
	}, "warning:auth-off: warning:client-tls-off:a warning:peer-tls-off:a", 1},
	{"open, with auth", func(c *pb.Cluster, m members) {
		c.AuthEnabled, m[0].Facts.Exposure.OpenClientUrls = true, []string{"x"}
	}, "", 1},
	{"key file on one", func(_ *pb.Cluster, m members) { m[1].Facts.EncryptionPending = "why" }, "warning:encryption-pending:", 1},
	{"backup error", func(_ *pb.Cluster, m members) { m[0].Facts.Backup.Error = "full" }, "warning:backup-failing:", 1},
	{"backup old", func(_ *pb.Cluster, m members) { m[0].Facts.Backup.LastFull = now - day }, "warning:backup-failing:", 1},
	{"backup on some", func(_ *pb.Cluster, m members) { m[1].Facts.Backup = nil }, "warning:no-backup:", 1},
	{"alone, no backup", func(c *pb.Cluster, m members) { c.Members, m[0].Facts.Backup = m[:1], nil }, "advice:no-backup:", 0},
	{"never compacted", func(_ *pb.Cluster, m members) { m[0].Facts.Compacted = 0 }, "advice:never-compacted:", 1},
	{"two voters", func(_ *pb.Cluster, m members) { m[2].Role = Learner }, "advice:even-voters:", 0},
	{"half upgraded", func(_ *pb.Cluster, m members) { m[2].Facts.MaxLevel = 3 }, "advice:unfinished-upgrade:", 1},
	{"log stalled", func(_ *pb.Cluster, m members) { m[2].Facts.Recent.DroppedLogLines = 9 }, "warning:log-dropped:c", 1},
	{"mixed", func(c *pb.Cluster, _ members) { mix(c) }, "advice:migrating:", 1},
	{"mixed, with backups", func(c *pb.Cluster, m members) { mix(c); m[1].Facts.Backup = &pb.Backup{} }, "warning:backup-waiting: advice:migrating:", 1},
	{"mixed, etcd down", func(c *pb.Cluster, m members) { mix(c); m[2].EtcdVersion = "" }, "unhealthy critical:member-down:c advice:migrating:", 0},
	{"mixed, etcd upgraded", func(c *pb.Cluster, m members) { mix(c); m[2].EtcdVersion = "3.6.1" }, "warning:etcd-version: advice:migrating:", 1},
	{"mixed, not compared", func(c *pb.Cluster, m members) { mix(c); m[2].Comparison = nil }, "unhealthy warning:disagreement: advice:migrating:", 1},
	{"mixed, diverged", func(c *pb.Cluster, m members) { mix(c); m[2].Comparison.Equal = false }, "unhealthy critical:disagreement: advice:migrating:", 1},
	{"link down", func(_ *pb.Cluster, m members) { breakLink(m[1], "c", pb.Link_SILENT) }, "unhealthy critical:link-down:c", 0},
	{"link to a learner down", func(_ *pb.Cluster, m members) { m[2].Role = Learner; breakLink(m[1], "c", pb.Link_UNKNOWN_HOST) },
		"unhealthy warning:link-down:c advice:even-voters:", 0},
	{"stopping", func(_ *pb.Cluster, m members) {
		m[2].Facts = nil
		breakLink(m[0], "c", pb.Link_STARTING)
		breakLink(m[1], "c", pb.Link_SILENT)
	}, "unhealthy critical:member-down:c", 0},
	{"certificate refused", func(_ *pb.Cluster, m members) { breakLink(m[1], "c", pb.Link_OWN_CERTIFICATE) }, "unhealthy critical:peer-certificate:b", 0},
	{"founded apart", func(_ *pb.Cluster, m members) { m[2].Facts = nil; breakLink(m[0], "c", pb.Link_OTHER_CLUSTER) }, "unhealthy critical:other-cluster:c", 0},
	{"refused", func(_ *pb.Cluster, m members) { m[2].Facts = nil; breakLink(m[0], "c", pb.Link_REFUSED) }, "unhealthy critical:peer-refused:c", 0},
	{"moved", func(_ *pb.Cluster, m members) {
		m[2].PeerUrls, m[2].Facts.PeerUrls = []string{"http://old:1"}, []string{"http://new:1"}
		m[0].Facts.Links = []*pb.Link{{Member: "c", Connected: true, Unlisted: true}}
	}, "warning:peer-url:c", 1},
	{"reached under another name", func(_ *pb.Cluster, m members) {
		m[2].PeerUrls, m[2].Facts.PeerUrls = []string{"http://name:1"}, []string{"http://10.0.0.3:1"}
		m[0].Facts.Links = []*pb.Link{{Member: "c", Connected: true}}
	}, "", 1},
	{"leader takes no new connection", func(_ *pb.Cluster, m members) {
		m[0].Facts, m[1].Facts.Links = nil, []*pb.Link{{Member: "a", Connected: true, Fault: pb.Link_THEIR_CERTIFICATE, Error: "why"}}
	}, "unhealthy critical:peer-certificate:a", 0},
	{"catching up", func(_ *pb.Cluster, m members) { m[2].Facts.Starting = true }, "unhealthy warning:starting:c", 1},
	{"shrunk", func(c *pb.Cluster, m members) { c.Members, m[0].Facts.ExpectedVoters = m[:2], 3 }, "warning:too-few-voters:", 0},
	{"join refused", func(_ *pb.Cluster, m members) { m[1].Facts.RefusedJoin = "why" }, "warning:join-refused:b", 1},
	{"the asker's clock is wrong", func(_ *pb.Cluster, m members) {
		for i, ahead := range []int64{0, 60_000, 60_100} {
			m[i].Facts.TimeMs, m[i].ClockAheadMs = 1, ahead
		}
	}, "warning:clock-skew:a", 1},
	{"a founder is late", func(_ *pb.Cluster, m members) { m[0].Facts.MaxLevel, m[0].Facts.Founding, m[2].Facts = 3, true, nil }, "unhealthy critical:member-down:c", 0},
	{"no members", func(c *pb.Cluster, _ members) { c.Members = nil }, "unhealthy critical:no-leader:", 0},
}

func TestJudge(t *testing.T) {
	for _, s := range scenarios {
		c := sound()
		s.edit(c, c.Members)
		Judge(c)
		var got []string
		if !c.Healthy {
			got = append(got, "unhealthy")
		}
		for _, f := range c.Findings {
			got = append(got, strings.ToLower(f.Severity.String())+":"+f.Code+":"+f.Member)
			if f.Summary == "" || f.Remedy == "" || f.Cause == "" && f.Code != "member-down" || strings.Contains(f.String(), "%!") {
				t.Errorf("%s: badly worded: %v", s.name, f)
			}
		}
		if !slices.Equal(got, strings.Fields(s.want)) || c.FailuresTolerated != s.tolerated {
			t.Errorf("%s: got %q and %d tolerated, want %q and %d", s.name, got, c.FailuresTolerated, s.want, s.tolerated)
		}
	}
}

func TestEveryRuleIsTestedAndDocumented(t *testing.T) {
	doc, err := os.ReadFile("../../../docs/diagnosing.md")
	if err != nil {
		t.Fatal(err)
	}
	var tested strings.Builder
	for _, s := range scenarios {
		tested.WriteString(s.want)
	}
	for _, r := range rules {
		if !strings.Contains(tested.String(), ":"+r.code+":") || !strings.Contains(string(doc), "| `"+r.code+"` |") {
			t.Errorf("%s has no scenario, or no row in docs/diagnosing.md", r.code)
		}
	}
}

// Every way to cut the links among five voters, against every choice of failures.
func TestNoMoreFailuresAreToleratedThanCanBeSurvived(t *testing.T) {
	const voters, quorum, links = 5, 3, 10
	for cuts := range 1 << links {
		c, bit := &pb.Cluster{}, 0
		var reaches [voters]uint
		for i := range voters {
			m := &pb.Member{Id: fmt.Sprint(i), Facts: &pb.Facts{Leader: "0"}}
			c.Members, reaches[i] = append(c.Members, m), 1<<i
			for j := range i {
				if bit++; cuts>>(bit-1)&1 == 1 {
					breakLink(m, fmt.Sprint(j), pb.Link_SILENT)
				} else {
					reaches[i], reaches[j] = reaches[i]|1<<j, reaches[j]|1<<i
				}
			}
		}
		survived := voters
		for failed := range uint(1 << voters) {
			led := false
			for leader, reached := range reaches {
				led = led || failed>>leader&1 == 0 && bits.OnesCount(reached&^failed) >= quorum
			}
			if !led {
				survived = max(0, min(survived, bits.OnesCount(failed)-1))
			}
		}
		Judge(c)
		if got := int(c.FailuresTolerated); got > survived || got < survived && bits.OnesCount(uint(cuts)) < 2 {
			t.Fatalf("with the cuts %010b it tolerates %d failures, and survives %d", cuts, got, survived)
		}
	}
}

func TestForceIsNamedOnlyWhenEveryMissingVoterIsKnownToBeGone(t *testing.T) {
	for number := range pb.Link_Fault_name {
		for _, heard := range []bool{false, true} {
			c, fault := sound(), pb.Link_Fault(number)
			a := c.Members[0]
			a.Facts.Leader, c.Members[1].Facts, c.Members[2].Facts = "", nil, nil
			breakLink(a, "b", pb.Link_NOT_LISTENING)
			breakLink(a, "c", fault)
			a.Facts.Links[1].Heard = heard
			Judge(c)
			if forces := strings.Contains(c.String(), "--force-new-cluster"); forces != (fault == pb.Link_NOT_LISTENING && !heard) {
				t.Errorf("with %v, and heard %v: %v", fault, heard, c.Findings)
			}
		}
	}
}
