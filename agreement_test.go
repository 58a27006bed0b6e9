package quoin_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/cli"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/quointest"
)

// The product has no hook for these tests. They make a member diverge as a bug would: its stored state loses a
// lease, behind the back of its digest, so that it later refuses a write which the others take.

func grantEverywhere(t *testing.T, cluster *quointest.Cluster) clientv3.LeaseID {
	t.Helper()
	lease, err := cluster.Client().Grant(t.Context(), 3600)
	check(t, err)
	for _, m := range cluster.Members() {
		_, err := m.Client().Get(t.Context(), "caught up")
		check(t, err)
	}
	return lease.ID
}

func stateDir(t *testing.T, m *quointest.Member) string {
	t.Helper()
	dirs, err := filepath.Glob(filepath.Join(m.DataDir(), "quoin", "state-*"))
	if err != nil || len(dirs) != 1 {
		t.Fatalf("state directories = %v, %v; want one", dirs, err)
	}
	return dirs[0]
}

func forgetLeases(t *testing.T, cluster *quointest.Cluster, m *quointest.Member) {
	t.Helper()
	cluster.Stop(m)
	db, err := pebblestore.Open(vfs.Default, stateDir(t, m), pebblestore.Options{MustExist: true})
	check(t, err)
	snapshot, err := db.Snapshot()
	check(t, err)
	batch := db.NewBatch()
	check(t, snapshot.Scan(pebblestore.Leases, func(key, _ []byte) error {
		batch.Delete(pebblestore.Leases, key)
		return nil
	}))
	check(t, errors.Join(snapshot.Close(), batch.Commit(), db.Flush(), db.Close()))
	cluster.Start(m)
}

func fetch(t *testing.T, m *quointest.Member, path string) (int, string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(m.Endpoint() + path)
	check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(t, err)
	return response.StatusCode, string(body)
}

// awaitFence waits until m says that it is fenced, and checks that it says so everywhere and serves nothing.
func awaitFence(t *testing.T, m *quointest.Member, reason string) {
	t.Helper()
	conn := m.Client().ActiveConnection()
	var said string
	eventually(t, func() error {
		status, err := pb.NewMaintenanceClient(conn).Status(t.Context(), &pb.StatusRequest{})
		if said = strings.Join(status.GetErrors(), "\n"); !strings.Contains(said, "fenced at index") {
			return errors.Join(err, fmt.Errorf("%s is not fenced: its errors are %q", m.Name(), said))
		}
		return nil
	})
	if !strings.Contains(said, reason) || !strings.Contains(said, "quoin repair") {
		t.Errorf("Status says %q, want %q and the remedy", said, reason)
	}
	for _, path := range []string{"/health", "/readyz"} {
		if code, body := fetch(t, m, path); code != http.StatusServiceUnavailable || !strings.Contains(body, "fenced at index") {
			t.Errorf("%s = %d %q, want 503 and why", path, code, body)
		}
	}
	if _, metrics := fetch(t, m, "/metrics"); !strings.Contains(metrics, "\nquoin_member_fenced 1\n") {
		t.Error("the metric does not say fenced")
	}
	if got, err := pb.NewKVClient(conn).Range(t.Context(), &pb.RangeRequest{Key: []byte("key"), Serializable: true}); err == nil {
		t.Errorf("a fenced member served a read: %v", got)
	}
}

type repairReport struct {
	Name     string `json:"from_name"`
	SetAside string `json:"set_aside"`
}

func runRepair(m *quointest.Member, flags ...string) (report repairReport, err error) {
	var stdout, stderr bytes.Buffer
	if code := cli.Run(append([]string{"repair", "--json", "--data-dir", m.DataDir()}, flags...), nil, nil, &stdout, &stderr); code != 0 {
		return report, fmt.Errorf("exit code %d: %s", code, &stderr)
	}
	return report, json.Unmarshal(stdout.Bytes(), &report)
}

func wantLeasedKey(t *testing.T, m *quointest.Member, lease clientv3.LeaseID) {
	t.Helper()
	got, err := m.Client().Get(t.Context(), "key")
	if err != nil || len(got.Kvs) != 1 || got.Kvs[0].Lease != int64(lease) {
		t.Fatalf("%s has %v, %v; want the key with its lease", m.Name(), got, err)
	}
}

func TestABackupFailsIfItsMemberIsFencedMeanwhile(t *testing.T) {
	t.Parallel()
	cluster := quointest.NewCluster(t, 3)
	sick, client := cluster.Members()[0], cluster.Members()[1].Client()
	incompressible := make([]byte, 1<<20)
	_, _ = rand.Read(incompressible) // it never fails
	_, err := client.Put(t.Context(), "large", string(incompressible))
	check(t, err)
	lease := grantEverywhere(t, cluster)
	forgetLeases(t, cluster, sick)

	conn, err := grpc.NewClient("passthrough:///"+strings.TrimPrefix(sick.Endpoint(), "http://"),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10))
	check(t, err)
	defer conn.Close()
	backup, err := quoinpb.NewBackupClient(conn).Save(t.Context(), &quoinpb.SaveRequest{})
	check(t, err)
	_, err = backup.Recv()
	check(t, err)

	_, err = client.Put(t.Context(), "key", "value", clientv3.WithLease(lease))
	check(t, err)
	awaitFence(t, sick, "running digest")
	for err == nil {
		_, err = backup.Recv()
	}
	if !strings.Contains(err.Error(), "fenced at index") {
		t.Errorf("the backup ended with %v", err)
	}
}

func TestADivergedMemberIsFencedUntilRepaired(t *testing.T) {
	for _, role := range []string{"follower", "leader"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			cluster := quointest.NewCluster(t, 3)
			sick, healthy := cluster.Members()[0], cluster.Members()[1]
			lease := grantEverywhere(t, cluster)
			forgetLeases(t, cluster, sick)
			leader := map[string]*quointest.Member{"follower": healthy, "leader": sick}[role]
			_, err := cluster.Leader().Client().MoveLeader(t.Context(), leader.ID())
			check(t, err)

			client := healthy.Client()
			_, err = client.Put(t.Context(), "key", "value", clientv3.WithLease(lease))
			check(t, err)
			awaitFence(t, sick, "running digest")
			_, err = client.Put(t.Context(), "others", "go on")
			check(t, err)
			if cluster.Leader() == sick {
				t.Error("the fenced member still leads")
			}

			cluster.Stop(sick)
			_, err = runRepair(sick, "--dry-run")
			check(t, err)
			cluster.Start(sick)
			awaitFence(t, sick, "running digest")
			if _, err := runRepair(sick); err == nil {
				t.Error("a running member was repaired")
			}

			cluster.Stop(sick)
			report, err := runRepair(sick)
			check(t, err)
			if kept, err := os.ReadDir(report.SetAside); err != nil || len(kept) == 0 {
				t.Errorf("the old state is not at %q: %v", report.SetAside, err)
			}
			cluster.Start(sick)
			wantLeasedKey(t, sick, lease)
			_, err = sick.Client().Put(t.Context(), "key", "again", clientv3.WithLease(lease))
			check(t, err)
		})
	}
}

func TestTwoMembersThatDisagreeRaiseTheAlarm(t *testing.T) {
	t.Parallel()
	cluster := quointest.NewCluster(t, 2)
	sick, healthy := cluster.Members()[0], cluster.Members()[1]
	lease := grantEverywhere(t, cluster)
	forgetLeases(t, cluster, sick)
	client := healthy.Client()
	_, err := client.Put(t.Context(), "key", "value", clientv3.WithLease(lease))
	check(t, err)
	eventually(t, func() error {
		if _, err := client.Put(t.Context(), "probe", ""); !errors.Is(err, rpctypes.ErrCorrupt) {
			return fmt.Errorf("a put = %w, want it refused under the alarm", err)
		}
		return nil
	})
	source := peerURLOf(t, healthy)

	cluster.Stop(sick)
	if _, err := runRepair(sick); err == nil || !strings.Contains(err.Error(), "--from") {
		t.Errorf("a repair that names no side = %v, want it to ask for --from", err)
	}
	_, err = runRepair(sick, "--from", source)
	check(t, err)
	cluster.Start(sick)
	_, err = client.AlarmDisarm(t.Context(), &clientv3.AlarmMember{})
	check(t, err)
	_, err = client.Put(t.Context(), "probe", "")
	check(t, err)
	wantLeasedKey(t, sick, lease)
}

func peerURLOf(t *testing.T, m *quointest.Member) string {
	t.Helper()
	members, err := m.Client().MemberList(t.Context())
	check(t, err)
	return members.Members[slices.IndexFunc(members.Members, func(listed *pb.Member) bool { return listed.ID == m.ID() })].PeerURLs[0]
}

// The copy has a good digest, and the next regular scrub is an hour away.
func TestACopyOfHiddenDamageOutvotesNobody(t *testing.T) {
	t.Parallel()
	cluster := quointest.NewCluster(t, 3)
	sick, copied, healthy := cluster.Members()[0], cluster.Members()[1], cluster.Members()[2]
	repairFrom := func(source, m *quointest.Member) {
		from := peerURLOf(t, source)
		cluster.Stop(m)
		_, err := runRepair(m, "--from", from)
		check(t, err)
		cluster.Start(m)
	}
	// A leader that stops checkpoints the lease, which would bring the damage to light.
	_, err := cluster.Leader().Client().MoveLeader(t.Context(), healthy.ID())
	check(t, err)
	lease := grantEverywhere(t, cluster)
	forgetLeases(t, cluster, sick)
	repairFrom(sick, copied)
	client := healthy.Client()
	eventually(t, func() error {
		if _, err := client.Put(t.Context(), "probe", ""); !errors.Is(err, rpctypes.ErrCorrupt) {
			return fmt.Errorf("a put = %w, want it refused under the alarm", err)
		}
		return nil
	})
	if _, metrics := fetch(t, healthy, "/metrics"); !strings.Contains(metrics, "\nquoin_member_fenced 0\n") {
		t.Fatal("the healthy member is fenced")
	}

	repairFrom(healthy, sick)
	repairFrom(healthy, copied)
	_, err = client.AlarmDisarm(t.Context(), &clientv3.AlarmMember{})
	check(t, err)
	_, err = client.Put(t.Context(), "key", "value", clientv3.WithLease(lease))
	check(t, err)
	for _, m := range cluster.Members() {
		wantLeasedKey(t, m, lease)
	}
}

func scrubOften(cfg *quoin.Config) { cfg.ScrubInterval = 300 * time.Millisecond }

func TestTheScrubFindsWhatNoWriteTouches(t *testing.T) {
	t.Parallel()
	cluster := quointest.NewCluster(t, 3, scrubOften)
	sick := cluster.Members()[0]
	grantEverywhere(t, cluster)
	forgetLeases(t, cluster, sick)
	awaitFence(t, sick, "stored state")
	_, err := cluster.Members()[1].Client().Put(t.Context(), "others", "go on")
	check(t, err)
}

func TestBytesThatRotUnderARunningMemberFenceIt(t *testing.T) {
	t.Parallel()
	cluster := quointest.NewCluster(t, 3, scrubOften)
	sick := cluster.Members()[0]
	lease := grantEverywhere(t, cluster)
	_, err := sick.Client().Put(t.Context(), "key", "value", clientv3.WithLease(lease))
	check(t, err)
	cluster.Stop(sick) // which flushes
	cluster.Start(sick)
	eventually(t, func() error { // a scrub leaves every block in Pebble's cache
		if _, metrics := fetch(t, sick, "/metrics"); strings.Contains(metrics, "\nquoin_scrubs_total 0\n") {
			return errors.New("there has been no scrub")
		}
		return nil
	})

	eventually(t, func() error { // Pebble may be replacing its tables
		tables, err := filepath.Glob(filepath.Join(stateDir(t, sick), "*.sst"))
		for _, table := range tables {
			err = errors.Join(err, overwriteStart(table))
		}
		if _, body := fetch(t, sick, "/readyz"); err == nil && !strings.Contains(body, "fenced") {
			err = fmt.Errorf("after damage to %q, /readyz says %q", tables, body)
		}
		return err
	})
	awaitFence(t, sick, "damaged")
	for _, path := range []string{"/health", "/readyz"} { // which need no login
		if _, body := fetch(t, sick, path); !strings.Contains(body, "is damaged; stop it") || strings.Contains(body, ".sst") {
			t.Errorf("%s quotes the store's report, or gives no reason: %s", path, body)
		}
	}

	cluster.Stop(sick)
	source := cluster.Members()[1].Client()
	members, err := source.MemberList(t.Context())
	check(t, err)
	var urls []string
	for _, m := range members.Members {
		urls = append(urls, m.PeerURLs...)
	}
	_, err = runRepair(sick, "--from", strings.Join(urls, ","))
	check(t, err)
	cluster.Start(sick)
	wantLeasedKey(t, sick, lease)
}

func overwriteStart(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt([]byte("rot"), 5)
	return errors.Join(err, file.Close())
}
