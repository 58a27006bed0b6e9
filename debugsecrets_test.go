package quoin_test

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/quointest"
)

// mark begins whatever must stay out of a bundle.
const mark = "zqplanted"

// startEchoingStore runs an empty object store that refuses every upload, and repeats the credentials in its error.
func startEchoingStore(t *testing.T) (url string) {
	store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.Method == http.MethodGet && r.URL.Query().Has("list-type") {
			fmt.Fprint(w, "<ListBucketResult></ListBucketResult>")
			return
		}
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprintf(w, "<Error><Code>AccessDenied</Code><Message>not for %s %s</Message></Error>", r.Header.Get("X-Amz-Security-Token"), r.Header.Get("Authorization"))
	}))
	t.Cleanup(store.Close)
	return store.URL
}

// spellings returns a secret as it is, in hex, and in base64 at each alignment.
func spellings(secret string) [][]byte {
	all := [][]byte{[]byte(secret), hex.AppendEncode(nil, []byte(secret))}
	for skip := range 3 {
		whole := secret[skip:]
		all = append(all, base64.StdEncoding.AppendEncode(nil, []byte(whole[:len(whole)/3*3])))
	}
	return all
}

func TestABundleHoldsNoValueAndNoSecret(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "UNRELATED"} {
		t.Setenv(name, mark+"-"+name)
	}
	t.Setenv("HOME", dir)
	write := func(name, text string) string {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	jwtKey, joinToken, keyFile := write("jwt", mark+"-jwt-key-of-32-bytes-or-more"), write("join", mark+"-join-token"), filepath.Join(dir, "key")
	if code, out := runThrough("keyring generate " + keyFile); code != 0 {
		t.Fatal(out)
	}
	store := startEchoingStore(t)
	cluster := quointest.NewCluster(t, 3, logToFiles(dir), scrubOften, func(cfg *quoin.Config) {
		cfg.LogLevel, cfg.SlowRequest = "debug", time.Nanosecond
		cfg.InitialClusterToken, cfg.JoinTokenFile, cfg.EncryptionKeyFile = mark+"-cluster-token", joinToken, keyFile
		cfg.AuthToken = "jwt,sign-method=HS256,priv-key=" + jwtKey + ",secret=" + mark
		cfg.BackupURL = "s3://bucket/backups?endpoint=" + store + "&region=" + mark
		cfg.TracingAddress = "user:" + mark + "@127.0.0.1:1" // shown, and not dialled
	})
	sick, sound := cluster.Members()[0], cluster.Members()[1]
	check(t, os.WriteFile(filepath.Join(sound.DataDir(), mark+"-other-file"), nil, 0o600))

	ctx, client, user := t.Context(), sound.Client(), mark+"-user"
	check(t, errors.Join(
		errorOf(client.UserAdd(ctx, user, mark+"-password")), errorOf(client.UserGrantRole(ctx, user, "root")),
		errorOf(client.UserAdd(ctx, "root", mark+"-password")), errorOf(client.UserGrantRole(ctx, "root", "root")),
		errorOf(client.UserAdd(ctx, "nobody", "nothing")), errorOf(client.RoleAdd(ctx, mark+"-role")), errorOf(client.AuthEnable(ctx)),
	))
	login, err := client.Authenticate(ctx, user, mark+"-password")
	check(t, err)
	client, err = clientv3.New(clientv3.Config{Endpoints: []string{sound.Endpoint()}, Token: login.Token, Logger: zap.NewNop()})
	check(t, err)
	defer client.Close()
	eventually(t, func() error { // few slow requests are logged
		check(t, errorOf(client.Put(ctx, "/"+mark+"-key", strings.Repeat(mark+"-value", 1000))))
		if log, _ := os.ReadFile(filepath.Join(dir, sound.Name()+".log")); !bytes.Contains(log, []byte(mark+"-key")) {
			return errors.New("the key is not in the log")
		}
		return nil
	})
	awaitText(t, filepath.Join(dir, "*.log"), `"user":"`+user)
	awaitText(t, filepath.Join(dir, "*.log"), mark+"-AWS_SESSION_TOKEN")

	cluster.Stop(sick) // which flushes
	cluster.Start(sick)
	eventually(t, func() error {
		tables, err := filepath.Glob(filepath.Join(stateDir(t, sick), "*.sst"))
		for _, table := range tables {
			err = errors.Join(err, overwriteStart(table))
		}
		if _, body := fetch(t, sick, "/readyz"); !strings.Contains(body, "fenced") {
			return errors.Join(err, errors.New(body))
		}
		return nil
	})

	for _, command := range []string{"debug bundle " + dir, "debug log-level", "debug log-level debug"} {
		for login, want := range map[string]string{"": "give --user", " --user nobody:nothing": "needs the root role"} {
			if code, out := runThrough(command+login, sound); code != 1 || !strings.Contains(out, want) {
				t.Errorf("%s%s: exit code %d: %s", command, login, code, out)
			}
		}
	}
	if left, _ := filepath.Glob(filepath.Join(dir, "*.gz")); left != nil {
		t.Errorf("refusals left %q", left)
	}

	asRoot := " --auth-jwt-token " + login.Token
	if code, out := runThrough("debug log-level debug --member "+sick.Name()+asRoot, sick); code != 0 {
		t.Errorf("through a fenced member: exit code %d: %s", code, out)
	}
	b := saveBundle(t, "--cpu-profile 20ms"+asRoot, sick)
	awaitText(t, filepath.Join(dir, sick.Name()+".audit"), `"action":"/quoin.api.Debug/Bundle","outcome":"ok"`)

	key, err := os.ReadFile(keyFile)
	check(t, err)
	_, status := runThrough("status --json"+asRoot, sound)
	secrets := []string{mark, login.Token, "$2a$04$", "Signature="}
	// The encryption key, the digests, and the end of the store's report of the damage.
	for _, from := range [][2]string{{string(key), `(?m)([\w+/=]{40,})$`}, {status, `"digest":"(\w+)"`}, {status, `([^"]{30})\); stop it`}} {
		found := regexp.MustCompile(from[1]).FindAllStringSubmatch(from[0], -1)
		if found == nil {
			t.Fatalf("%s is not in %s", from[1], from[0])
		}
		for _, match := range found {
			secrets = append(secrets, match[1])
		}
	}
	for name, data := range b {
		for _, secret := range secrets {
			for _, spelt := range spellings(secret) {
				if at := bytes.Index(data, spelt); at >= 0 {
					t.Errorf("%s has %q: %q", name, secret, data[max(0, at-200):min(len(data), at+100)])
				}
			}
		}
	}

	b.want(t, "status.json", `"state": "fenced"`)
	b.want(t, "facts.json", `"disk_free_bytes"`)
	b.want(t, folderOf(sick)+"/raft.json", "is damaged (hidden)")
	b.want(t, folderOf(sound)+"/log.jsonl", `"key":"(hidden)"`)
	for _, m := range cluster.Members() {
		for name, text := range map[string]string{
			"process.json": "go_version", "settings.json": "s3://bucket/backups", "disk.json": ".sst", "metrics.txt": "quoin_member_fenced",
			"goroutines.txt": "followPeers", "heap.pprof": "inuse_space",
		} {
			b.want(t, folderOf(m)+"/"+name, text)
		}
	}
	// A process has one CPU profiler, and these members share it.
	b.want(t, "manifest.json", "/cpu.pprof")
}
