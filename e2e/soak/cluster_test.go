package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

const (
	// appUser makes the load's calls, with a token. All others are root's, by its certificate.
	appUser  = "app"
	password = "password"

	backupsKept = 3
)

type cluster struct {
	*harness.Cluster
	pace
	t      *testing.T
	began  time.Time
	random *rand.Rand // belongs to the test's goroutine
	// survivor is never stopped, since a restart would hide a leak.
	survivor         *harness.Member
	backups, keyFile string
	appToken         string
	// removed has the IDs of former members, as metrics spell them.
	removed []string
	// disks are those of the members that may be stopped, where the system allows small disks.
	disks map[*harness.Member]*harness.Disk
}

func startCluster(t *testing.T, p pace, random *rand.Rand) *cluster {
	c := &cluster{pace: p, t: t, random: random, backups: t.TempDir(), keyFile: filepath.Join(t.TempDir(), "key")}
	harness.Quoin.Run(t, "keyring", "generate", c.keyFile).OK(t)
	c.Cluster = harness.New(t, harness.Options{
		Size: 3, TLS: true, Proxy: true,
		Env: []string{fmt.Sprint("GODEBUG=memprofilerate=", profileRate)},
		Flags: []string{
			"--encryption-key-file=" + c.keyFile, "--bcrypt-cost=4", "--auth-token-ttl=3m", "--audit-log-writes",
			"--backup-url=" + c.backups, "--backup-ship-interval=1s", fmt.Sprint("--backup-retain=", backupsKept),
			fmt.Sprint("--backup-interval=", p.period), fmt.Sprint("--scrub-interval=", p.period),
			fmt.Sprint("--auto-compaction-retention=", p.period),
			fmt.Sprint("--snapshot-count=", p.logEntries), fmt.Sprint("--snapshot-catchup-entries=", p.logEntries),
			"--watch-progress-notify-interval=1s", "--metrics=extensive", "--enable-pprof",
			// The default depends on the machine. This is the least that gives every cache its usual size.
			"--memory-budget=1GiB",
		},
	})
	// The members' HTTP clients keep the certificate with no name, as the gateway requires.
	c.ClientCert = c.CA.Issue("root")
	for _, m := range c.Members {
		m.SetFlag("audit-log", auditLog(m))
	}
	c.survivor, c.disks = c.Members[0], map[*harness.Member]*harness.Disk{}
	for _, m := range c.Except(c.survivor) {
		if disk, allowed := harness.NewDisk(t, 300); allowed {
			disk.Hold(m)
			c.disks[m] = disk
		}
	}
	c.Start()
	c.enableAuth()
	c.began = time.Now()
	return c
}

func auditLog(m *harness.Member) string { return filepath.Join(filepath.Dir(m.DataDir), "audit.log") }

func (c *cluster) elapsed() time.Duration { return time.Since(c.began) }

func (c *cluster) enableAuth() {
	client := c.Client()
	defer client.Close()
	// A step that was given up may have happened.
	step := func(what string, already error, do func(context.Context) error) {
		harness.Eventually(c.t, what, func(ctx context.Context) error {
			if err := do(ctx); !errors.Is(err, already) {
				return err
			}
			return nil
		})
	}
	for _, name := range []string{"root", appUser} {
		step("a user", rpctypes.ErrUserAlreadyExist, func(ctx context.Context) error { return errorOf(client.UserAdd(ctx, name, password)) })
		step("a role", rpctypes.ErrRoleAlreadyExist, func(ctx context.Context) error { return errorOf(client.RoleAdd(ctx, name)) })
		step("a grant", nil, func(ctx context.Context) error { return errorOf(client.UserGrantRole(ctx, name, name)) })
	}
	step("a permission", nil, func(ctx context.Context) error {
		return errorOf(client.RoleGrantPermission(ctx, appUser, "/", "0", clientv3.PermissionType(clientv3.PermReadWrite)))
	})
	step("auth to be on", nil, func(ctx context.Context) error { return errorOf(client.AuthEnable(ctx)) })
	step("a login", nil, func(ctx context.Context) (err error) {
		c.appToken, err = logIn(ctx, c.survivor.Stubs())
		return err
	})
}

func errorOf[Reply any](_ Reply, err error) error { return err }

func logIn(ctx context.Context, s *harness.Stubs) (string, error) {
	reply, err := s.Auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: appUser, Password: password})
	return reply.GetToken(), err
}

// checkHealth is for when no fault is in effect. It ends the test if anything has failed, in the load too.
func (c *cluster) checkHealth() {
	for _, m := range c.Members {
		if !m.Running() {
			c.t.Fatalf("%s exited with code %d", m.Name, m.Wait())
		}
		metrics := m.Metrics()
		for _, name := range []string{"quoin_member_fenced", "quoin_member_halted", "quoin_scrubs_failed_total", "quoin_audit_lines_lost_total"} {
			if n := valueOf(c.t, metrics, name); n != 0 {
				c.t.Errorf("%s of %s is %v", name, m.Name, n)
			}
		}
	}
	if c.t.Failed() {
		c.t.FailNow()
	}
}

// valueOf returns a metric that must be exported, and has one series.
func valueOf(t *testing.T, metrics map[string]*dto.MetricFamily, name string) float64 {
	series := metrics[name].GetMetric()
	if len(series) != 1 {
		t.Fatalf("the metric %s has %d series", name, len(series))
	}
	return series[0].GetGauge().GetValue() + series[0].GetCounter().GetValue()
}

// checkUpkeep requires that the members have done what nobody calls for.
func (c *cluster) checkUpkeep() {
	for _, name := range []string{"quoin_scrubs_total", "etcd_debugging_mvcc_compact_revision"} {
		harness.Eventually(c.t, name+" to rise", func(context.Context) error {
			if c.survivor.Metric(name) == 0 {
				return errors.New("it is 0")
			}
			return nil
		})
	}
	harness.Eventually(c.t, "the series of former members to go", func(context.Context) error {
		for _, m := range c.Members {
			_, page := m.Get("/metrics")
			for line := range strings.Lines(page) {
				if slices.ContainsFunc(c.removed, func(id string) bool { return strings.Contains(line, strconv.Quote(id)) }) {
					return fmt.Errorf("%s has %s", m.Name, line)
				}
			}
		}
		return nil
	})
	audited, err := os.Stat(auditLog(c.survivor))
	harness.Check(c.t, err)
	if audited.Size() == 0 {
		c.t.Error("the audit log is empty")
	}
}
