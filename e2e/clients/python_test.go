// Package clients runs programs that were written for etcd against Quoin:
// kube-apiserver, Patroni and two Python libraries.
package clients

import (
	"net/url"
	"path/filepath"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

// debianPython is the interpreter that sees Debian's python3-* packages.
const debianPython = "/usr/bin/python3"

func TestClientPythonEtcd3(t *testing.T) {
	t.Parallel()
	python := harness.Need(t, debianPython)
	c := harness.Start(t, harness.Options{TLS: true}) // Python's gRPC sends a token only over TLS
	runScript(t, python, "use_etcd3.py", c, c.CA.CertFile, c.ClientCert.CertFile, c.ClientCert.KeyFile)
}

func TestClientPythonEtcd3gw(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t) // it splits a large event over HTTP chunks, and the library hangs
	python := harness.Need(t, debianPython)
	runScript(t, python, "use_etcd3gw.py", harness.Start(t, harness.Options{}))
}

func runScript(t *testing.T, python, name string, c *harness.Cluster, args ...string) {
	script, err := filepath.Abs(filepath.Join("testdata", name))
	harness.Check(t, err)
	endpoint, err := url.Parse(c.Members[0].ClientURL)
	harness.Check(t, err)
	command := harness.Command{Path: python, Args: append([]string{script, endpoint.Hostname(), endpoint.Port()}, args...)}
	if out := command.Run(t).OK(t); out != "done\n" {
		t.Errorf("the script printed %q", out)
	}
}
