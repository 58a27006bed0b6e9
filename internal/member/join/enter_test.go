package join

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/state/command"
)

func newSites(t *testing.T, n int) []*site {
	var sites []*site
	for i := range n {
		sites = append(sites, newSite(t, fmt.Sprint("s", i)))
	}
	return sites
}

func startJoined(t *testing.T, n int) []*site {
	sites := newSites(t, n)
	for _, s := range sites {
		s.joining(n, sites...)
	}
	startAll(sites...)
	return sites
}

func (s *site) change(change *command.MemberChange) {
	s.t.Helper()
	_, err := s.member.Propose(s.t.Context(), &command.Command{Caller: command.Internal(), Op: &command.Command_MemberChange{MemberChange: change}})
	check(s.t, err)
}

func TestSurplusServersJoinTheOneCluster(t *testing.T) {
	t.Parallel()
	sites := newSites(t, 5)
	for _, s := range sites {
		s.joining(3, sites[:3]...)
	}
	plans := startAll(sites...)
	r := sites[0].memberList()
	if joined := count(r.Members, func(m listing) bool { return m.Joined }); len(r.Members) != 5 || joined > 2 {
		t.Errorf("the members are %+v, want three founders and two more", r.Members)
	}
	for i, plan := range plans {
		if _, listed := r.byID(plan.MemberID); !listed || plan.ClusterID != r.ClusterID {
			t.Errorf("server %d has the plan %+v, which is not of cluster %x", i, plan, r.ClusterID)
		}
		if _, err := sites[i].opts.FS.Stat("data/" + scratchDir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("server %d has kept its promise: %v", i, err)
		}
	}
}

func TestEnoughServersWaitForAMajorityOfTheList(t *testing.T) {
	t.Parallel()
	sites := newSites(t, 4)
	for _, s := range sites {
		s.joining(2, sites...)
	}
	first, _ := sites[0].launch(), sites[1].launch()
	sites[0].awaitLog("waiting for 3 of the 4 --join URLs")
	sites[2].launch()
	first()
	sites[0].awaitReady()
}

func TestServersThatExpectDifferentNumbersSaySo(t *testing.T) {
	t.Parallel()
	a, b := newSite(t, "a"), newSite(t, "b")
	b.joining(3, a, b).launch()
	a.joining(2, a, b).launch()
	a.awaitLog("it has --bootstrap-expect=3")
}

func TestOneNameWithManyAddresses(t *testing.T) {
	t.Parallel()
	dns := &zone{hosts: map[string][]string{}}
	var sites []*site
	port := "0"
	for _, ip := range []string{"127.0.0.1", "127.0.0.2", "127.0.0.3"} {
		l, err := net.Listen("tcp", net.JoinHostPort(ip, port))
		if err != nil {
			t.Skip("this needs three loopback addresses with one port free on all:", err)
		}
		_, port, _ = net.SplitHostPort(l.Addr().String())
		s := newSiteOn(t, ip, l, "http://"+l.Addr().String()).joining(2)
		s.opts.Config.Join, s.opts.Resolver = []string{"http://quoin.test:" + port}, dns
		sites = append(sites, s)
	}
	awaits := []func() Plan{sites[0].launch(), sites[1].launch()}
	sites[0].awaitLog("lookup quoin.test")
	dns.change(func() { dns.hosts["quoin.test"] = []string{"127.0.0.1", "127.0.0.2", "127.0.0.3"} })
	sites[0].awaitLog("to answer at all their addresses")
	for _, await := range append(awaits, sites[2].launch()) {
		await()
	}
	if r := sites[0].memberList(); len(r.Members) != 3 {
		t.Errorf("the members are %+v", r.Members)
	}
}

func TestAServerWithAnEmptyDiskReplacesItsOldSelf(t *testing.T) {
	t.Parallel()
	for _, moves := range []bool{false, true} {
		t.Run(fmt.Sprint("at a new address ", moves), func(t *testing.T) {
			t.Parallel()
			sites := startJoined(t, 3)
			lost, old := sites[2], sites[2].member.Status().ID
			if lost.wipe(); moves {
				lost = newSite(t, lost.opts.Config.Name).joining(3, sites...)
			}
			plan := startAll(lost)[0]
			r := sites[0].memberList()
			_, oldListed := r.byID(old)
			if _, listed := r.byID(plan.MemberID); !listed || oldListed || len(r.Members) != 3 || plan.Founders != nil {
				t.Errorf("it was %x and has the plan %+v; the members are %+v", old, plan, r.Members)
			}
		})
	}
}

func TestARunningMemberIsNobodysOldSelf(t *testing.T) {
	t.Parallel()
	sites := newSites(t, 2)
	for _, s := range sites {
		s.joining(2, sites...).opts.Config.ElectionTimeout = 2 * time.Second // so that a busy machine is not taken for a dead one
	}
	startAll(sites...)
	namesake := newSite(t, "s1").joining(0, sites[0])
	namesake.launch()
	namesake.awaitLog("has the same --name")
	twin := newSite(t, "twin").joining(0, sites[0])
	twin.opts.Config.AdvertisePeerURLs = []string{sites[1].url}
	twin.launch()
	twin.awaitLog("another server answers at " + sites[1].url)
	astray := newSite(t, "astray").joining(0, sites[0])
	astray.opts.Config.AdvertisePeerURLs = []string{newSite(t, "down").url}
	astray.launch()
	astray.awaitLog("it cannot reach this server")
	if r := sites[0].memberList(); len(r.Members) != 2 {
		t.Errorf("the members are %+v", r.Members)
	}
}

// Two of three have lost their disks. They are enough for --bootstrap-expect and for the list, but must not start over.
func TestEmptyServersDoNotFoundBesideAMember(t *testing.T) {
	t.Parallel()
	sites := startJoined(t, 3)
	sites[1].wipe()
	sites[2].wipe()
	for _, s := range sites[1:] {
		s.joining(2, sites...).launch()
	}
	for _, s := range sites[1:] {
		s.awaitLog("waiting for the cluster to have a leader")
	}
}

func TestAJoinerTakesThePlaceThatMemberAddMade(t *testing.T) {
	t.Parallel()
	first, second := newSite(t, "first").joining(1), newSite(t, "second")
	startAll(first)
	first.change(&command.MemberChange{Kind: command.MemberChange_ADD_VOTER, Id: 42, PeerUrls: []string{second.url}})
	if plan := startAll(second.joining(0, first))[0]; plan.MemberID != 42 {
		t.Errorf("its plan is %+v", plan)
	}
}

func TestAJoinCutShortIsTakenUpAgain(t *testing.T) {
	t.Parallel()
	first := newSite(t, "first").joining(1)
	startAll(first)
	second := newSite(t, "second").joining(0, first)
	added, err := second.form()
	check(t, err)
	again, err := second.form()
	if check(t, err); again.Identity != added.Identity {
		t.Errorf("it was added as %+v, and came back as %+v", added, again)
	}
	first.change(&command.MemberChange{Kind: command.MemberChange_REMOVE, Id: added.MemberID})
	if anew := startAll(second)[0]; anew.MemberID == added.MemberID || len(first.memberList().Members) != 2 {
		t.Errorf("after its removal it came back as %+v", anew)
	}
}

// Each has made its data directory, and was down before the leader could send it a state.
func TestAMemberWithNoStateYetFindsTheCluster(t *testing.T) {
	t.Parallel()
	add := func(t *testing.T) (first, second *site, plan Plan) {
		first = newSite(t, "first").joining(1)
		startAll(first)
		second = newSite(t, "second").joining(0, first)
		plan, err := second.form()
		check(t, err)
		return first, second, plan
	}
	resume := func(s *site, plan Plan) {
		s.launchWith(func(*Service, context.Context) (Plan, error) { return plan, nil })()
	}
	t.Run("which has removed it", func(t *testing.T) {
		first, second, plan := add(t)
		first.change(&command.MemberChange{Kind: command.MemberChange_REMOVE, Id: plan.MemberID})
		resume(second, plan)
		eventually(t, "it stops as removed", func() bool { return errors.Is(second.member.Err(), admission.ErrRemoved) })
	})
	t.Run("from a new address", func(t *testing.T) {
		first, _, plan := add(t)
		moved := newSite(t, "second").joining(0, first)
		resume(moved, plan)
		moved.awaitReady()
	})
}

func TestAJoinerOutsideTheLevelIsRefused(t *testing.T) {
	t.Parallel()
	first := newSite(t, "first").joining(1)
	startAll(first)
	second := newSite(t, "second").joining(0, first)
	second.opts.MinLevel, second.opts.MaxLevel = 5, 6
	_, err := second.form()
	wantError(t, err, "and this server runs levels 5 to 6")
	if r := first.memberList(); len(r.Members) != 1 {
		t.Errorf("the members are %+v", r.Members)
	}
}

func TestAPromiseSurvivesAPowerCut(t *testing.T) {
	disk := vfs.NewCrashableMem()
	self := server{PeerURLs: []string{"http://a:1"}, Incarnation: 1, Expect: 1}
	c, err := openCandidate(disk, "data", self)
	check(t, err)
	_, err = openCandidate(disk, "data", self)
	wantError(t, err, "in use by another process")
	c.answer(request{From: self, Step: stepAccept, Ballot: ballot{5, 1}, Founders: []server{self}})

	self.Incarnation = 2
	c, err = openCandidate(disk.CrashClone(vfs.CrashCloneCfg{}), "data", self)
	check(t, err)
	r := c.answer(request{From: self, Step: stepPrepare, Ballot: ballot{4, 9}})
	if r.Server.Incarnation != 1 || r.Promise.Promised != (ballot{5, 1}) || len(r.Promise.Founders) != 1 {
		t.Errorf("it came back as %+v, with the promise %+v", r.Server, r.Promise)
	}
}

func TestAnAddressInOldFlagsCannotVouchWhileAMemberAnswers(t *testing.T) {
	sites := startJoined(t, 2)
	own := sites[0].memberList()
	own.Index, own.Members = own.Index+100, append(own.Members, listing{ID: 99, PeerURLs: []string{"http://stranger:2380"}})
	former := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(reply{Exists: true, Cluster: own})
	}))
	defer former.Close()
	opts := sites[0].opts
	opts.Config.Join = []string{former.URL}
	s, err := New(opts)
	check(t, err)
	if s.Serve(sites[0].member); s.Locate(t.Context(), 99) != nil {
		t.Error("it was believed")
	}
	sites[1].handler.Store(nil)
	if s.Locate(t.Context(), 99) == nil {
		t.Error("it was not asked, though no member answers")
	}
}
