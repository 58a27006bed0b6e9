package inspect_test

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/net/tlsconf/tlstest"
)

// A breakage is an ordinary way to break a cluster, and what doctor must say first.
type breakage struct {
	name string
	// cause does the damage, and returns the server to ask, or nil for a.
	cause func(*site) *server
	// code is that of the first finding. The others are patterns for its summary and cause together, and for its remedy.
	code, why, remedy string
	healthy           bool
	tolerated         int32
	// forces is set where doctor may speak of --force-new-cluster.
	forces bool
	// leaderless is set where the member that is asked knows of no leader.
	leaderless bool
	// mend, if there is one, follows the remedy, after which the cluster must be healthy.
	mend func(*site, *inspectpb.Finding)
}

var breakages = []breakage{
	{name: "a member is stopped", code: "member-down",
		why: "^Connections to c are refused", remedy: "^Start it at .*firewall.*gone for good, run `quoin member remove",
		cause: func(s *site) *server { s.run(); s.c.stop(); return nil },
		mend:  func(s *site, _ *inspectpb.Finding) { s.start(s.c) }},
	{name: "two members are stopped", leaderless: true, code: "no-leader",
		why: "needs 2 of the 3 voters. Known to be running: 1", forces: true,
		remedy: "^Look at the machines of b, c first.*firewall.* Only if you have seen on those machines.*--force-new-cluster",
		cause:  func(s *site) *server { s.run(); s.b.stop(); s.c.stop(); return nil }},
	{name: "one member is restarted alone", leaderless: true, code: "no-leader",
		why: "Known to be running: 1", remedy: "^Look at the machines of b, c first", forces: true,
		cause: func(s *site) *server {
			s.run()
			s.b.stop()
			s.c.stop()
			s.a.stop()
			s.start(s.a)
			return nil
		},
		mend: func(s *site, _ *inspectpb.Finding) { s.start(s.b, s.c) }},
	{name: "a member is frozen", code: "member-down",
		why: "c does not answer no answer came", remedy: "^It may be frozen",
		cause: func(s *site) *server { isolate(s, s.c); return nil }},
	{name: "the member that is asked is cut off", leaderless: true, code: "no-leader",
		why: "Known to be running: 1", remedy: "may be running out of reach, with a leader",
		cause: func(s *site) *server { isolate(s, s.a); return nil }},
	{name: "a link works one way", code: "link-down",
		why: "c is running, but b cannot reach it", remedy: "firewall",
		cause: func(s *site) *server { cutOneWay(s, s.b, s.c); return nil }},
	{name: "a link of the member that is asked works one way", code: "link-down",
		why: "c is running, but a cannot reach it", remedy: "firewall",
		cause: func(s *site) *server {
			cutOneWay(s, s.a, s.c)
			s.await(s.a, "c's facts, by way of b", func(c *inspectpb.Cluster) bool { return c.Members[2].Facts.GetId() == s.c.id() })
			return nil
		}},
	{name: "a firewall drops new connections, and keeps the open ones", code: "link-down",
		why: "is running, but . cannot reach it.*a new one got no answer", remedy: "firewall",
		cause: func(s *site) *server {
			s.useRelays()
			s.run()
			ends := [2]string{s.b.id(), s.c.id()}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.drops = func(from, to string) bool { return ends == [2]string{from, to} }
			return nil
		}},
	{name: "a member listens elsewhere than it advertises", code: "link-down",
		why: "c is running, but a, b cannot reach it", remedy: "--listen-peer-urls` on c",
		cause: func(s *site) *server { s.c.ListenPeerURLs = s.url("typo"); s.start(s.all()...); return nil }},
	{name: "a member cannot be called back, and is the one that is asked", leaderless: true, code: "link-down",
		why: "c is running, but cannot be called back", remedy: "--listen-peer-urls` on c",
		cause: func(s *site) *server { s.c.ListenPeerURLs = s.url("typo"); s.start(s.all()...); return s.c }},
	{name: "another program has a member's address", code: "member-down",
		why: "not running there", remedy: "^Another server answers",
		cause: func(s *site) *server {
			listener, err := net.Listen("unix", s.path("c.peer"))
			s.check(err)
			other := &http.Server{Handler: http.NotFoundHandler(), ReadHeaderTimeout: time.Minute}
			go func() { _ = other.Serve(listener) }()
			s.Cleanup(func() { other.Close() })
			s.start(s.a, s.b)
			return nil
		}},
	{name: "a member is down, and its namesake in another cluster has its address and so its ID", code: "member-down",
		why: `the server there is "c" of another cluster`, remedy: "^Another server answers",
		cause: func(s *site) *server {
			s.run()
			s.c.stop()
			stranger := s.newServer("stranger")
			stranger.moveTo("c.peer")
			stranger.Name, stranger.InitialCluster = "c", map[string][]string{"a": s.url("x"), "b": s.url("y"), "c": s.url("c.peer")}
			s.start(stranger)
			return nil
		}},

	{name: "one member has moved", code: "peer-url",
		why: "c is not at the peer URL.*advertises .*c.new", remedy: "quoin member update", healthy: true, tolerated: 1,
		cause: func(s *site) *server { s.useToken(); move(s, s.c); return nil }, mend: updateMembers},
	{name: "two members have moved", code: "peer-url",
		why: "b is not at the peer URL.*c says of b", remedy: "quoin member update",
		cause: func(s *site) *server { s.useToken(); move(s, s.b, s.c); return nil }, mend: updateMembers},
	{name: "a member has moved, and has no token to prove itself", code: "peer-url",
		why: "cannot prove it.*c.new", remedy: "^Make sure.*quoin member update",
		cause: func(s *site) *server { move(s, s.c); return nil }, mend: updateMembers},
	{name: "two members have moved, and there is no quorum", leaderless: true, code: "peer-url",
		why: "b is not at the peer URL", remedy: "first restart each member with the new URLs",
		cause: func(s *site) *server { move(s, s.b, s.c); return nil }},
	{name: "member update has a typo", code: "peer-url",
		why: "advertises .*c.peer, and is listed at .*typo", remedy: "--peer-urls .*c.peer`", healthy: true, tolerated: 1,
		cause: func(s *site) *server { s.run(); updateMember(s, s.c.id(), s.url("typo")[0]); return nil }, mend: updateMembers},

	{name: "no peer certificate has clientAuth", leaderless: true, code: "peer-certificate",
		why: "a.crt lacks the extended key usage clientAuth", remedy: "clientAuth",
		cause: func(s *site) *server { return spoilCertificates(s, onlyServerAuth, s.all()...) }, mend: reissueAll},
	{name: "one peer certificate lacks clientAuth", code: "peer-certificate",
		why: "c.crt lacks the extended key usage clientAuth", remedy: "^Give c a peer certificate",
		cause: func(s *site) *server { return spoilCertificates(s, onlyServerAuth, s.c) }, mend: reissueAll},
	{name: "one peer certificate has expired", code: "peer-certificate",
		why: "certificate of c is refused.*expired", remedy: "renew the peer certificate of c",
		cause: func(s *site) *server { return spoilCertificates(s, expired, s.c) }, mend: reissueAll},
	{name: "all peer certificates expire while the connections stay open", code: "peer-certificate",
		why: "a.crt expired", remedy: "quoin cert renew",
		cause: func(s *site) *server {
			s.useTLS()
			s.run()
			for _, m := range s.all() {
				m.reissue(expired)
			}
			return nil
		}, mend: reissueAll},
	{name: "a peer certificate names another host", code: "peer-certificate",
		why: "certificate of c is refused.*valid for elsewhere", remedy: "names the host",
		cause: func(s *site) *server {
			return spoilCertificates(s, func(c *x509.Certificate) { c.DNSNames = []string{"elsewhere"} }, s.c)
		}, mend: reissueAll},
	{name: "a peer certificate is from another authority", code: "peer-certificate",
		why: "certificate of c is refused.*unknown authority", remedy: "Give c a peer certificate from the authority",
		cause: func(s *site) *server {
			s.useTLS()
			s.c.install(tlstest.NewCA(s).Issue("c", "localhost"))
			s.start(s.all()...)
			return nil
		}, mend: reissueAll},
	{name: "a member trusts another authority", code: "peer-certificate",
		why: "^c refuses the peer certificate of", remedy: "^Give c the `--peer-trusted-ca-file`",
		cause: func(s *site) *server { distrust(s); return nil }},
	{name: "the member that is asked trusts another authority", leaderless: true, code: "peer-certificate",
		why: "c.crt is signed by no authority in", remedy: "^Give every member the same `--peer-trusted-ca-file`",
		cause: func(s *site) *server { distrust(s); return s.c }},
	{name: "a member listens without the TLS that the others expect", code: "link-down",
		why: "c is running, but a, b cannot reach it", remedy: "--listen-peer-urls` on c",
		cause: func(s *site) *server {
			s.useTLS()
			s.c.ListenPeerURLs = []string{"unix://" + s.path("c.peer")}
			s.start(s.all()...)
			return nil
		}},
	{name: "a certificate is about to expire", code: "certificate-expiry",
		why: "peer certificate of c expires in", remedy: "c.crt", healthy: true, tolerated: 1,
		cause: func(s *site) *server {
			return spoilCertificates(s, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(time.Hour) }, s.c)
		}},

	{name: "a founder's name is mistyped", code: "other-cluster",
		why: "it lists cc=.*, where this member lists c=", remedy: "names included.*so that is c",
		cause: func(s *site) *server { mistype(s); return foundApart(s) },
		// A founder that finds a leader takes its state, so the typo need not even be corrected.
		mend: func(s *site, _ *inspectpb.Finding) {
			s.c.stop()
			s.check(os.Rename(s.c.DataDir, s.c.DataDir+".old"))
			s.start(s.c)
		}},
	{name: "a founder's name is mistyped, and that one is asked", leaderless: true, code: "other-cluster",
		why: "it lists c=.*, where this member lists cc=", remedy: "names included",
		cause: func(s *site) *server { mistype(s); foundApart(s); return s.c }},
	{name: "a founder has another cluster token", code: "other-cluster",
		why: "another --initial-cluster-token", remedy: "--initial-cluster-token",
		cause: func(s *site) *server { s.c.InitialClusterToken = "other"; return foundApart(s) }},
	{name: "a founder has the wrong join token", leaderless: true, code: "starting",
		why: "waiting for 3 servers.*the join token", remedy: "--join-token-file",
		cause: func(s *site) *server {
			s.useJoin()
			s.c.JoinTokenFile = s.write("wrong", "a token that nobody else has")
			s.start(s.all()...)
			return nil
		}},
	{name: "founders that use --join lack clientAuth", leaderless: true, code: "starting",
		why: "waiting for 3 servers.*certificate", remedy: "clientAuth",
		cause: func(s *site) *server {
			s.useTLS()
			s.useJoin()
			for _, m := range s.all() {
				m.reissue(onlyServerAuth)
			}
			s.start(s.all()...)
			return nil
		}},
	{name: "a new server has the wrong join token", code: "join-refused",
		why: "the join token", remedy: "--join-token-file", healthy: true, tolerated: 1,
		cause: func(s *site) *server {
			s.useToken()
			s.run()
			d := s.newServer("d")
			d.Join, d.JoinTokenFile = s.a.AdvertisePeerURLs, s.write("wrong", "a token that nobody else has")
			s.start(d)
			return nil
		}},
	{name: "a learner was added and never started", code: "member-down",
		why: "was added, and has never started", remedy: "--initial-cluster-state=existing.*quoin member remove", tolerated: 1,
		cause: func(s *site) *server {
			s.run()
			s.eventually(func(ctx context.Context) error {
				_, err := pb.NewClusterClient(s.a.conn).MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: s.url("d.peer"), IsLearner: true})
				return unless(err, rpctypes.ErrPeerURLExist)
			})
			return nil
		}},
	{name: "three founders are down to one voter", code: "too-few-voters",
		why: "1 of the 3 voters.*--bootstrap-expect", remedy: "--join", healthy: true,
		cause: func(s *site) *server { shrink(s); return nil }},
	{name: "the same, after --bootstrap-expect was taken out", code: "too-few-voters",
		why: "1 of the 3 voters", remedy: "restart a with a `--bootstrap-expect`", healthy: true,
		cause: func(s *site) *server { shrink(s); s.a.stop(); s.a.BootstrapExpect = 0; s.start(s.a); return nil },
		mend:  func(s *site, _ *inspectpb.Finding) { s.a.stop(); s.a.BootstrapExpect = 1; s.start(s.a) }},
	{name: "a founder has another key file", code: "encryption-pending",
		why: "^Writes wait.*different keys", remedy: "--encryption-key-file", tolerated: 1,
		cause: func(s *site) *server {
			key := func(letter string) string {
				return s.write(letter+".keys", base64.StdEncoding.EncodeToString([]byte(strings.Repeat(letter, 32))))
			}
			s.a.EncryptionKeyFile, s.b.EncryptionKeyFile, s.c.EncryptionKeyFile = key("x"), key("x"), key("y")
			s.start(s.all()...)
			return nil
		},
		mend: func(s *site, _ *inspectpb.Finding) {
			s.c.stop()
			s.c.EncryptionKeyFile = s.a.EncryptionKeyFile
			s.start(s.c)
		}},

	{name: "the backup location cannot be written", code: "backup-failing",
		why: "backups", remedy: "--backup-url", healthy: true, tolerated: 1,
		cause: func(s *site) *server {
			useBackups(s, 20*time.Millisecond)
			s.check(os.Rename(s.path("backups"), s.path("unmounted")))
			s.write("backups", "a file, which root cannot write into either")
			s.put("k", 1)
			return nil
		}},
	{name: "one key's history fills the store", code: "alarm",
		why: "NOSPACE.*--quota-backend-bytes", remedy: "^Raise `--quota-backend-bytes`.* Or run `quoin compact \\d+`.*frees 0.9 MiB.*quoin undo", tolerated: 1,
		cause: func(s *site) *server { fill(s, func(int) string { return "/k" }); return nil }, mend: compact},
	{name: "live keys fill the store", code: "alarm",
		why: "NOSPACE", remedy: "^The current values take 1.0 MiB, so a compaction alone is not enough.*delete", tolerated: 1,
		cause: func(s *site) *server { fill(s, func(i int) string { return fmt.Sprint("/", i) }); return nil },
		mend: func(s *site, _ *inspectpb.Finding) {
			s.eventually(func(ctx context.Context) error {
				_, err := pb.NewKVClient(s.a.conn).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte("/"), RangeEnd: []byte("0")})
				return err
			})
			compact(s, first(s.await(s.a, "a revision to compact at", func(c *inspectpb.Cluster) bool {
				return compactCommand.MatchString(first(c).GetRemedy())
			})))
		}},
	{name: "one member has a smaller quota", code: "quota-near",
		why: "reached 8\\d% of its quota", remedy: "--quota-backend-bytes` on every member", healthy: true, tolerated: 1,
		cause: func(s *site) *server { s.c.QuotaBytes = 1 << 20; s.run(); s.put("k", 900_000); return nil }},
}

// noise is what the test's own settings, or a busy machine, can cause.
var noise = []string{"no-fsync", "flapping-leader", "slow-fsync", "disk-low", "no-backup"}

func first(c *inspectpb.Cluster) *inspectpb.Finding {
	for _, f := range c.Findings {
		if !slices.Contains(noise, f.Code) {
			return f
		}
	}
	return nil
}

func (b breakage) holds(c *inspectpb.Cluster) bool {
	f := first(c)
	forces := slices.ContainsFunc(c.Findings, func(f *inspectpb.Finding) bool { return strings.Contains(f.Remedy, "--force-new-cluster") })
	// What is seen on the way there must not pass for the answer.
	settling := slices.ContainsFunc(c.Findings, func(f *inspectpb.Finding) bool { return strings.Contains(f.Summary, "is starting") })
	return f.GetCode() == b.code && regexp.MustCompile(b.why).MatchString(f.Summary+" "+f.Cause) && regexp.MustCompile(b.remedy).MatchString(f.Remedy) &&
		c.Healthy == b.healthy && c.FailuresTolerated == b.tolerated && forces == b.forces && (c.Leader == "") == b.leaderless && !settling
}

func TestTheFirstFindingNamesTheCause(t *testing.T) {
	t.Parallel()
	// They mostly wait, so more run at once than t.Parallel would allow. Under the race detector, which runs the short
	// tests, the heartbeats of eight clusters can take all of a busy machine.
	turns := make(chan struct{}, 8)
	if testing.Short() {
		turns = make(chan struct{}, 4)
	}
	var all sync.WaitGroup
	for _, b := range breakages {
		all.Go(func() {
			turns <- struct{}{}
			defer func() { <-turns }()
			t.Run(b.name, func(t *testing.T) {
				s := newSite(t)
				asked := cmp.Or(b.cause(s), s.a)
				c := s.await(asked, b.code, b.holds)
				t.Log(first(c))
				if b.mend != nil {
					b.mend(s, first(c))
					s.await(s.a, "the remedy work", func(c *inspectpb.Cluster) bool { return c.Healthy && first(c) == nil })
				}
			})
		})
	}
	all.Wait()
}

// unless forgives the error that shows an earlier try to have worked.
func unless(err, done error) error {
	if errors.Is(rpctypes.Error(err), done) {
		return nil
	}
	return err
}

func isolate(s *site, m *server) {
	s.useRelays()
	s.run()
	id := m.id()
	s.drop(func(from, to string) bool { return from == id || to == id })
}

func cutOneWay(s *site, dialler, dialled *server) {
	s.useRelays()
	s.run()
	ends := [2]string{dialler.id(), dialled.id()}
	s.drop(func(from, to string) bool { return ends == [2]string{from, to} })
}

func move(s *site, servers ...*server) {
	s.run()
	for _, m := range servers {
		m.stop()
		m.moveTo(m.Name + ".new")
	}
	s.start(servers...)
}

func updateMember(s *site, id, url string) {
	number, err := strconv.ParseUint(id, 16, 64)
	s.check(err)
	s.eventually(func(ctx context.Context) error {
		_, err := pb.NewClusterClient(s.a.conn).MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: number, PeerURLs: []string{url}})
		return err
	})
}

// updateMembers does what the remedies say, until none says it.
func updateMembers(s *site, _ *inspectpb.Finding) {
	command := regexp.MustCompile("`quoin member update (\\w+) --peer-urls (\\S+)`")
	s.await(s.a, "every URL updated", func(c *inspectpb.Cluster) bool {
		if words := command.FindStringSubmatch(first(c).GetRemedy()); words != nil {
			updateMember(s, words[1], words[2])
		}
		return first(c) == nil
	})
}

func onlyServerAuth(c *x509.Certificate) {
	c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
}
func expired(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }

func spoilCertificates(s *site, change func(*x509.Certificate), servers ...*server) *server {
	s.useTLS()
	for _, m := range servers {
		m.reissue(change)
	}
	s.start(s.all()...)
	return s.a
}

func reissueAll(s *site, _ *inspectpb.Finding) {
	for _, m := range s.all() {
		m.reissue(func(*x509.Certificate) {})
	}
}

func distrust(s *site) {
	s.useTLS()
	s.c.PeerTLS.TrustedCAFile = tlstest.NewCA(s).CertFile
	s.start(s.all()...)
}

func mistype(s *site) {
	s.c.Name, s.c.InitialCluster["cc"] = "cc", s.c.InitialCluster["c"]
	delete(s.c.InitialCluster, "c")
}

// foundApart has c make its first state before the others can tell it theirs.
func foundApart(s *site) *server {
	s.start(s.c)
	s.await(s.c, "its members", func(c *inspectpb.Cluster) bool { return len(c.Members) == 3 })
	s.start(s.a, s.b)
	return s.a
}

func shrink(s *site) {
	s.useJoin()
	s.run()
	for _, m := range s.awaitHealth(s.a).Members[1:] {
		id, err := strconv.ParseUint(m.Id, 16, 64)
		s.check(err)
		s.eventually(func(ctx context.Context) error {
			_, err := pb.NewClusterClient(s.a.conn).MemberRemove(ctx, &pb.MemberRemoveRequest{ID: id})
			return unless(err, rpctypes.ErrMemberNotFound)
		})
	}
}

func useBackups(s *site, shipInterval time.Duration) {
	s.check(os.Mkdir(s.path("backups"), 0o700))
	for _, m := range s.all() {
		m.BackupURL, m.BackupShipInterval = s.path("backups"), shipInterval
	}
	s.run()
	s.await(s.a, "a backup", func(c *inspectpb.Cluster) bool { return c.LastBackup != 0 })
}

func fill(s *site, key func(int) string) {
	for _, m := range s.all() {
		m.QuotaBytes = 1 << 20
	}
	s.run()
	i := 0
	s.eventually(func(ctx context.Context) (err error) {
		for err == nil {
			i++
			_, err = pb.NewKVClient(s.a.conn).Put(ctx, &pb.PutRequest{Key: []byte(key(i)), Value: make([]byte, 100_000)})
		}
		return unless(err, rpctypes.ErrNoSpace)
	})
}

var compactCommand = regexp.MustCompile("`quoin compact (\\d+)`")

// compact runs the remedy's command once, which must make room for a large write.
func compact(s *site, f *inspectpb.Finding) {
	revision, err := strconv.ParseInt(compactCommand.FindStringSubmatch(f.Remedy)[1], 10, 64)
	s.check(err)
	_, err = pb.NewKVClient(s.a.conn).Compact(s.Context(), &pb.CompactionRequest{Revision: revision})
	s.check(err)
	s.put("/after", 500_000)
}
