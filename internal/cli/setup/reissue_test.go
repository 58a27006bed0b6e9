package setup

import (
	"crypto/x509"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Each TLS file of b is in turn deleted, damaged, overwritten with another, and made a link to another.
func TestIssueMemberRepairsAnyFileAndTouchesNoOther(t *testing.T) {
	dir := initialized(t, today)
	b := MemberFolder(dir, "b")
	repair := func(hosts ...string) *Plan {
		plan, err := IssueMember(dir, "b", hosts, today)
		check(t, err)
		check(t, plan.Apply())
		return plan
	}
	repair("lb.example.com")
	own := []string{"server.crt", "server.key", "peer.crt", "peer.key", "client-ca.crt", "peer-ca.crt"}
	others := func() map[string]string {
		files := contents(t, dir)
		maps.DeleteFunc(files, func(path, _ string) bool {
			name, inside := strings.CutPrefix(path, "members/b/")
			name, _, _ = strings.Cut(name, ".old-")
			return inside && slices.Contains(own, name)
		})
		return files
	}
	before := others()
	for _, name := range own {
		path := filepath.Join(b, name)
		twin := strings.NewReplacer("server", "peer", "peer-", "client-", "peer", "server", "client-", "peer-").Replace(name)
		for damage, do := range map[string]func() error{
			"deleted": func() error { return nil },
			"damaged": func() error { return os.WriteFile(path, []byte("-----BEGIN"), 0o600) },
			"swapped": func() error { return os.WriteFile(path, []byte(contents(t, b)[twin]), 0o600) },
			"linked":  func() error { return os.Symlink("../a/"+twin, path) },
			"a's":     func() error { return os.WriteFile(path, []byte(before["members/a/"+name]), 0o600) },
		} {
			check(t, os.Remove(path))
			check(t, do())
			repair()
			for pair, ca := range map[string]string{serverPair: clientCA, peerPair: peerCA} {
				cert, bundle := certificate(t, b, pair), contents(t, b)[ca+certSuffix]
				if bundle != before["ca/"+ca+certSuffix] || !verifies(t, cert, bundle, x509.ExtKeyUsageServerAuth, today.Now) ||
					cert.VerifyHostname("db.example.com") != nil || cert.VerifyHostname("lb.example.com") != nil {
					t.Fatalf("with %s %s, %s is still wrong", name, damage, pair)
				}
			}
			if !repair().Empty() || !maps.Equal(before, others()) {
				t.Fatalf("with %s %s, a second run has work, or another file has changed", name, damage)
			}
		}
	}
}

func TestIssueMemberKeepsAPairFromAnotherAuthority(t *testing.T) {
	dir, foreign := initialized(t, today), contents(t, MemberFolder(initialized(t, today), "b"))
	b := MemberFolder(dir, "b")
	for _, name := range []string{"server.crt", "server.key"} {
		check(t, os.WriteFile(filepath.Join(b, name), []byte(foreign[name]), 0o600))
	}
	plan, err := IssueMember(dir, "b", nil, today)
	check(t, err)
	check(t, plan.Apply())
	if now := contents(t, b); now["server.key"] == foreign["server.key"] || !slices.Contains(slices.Collect(maps.Values(now)), foreign["server.key"]) {
		t.Errorf("the key is still in use, or is lost: %v", plan.Changes)
	}
}
