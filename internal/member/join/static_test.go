package join

import (
	"fmt"
	"net"
	"reflect"
	"testing"

	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

func startListed(t *testing.T, n int) []*site {
	sites := newSites(t, n)
	for _, s := range sites {
		s.listing("new", sites...).opts.Config.StrictReconfigCheck = false
	}
	startAll(sites...)
	return sites
}

// etcd 3.7.4 logs these two IDs when it is started with no flags.
func TestTheDefaultClusterHasEtcdsIDs(t *testing.T) {
	s := newSite(t, "default")
	s.url = "http://localhost:2380"
	s.listing("new", s).opts.Config.AdvertisePeerURLs = []string{s.url}
	plan, err := s.form()
	if check(t, err); plan.MemberID != 0x8e9e05c52164694d || plan.ClusterID != 0xcdf818194e3a8c32 {
		t.Errorf("got member %x of cluster %x", plan.MemberID, plan.ClusterID)
	}
}

func TestAListThatDoesNotFitTheMember(t *testing.T) {
	dns := &zone{hosts: map[string][]string{"a.test": {"127.0.0.1"}, "b.test": {"127.0.0.2"}}}
	for want, c := range map[string]struct {
		state string
		list  map[string][]string
	}{
		"":                                     {"new", map[string][]string{"a": {"http://a.test:1"}}},
		"has no entry for this member's":       {"new", map[string][]string{"b": {"http://127.0.0.1:1"}}},
		"has a=http://127.0.0.1:2, but":        {"new", map[string][]string{"a": {"http://127.0.0.1:2"}}},
		"has a=http://b.test:1, but":           {"new", map[string][]string{"a": {"http://b.test:1"}}},
		`to both "a" and "b"`:                  {"new", map[string][]string{"a": {"http://127.0.0.1:1"}, "b": {"http://127.0.0.1:1"}}},
		"needs the other members in --initial": {"existing", map[string][]string{"a": {"http://127.0.0.1:1"}}},
	} {
		s := newSite(t, "a")
		cfg := &s.opts.Config
		cfg.AdvertisePeerURLs, cfg.InitialCluster, cfg.InitialClusterState, s.opts.Resolver = []string{"http://127.0.0.1:1"}, c.list, c.state, dns
		if _, err := s.form(); want == "" {
			check(t, err)
		} else {
			wantError(t, err, want)
		}
	}
}

func TestAListedMemberWithAnEmptyDisk(t *testing.T) {
	t.Parallel()
	sites := startListed(t, 3)
	lost, old := sites[2], sites[2].member.Status().ID
	sites[0].memberList()
	lost.wipe()
	_, err := lost.form()
	wantError(t, err, fmt.Sprintf("run `quoin member remove %x` and `quoin member add s2 --peer-urls=%s`", old, lost.url))

	sites[0].change(&command.MemberChange{Kind: command.MemberChange_REMOVE, Id: old})
	_, err = lost.form()
	wantError(t, err, "the running cluster has no member at "+lost.url)

	sites[0].change(&command.MemberChange{Kind: command.MemberChange_ADD_VOTER, Id: 42, PeerUrls: []string{lost.url}})
	for _, state := range []string{"new", "existing"} {
		plan, err := lost.listing(state, sites...).form()
		if check(t, err); plan.MemberID != 42 || plan.Founders != nil {
			t.Errorf("with the state %s, its plan is %+v", state, plan)
		}
	}
	startAll(lost)
	lost.wipe()
	sites[0].memberList()
	_, err = lost.form()
	wantError(t, err, "member 2a has run before")
}

func TestAnAddedMemberThatClaimsANewCluster(t *testing.T) {
	t.Parallel()
	first, second := startListed(t, 1)[0], newSite(t, "second")
	first.change(&command.MemberChange{Kind: command.MemberChange_ADD_LEARNER, Id: 42, PeerUrls: []string{second.url}})
	_, err := second.listing("new", first, second).form()
	wantError(t, err, "start it with --initial-cluster-state=existing")
}

func TestAFounderThatStartsLate(t *testing.T) {
	t.Parallel()
	sites := newSites(t, 3)
	for _, s := range sites {
		s.listing("new", sites...)
	}
	early, late := startAll(sites[:2]...)[0], startAll(sites[2])[0]
	if !reflect.DeepEqual(early.Founders, late.Founders) {
		t.Errorf("the founders were %+v, and are now %+v", early.Founders, late.Founders)
	}
}

func TestDiscoveryBySRV(t *testing.T) {
	t.Parallel()
	const name = "_etcd-server-blue._tcp.quoin.test"
	dns := &zone{srv: map[string][]*net.SRV{}, broken: "_etcd-server-ssl-blue._tcp.quoin.test"}
	sites := newSites(t, 3)
	var (
		records []*net.SRV
		awaits  []func() Plan
	)
	for _, s := range sites {
		address, err := net.ResolveTCPAddr("tcp", s.url[len("http://"):])
		check(t, err)
		records = append(records, &net.SRV{Target: "127.0.0.1.", Port: uint16(address.Port)})
		s.opts.Config.DiscoverySRV, s.opts.Config.DiscoverySRVName, s.opts.Resolver = "quoin.test", "blue", dns
	}
	awaits = append(awaits, sites[0].launch())
	sites[0].awaitLog("waiting for the SRV records of _etcd-server-ssl-blue")
	dns.change(func() { dns.srv[name], dns.broken = records[1:], "" })
	sites[0].awaitLog("waiting for an SRV record that leads to this member")
	dns.change(func() { dns.srv[name] = records })
	for _, await := range append(awaits, sites[1].launch(), sites[2].launch()) {
		await()
	}
	for _, s := range sites {
		s.awaitReady()
	}
	for i, s := range sites {
		if m, _ := sites[0].memberList().byURL([]string{s.url}); m.Name != fmt.Sprint("s", i) {
			t.Errorf("server %d is listed as %+v", i, m)
		}
	}
}

func TestSpellingsOfOneAddress(t *testing.T) {
	const long, short = "http://[0:0:0:0:0:0:0:1]:1", "http://[::1]:1"
	for _, listed := range []string{long, "http://six.test:1"} {
		s := newSite(t, "a")
		s.opts.Resolver = &zone{hosts: map[string][]string{"six.test": {"::1"}}}
		cfg := &s.opts.Config
		cfg.AdvertisePeerURLs, cfg.InitialCluster = []string{"http://[0::0001]:1"}, map[string][]string{"a": {listed}}
		plan, err := s.form()
		if check(t, err); plan.MemberID != cluster.MemberID([]string{listed}, cfg.InitialClusterToken) {
			t.Errorf("the ID %x is not from %s as it was written", plan.MemberID, listed)
		}
	}
	r := memberList{Members: []listing{{ID: 7, PeerURLs: []string{long}}}}
	if m, _ := r.byURL([]string{short}); m.ID != 7 {
		t.Errorf("%s is not found as %s", long, short)
	}
}
