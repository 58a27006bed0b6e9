package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Program names a Go program that the harness can build.
type Program string

// The programs. Quoin and Etcd are the two kinds of server.
const (
	Quoin   Program = "quoin"
	Etcd    Program = "etcd"
	Etcdctl Program = "etcdctl"
	Etcdutl Program = "etcdutl"
)

var builds = map[Program]func() (string, error){
	Quoin:   buildOnce(Quoin, ".", "./cmd/quoin"),
	Etcd:    buildOnce(Etcd, "e2e", "go.etcd.io/etcd/server/v3"),
	Etcdctl: buildOnce(Etcdctl, "e2e", "go.etcd.io/etcd/etcdctl/v3"),
	Etcdutl: buildOnce(Etcdutl, "e2e", "go.etcd.io/etcd/etcdutl/v3"),
}

// Path returns the program's file, building it first if need be.
func (p Program) Path(t testing.TB) string {
	t.Helper()
	path, err := builds[p]()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Run runs the program to its end.
func (p Program) Run(t testing.TB, args ...string) Result {
	t.Helper()
	return Command{Path: p.Path(t), Args: args}.Run(t)
}

// Server returns the server under test: Quoin, unless QUOIN_E2E_SERVER says etcd.
func Server() Program {
	if os.Getenv("QUOIN_E2E_SERVER") == string(Etcd) {
		return Etcd
	}
	return Quoin
}

// SkipOnEtcd marks a test of behaviour that etcd does not have.
func SkipOnEtcd(t testing.TB) {
	t.Helper()
	if Server() == Etcd {
		t.Skip("etcd does not behave like this")
	}
}

// Full reports whether to run what is too slow for every change.
func Full() bool { return os.Getenv("QUOIN_E2E_FULL") != "" }

// Prebuilt returns the file of that name in QUOIN_E2E_BIN, if there is one.
func Prebuilt(name string) (string, bool) {
	dir := os.Getenv("QUOIN_E2E_BIN")
	if dir == "" {
		return "", false
	}
	path := filepath.Join(dir, name)
	_, err := os.Stat(path)
	return path, err == nil
}

// Need returns the path of a program that Go cannot build. The test is skipped
// unless QUOIN_E2E_CLIENTS is set; once it is, a missing program is a failure.
// Each candidate is a name on PATH or a glob, and the first found wins.
func Need(t testing.TB, candidates ...string) string {
	t.Helper()
	if os.Getenv("QUOIN_E2E_CLIENTS") == "" {
		t.Skipf("needs %s: run `make e2e-clients`", candidates[0])
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
		if matches, _ := filepath.Glob(candidate); len(matches) > 0 && filepath.IsAbs(candidate) {
			return matches[len(matches)-1]
		}
	}
	t.Fatalf("%s is not installed: run `make e2e-clients`", candidates[0])
	return ""
}

// Root returns the top directory of the repository.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := findRoot()
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

var findRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the e2e module: %w", err)
	}
	return filepath.Dir(filepath.Dir(strings.TrimSpace(string(out)))), nil
})

// buildOnce builds into bin/e2e, where go build finds an unchanged program up
// to date and does not link it again.
func buildOnce(p Program, module, pkg string) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		if path, ok := Prebuilt(string(p)); ok {
			return path, nil
		}
		root, err := findRoot()
		if err != nil {
			return "", err
		}
		path := filepath.Join(root, "bin", "e2e", string(p))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return "", err
		}

		// Test packages run side by side, and would all build at once.
		lock, err := os.Create(path + ".lock")
		if err != nil {
			return "", err
		}
		defer lock.Close()
		if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
			return "", fmt.Errorf("lock %s: %w", lock.Name(), err)
		}

		build := exec.Command("go", "build", "-o", path, pkg)
		build.Dir = filepath.Join(root, module)
		if out, err := build.CombinedOutput(); err != nil {
			return "", fmt.Errorf("build %s: %w\n%s", p, err, out)
		}
		return path, nil
	})
}
