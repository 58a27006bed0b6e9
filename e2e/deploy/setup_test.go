package deploy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quoinkv/quoin/e2e/harness"
)

// setupPage runs the commands of docs/setup.md. Its machines are folders, and pairs of loopback ports.
type setupPage struct {
	t       *testing.T
	dir     string
	blocks  []string
	ran     map[string]bool
	swaps   []string
	client  map[string]string
	running map[string]*harness.Process
}

func readSetupPage(t *testing.T) *setupPage {
	p := &setupPage{t: t, dir: t.TempDir(), ran: map[string]bool{}, client: map[string]string{}, running: map[string]*harness.Process{}}
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(read(t, harness.Root(t), "docs/setup.md"), -1) {
		p.blocks = append(p.blocks, strings.TrimSpace(block[1]))
	}
	for i, name := range []string{"a", "b", "c", "d"} {
		example, peerPort := fmt.Sprint("10.0.0.", i+1), harness.FreePort(t)
		p.client[name] = harness.FreeAddress(t)
		p.swaps = append(p.swaps, example+":2380", fmt.Sprint("127.0.0.1:", peerPort), example, fmt.Sprint(p.client[name], ":", peerPort))
	}
	p.swaps = append(p.swaps, "/mnt/", p.dir+"/")
	harness.Check(t, os.Mkdir(p.path("bin"), 0o755))
	for _, program := range []harness.Program{harness.Quoin, harness.Etcdctl} {
		harness.Check(t, os.Symlink(program.Path(t), p.path("bin", string(program))))
	}
	return p
}

func (p *setupPage) path(elements ...string) string {
	return filepath.Join(p.dir, filepath.Join(elements...))
}

func (p *setupPage) shell(script string) harness.Command {
	return harness.Command{Path: "/bin/bash", Args: []string{"-ec", script}, Dir: p.dir, Env: []string{
		"PATH=" + p.path("bin") + ":" + os.Getenv("PATH"), "ETCDCTL_DIAL_TIMEOUT=60s", "ETCDCTL_COMMAND_TIMEOUT=60s",
	}}
}

// block returns the first of the page's blocks that has the words, as it runs on a machine.
func (p *setupPage) block(words, machine string) string {
	p.t.Helper()
	i := slices.IndexFunc(p.blocks, func(b string) bool { return strings.Contains(b, words) })
	if i < 0 {
		p.t.Fatalf("the page has no %q", words)
	}
	p.ran[p.blocks[i]] = true
	script := strings.NewReplacer(slices.Concat(p.swaps, []string{"/srv/quoin", p.path("machines", machine)})...).Replace(p.blocks[i])
	if strings.Contains(script, "10.0.0.") {
		p.t.Fatalf("an example's address is left in %s", script)
	}
	return script
}

func (p *setupPage) run(words string) string {
	p.t.Helper()
	return p.shell(p.block(words, "")).Run(p.t).OK(p.t)
}

func (p *setupPage) asRoot(script string) string {
	p.t.Helper()
	return p.shell(". prod/clients/root/env; " + script).Run(p.t).OK(p.t)
}

func (p *setupPage) deliver(names ...string) {
	for _, name := range names {
		p.shell(fmt.Sprintf("mkdir -p machines/%[1]s; cp -p prod/members/%[1]s/* machines/%[1]s", name)).Run(p.t).OK(p.t)
	}
}

func (p *setupPage) start(names ...string) {
	for _, name := range names {
		p.running[name] = p.shell("exec "+p.block("quoin serve", name)).Start(p.t, name)
	}
	for _, name := range names {
		p.running[name].WaitLog("ready to serve client requests")
	}
}

func (p *setupPage) stop(names ...string) {
	for _, name := range names {
		p.running[name].Stop()
	}
}

func (p *setupPage) wantNoFindings() {
	p.t.Helper()
	wantNoFindings(p.t, 3, func() harness.Result { return p.shell(p.block("quoin doctor", "")).Run(p.t) })
}

// wantNoFindings waits until `doctor --strict` has nothing to say, unless it is of this machine's disk.
func wantNoFindings(t *testing.T, members int, doctor func() harness.Result) {
	t.Helper()
	harness.Eventually(t, "doctor to have nothing to say", func(context.Context) error {
		r := doctor()
		ofDisk := strings.Count(r.Stdout, "[slow-fsync]") + strings.Count(r.Stdout, "[disk-low]")
		if regexp.MustCompile(fmt.Sprintf(`(?m)^%d findings? on %d members?\.$`, ofDisk, members)).MatchString(r.Stdout) && (r.Code == 0) == (ofDisk == 0) {
			return nil
		}
		return errors.New(r.String())
	})
}

// clientTLS takes the names of a client's three files in a folder.
func clientTLS(t *testing.T, dir, ca, cert, key string) *tls.Config {
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, cert), filepath.Join(dir, key))
	harness.Check(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}
	config.RootCAs.AppendCertsFromPEM([]byte(read(t, dir, ca)))
	return config
}

// wantGateway requires that a certificate lets root log in to the JSON gateway, and reads no key by itself.
func wantGateway(t *testing.T, address string, config *tls.Config, password string) {
	t.Helper()
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
	defer client.CloseIdleConnections()
	var login struct{ Token string }
	post := func(path, body string) int {
		request, err := http.NewRequestWithContext(harness.Context(t), http.MethodPost, "https://"+address+"/v3/"+path, strings.NewReader(body))
		harness.Check(t, err)
		request.Header.Set("Authorization", login.Token)
		response, err := client.Do(request)
		harness.Check(t, err)
		defer response.Body.Close()
		harness.Check(t, json.NewDecoder(response.Body).Decode(&login))
		return response.StatusCode
	}
	if post("kv/range", `{"key": "YQ=="}`) == http.StatusOK {
		t.Error("the gateway serves a client that has not logged in")
	}
	post("auth/authenticate", fmt.Sprintf(`{"name": "root", "password": %q}`, password))
	if status := post("kv/range", `{"key": "YQ=="}`); status != http.StatusOK {
		t.Errorf("after a login the gateway says %d", status)
	}
}

// wantServed requires that a member presents the certificate that prod has for it, and returns that.
func (p *setupPage) wantServed(name string) *x509.Certificate {
	p.t.Helper()
	conn, err := tls.Dial("tcp", p.client[name], clientTLS(p.t, p.path("prod/clients/root"), "client-ca.crt", "client.crt", "client.key"))
	harness.Check(p.t, err)
	defer conn.Close()
	want, err := tls.LoadX509KeyPair(p.path("prod/members", name, "server.crt"), p.path("prod/members", name, "server.key"))
	harness.Check(p.t, err)
	if !conn.ConnectionState().PeerCertificates[0].Equal(want.Leaf) {
		p.t.Fatalf("%s presents another certificate than its file has", name)
	}
	return want.Leaf
}

// wantRefused presents a client's certificate, whichever authorities the member asks for.
func (p *setupPage) wantRefused(folder string) {
	config := clientTLS(p.t, p.path(folder), "../prod/ca/client-ca.crt", "client.crt", "client.key")
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &config.Certificates[0], nil }
	conn, err := tls.Dial("tcp", p.client["a"], config)
	harness.Check(p.t, err)
	defer conn.Close()
	harness.Check(p.t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	if _, err := conn.Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "unknown certificate authority") {
		p.t.Errorf("a certificate of the old authority gets %v", err)
	}
}

func TestTheSetupPage(t *testing.T) {
	t.Parallel()
	p, founders := readSetupPage(t), []string{"a", "b", "c"}
	p.run("quoin init prod a=")
	p.deliver(founders...)
	p.start(founders...)
	if status := p.asRoot("etcdctl auth status"); !strings.Contains(status, "true") {
		t.Fatalf("at first, auth status says %s", status)
	}
	p.wantNoFindings()
	p.asRoot(`etcdctl put greeting for-our-eyes-only; quoin get greeting --user root --password "$(cat prod/root-password)"; quoin keyring list --wait`)
	wantGateway(t, p.client["a"], clientTLS(t, p.path("prod/clients/gateway"), "client-ca.crt", "client.crt", "client.key"),
		strings.TrimSpace(read(t, p.dir, "prod/root-password")))
	if out := p.run("quoin init kube"); !strings.Contains(out, "--etcd-certfile=") {
		t.Errorf("for Kubernetes it printed %s", out)
	}

	p.run("quoin cert issue client")
	p.asRoot(`quoin user add app --no-password; quoin role add app; quoin role grant-permission app readwrite /app/ --prefix; quoin user grant-role app app`)
	p.shell("cp -r prod/clients/app \"app's copy\"; cd /; . \"$OLDPWD/app's copy/env\"; [[ $ETCDCTL_KEY = *copy* ]]; quoin put /app/a 1").Run(t).OK(t)
	if r := p.shell(". prod/clients/app/env; quoin get greeting").Run(t); !strings.Contains(r.Stderr, "permission denied") {
		t.Errorf("app read root's key: %v", r)
	}
	if r := p.shell(". prod/clients/patroni/env; quoin get greeting").Run(t); !strings.Contains(r.Stderr, "permission denied") {
		t.Errorf("a certificate with no user read a key: %v", r)
	}
	p.shell(`. prod/clients/patroni/env; quoin get greeting --user root --password "$(cat prod/root-password)"`).Run(t).OK(t)
	p.deliver("a")
	harness.Check(t, p.wantServed("a").VerifyHostname("quoin.example.com"))
	p.shell("cp prod/members/a/peer.crt prod/members/b/server.crt; ! quoin cert list prod/members/b").Run(t).OK(t)
	p.run("quoin cert issue member prod b")
	p.deliver("b")
	p.wantServed("b")
	p.run("quoin cert list")
	p.asRoot("etcdctl user passwd root --interactive=false <<<changed")

	// One member gets each change ahead of the others, and restarts, so that old files must work with new ones.
	for _, step := range []string{"quoin cert renew prod", "--authorities", "issue authority", "--new-keys", "quoin cert prune"} {
		p.run(step)
		p.deliver("b")
		p.wantServed("b")
		p.stop("b")
		p.start("b")
		p.deliver("a", "c")
		p.wantServed("a")
		p.asRoot("quoin put /step '" + strings.TrimLeft(step, "-") + "'")
	}
	p.wantRefused("app's copy")

	// d joins, and c comes back with an empty disk.
	p.run("--add")
	p.deliver("d")
	p.running["c"].Kill()
	harness.Check(t, os.RemoveAll(p.path("machines/c/data")))
	p.start("c", "d")
	harness.Eventually(t, "four voters", func(context.Context) error {
		if list := p.shell(". prod/clients/root/env; etcdctl member list").Run(t); strings.Count(list.Stdout, ", false\n") != 4 {
			return errors.New(list.String())
		}
		return nil
	})
	p.asRoot("quoin leave d")

	p.stop(founders...)
	p.shell("! grep -r for-our-eyes-only machines backups").Run(t).OK(t)
	for _, name := range founders {
		p.shell(p.block("quoin restore", name)).Run(t).OK(t)
	}
	p.start(founders...)
	if got := p.asRoot("quoin get greeting --user root:changed"); got != "for-our-eyes-only\n" {
		t.Errorf("after the restore it has %q", got)
	}
	p.wantNoFindings()
	for _, block := range p.blocks {
		if !p.ran[block] {
			t.Errorf("not run: %s", block)
		}
	}
}

func TestDoctorSaysWhenInitHadNoBackupLocation(t *testing.T) {
	t.Parallel()
	p := readSetupPage(t)
	p.shell(fmt.Sprintf("quoin init prod a=localhost:%d:%d", harness.FreePort(t), harness.FreePort(t))).Run(t).OK(t)
	p.deliver("a")
	p.start("a")
	if r := p.shell(p.block("quoin doctor", "")).Run(t); r.Code != 3 || !strings.Contains(r.Stdout, "[no-backup]") {
		t.Error(r)
	}
}

func TestTheSecurityPagesUsers(t *testing.T) {
	t.Parallel()
	p, address := readSetupPage(t), harness.FreeAddress(t)
	p.shell(fmt.Sprintf("exec quoin --data-dir data --listen-client-urls http://%[1]s --advertise-client-urls http://%[1]s --listen-peer-urls http://%s",
		address, harness.FreeAddress(t))).Start(t, "member").WaitLog("ready to serve client requests")
	run := func(script string) harness.Result {
		return p.shell("export ETCDCTL_ENDPOINTS=" + address + "\n" + script).Run(t)
	}
	for _, line := range regexp.MustCompile(`(?m)^quoin (user|role|auth) .*`).FindAllString(read(t, harness.Root(t), "docs/security.md"), -1) {
		run("export ETCDCTL_USER=root:secret; " + line + " <<<secret").OK(t)
	}
	run("quoin put /app/a 1 --user app:secret; quoin user get NAME --user root:secret").OK(t)
	for script, words := range map[string]string{"quoin put /other 1 --user app:secret": "permission denied", "quoin get /app/a": "--user"} {
		if r := run(script); r.Code == 0 || !strings.Contains(r.Stderr, words) {
			t.Errorf("%s: %v", script, r)
		}
	}
}
