package rolling

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quoinkv/quoin/e2e/harness"
)

// alter changes the value of a stopped etcd member's last record, which must end in "right".
func alter(t *testing.T, m *harness.Member) {
	db, err := bbolt.Open(filepath.Join(m.DataDir, "member", "snap", "db"), 0o600, nil)
	harness.Check(t, err)
	harness.Check(t, errors.Join(db.Update(func(tx *bbolt.Tx) error {
		key, value := tx.Bucket([]byte("key")).Cursor().Last()
		return tx.Bucket([]byte("key")).Put(key, bytes.Replace(value, []byte("right"), []byte("wrong"), 1))
	}), db.Close()))
}

func (c *mixed) alterEtcd(m *harness.Member) {
	c.checkHashes()
	c.stop(m)
	alter(c.t, m)
}

func (c *mixed) alarms(through *harness.Member) []*pb.AlarmMember {
	reply, err := through.Stubs().Maintenance.Alarm(harness.Context(c.t), &pb.AlarmRequest{})
	harness.Check(c.t, err)
	return reply.Alarms
}

func TestClientQuoinStepsAsideForAQuorumOfEtcd(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		c := start(t, version, harness.Options{})
		quoin := c.Members[0]
		c.over(quoin)
		c.put(quoin, "key", "right")
		c.checkHashes()
		c.Stop()
		for _, m := range c.Except(quoin) {
			alter(t, m)
			m.Launch()
		}
		quoin.Launch()
		quoin.WaitLog(`the keys differ between Quoin on \"m1\", against etcd on \"m2\" and etcd on \"m3\"`)
		if _, err := quoin.Stubs().KV.Range(harness.Context(t), &pb.RangeRequest{Key: []byte("key"), Serializable: true}); err == nil {
			t.Error("the fenced member serves")
		}
		c.put(c.Members[1], "the others", "go on")
		if alarms := c.alarms(c.Members[1]); len(alarms) > 0 {
			t.Errorf("alarms: %v", alarms)
		}
		wantFailure(t, c.RunQuoin([]string{"doctor"}, quoin), "fenced", "etcdctl member remove")
		quoin.Stop()
		wantFailure(t, quoin.Back().Run(t), "etcd must not have its state")
	})
}

func TestClientADifferenceWithoutSuchAQuorumRaisesCorrupt(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		c := start(t, version, harness.Options{})
		quoin, etcd := c.Members[0], c.Members[2]
		c.over(quoin)
		c.over(c.Members[1])
		c.put(quoin, "key", "right")
		c.alterEtcd(etcd)
		etcd.Launch()
		harness.Eventually(t, "CORRUPT", func(context.Context) error {
			if alarms := c.alarms(quoin); len(alarms) == 0 || alarms[0].Alarm != pb.AlarmType_CORRUPT {
				return fmt.Errorf("alarms: %v", alarms)
			}
			return nil
		})
		harness.Eventually(t, "doctor to name both sides", func(context.Context) error {
			if result := c.RunQuoin([]string{"doctor"}, quoin); !strings.Contains(strings.Join(strings.Fields(result.Stdout), " "), "on m1 (Quoin), m2 (Quoin) differ from those on m3 (etcd)") {
				return errors.New(result.String())
			}
			return nil
		})
		for _, m := range c.Members {
			if _, err := m.Stubs().KV.Put(harness.Context(t), &pb.PutRequest{Key: []byte("k")}); !errors.Is(err, rpctypes.ErrGRPCCorrupt) {
				t.Errorf("a put through %s: %v", m.Name, err)
			}
		}
	})
}

// contents returns all that is in a directory.
func contents(t *testing.T, dir string) map[string][sha256.Size]byte {
	files := map[string][sha256.Size]byte{}
	harness.Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(path)
		}
		files[path] = sha256.Sum256(data)
		return err
	}))
	return files
}

func TestClientAnUnsafeMoveIsRefusedTwice(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		c := start(t, version, harness.Options{})
		m, other := c.Members[0], c.Members[1]
		refused := func(reason string) {
			t.Helper()
			wantFailure(t, c.RunQuoin([]string{"migrate", "check", "--data-dir=" + m.DataDir}), reason)
			c.stop(m)
			before := contents(t, m.DataDir)
			m.UseQuoin()
			wantFailure(t, m.Command().Run(t), reason)
			if !maps.Equal(before, contents(t, m.DataDir)) {
				t.Errorf("a start that was refused for %q has changed the directory", reason)
			}
			m.UseEtcd(c.etcd)
			m.Launch()
		}
		setAlarm := func(action pb.AlarmRequest_AlarmAction) {
			harness.Eventually(t, "the alarm", func(ctx context.Context) error {
				_, err := m.Stubs().Maintenance.Alarm(ctx, &pb.AlarmRequest{Action: action, Alarm: pb.AlarmType_NOSPACE, MemberID: 1})
				return err
			})
		}
		setAlarm(pb.AlarmRequest_ACTIVATE)
		refused("NOSPACE alarm is up")
		setAlarm(pb.AlarmRequest_DEACTIVATE)

		c.put(m, "key", "right")
		c.alterEtcd(m)
		wantFailure(t, c.RunQuoin([]string{"migrate", "check", "--dial-timeout=3s"}, other), "does not answer")
		m.Start()
		wantFailure(t, c.RunQuoin([]string{"migrate", "prepare", "--data-dir=" + m.DataDir}, m), "differ")
		refused("differ")

		if version < "3.6" {
			m.WaitReady()
			c.stop(other)
			other.SetFlag("enable-v2", "true")
			other.Start()
			if code, body, err := other.Fetch(harness.Context(t), http.MethodPut, "/v2/keys/old?value=1", ""); err != nil || code != http.StatusCreated {
				t.Fatal(code, body, err)
			}
			c.put(m, "after", "it")
			refused("v2 store has keys")
		}
	})
}

func TestClientEtcdDoesNotStartOnQuoinsDirectory(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		c := layOut(t, version, harness.Options{})
		m := c.Members[0]
		m.SetFlag("wal-dir", filepath.Join(t.TempDir(), "wal"))
		c.start()
		c.over(m)
		c.put(m, "key", "v")
		wantFailure(t, m.Back().Run(t), "stop Quoin on this member")
		wantFailure(t, c.RunQuoin([]string{"upgrade", "finalize"}, m), "runs etcd")
		c.stop(m)
		m.UseEtcd(c.etcd)
		wantFailure(t, m.Command().Run(t), "")

		m.UseQuoin()
		before := contents(t, m.DataDir)
		if m.Back("--dry-run").Run(t).OK(t); !maps.Equal(before, contents(t, m.DataDir)) {
			t.Error("a dry run has changed the directory")
		}
		m.RemoveFlags("migrate") // its files say that it is at level 0
		m.Start()
		c.back(m)
		c.stop(m)
		m.Back().Run(t).OK(t)
		m.Start()
		c.checkHashes()

		c.over(m)
		c.Stop()
		forced := m.Command()
		forced.Args = append(forced.Args, "--force-new-cluster")
		wantFailure(t, forced.Run(t), "quoin migrate back")
		for _, other := range c.Except(m) {
			other.Launch()
		}
		c.put(c.Members[1], "the others", "go on")

		// A member that has lost its disk has forgotten its vote.
		m.SetFlag("data-dir", filepath.Join(t.TempDir(), "empty"))
		m.RemoveFlags("wal-dir")
		wantFailure(t, m.Command().Run(t), "has run before and lost its data")
		// kubeadm's first node names only itself.
		m.SetFlag("initial-cluster", m.Name+"="+m.PeerURL)
		wantFailure(t, m.Command().Run(t), "has run before and lost its data")
		m.RemoveFlags("migrate")
		wantFailure(t, m.Command().Run(t), "has run before and lost its data")
		for _, other := range c.Except(m) {
			other.Kill()
		}
		m.UseQuoin()
		wantFailure(t, m.Command().Run(t), "no new cluster is founded")
	})
}

// spoilState flips a byte in the middle of a stopped member's largest table.
func spoilState(t *testing.T, m *harness.Member) {
	tables, err := filepath.Glob(filepath.Join(m.DataDir, "quoin", "state-*", "*.sst"))
	harness.Check(t, err)
	var path string
	var largest []byte
	for _, table := range tables {
		data, err := os.ReadFile(table)
		if harness.Check(t, err); len(data) > len(largest) {
			path, largest = table, data
		}
	}
	largest[len(largest)/2] ^= 0xff
	harness.Check(t, os.WriteFile(path, largest, 0o600))
}

func TestClientRepairWaitsForAHigherLevel(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		c := start(t, version, harness.Options{})
		m := c.Members[0]
		repair := func(flags ...string) harness.Result {
			return harness.Quoin.Run(t, slices.Concat([]string{"repair"}, flags, m.Args)...)
		}
		c.over(m)
		c.fill(m, 2000)
		c.stop(m)
		wantFailure(t, repair(), "level 0", "etcdctl member remove")
		wantFailure(t, repair("--salvage", "--accept-loss"), "level 0", "etcdctl member remove")
		m.Start()
		for _, other := range c.Except(m) {
			c.over(other)
		}
		c.finalize()
		c.checkOrdinary()
		c.stop(m)
		spoilState(t, m)
		// Its log still has etcd's entries.
		if result := repair("--salvage", "--dry-run"); !strings.Contains(result.Stdout, "lost") {
			t.Errorf("a salvage: %v", result)
		}
		repair().OK(t)
		m.Start()
		c.checkOrdinary()
	})
}

func TestClientAStartingMemberDoesNotSayThatALeaseIsGone(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		c := start(t, version, harness.Options{})
		m := c.Members[0]
		c.stop(m)
		for _, other := range c.Except(m) {
			other.Pause() // so that the takeover waits for them
		}
		m.UseQuoin()
		m.Launch()
		harness.Eventually(t, "the peer port", func(ctx context.Context) error {
			request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.PeerURL+"/leases", http.NoBody)
			harness.Check(t, err)
			answer, err := http.DefaultClient.Do(request)
			if err != nil {
				return err
			}
			if answer.StatusCode != http.StatusServiceUnavailable {
				t.Errorf("a keep-alive that etcd forwards gets %s", answer.Status)
			}
			return answer.Body.Close()
		})
	})
}

func TestClientStatusComparesAMemberAgainAfterItsRestart(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		c := start(t, version, harness.Options{})
		quoin, etcd := c.Members[0], c.Members[1]
		c.over(quoin)
		c.settle()
		c.stop(etcd)
		revision := c.put(quoin, "while", "it is away")
		etcd.Start()
		c.settle()
		if result := c.RunQuoin([]string{"migrate", "status"}, quoin); strings.Count(result.Stdout, fmt.Sprintf("equal at revision %d,", revision)) != 2 {
			t.Errorf("after revision %d: %v", revision, result)
		}
	})
}

func TestClientAForgottenFlagIsNamed(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		c := start(t, version, harness.Options{})
		c.over(c.Members[0])
		c.settle()
		for range 6 { // whichever of the endpoints is tried first
			c.RunQuoin([]string{"status"}).OK(t)
		}
		m := c.Members[1]
		c.stop(m)
		m.UseQuoin()
		m.RemoveFlags("migrate")
		wantFailure(t, m.Command().Run(t), "add --migrate=rolling")
	})
}

func TestClientALearnerOnTrialIsComparedUnderPasswords(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		c := start(t, version, harness.Options{})
		c.put(c.Members[0], "key", "v")
		learner := c.AddMember(true)
		c.enableAuth()
		learner.UseQuoin()
		learner.Launch()
		harness.Eventually(t, "the learner to be compared", func(context.Context) error {
			result := c.RunQuoin([]string{"migrate", "status", "--user=root:root's password", "--dial-timeout=2s"}, c.Members[0])
			if result.Code != 0 || strings.Count(result.Stdout, "equal at revision 2") != 3 {
				return errors.New(result.String())
			}
			return nil
		})
	})
}
