package setup

import (
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/net/tlsconf"
)

// MemberFolder returns where a member's files are.
func MemberFolder(dir, name string) string { return filepath.Join(dir, membersDir, name) }

// ClientFolder returns where a client's files are.
func ClientFolder(dir, name string) string { return filepath.Join(dir, clientsDir, name) }

// loopbackHosts let a client on the member's machine, or at the end of a tunnel, verify it.
var loopbackHosts = []string{"localhost", "127.0.0.1", "::1"}

// memberCertificates returns a member's TLS files. The one for clients cannot itself be a client's, or the member could
// act as a user of its name.
func (as authorities) memberCertificates(p *Plan, dir, name string, hosts []string, v Validity) (folder, error) {
	path, files := MemberFolder(dir, name), folder{}
	server := leaf(name, slices.Concat(hosts, loopbackHosts), x509.ExtKeyUsageServerAuth)
	if err := as.client.issue(p, path, files, serverPair, server, v); err != nil {
		return nil, err
	}
	return files, as.peer.issue(p, path, files, peerPair, leaf(name, hosts, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth), v)
}

func (a *authority) readOwn(path string) (*x509.Certificate, error) {
	f, err := readFile(path)
	if err == nil {
		err = f.checkReplaceable()
	}
	if err != nil {
		return nil, err
	}
	if !a.signed(f.Certificates[0]) {
		return nil, fmt.Errorf("%s is not signed by this directory's %s: move its folder away, and issue it again", path, a.name)
	}
	if err := tlsconf.CheckKey(f.Certificates[0], keyBeside(path)); err != nil {
		return nil, fmt.Errorf("%s needs its key beside it: %w; put that back, or move the folder away and issue it again", path, err)
	}
	return f.Certificates[0], nil
}

// A Client is a folder's name, and the user that its certificate names.
type Client struct {
	Name string
	// NoUser is for clients that log in with a password: the JSON gateway refuses a certificate that has a common name.
	NoUser bool
}

func (c Client) certificate() *x509.Certificate {
	cert := leaf(c.Name, nil, x509.ExtKeyUsageClientAuth)
	if c.NoUser {
		cert.Subject = pkix.Name{OrganizationalUnit: []string{c.Name}}
	}
	return cert
}

// IssueClient plans the folder of a client. One that is there must be as asked, and is renewed if it has expired.
func IssueClient(dir string, c Client, v Validity) (*Plan, error) {
	as, err := loadAuthorities(dir)
	if err != nil {
		return nil, err
	}
	p, path := new(Plan), ClientFolder(dir, c.Name)
	if free, err := vacant(path); err != nil {
		return nil, err
	} else if !free {
		path = filepath.Join(path, clientPair+certSuffix)
		switch cert, err := as.client.readOwn(path); {
		case err != nil:
			return nil, err
		case cert.Subject.CommonName != c.certificate().Subject.CommonName:
			return nil, fmt.Errorf("%s is for %s, so nothing was written: choose another name, or move that folder away",
				path, cmp.Or(cert.Subject.CommonName, "no user"))
		case v.Now.After(cert.NotAfter):
			return p, as.client.renew(p, path, cert, v)
		default:
			return p, v.checkLifetime(path, cert)
		}
	}
	members, err := readMembers(dir)
	if err != nil {
		return nil, err
	}
	files, err := as.clientFiles(p, dir, c, members, v)
	p.create(path, files)
	return p, err
}

// envText has ETCDCTL_ variables, so that etcdctl takes it too. POSIX has no way for a sourced file to find itself.
const envText = `# For quoin and etcdctl. Load it into a shell with a dot and this file's path.
# In bash this folder may move. For another shell, correct the next line.
quoin_folder=%s
[ -z "${BASH_SOURCE-}" ] || quoin_folder=$(CDPATH='' cd -- "$(dirname -- "$BASH_SOURCE")" && pwd)
export ETCDCTL_ENDPOINTS=%s
export ETCDCTL_CACERT="$quoin_folder/client-ca.crt"
export ETCDCTL_CERT="$quoin_folder/client.crt"
export ETCDCTL_KEY="$quoin_folder/client.key"
unset quoin_folder ETCDCTL_USER ETCDCTL_PASSWORD
`

func (as authorities) clientFiles(p *Plan, dir string, c Client, members []Member, v Validity) (folder, error) {
	path := ClientFolder(dir, c.Name)
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	files := folder{EnvFile: fmt.Appendf(nil, envText, config.ShellQuote(absolute), config.ShellQuote(Endpoints(members)))}
	return files, as.client.issue(p, path, files, clientPair, c.certificate(), v)
}

// Endpoints lists the members' client URLs.
func Endpoints(members []Member) string {
	var urls []string
	for _, m := range members {
		urls = append(urls, m.ClientURL())
	}
	return strings.Join(urls, ",")
}
