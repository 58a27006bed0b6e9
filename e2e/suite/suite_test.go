// Package suite runs etcd's own end-to-end tests, tests/v3/common, with Quoin
// in the place of the etcd binary. QUOIN_E2E_FULL runs them all, and
// -suite.run chooses among them.
//
// The suite listens on fixed loopback ports from 20000 up, so only one copy can
// run on a machine at a time.
package suite

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/quoinkv/quoin/e2e/harness"
)

const (
	module = "go.etcd.io/etcd/tests/v3"
	// passedByEtcd is how many tests etcd 3.7.4 passes. The rest always skip.
	passedByEtcd = 83
)

var chosen = flag.String("suite.run", "", "run the suite's tests that match this pattern")

// sample touches every service, and leaves out the tests that mostly wait.
var sample = []string{
	"TestAlarm", "TestWatch", "TestCompact", "TestDefragOnline", "TestEndpointHashKV", "TestEndpointHealth", "TestStatus",
	"TestKVPut", "TestKVGet", "TestKVGetStream", "TestKVDelete", "TestKVGetNoQuorum", "TestTxnSucc", "TestTxnFail",
	"TestLeaseGrantTimeToLive", "TestLeaseGrantRevoke", "TestMemberList", "TestWaitLeader_MemberStop",
	"TestAuthDisable", "TestAuthTxn", "TestAuthPrefixPerm", "TestAuthLeaseRevoke", "TestAuthJWTOnly", "TestAuthRevisionConsistency",
	"TestRootRole", "TestRoleGrantRevokePermission", "TestUserChangePassword", "TestVerifyHashKVAfterCompactAndDefrag",
}

var verdictLine = regexp.MustCompile(`(?m)^--- (PASS|FAIL|SKIP): (\S+) \(.*\)$`)

func TestEtcdsOwnSuite(t *testing.T) {
	command := harness.Command{Path: buildSuite(t), Timeout: time.Hour}
	command.Dir, command.Args = layOut(t)
	want := passedByEtcd
	switch {
	case *chosen != "":
		want = 1
		command.Args = append(command.Args, "-test.run="+*chosen)
	case !harness.Full():
		want = len(sample)
		command.Args = append(command.Args, "-test.run=^("+strings.Join(sample, "|")+")$")
		command.Env = []string{"E2E_TEST_MINIMAL=true"}
	}
	result := command.Run(t)
	output := result.Stdout + result.Stderr
	harness.Check(t, os.WriteFile(filepath.Join(t.ArtifactDir(), "suite.log"), []byte(output), 0o644))

	passed := 0
	for _, verdict := range verdictLine.FindAllStringSubmatch(output, -1) {
		t.Log(verdict[0])
		switch verdict[1] {
		case "PASS":
			passed++
		case "FAIL":
			t.Errorf("%s:\n%s", verdict[2], complaints(output, verdict[2]))
		}
	}
	if passed < want || result.Code != 0 {
		t.Errorf("%d tests passed, want %d; exit code %d after:\n%s", passed, want, result.Code, output[max(0, len(output)-2000):])
	}
}

func buildSuite(t *testing.T) string {
	if path, ok := harness.Prebuilt("etcd-suite"); ok {
		return path
	}
	path := filepath.Join(harness.Root(t), "bin", "e2e", "etcd-suite")
	if out, err := exec.Command("go", "test", "-c", "-vet=off", "-tags=e2e", "-o", path, module+"/common").CombinedOutput(); err != nil {
		t.Fatalf("build the suite: %v\n%s", err, out)
	}
	return path
}

// layOut makes the directories that the suite expects, and returns where and how to run it.
func layOut(t *testing.T) (dir string, args []string) {
	source, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	harness.Check(t, err)
	top := t.TempDir()
	dir = filepath.Join(top, "common")
	harness.Check(t, os.Mkdir(dir, 0o755))
	for name, target := range map[string]string{
		"fixtures": filepath.Join(strings.TrimSpace(string(source)), "fixtures"),
		"etcd":     harness.Server().Path(t),
		"etcdctl":  harness.Etcdctl.Path(t),
		"etcdutl":  harness.Etcdutl.Path(t),
	} {
		harness.Check(t, os.Symlink(target, filepath.Join(top, name)))
	}
	return dir, []string{"-bin-dir=" + top, "-test.v"}
}

// complaints returns what a test printed, less the logs of the processes that it ran.
func complaints(output, test string) string {
	_, output, _ = strings.Cut(output, "=== RUN   "+test+"\n")
	output, _, _ = strings.Cut(output, "--- FAIL: "+test+" ")
	var kept strings.Builder
	for line := range strings.Lines(output) {
		if strings.HasPrefix(line, "    ") && !strings.Contains(line, "logger.go") {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
