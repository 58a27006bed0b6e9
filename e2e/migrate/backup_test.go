package migrate

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

type listing struct {
	Name, Kind    string
	UntilRevision int64 `json:"until_revision"`
}

// awaitShipped waits until a location holds a revision, and returns its whole backups.
func awaitShipped(t *testing.T, location string, revision int64) (list []listing) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("revision ", revision, " to be shipped"), func(context.Context) error {
		result := harness.Quoin.Run(t, "backup", "list", location, "--json")
		if result.Code != 0 {
			return errors.New(result.Stderr) // a directory is made by its first backup
		}
		list = nil
		for line := range strings.Lines(result.Stdout) {
			var l listing
			harness.Check(t, json.Unmarshal([]byte(line), &l))
			list = append(list, l)
		}
		for _, l := range list {
			if l.Kind == "full" && l.UntilRevision >= revision {
				return nil
			}
		}
		return fmt.Errorf("it has %+v", list)
	})
	return list
}

func newKeyFile(t *testing.T) string {
	path, key := filepath.Join(t.TempDir(), "key"), make([]byte, 32)
	rand.Read(key)
	harness.Check(t, os.WriteFile(path, fmt.Appendf(nil, "%x\n", key), 0o600))
	return path
}

// refuses checks that a restore fails for a reason, and leaves nothing.
func refuses(t *testing.T, reason string, args ...string) {
	t.Helper()
	parent := t.TempDir()
	result := harness.Quoin.Run(t, append([]string{"restore", "--data-dir=" + filepath.Join(parent, "data")}, args...)...)
	if left, _ := os.ReadDir(parent); result.Code != 1 || !strings.Contains(result.Stderr, reason) || len(left) > 0 {
		t.Errorf("want a refusal with %q, and nothing left; got %v, and %v", reason, result, left)
	}
}

// undoMistake backs a cluster up to a location, through a change of leader, and restores it to just before a delete.
func undoMistake(t *testing.T, location string, flags ...string) {
	quoin := harness.Quoin.Path(t)
	c := newCluster(t, quoin, harness.Options{Size: 3, Flags: append([]string{"--backup-url=" + location, "--backup-ship-interval=100ms"}, flags...)})
	c.Start()
	awaitShipped(t, location, 1)
	writeHistory(t, c.Client())
	awaitShipped(t, location, observe(t, c.Members[0]).Revision)
	leaderOf(t, c).Kill()
	leader := leaderOf(t, c)
	client := leader.Client(root)
	must(t)(client.Put(harness.Context(t), "app/new", "under the second leader"))
	want := observe(t, leader)
	awaitShipped(t, location, want.Revision)
	beforeMistake := time.Now()
	mistake, err := client.Delete(harness.Context(t), "app/", clientv3.WithPrefix())
	harness.Check(t, err)
	if list := awaitShipped(t, location, mistake.Header.Revision); len(list) != 1 {
		t.Errorf("one interval has the backups %+v", list)
	}
	harness.Eventually(t, "the age of the backup", func(context.Context) error {
		if m := leaderOf(t, c); m.Metric("quoin_backup_last_success_timestamp_seconds") == 0 || m.Metric("quoin_backup_age_seconds") == 0 {
			return errors.New("it is not exported")
		}
		return nil
	})
	c.Kill()
	harness.Quoin.Run(t, append([]string{"backup", "verify", location}, flags...)...).OK(t)

	restored := newCluster(t, quoin, harness.Options{Flags: flags})
	restoreAll(t, restored, quoin, append([]string{"restore", location, "--bump-revision=0", "--to-time=" + beforeMistake.Format(time.RFC3339Nano)}, flags...)...)
	restored.Start()
	same(t, "the restored cluster", want, observe(t, restored.Members[0]))
}

func TestEncryptedBackupsInADirectory(t *testing.T) {
	t.Parallel()
	dir, key := t.TempDir(), "--encryption-key-file="+newKeyFile(t)
	undoMistake(t, dir, key)

	refuses(t, "needs its key file", dir)
	refuses(t, "encrypted with another key", dir, "--encryption-key-file="+newKeyFile(t))
	files, err := filepath.Glob(filepath.Join(dir, "*.changes"))
	harness.Check(t, err)
	last := files[len(files)-1]
	content, err := os.ReadFile(last)
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(last, content[:len(content)-1], 0o600))
	refuses(t, "cut short", dir, key)
	harness.Check(t, os.Remove(files[0]))
	refuses(t, "gap in the shipped changes", dir, key)
	if result := harness.Quoin.Run(t, "backup", "verify", dir, key); result.Code != 3 || !strings.Contains(result.Stdout, "2 problems") {
		t.Errorf("verify: %v", result)
	}
}

func TestSaveNeedsRootAndOverwritesNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t, harness.Quoin.Path(t), harness.Options{Flags: []string{"--encryption-key-file=" + newKeyFile(t)}})
	c.Start()
	writeHistory(t, c.Client())
	path := filepath.Join(t.TempDir(), "backup")
	save := func(user string) harness.Result {
		return harness.Quoin.Run(t, append([]string{"backup", "save", path, user}, c.ConnectionFlags()...)...)
	}
	if result := save("--user=app:apppw"); !strings.Contains(result.Stderr, "permission denied") {
		t.Errorf("as a reader: %v", result)
	}
	save(rootFlag).OK(t)
	if result := save(rootFlag); !strings.Contains(result.Stderr, "--force") {
		t.Errorf("onto the same file: %v", result)
	}
	content, err := os.ReadFile(path)
	harness.Check(t, err)
	if out := harness.Quoin.Run(t, "backup", "inspect", path, "--json").OK(t); !strings.Contains(out, `"sealed":true`) || bytes.Contains(content, []byte("reader")) {
		t.Errorf("it is not encrypted: %s", out)
	}
}

func TestBrokenTargetIsReportedAndSlowsNobody(t *testing.T) {
	t.Parallel()
	location := filepath.Join(t.TempDir(), "backups")
	harness.Check(t, os.WriteFile(location, nil, 0o600)) // a file where the directory should be
	c := newCluster(t, harness.Quoin.Path(t), harness.Options{Flags: []string{"--backup-url=" + location, "--backup-ship-interval=100ms"}})
	c.Start()
	m := c.Members[0]
	m.WaitLog("backup failed")
	put, err := c.Client().Put(harness.Context(t), "k", "v")
	harness.Check(t, err)
	if m.Metric("quoin_backup_failures_total") == 0 {
		t.Error("no failure is counted")
	}
	harness.Check(t, os.Remove(location))
	m.WaitLog("backed up")
	awaitShipped(t, location, put.Header.Revision)
}

const s3Key, s3Secret = "quoin-test", "not-a-secret"

// startS3 runs SeaweedFS on loopback, with a bucket named backups, and returns its URL.
func startS3(t *testing.T) string {
	weed, dir, address := harness.Need(t, "weed"), t.TempDir(), harness.FreeAddress(t)
	config := filepath.Join(dir, "s3.json")
	harness.Check(t, os.WriteFile(config, fmt.Appendf(nil,
		`{"identities":[{"name":"test","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin"]}]}`, s3Key, s3Secret), 0o600))
	args := []string{
		"server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-dir=" + dir,
		"-master.volumeSizeLimitMB=256", "-volume.max=20", "-volume.minFreeSpace=0",
		"-s3", "-s3.config=" + config, "-s3.port=" + address[strings.LastIndex(address, ":")+1:], "-s3.port.iceberg=0",
		"-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock",
	}
	for _, port := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc"} {
		args = append(args, fmt.Sprintf("-%s=%d", port, harness.FreePort(t)))
	}
	harness.Command{Path: weed, Args: args, Dir: dir, Env: []string{"AWS_EC2_METADATA_DISABLED=true"}}.Start(t, "weed")
	client, err := minio.New(address, &minio.Options{
		Creds: credentials.NewStaticV4(s3Key, s3Secret, ""), Region: "us-east-1", MaxRetries: 1, Transport: &http.Transport{},
	})
	harness.Check(t, err)
	harness.Eventually(t, "S3 to take a file", func(ctx context.Context) error {
		_ = client.MakeBucket(ctx, "backups", minio.MakeBucketOptions{}) // the put shows whether it exists
		_, err := client.PutObject(ctx, "backups", "prod/other/file", strings.NewReader("x"), 1, minio.PutObjectOptions{})
		return err
	})
	return "http://" + address
}

func TestClientS3(t *testing.T) {
	t.Parallel()
	endpoint := startS3(t)
	url := func(secret, prefix string) string {
		return fmt.Sprintf("s3://%s:%s@backups/%s?endpoint=%s&region=us-east-1", s3Key, secret, prefix, endpoint)
	}
	undoMistake(t, url(s3Secret, "undo"))
	if result := harness.Quoin.Run(t, "backup", "list", url("wrong-secret", "undo")); result.Code != 1 || strings.Contains(result.Stderr, "wrong-secret") {
		t.Errorf("with a wrong secret: %v", result)
	}

	// Pruning, and then a backup of several parts.
	c := newCluster(t, harness.Quoin.Path(t), harness.Options{Flags: []string{"--backup-url=" + url(s3Secret, "prune"), "--backup-interval=500ms", "--backup-retain=2"}})
	c.Start()
	m := c.Members[0]
	first := awaitShipped(t, url(s3Secret, "prune"), 1)[0]
	harness.Eventually(t, "the first backup to be pruned", func(context.Context) error {
		if list := awaitShipped(t, url(s3Secret, "prune"), 1); list[0].Name == first.Name || len(list) != 2 {
			return fmt.Errorf("there are %+v", list)
		}
		return nil
	})
	if m.Stop(); strings.Contains(m.Log(), s3Secret) {
		t.Error("the secret is in the log")
	}
	m.RemoveFlags("backup-url")
	m.Start()
	client, value := c.Client(), make([]byte, 1<<20)
	for i := range 40 {
		rand.Read(value)
		must(t)(client.Put(harness.Context(t), fmt.Sprint(i), string(value)))
	}
	doc := readDoc(t, "object-storage.md", m, "https://s3.example.com", endpoint)
	doc.env = append(doc.env, "AWS_ACCESS_KEY_ID="+s3Key, "AWS_SECRET_ACCESS_KEY="+s3Secret)
	doc.section("Back up to a bucket")
	doc.run("quoin backup save")
	if list := doc.run("quoin backup list"); !strings.Contains(list, "40.0 MiB") {
		t.Errorf("the list:\n%s", list)
	}
	if out := harness.Quoin.Run(t, "restore", url(s3Secret, "prod"), "--dry-run").OK(t); !strings.Contains(out, "40 records") {
		t.Errorf("the restore:\n%s", out)
	}
}
