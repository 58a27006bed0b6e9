package deploy

import (
	"debug/elf"
	"net"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/quoinkv/quoin/e2e/harness"
)

// TestClientPackages builds from a clone of the last commit, so that a file
// which was never committed cannot help.
func TestClientPackages(t *testing.T) {
	t.Parallel()
	git, dpkg, makeProgram := harness.Need(t, "git"), harness.Need(t, "dpkg-deb"), harness.Need(t, "make")
	clone := t.TempDir()
	harness.Command{Path: git, Args: []string{"clone", "--quiet", "file://" + harness.Root(t), clone}}.Run(t).OK(t)
	// Not through the harness, which would take away the proxy that go may need.
	if out, err := exec.Command(makeProgram, "-C", clone, "build", "deb", "VERSION=1.2.3").CombinedOutput(); err != nil {
		t.Fatalf("make: %v\n%s", err, out)
	}

	t.Run("clone", func(t *testing.T) {
		s, quoin := newSandbox(t), filepath.Join(clone, "bin", "quoin")
		args := []string{"--listen-client-urls=http://localhost:2379", "--advertise-client-urls=http://localhost:2379", "--listen-peer-urls=http://localhost:2380"}
		s.wantService(quoin, map[string]*harness.Process{"host": s.start("host", quoin, args, nil)})
	})

	t.Run("deb", func(t *testing.T) {
		s := newSandbox(t)
		debs, err := filepath.Glob(filepath.Join(clone, "dist", "quoin_1.2.3_*.deb"))
		if len(debs) != 1 {
			t.Fatalf("the packages are %v, %v", debs, err)
		}
		root := s.path("host", "/")
		harness.Command{Path: dpkg, Args: []string{"--extract", debs[0], root}}.Run(t).OK(t)
		runUnit(t, s, read(t, root, "usr/lib/systemd/system/quoin.service"))
	})
}

// runUnit does what systemd would with the unit, less its confinement.
func runUnit(t *testing.T, s *sandbox, unit string) {
	setting := func(name string) string {
		return regexp.MustCompile(`(?m)^` + name + `=(.*)$`).FindStringSubmatch(unit)[1]
	}
	command := strings.Fields(setting("ExecStart"))
	quoin := s.path("host", command[0])
	wantStatic(t, quoin)
	if version := (harness.Command{Path: quoin, Args: []string{"--version"}}).Run(t).OK(t); !strings.Contains(version, "1.2.3") {
		t.Errorf("--version says %q", version)
	}

	systemd, err := net.ListenPacket("unixgram", s.path("host", "/notify"))
	harness.Check(t, err)
	defer systemd.Close()
	env := regexp.MustCompile(`(?m)^\w+=.*$`).FindAllString(read(t, s.path("host", setting("EnvironmentFile"))), -1)
	server := s.start("host", quoin, command[1:], append(env, "NOTIFY_SOCKET=/notify"))

	harness.Check(t, systemd.SetReadDeadline(time.Now().Add(harness.Patience)))
	for message := make([]byte, 1024); !strings.Contains(string(message), "READY=1"); {
		_, _, err := systemd.ReadFrom(message)
		harness.Check(t, err)
	}
	s.wantService(quoin, map[string]*harness.Process{"host": server})
	if code := server.Stop(); code != 0 {
		t.Errorf("exit code %d after SIGTERM", code)
	}
}

func wantStatic(t *testing.T, path string) {
	binary, err := elf.Open(path)
	harness.Check(t, err)
	defer binary.Close()
	if libraries, err := binary.ImportedLibraries(); len(libraries) > 0 || err != nil {
		t.Errorf("the binary needs %v, %v", libraries, err)
	}
}
