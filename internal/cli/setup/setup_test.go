package setup

import (
	"crypto/tls"
	"crypto/x509"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

var today = Validity{Now: time.Now()}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("want an error with %q, and got %v", words, err)
	}
}

func clusterOf(t *testing.T, members string) Cluster {
	parsed, err := ParseMembers([]string{members})
	check(t, err)
	return Cluster{Members: parsed}
}

func initialized(t *testing.T, v Validity) string {
	dir := filepath.Join(t.TempDir(), "prod")
	plan, _, err := Init(dir, clusterOf(t, "a=10.0.0.1 b=db.example.com"), v)
	check(t, err)
	check(t, plan.Apply())
	return dir
}

func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			content, err := os.ReadFile(filepath.Join(dir, path))
			files[path] = string(content)
			return err
		}
		return err
	}))
	return files
}

func certificate(t *testing.T, dir, pair string) *x509.Certificate {
	t.Helper()
	loaded, err := tls.LoadX509KeyPair(filepath.Join(dir, pair+certSuffix), filepath.Join(dir, pair+keySuffix))
	check(t, err)
	return loaded.Leaf
}

func verifies(t *testing.T, cert *x509.Certificate, bundle string, usage x509.ExtKeyUsage, at time.Time) bool {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(bundle)) {
		t.Fatal("the bundle is empty")
	}
	_, err := cert.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{usage}, CurrentTime: at})
	return err == nil
}

func renew(t *testing.T, dir string, r Renewal) *Plan {
	t.Helper()
	plan, _, err := Renew(dir, r)
	check(t, err)
	check(t, plan.Apply())
	return plan
}

func TestAMemberHasNoSecretButItsOwn(t *testing.T) {
	dir := initialized(t, today)
	files := contents(t, dir)
	for path, content := range files {
		info, err := os.Stat(filepath.Join(dir, path))
		if check(t, err); info.Mode() != 0o600 && !strings.HasPrefix(content, "-----BEGIN CERTIFICATE") {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		for _, secret := range []string{"ca/client-ca.key", "ca/peer-ca.key", "clients/root/client.key", PasswordFile} {
			if path != secret && strings.Contains(content, strings.TrimSpace(files[secret])) {
				t.Errorf("%s holds %s", path, secret)
			}
		}
	}
	for _, pair := range []string{"members/a/server", "members/a/peer"} {
		if verifies(t, certificate(t, dir, pair), files["members/b/client-ca.crt"], x509.ExtKeyUsageClientAuth, today.Now) {
			t.Errorf("%s passes for a client's", pair)
		}
	}
	if verifies(t, certificate(t, dir, "clients/root/client"), files["members/b/peer-ca.crt"], x509.ExtKeyUsageAny, today.Now) {
		t.Error("a client's certificate passes for a peer's")
	}
}

func TestInitOverwritesNothing(t *testing.T) {
	dir := initialized(t, today)
	plan, _, err := Init(dir, clusterOf(t, "b=DB.example.com:2379 a=10.0.0.1"), today)
	if check(t, err); !plan.Empty() {
		t.Error("it would write again")
	}
	same := clusterOf(t, "a=10.0.0.1").Members
	for words, c := range map[string]Cluster{
		"give --add":         clusterOf(t, "c=10.0.0.3"),
		"has a at":           clusterOf(t, "a=10.0.0.9"),
		"has b at":           clusterOf(t, "b=db.example.com:3000"),
		"another backup-url": {Members: same, BackupURL: "s3://backups"},
		"the data-dir data":  {Members: same, DataDir: "/var/lib/quoin"},
		"--kubernetes":       {Members: same, Kubernetes: true},
		"the member b too":   {Members: same},
	} {
		_, _, err := Init(dir, c, today)
		wantError(t, err, words)
	}
	_, _, err = Init(filepath.Dir(dir), Cluster{Members: same}, today)
	wantError(t, err, "is not empty")

	// Of two that were planned side by side, the second must fail.
	dir = t.TempDir()
	first, _, _ := Init(dir, Cluster{Members: same}, today)
	second, _, _ := Init(dir, Cluster{Members: same}, today)
	check(t, first.Apply())
	before := contents(t, filepath.Dir(dir))
	if wantError(t, second.Apply(), "nothing was written"); !maps.Equal(before, contents(t, filepath.Dir(dir))) {
		t.Error("the second has left files")
	}
}

func TestAFolderAppearsWholeOrNotAtAll(t *testing.T) {
	parent := t.TempDir()
	dir := filepath.Join(parent, "prod")
	check(t, os.MkdirAll(filepath.Join(stagingPath(dir), "ca"), 0o700)) // as a killed run leaves it
	if createFolder(dir, folder{"ca/key": nil, "ca/" + strings.Repeat("n", 300): nil}) == nil {
		t.Fatal("the name was not too long")
	}
	if entries, _ := os.ReadDir(parent); len(entries) > 0 {
		t.Errorf("left: %v", entries)
	}
}

func TestWhatInitRefuses(t *testing.T) {
	trial := clusterOf(t, "a=localhost b=localhost").Members
	for words, c := range map[string]Cluster{
		"cannot both keep their data": {Members: trial, DataDir: "/var/lib/quoin"},
		"expand the ~":                {Members: trial, DataDir: "~/data"},
		"must start with s3://":       {Members: trial, BackupURL: "gs://backups"},
		"unknown setting":             {Members: trial, BackupURL: "s3://backups?regoin=x"},
		"neither a directory's path":  {Members: trial, BackupURL: "s3:/backups"},
	} {
		_, _, err := Init(t.TempDir(), c, today)
		wantError(t, err, words)
	}
	_, _, err := Init(t.TempDir(), Cluster{Members: trial}, Validity{today.Now, 4000 * Day})
	wantError(t, err, "before the certificate would")
}

func TestAnAddedMemberTakesTheSettingsAsTheyAreNow(t *testing.T) {
	dir := initialized(t, today)
	edited := "\ufeff" + strings.ReplaceAll(contents(t, dir)["members/a/quoin.yaml"]+"backup-url: /mnt/later\nauth-token: jwt,priv-key=keys/jwt\n", "\n", "\r\n")
	check(t, createFolder(filepath.Join(dir, "members/a/keys"), folder{"jwt": []byte("signs")}))
	check(t, os.WriteFile(filepath.Join(dir, "members/a/quoin.yaml"), []byte(edited), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "members/a/encryption-key"), []byte("rotated"), 0o600))
	before := contents(t, dir)
	for _, writes := range []bool{true, false} {
		plan, _, err := Add(dir, clusterOf(t, "007=10.0.0.1"), today)
		check(t, err)
		if check(t, plan.Apply()); plan.Empty() == writes {
			t.Errorf("want it to write: %v", writes)
		}
	}
	cfg, err := readConfig(dir, "007")
	check(t, err)
	if cfg.Name != "007" || cfg.BackupURL != "/mnt/later" || cfg.BootstrapExpect != 0 || len(cfg.Join) != 2 ||
		cfg.ListenPeerURLs[0] != "https://10.0.0.1:2390" || cfg.DataDir != filepath.Join(dir, "members/007/data") {
		t.Errorf("%+v", cfg)
	}
	after := contents(t, dir)
	if after["members/007/encryption-key"] != "rotated" || after["members/007/keys/jwt"] != "signs" {
		t.Error("it has an old key, or lacks one")
	}
	if maps.DeleteFunc(after, func(path, _ string) bool { return strings.Contains(path, "007") }); !maps.Equal(before, after) {
		t.Error("other files have changed")
	}
}

func TestRenewKeepsAllButTheDates(t *testing.T) {
	dir := initialized(t, Validity{today.Now.Add(-100 * Day), 90 * Day})
	other := initialized(t, today)
	check(t, os.CopyFS(filepath.Join(dir, "other"), os.DirFS(MemberFolder(other, "a"))))
	check(t, os.Chmod(filepath.Join(dir, "members/b/peer.crt"), 0o640))
	pairs, before := []string{"members/a/server", "members/b/peer", "clients/root/client"}, contents(t, dir)
	var old []*x509.Certificate
	for _, pair := range pairs {
		old = append(old, certificate(t, dir, pair))
	}
	renew(t, dir, Renewal{Validity: today, Within: 30 * Day})
	for i, pair := range pairs {
		kept := func(c *x509.Certificate) []string {
			var all []string
			for _, e := range c.Extensions {
				all = append(all, e.Id.String()+string(e.Value))
			}
			return append(all, string(c.RawSubject), string(c.RawIssuer), string(c.RawSubjectPublicKeyInfo))
		}
		if c := certificate(t, dir, pair); !reflect.DeepEqual(kept(c), kept(old[i])) || c.NotAfter.Sub(today.Now).Round(Day) != 90*Day {
			t.Errorf("%s is now for %v, %v and %v, until %v", pair, c.Subject, c.DNSNames, c.ExtKeyUsage, c.NotAfter)
		}
	}
	for path, content := range contents(t, dir) {
		isLeaf := slices.Contains([]string{"server.crt", "peer.crt", "client.crt"}, filepath.Base(path)) && !strings.HasPrefix(path, "other")
		if (content != before[path]) != isLeaf {
			t.Errorf("%s has changed: %v", path, !isLeaf)
		}
	}
	if info, _ := os.Stat(filepath.Join(dir, "members/b/peer.crt")); info.Mode() != 0o640 {
		t.Errorf("the mode is now %v", info.Mode())
	}
	if !renew(t, dir, Renewal{Validity: today, Within: 30 * Day}).Empty() {
		t.Error("it has renewed what was not due")
	}
	_, _, err := Renew(dir, Renewal{Validity: today, Paths: []string{other}})
	wantError(t, err, "another cluster's")

	both := filepath.Join(dir, "both.pem")
	check(t, os.WriteFile(both, []byte(before["members/a/peer.crt"]+before["members/a/peer.key"]), 0o600))
	_, _, err = Renew(dir, Renewal{Validity: today})
	wantError(t, err, "holds a private key too")
}

func TestRenewedAuthoritiesWorkWithOldFiles(t *testing.T) {
	dir := initialized(t, Validity{today.Now.Add(-3500 * Day), 3600 * Day})
	old, before := certificate(t, dir, "members/a/peer"), contents(t, dir)
	year := Renewal{Validity: Validity{today.Now, DefaultLifetime}}
	_, _, err := Renew(dir, year)
	wantError(t, err, "--authorities")
	year.Authorities = true
	renew(t, dir, year)
	renewed, after := certificate(t, dir, "members/a/peer"), contents(t, dir)
	const bundle, usage = "members/b/peer-ca.crt", x509.ExtKeyUsageClientAuth
	if !verifies(t, old, after[bundle], usage, today.Now) || !verifies(t, renewed, before[bundle], usage, today.Now) ||
		!verifies(t, renewed, after[bundle], usage, today.Now.Add(300*Day)) {
		t.Error("old and new files do not work together")
	}
}

func TestReplacingTheAuthoritiesMayBeInterruptedAnywhere(t *testing.T) {
	dir := initialized(t, today)
	const bundle, usage = "members/b/peer-ca.crt", x509.ExtKeyUsageClientAuth
	old, foreign := certificate(t, dir, "members/a/peer"), contents(t, initialized(t, today))[bundle]
	check(t, os.WriteFile(filepath.Join(dir, bundle), []byte(foreign+contents(t, dir)[bundle]), 0o644))
	// Each is run for one more of its steps at a time, until it gets to its end.
	run := func(prepare func() (*Plan, error)) {
		for steps, done := 1, false; !done; steps++ {
			plan, err := prepare()
			check(t, err)
			done, plan.steps = steps >= len(plan.steps), plan.steps[:min(steps, len(plan.steps))]
			check(t, plan.Apply())
			peer, err := readFile(filepath.Join(dir, "members/a/peer.crt"))
			if check(t, err); !verifies(t, peer.Certificates[0], contents(t, dir)[bundle], usage, today.Now) {
				t.Fatalf("after %d steps b does not trust a", steps)
			}
		}
	}
	run(func() (*Plan, error) { return IssueAuthorities(dir, today.Now) })
	_, err := Prune(dir, nil)
	wantError(t, err, "still signed by an old authority")
	run(func() (*Plan, error) {
		plan, _, err := Renew(dir, Renewal{Validity: today, NewKeys: true})
		return plan, err
	})
	run(func() (*Plan, error) { return Prune(dir, nil) })
	left := contents(t, dir)[bundle]
	if verifies(t, old, left, usage, today.Now) || !strings.Contains(left, foreign) || strings.Count(left, "BEGIN") != 2 {
		t.Errorf("b trusts %s", left)
	}
	if reflect.DeepEqual(certificate(t, dir, "members/a/peer").PublicKey, old.PublicKey) {
		t.Error("a has its old key")
	}
}

func TestAPlanListsEveryKeyAndCertificateThatItWrites(t *testing.T) {
	dir := initialized(t, today)
	for name, prepare := range map[string]func() (*Plan, error){
		"client":      func() (*Plan, error) { return IssueClient(dir, Client{Name: "app"}, today) },
		"member":      func() (*Plan, error) { return IssueMember(dir, "c", []string{"c.example.com"}, today) },
		"authorities": func() (*Plan, error) { return IssueAuthorities(dir, today.Now) },
		"new keys": func() (*Plan, error) {
			plan, _, err := Renew(dir, Renewal{Validity: today, NewKeys: true})
			return plan, err
		},
	} {
		before := contents(t, dir)
		plan, err := prepare()
		check(t, err)
		check(t, plan.Apply())
		for path, content := range contents(t, dir) {
			listed := slices.ContainsFunc(plan.Changes, func(c Change) bool { return c.Path == filepath.Join(dir, path) })
			if listed != (content != before[path]) && filepath.Base(path) != EnvFile {
				t.Errorf("%s: %s is listed: %v", name, path, listed)
			}
		}
	}
}
