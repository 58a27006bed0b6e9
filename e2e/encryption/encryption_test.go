// Package encryption tests encryption at rest on real processes, by searching their files.
package encryption

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

// Every value begins with marker. It and a bcrypt hash's prefix must be in no file; a compressed block would still hold
// each of them once.
const marker = "Zq7!plaintext#Wx3"

var secrets = []string{marker, "$2a$04$"}

type cluster struct {
	*harness.Cluster
	t *testing.T
	// want is what has been written.
	want map[string]string
	root *clientv3.Client
}

func layOut(t *testing.T, size int, flags ...string) *cluster {
	harness.SkipOnEtcd(t)
	t.Parallel()
	return &cluster{Cluster: harness.New(t, harness.Options{Size: size, Flags: append(flags, "--bcrypt-cost=4")}), t: t, want: map[string]string{}}
}

func generate(t *testing.T, flags ...string) string {
	path := filepath.Join(t.TempDir(), "key")
	harness.Quoin.Run(t, append([]string{"keyring", "generate", path}, flags...)...).OK(t)
	return path
}

// enableAuth gives the cluster a password hash and a signing key to keep.
func (c *cluster) enableAuth() {
	ctx, client := harness.Context(c.t), c.Client()
	_, errUser := client.UserAdd(ctx, "root", "pw")
	_, errGrant := client.UserGrantRole(ctx, "root", "root")
	_, errEnable := client.AuthEnable(ctx)
	harness.Check(c.t, errors.Join(errUser, errGrant, errEnable))
	c.root = c.Client(harness.As("root", "pw"))
}

// write puts n values of a size, by Put and by Txn, over some that were there.
func (c *cluster) write(n, size int) {
	c.t.Helper()
	for i := range n {
		padding := make([]byte, size)
		_, _ = rand.Read(padding)
		key, value := fmt.Sprint("key/", len(c.want)-i%3), marker+string(padding)
		op := clientv3.OpPut(key, value)
		if i%2 == 0 {
			op = clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Value(key), "=", marker)}, nil, []clientv3.Op{op})
		}
		harness.Eventually(c.t, "a write", func(ctx context.Context) error {
			_, err := c.root.Do(ctx, op)
			return err
		})
		c.want[key] = value
	}
}

func (c *cluster) verify() {
	c.t.Helper()
	for _, m := range c.Running() {
		reply, err := m.Client(harness.As("root", "pw")).Get(harness.Context(c.t), "key/", clientv3.WithPrefix())
		harness.Check(c.t, err)
		got := map[string]string{}
		for _, kv := range reply.Kvs {
			got[string(kv.Key)] = string(kv.Value)
		}
		if !maps.Equal(got, c.want) {
			c.t.Errorf("%s has other values than were written: %d keys of %d", m.Name, len(got), len(c.want))
		}
	}
}

func (c *cluster) keyring(args ...string) harness.Result {
	c.t.Helper()
	flags := []string{"--user=root:pw", "--dial-timeout=30s", "--command-timeout=30s"}
	return harness.Quoin.Run(c.t, slices.Concat([]string{"keyring"}, args, flags, c.ConnectionFlags(c.Running()[0]))...)
}

type standing struct {
	Encrypted, Settled bool
	Waiting            string
	Wrapper            string `json:"key_encryption_key"`
	Keys               []struct {
		ID    int
		State string
	}
	Members []struct{ Leftovers []string }
}

func (c *cluster) standing(args ...string) (s standing) {
	c.t.Helper()
	harness.Check(c.t, json.Unmarshal([]byte(c.keyring(append(args, "--json")...).OK(c.t)), &s))
	return s
}

func restartWith(m *harness.Member, keyFile string) {
	m.Stop()
	m.SetFlag("encryption-key-file", keyFile)
	m.Start()
}

// files reads a data directory, in which a running member may be deleting some.
func files(t *testing.T, m *harness.Member) map[string][]byte {
	contents := map[string][]byte{}
	harness.Check(t, filepath.WalkDir(m.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			contents[path], err = os.ReadFile(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	return contents
}

// exposed names each file that holds a secret, with the secret.
func (c *cluster) exposed() (found []string) {
	for _, m := range c.Members {
		for path, data := range files(c.t, m) {
			for _, secret := range secrets {
				if bytes.Contains(data, []byte(secret)) {
					found = append(found, filepath.Base(path)+" "+secret)
				}
			}
		}
	}
	return found
}

func TestAClusterFoundedWithAKeyNeverStoresASecretInClear(t *testing.T) {
	c := layOut(t, 3, "--encryption-key-file="+generate(t))
	c.Start()
	expectNone := func(when string) {
		t.Helper()
		if found := c.exposed(); found != nil {
			t.Fatalf("%s: %q", when, found)
		}
	}
	c.enableAuth()
	c.write(10, 100)
	expectNone("in the log")

	// The purge that follows a rotation cuts the log, so the member that is away comes back by snapshot.
	away := c.Members[2]
	away.Kill()
	c.standing("rotate")
	for _, m := range c.Running() {
		harness.Eventually(t, "the second purge", func(context.Context) error {
			if !strings.Contains(m.Log(), "active_key\":2") && !strings.Contains(m.Log(), "active_key=2") {
				return errors.New("it is not in the log")
			}
			return nil
		})
	}
	c.write(10, 100)
	if result := c.keyring("remove", "1"); result.Code != 1 || !strings.Contains(result.Stderr, away.Name) {
		t.Errorf("removing a key that a member's files still need: %v", result)
	}
	away.Start()
	away.WaitLog("caught up by snapshot")
	expectNone("after a snapshot")

	if s := c.standing("list", "--wait"); !s.Settled || fmt.Sprint(s.Keys) != "[{1 unused} {2 active}]" {
		t.Errorf("keyring %+v", s)
	}
	if result := c.keyring("remove", "2"); result.Code != 1 || !strings.Contains(result.Stderr, "active") {
		t.Errorf("removing the active key: %v", result)
	}
	if s := c.standing("remove", "1"); fmt.Sprint(s.Keys) != "[{2 active}]" {
		t.Errorf("keyring %+v", s)
	}
	c.Kill()
	c.Start()
	c.verify()
	c.Stop()
	expectNone("after a flush")
}

func TestTurningItOnConvertsWhatIsThere(t *testing.T) {
	c := layOut(t, 3)
	c.Start()
	c.enableAuth()
	c.write(25, 200<<10) // several steps of re-encrypting
	keyFile := generate(t)
	for _, m := range c.Members[:2] {
		restartWith(m, keyFile)
		c.write(3, 100)
	}
	found := c.exposed()
	for _, want := range []string{".log " + secrets[0], ".log " + secrets[1], ".sst " + secrets[0], ".sst " + secrets[1]} {
		if !slices.ContainsFunc(found, func(f string) bool { return strings.HasSuffix(f, want) }) {
			t.Fatalf("the search is blind: it finds no %q, only %q", want, found)
		}
	}
	last := c.Members[2]
	if s := c.standing("list"); s.Encrypted || !strings.Contains(s.Waiting, last.Name) {
		t.Errorf("keyring %+v", s)
	}

	restartWith(last, keyFile)
	c.write(10, 100)
	if out := c.keyring("list", "--wait").OK(t); !strings.Contains(out, "All data is encrypted") {
		t.Errorf("keyring list printed:\n%s", out)
	}
	harness.Eventually(t, "the old files to be gone", func(context.Context) error {
		if found := c.exposed(); found != nil {
			return fmt.Errorf("%q", found)
		}
		return nil
	})
	c.Kill()
	c.Start()
	c.verify()
}

func TestChangingTheKeyEncryptionKey(t *testing.T) {
	old := generate(t)
	c := layOut(t, 3, "--encryption-key-file="+old)
	c.Start()
	c.enableAuth()
	c.write(5, 100)
	before := c.standing("list").Wrapper

	both := generate(t, "--keep="+old)
	for _, m := range c.Members {
		if s := c.standing("list"); s.Wrapper != before {
			t.Fatalf("the key changed before %s had it", m.Name)
		}
		restartWith(m, both)
		c.write(2, 100)
	}
	harness.Eventually(t, "the key to change", func(context.Context) error {
		if s := c.standing("list", "--wait"); s.Wrapper == before {
			return fmt.Errorf("keyring %+v", s)
		}
		return nil
	})
	c.Kill()

	text, err := os.ReadFile(both)
	harness.Check(t, err)
	newOnly := filepath.Join(t.TempDir(), "key")
	harness.Check(t, os.WriteFile(newOnly, bytes.SplitAfter(text, []byte("\n"))[0], 0o600))
	m := c.Members[0]
	untouched := files(t, m)
	for _, wrong := range []string{"", old, generate(t), newOnly + ".missing"} {
		m.SetFlag("encryption-key-file", wrong)
		result := m.Command().Run(t)
		lines := strings.Split(strings.TrimSpace(result.Stderr), "\n")
		if last := lines[len(lines)-1]; result.Code != 1 || !strings.Contains(last, "encryption") || strings.Contains(last, "repair") {
			t.Errorf("with the key file %q: %v", wrong, result)
		}
	}
	if !maps.EqualFunc(untouched, files(t, m), bytes.Equal) {
		t.Error("a refused start changed a file")
	}
	harness.Quoin.Run(t, "check", "--data-dir="+m.DataDir, "--encryption-key-file="+newOnly).OK(t)

	for _, m := range c.Members {
		m.SetFlag("encryption-key-file", newOnly)
	}
	c.Start()
	c.verify()
}

func TestFoundersWithDifferentKeysTakeNoWrite(t *testing.T) {
	c := layOut(t, 2)
	first, second := generate(t), generate(t)
	c.Members[0].SetFlag("encryption-key-file", first)
	c.Members[1].SetFlag("encryption-key-file", second)
	c.Start()
	put := &pb.PutRequest{Key: []byte("k"), Value: []byte(marker)}
	if _, err := c.Members[0].Stubs().KV.Put(harness.Context(t), put); err == nil || !strings.Contains(err.Error(), "different keys") {
		t.Errorf("put: %v", err)
	}
	restartWith(c.Members[1], first)
	_, err := c.Members[0].Stubs().KV.Put(harness.Context(t), put)
	if found := c.exposed(); err != nil || found != nil {
		t.Errorf("put: %v; in plaintext: %q", err, found)
	}
}

func TestGenerateOverwritesNothing(t *testing.T) {
	path := generate(t)
	before, _ := os.ReadFile(path)
	result := harness.Quoin.Run(t, "keyring", "generate", path)
	after, _ := os.ReadFile(path)
	info, err := os.Stat(path)
	if result.Code != 1 || !bytes.Equal(before, after) || err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("%v, %v, %v", result, info, err)
	}
}

func TestPlaintextThatEtcdLeftIsNamed(t *testing.T) {
	c := layOut(t, 2)
	for _, m := range c.Members {
		m.Binary = harness.Etcd.Path(t)
	}
	c.Start()
	c.enableAuth()
	c.write(5, 100)
	c.Stop()
	keyFile := generate(t)
	for _, m := range c.Members {
		m.Binary = harness.Quoin.Path(t)
		m.SetFlag("encryption-key-file", keyFile)
	}
	c.Start()
	for _, m := range c.Members {
		m.WaitLog("set etcd's files aside")
	}
	harness.Eventually(t, "encryption to be on", func(context.Context) error {
		if s := c.standing("list"); !s.Encrypted {
			return fmt.Errorf("keyring %+v", s)
		}
		return nil
	})
	out, s := c.keyring("list", "--wait").OK(t), c.standing("list")
	if s.Settled || strings.Contains(out, "All data is encrypted") || c.exposed() == nil {
		t.Errorf("keyring list printed:\n%s", out)
	}
	for _, m := range s.Members {
		if len(m.Leftovers) != 1 || !strings.Contains(out, m.Leftovers[0]) {
			t.Fatalf("a member's leftovers are %q, and keyring list printed:\n%s", m.Leftovers, out)
		}
		harness.Check(t, os.RemoveAll(m.Leftovers[0]))
	}
	harness.Eventually(t, "no secret to be left", func(context.Context) error {
		if s, found := c.standing("list"), c.exposed(); !s.Settled || found != nil {
			return fmt.Errorf("keyring %+v; in plaintext: %q", s, found)
		}
		return nil
	})
	c.Kill()
	c.Start()
	c.verify()
}
