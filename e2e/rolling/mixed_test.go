// Package rolling tests clusters of real etcd and Quoin members together.
package rolling

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/e2e/workload"
)

var (
	versions = flag.String("etcd", "", `the series of etcd to run beside, such as "3.4,3.7"; by default 3.6, or all with QUOIN_E2E_FULL`)
	length   = flag.Duration("length", 0, "for how long to go on with further seeds of faults")
	seed     = flag.Uint64("seed", 1, "the first seed of faults")
)

// eachVersion runs a test beside each series of etcd in turn.
func eachVersion(t *testing.T, test func(t *testing.T, version string)) {
	harness.SkipOnEtcd(t)
	t.Parallel()
	all := []string{"3.6"}
	if *versions != "" {
		all = strings.Split(*versions, ",")
	} else if harness.Full() {
		all = harness.EtcdVersions
	}
	for _, version := range all {
		t.Run(version, func(t *testing.T) { test(t, version) })
	}
}

// mixed is a cluster that etcd has founded.
type mixed struct {
	*harness.Cluster
	t             *testing.T
	version, etcd string
	// watched is true under a workload.
	watched bool
}

func layOut(t *testing.T, version string, o harness.Options) *mixed {
	c := &mixed{t: t, version: version, etcd: harness.EtcdPath(t, version)}
	o.Size = cmp.Or(o.Size, 3)
	o.Flags = append([]string{"--snapshot-count=100", "--bcrypt-cost=4"}, o.Flags...)
	if c.Cluster = harness.New(t, o); o.TLS {
		c.ClientCert = c.CA.Issue("root")
	}
	for _, m := range c.Members {
		m.UseEtcd(c.etcd)
	}
	return c
}

func start(t *testing.T, version string, o harness.Options) *mixed {
	c := layOut(t, version, o)
	c.start()
	return c
}

// start waits until etcd has agreed on its version too.
func (c *mixed) start() {
	c.Start()
	for _, m := range c.Members {
		harness.Eventually(c.t, "the cluster's version", func(ctx context.Context) error {
			_, body, err := m.Fetch(ctx, http.MethodGet, "/version", "")
			if err == nil && !strings.Contains(body, `"etcdcluster":"`+c.version) {
				return errors.New(body)
			}
			return err
		})
	}
}

// corruptionChecks returns the flags with which etcd compares hashes at its start, and then all the time.
func corruptionChecks(version string) []string {
	if version < "3.6" {
		return []string{"--experimental-initial-corrupt-check=true", "--experimental-corrupt-check-time=300ms"}
	}
	return []string{"--feature-gates=InitialCorruptCheck=true", "--corrupt-check-time=300ms"}
}

var asApp = harness.As("app", "app's password")

// enableAuth adds root, who needs no password beside its certificate, and app.
func (c *mixed) enableAuth() {
	ctx, client := harness.Context(c.t), c.Client()
	_, errRoot := client.UserAdd(ctx, "root", "root's password")
	_, errGrantRoot := client.UserGrantRole(ctx, "root", "root")
	_, errApp := client.UserAdd(ctx, "app", "app's password")
	_, errRole := client.RoleAdd(ctx, "all")
	_, errPermit := client.RoleGrantPermission(ctx, "all", "\x00", "\x00", clientv3.PermissionType(clientv3.PermReadWrite))
	_, errGrant := client.UserGrantRole(ctx, "app", "all")
	_, errEnable := client.AuthEnable(ctx)
	harness.Check(c.t, errors.Join(errRoot, errGrantRoot, errApp, errRole, errPermit, errGrant, errEnable))
}

func (c *mixed) over(m *harness.Member) {
	c.t.Helper()
	c.stop(m)
	c.useQuoin(m)
	m.Start()
}

// useQuoin has a leader send snapshots early. After one, etcd 3.4.16 repeats the events of its watches, whoever sent it.
func (c *mixed) useQuoin(m *harness.Member) {
	if m.UseQuoin(); c.version != "3.4" || !c.watched {
		m.SetFlag("snapshot-catchup-entries", "20")
	}
}

func (c *mixed) startLoad(seed uint64, options ...harness.ClientOption) *workload.Workload {
	c.watched = true
	return workload.Start(c.t, c.Cluster, seed, options...)
}

func (c *mixed) back(m *harness.Member) {
	c.t.Helper()
	c.stop(m)
	m.Back().Run(c.t).OK(c.t)
	m.UseEtcd(c.etcd)
	m.Start()
}

func (c *mixed) stop(m *harness.Member) {
	c.t.Helper()
	if !m.Running() {
		c.t.Fatalf("%s has exited by itself", m.Name)
	}
	m.Stop()
}

// settle waits until every member runs, and a Quoin member has found all their hashes equal.
func (c *mixed) settle() {
	c.t.Helper()
	for _, m := range c.Members {
		if !m.Running() {
			c.t.Fatalf("%s has exited by itself", m.Name)
		}
	}
	c.AwaitMigrateStatus(c.Members[0])
}

// checkHashes compares the members at one revision, while they take writes.
func (c *mixed) checkHashes() {
	c.t.Helper()
	revision := c.Leader().Status().Header.Revision
	hashes := map[uint32][]string{}
	for _, m := range c.Members {
		harness.Eventually(c.t, "the hash of "+m.Name, func(ctx context.Context) error {
			reply, err := m.Stubs().Maintenance.HashKV(ctx, &pb.HashKVRequest{Revision: revision})
			if err == nil {
				hashes[reply.Hash] = append(hashes[reply.Hash], m.Name)
			}
			return err
		})
	}
	if len(hashes) != 1 {
		c.t.Fatalf("the hashes at revision %d are %v", revision, hashes)
	}
}

func (c *mixed) lead(m *harness.Member) {
	c.t.Helper()
	id := m.ID()
	harness.Eventually(c.t, m.Name+" to lead", func(ctx context.Context) error {
		leader := c.Leader()
		if leader == m {
			return nil
		}
		_, err := leader.Stubs().Maintenance.MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: id})
		return cmp.Or(err, errors.New("it has been asked to"))
	})
}

func (c *mixed) finalize() {
	c.t.Helper()
	harness.Eventually(c.t, "the level to rise", func(context.Context) error {
		if result := c.RunQuoin([]string{"upgrade", "finalize"}); result.Code != 0 {
			return errors.New(result.String())
		}
		return nil
	})
}

// checkOrdinary requires an idle cluster above level 0 whose members have one digest, and one hash of all their state.
func (c *mixed) checkOrdinary() {
	c.t.Helper()
	harness.Eventually(c.t, "an ordinary cluster", func(ctx context.Context) error {
		var status struct {
			Healthy, Agree bool
			Level          int
			History        string
		}
		result := c.RunQuoin([]string{"status", "--json"})
		if err := json.Unmarshal([]byte(result.Stdout), &status); err != nil || !status.Healthy || !status.Agree || status.Level < 3 || strings.Trim(status.History, "0") == "" {
			return errors.New(result.String())
		}
		hashes := map[uint32]bool{}
		for _, m := range c.Members {
			reply, err := m.Stubs().Maintenance.Hash(ctx, &pb.HashRequest{})
			if err != nil {
				return err
			}
			hashes[reply.Hash] = true
		}
		if len(hashes) != 1 {
			return fmt.Errorf("the hashes of the whole state are %v", hashes)
		}
		return nil
	})
}

func (c *mixed) put(through *harness.Member, key, value string, options ...clientv3.OpOption) int64 {
	c.t.Helper()
	var revision int64
	client := through.Client()
	defer client.Close()
	harness.Eventually(c.t, "a put through "+through.Name, func(ctx context.Context) error {
		reply, err := client.Put(ctx, key, value, options...)
		if err == nil {
			revision = reply.Header.Revision
		}
		return err
	})
	return revision
}

// fill writes n small keys.
func (c *mixed) fill(through *harness.Member, n int) {
	c.t.Helper()
	client, ctx := through.Client(), harness.Context(c.t)
	defer client.Close()
	var writers errgroup.Group
	writers.SetLimit(64)
	for i := range n {
		writers.Go(func() error {
			_, err := client.Put(ctx, fmt.Sprint("filler/", i%500), fmt.Sprint(i))
			return err
		})
	}
	harness.Check(c.t, writers.Wait())
}

func wantFailure(t *testing.T, result harness.Result, words ...string) {
	t.Helper()
	for _, word := range words {
		if result.Code == 0 || !strings.Contains(result.Stdout+result.Stderr, word) {
			t.Errorf("want a failure with %q: %v", word, result)
		}
	}
}
