// Package deploy runs the command lines in deploy/ as real processes, and
// tries the packages. No container runtime or systemd is involved: a sandbox
// stands in for their names, ports and volumes.
package deploy

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

var (
	urlHost      = regexp.MustCompile(`://([^/:,]+):(\d+)`)
	absolutePath = regexp.MustCompile(`=(/[^,]*)$`)
)

// sandbox gives each port of each host a loopback address, and each host a directory for its root.
type sandbox struct {
	t         *testing.T
	dir       string
	addresses map[string]string
}

func newSandbox(t *testing.T) *sandbox {
	return &sandbox{t: t, dir: t.TempDir(), addresses: map[string]string{}}
}

func (s *sandbox) url(host, port string) string {
	key := host + ":" + port
	if s.addresses[key] == "" {
		s.addresses[key] = harness.FreeAddress(s.t)
	}
	return "http://" + s.addresses[key]
}

func (s *sandbox) path(host, path string) string { return filepath.Join(s.dir, host, path) }

// confine rewrites flags or variables, as the given host sees them, to stay within the sandbox.
func (s *sandbox) confine(self string, settings []string) (confined []string) {
	for _, setting := range settings {
		setting = absolutePath.ReplaceAllString(setting, "="+s.path(self, "$1"))
		setting = urlHost.ReplaceAllStringFunc(setting, func(match string) string {
			parts := urlHost.FindStringSubmatch(match)
			host, _, _ := strings.Cut(parts[1], ".")
			if host == "localhost" || net.ParseIP(parts[1]) != nil {
				host = self
			}
			return strings.TrimPrefix(s.url(host, parts[2]), "http")
		})
		confined = append(confined, setting)
	}
	return confined
}

func (s *sandbox) start(host, binary string, args, env []string) *harness.Process {
	return harness.Command{Path: binary, Args: s.confine(host, args), Env: s.confine(host, env)}.Start(s.t, host)
}

// cli runs one of the binary's commands against the host's client port.
func (s *sandbox) cli(binary, host string, args ...string) harness.Result {
	return harness.Command{Path: binary, Args: append(args, "--endpoints="+s.url(host, "2379"))}.Run(s.t)
}

// wantService puts a key through one host and gets it through each.
func (s *sandbox) wantService(binary string, members map[string]*harness.Process) {
	s.t.Helper()
	var writer string
	for host, process := range members {
		process.WaitLog("ready to serve client requests")
		writer = host
	}
	s.cli(binary, writer, "put", "greeting", "hello").OK(s.t)
	for host := range members {
		if got := s.cli(binary, host, "get", "greeting").OK(s.t); !strings.Contains(got, "hello") {
			s.t.Errorf("%s answered %q", host, got)
		}
	}
}

func read(t *testing.T, elements ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(elements...))
	harness.Check(t, err)
	return string(content)
}
