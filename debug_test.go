package quoin_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/cli"
	"github.com/quoinkv/quoin/quointest"
)

// runThrough runs a command against some members, and returns its exit code and all that it printed.
func runThrough(args string, members ...*quointest.Member) (code int, output string) {
	var endpoints []string
	for _, m := range members {
		endpoints = append(endpoints, m.Endpoint())
	}
	var out strings.Builder
	environ := []string{"ETCDCTL_ENDPOINTS=" + strings.Join(endpoints, ","), "ETCDCTL_DIAL_TIMEOUT=1m", "ETCDCTL_COMMAND_TIMEOUT=1m"}
	return cli.Run(strings.Fields(args), environ, nil, &out, &out), out.String()
}

// logToFiles gives each member a log and an audit log in dir.
func logToFiles(dir string) quointest.Option {
	return func(cfg *quoin.Config) {
		cfg.Logger, cfg.LogOutputs, cfg.AuditLog = nil, []string{filepath.Join(dir, cfg.Name+".log")}, filepath.Join(dir, cfg.Name+".audit")
	}
}

// awaitText waits until the files that match a pattern hold a text between them.
func awaitText(t *testing.T, pattern, text string) {
	t.Helper()
	eventually(t, func() error {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) {
				return nil
			}
		}
		return fmt.Errorf("%s lacks %q", pattern, text)
	})
}

// A savedBundle is an archive's files by their path in its folder, with the profiles unpacked too.
type savedBundle map[string][]byte

func saveBundle(t *testing.T, flags string, members ...*quointest.Member) savedBundle {
	t.Helper()
	dir := t.TempDir()
	code, out := runThrough("debug bundle --json "+dir+" "+flags, members...)
	var result struct {
		Path  string
		Files []string
	}
	if err := json.Unmarshal([]byte(out), &result); code != 0 || err != nil {
		t.Fatalf("exit code %d: %s", code, out)
	}
	if info, err := os.Stat(result.Path); err != nil || info.Mode() != 0o600 || filepath.Dir(result.Path) != dir {
		t.Fatalf("%s: %v, %v", result.Path, info, err)
	}
	gunzip := func(data []byte, err error) []byte {
		check(t, err)
		r, err := gzip.NewReader(bytes.NewReader(data))
		check(t, err)
		data, err = io.ReadAll(r)
		check(t, err)
		return data
	}
	b := savedBundle{}
	for archive := tar.NewReader(bytes.NewReader(gunzip(os.ReadFile(result.Path)))); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(t, err)
		_, name, _ := strings.Cut(header.Name, "/")
		if strings.HasSuffix(name, ".pprof") {
			b[name] = gunzip(io.ReadAll(archive))
		} else {
			b[name], err = io.ReadAll(archive)
			check(t, err)
		}
	}
	if names := slices.Sorted(maps.Keys(b)); !slices.Equal(names, slices.Sorted(slices.Values(result.Files))) {
		t.Fatalf("the archive has %q, and the command listed %q", names, result.Files)
	}
	return b
}

func folderOf(m *quointest.Member) string { return fmt.Sprintf("members/%s-%x", m.Name(), m.ID()) }

func (b savedBundle) want(t *testing.T, name, text string) {
	t.Helper()
	if !bytes.Contains(b[name], []byte(text)) {
		t.Errorf("%s lacks %q: %.3000s\n%s", name, text, b[name], b["manifest.json"])
	}
}

func TestABundleSaysWhatItCouldNotGet(t *testing.T) {
	t.Parallel()
	cluster := quointest.NewCluster(t, 3)
	a, b, c := cluster.Members()[0], cluster.Members()[1], cluster.Members()[2]
	cluster.Stop(c)
	cluster.Partition(a)
	eventually(t, func() error {
		if _, metrics := fetch(t, a, "/metrics"); !strings.Contains(metrics, "\netcd_server_has_leader 0\n") {
			return errors.New("there is still a leader")
		}
		return nil
	})

	// Each side of the partition is reached through its own endpoint.
	got := saveBundle(t, "", a, b)
	got.want(t, "status.json", `"no-leader"`)
	got.want(t, "manifest.json", `"what": "`+folderOf(c)+`"`)
	for _, m := range []*quointest.Member{a, b} {
		got.want(t, folderOf(m)+"/raft.json", `"connected": false`)
		got.want(t, folderOf(m)+"/log.jsonl", `"member started"`)
	}

	path := filepath.Join(t.TempDir(), "bundle")
	if code, out := runThrough("debug bundle --dial-timeout=50ms "+path, c); code != 1 || !strings.Contains(out, "cannot reach") {
		t.Errorf("with no member: exit code %d: %s", code, out)
	}
	check(t, os.Symlink(path+".target", path)) // which also shows that the failure left no file
	check(t, os.WriteFile(path+".old", []byte("old"), 0o600))
	for _, path := range []string{path, path + ".old"} {
		if code, out := runThrough("debug bundle "+path, a); code != 1 || !strings.Contains(out, "exists") {
			t.Errorf("over %s: exit code %d: %s", path, code, out)
		}
	}
	if old, err := os.ReadFile(path + ".old"); string(old) != "old" {
		t.Errorf("the old file has %q: %v", old, err)
	}
	if code, out := runThrough("debug log-level debug", a); code != 1 || !strings.Contains(out, "Logger of the program") {
		t.Errorf("with the program's own Logger: exit code %d: %s", code, out)
	}
}

func TestTheLogLevelChangesAtRunTime(t *testing.T) {
	t.Parallel()
	logs := t.TempDir()
	cluster := quointest.NewCluster(t, 3, logToFiles(logs))
	a, b, c := cluster.Members()[0], cluster.Members()[1], cluster.Members()[2]
	// Each command may be repeated, and on a busy machine a member may be too slow for one.
	want := func(args string, wantCode int, levels string) {
		t.Helper()
		eventually(t, func() error {
			code, out := runThrough("debug log-level --json "+args, a)
			var result struct {
				Members []struct{ Name, Level, Next string }
			}
			_ = json.Unmarshal([]byte(out), &result) // a refusal has none
			if code != wantCode || fmt.Sprint(result.Members) != levels {
				return fmt.Errorf("%s: exit code %d: %s", args, code, out)
			}
			return nil
		})
	}
	want("", 0, "[{m0 info } {m1 info } {m2 info }]")
	want("WARN", 0, "[{m0 warn } {m1 warn } {m2 warn }]")
	want("debug --for 1h --member m1", 0, "[{m1 debug warn}]")
	want(fmt.Sprintf("default --member %x", c.ID()), 0, "[{m2 info }]")
	want("error --for 1ms --member m0", 0, "[{m0 error warn}]")
	want("", 0, "[{m0 warn } {m1 debug warn} {m2 info }]")
	want("debug --member m9", 4, "[]")
	for _, bad := range []string{"loud", "--for 1m", "debug --for 0", "debug --for -1m", "debug --member="} {
		want(bad, 2, "[]")
	}
	awaitText(t, filepath.Join(logs, "m0.audit"), `"action":"/quoin.api.Debug/SetLogLevel","target":{"log_level":"debug for 1h0m0s","member_name":"m1"},"outcome":"ok"`)

	cluster.Stop(a, c)
	awaitText(t, filepath.Join(logs, b.Name()+".log"), `"level":"debug","msg":"raft"`)
	a = b
	want("error", 1, "[{m0  } {m1 error } {m2  }]")
}
