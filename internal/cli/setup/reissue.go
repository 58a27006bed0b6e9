package setup

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/net/tlsconf"
)

// A port is what a member's folder must hold for its clients, or for its peers.
type port struct {
	*authority
	// path is the certificate's, and like has its subject, names and usages.
	path string
	like *x509.Certificate
}

// portsOf returns both ports of the member whose folder is at path, but for one whose config file names other files.
func (as authorities) portsOf(path, name string) ([]port, error) {
	ports := []port{
		{as.client, filepath.Join(path, serverPair+certSuffix), leaf(name, loopbackHosts, x509.ExtKeyUsageServerAuth)},
		{as.peer, filepath.Join(path, peerPair+certSuffix), leaf(name, nil, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)},
	}
	cfg, err := configIn(path)
	if durable.Absent(err) {
		return ports, nil
	} else if err != nil {
		return nil, err
	}
	var used []port
	for i, side := range []struct {
		config.TLS
		urls []string
	}{{cfg.ClientTLS, cfg.AdvertiseClientURLs}, {cfg.PeerTLS, cfg.AdvertisePeerURLs}} {
		// The file may be a link that leads nowhere, or name the folder as the member's machine has it.
		if filepath.Base(side.CertFile) != filepath.Base(ports[i].path) {
			continue
		}
		for _, u := range config.URLs(side.urls) {
			if host, err := parseHost(u.Host()); err == nil {
				addHosts(ports[i].like, []string{host})
			}
		}
		used = append(used, ports[i])
	}
	return used, nil
}

// misfit says why a certificate is not the port's, whatever its dates, names and key.
func (p port) misfit(cert *x509.Certificate) error {
	switch {
	case !p.signed(cert):
		return fmt.Errorf("is not signed by %s", p.name)
	case cert.Subject.CommonName != p.like.Subject.CommonName:
		return fmt.Errorf("is that of %q", cert.Subject.CommonName)
	case cert.IsCA || slices.ContainsFunc(p.like.ExtKeyUsage, func(usage x509.ExtKeyUsage) bool { return !tlsconf.Allows(cert, usage) }):
		return errors.New("is for another use")
	}
	return nil
}

func hostsOf(cert *x509.Certificate) []string {
	hosts := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

// IssueMember plans good TLS files for a member, whatever its folder has now, and no change to any other file. The
// certificates name the hosts in its config file, these hosts, and those that they had.
func IssueMember(dir, name string, hosts []string, v Validity) (*Plan, error) {
	as, err := loadAuthorities(dir)
	if err != nil {
		return nil, err
	}
	p, path := new(Plan), MemberFolder(dir, name)
	noHost := fmt.Errorf("there is no %s to take the addresses from: check the name, or give the hosts after it", filepath.Join(path, ConfigFile))
	if free, err := vacant(path); err != nil {
		return nil, err
	} else if free && len(hosts) == 0 {
		return nil, noHost
	} else if free {
		files, err := as.memberCertificates(p, dir, name, hosts, v)
		p.create(path, files)
		return p, err
	}
	ports, err := as.portsOf(path, name)
	if err != nil {
		return nil, err
	} else if len(ports) == 0 {
		return nil, fmt.Errorf("%s names neither server.crt nor peer.crt, so its certificates are not Quoin's to issue", filepath.Join(path, ConfigFile))
	}
	// Names that were added earlier are in whichever certificate is still the member's own.
	var earlier []string
	for _, port := range ports {
		if f, err := readFile(port.path); err == nil && as.signed(f.Certificates[0]) && f.Certificates[0].Subject.CommonName == name {
			earlier = append(earlier, slices.DeleteFunc(hostsOf(f.Certificates[0]), func(h string) bool { return slices.Contains(loopbackHosts, h) })...)
		}
	}
	for _, port := range ports {
		addHosts(port.like, hosts)
		f, err := readFile(port.path)
		if err == nil && port.misfit(f.Certificates[0]) == nil && tlsconf.CheckKey(f.Certificates[0], keyBeside(port.path)) == nil {
			err = port.refresh(p, f, v)
		} else if addHosts(port.like, earlier); len(hostsOf(port.like)) == 0 {
			err = noHost
		} else {
			err = port.reissue(p, err == nil && !f.holdsKey && as.signed(f.Certificates[0]), v)
		}
		if err == nil {
			err = port.trust(p, as)
		}
		if err != nil {
			return nil, err
		}
	}
	return p, nil
}

// refresh signs the port's own certificate again, if it lacks a name or its dates are wrong.
func (p port) refresh(plan *Plan, f File, v Validity) error {
	cert := f.Certificates[0]
	if !addHosts(cert, hostsOf(p.like)) && !v.differs(cert) && !v.Now.After(cert.NotAfter) && !v.Now.Before(cert.NotBefore) {
		return nil
	}
	if err := f.checkReplaceable(); err != nil {
		return err
	}
	return p.renew(plan, p.path, cert, v)
}

// reissue makes a new key too, as the one that is there may be another's. A pair that is not ours cannot be made again, so it is kept.
func (p port) reissue(plan *Plan, ours bool, v Validity) error {
	key, keyFile, err := newKey()
	if err != nil {
		return err
	}
	p.like.PublicKey = key.Public()
	cert, err := p.sign(p.like, v)
	if err != nil {
		return err
	}
	keyPath, action := keyBeside(p.path), Replaced
	if _, err := os.Lstat(keyPath); errors.Is(err, fs.ErrNotExist) {
		action = Issued
	}
	if !ours {
		if err := errors.Join(plan.keep(p.path), plan.keep(keyPath)); err != nil {
			return err
		}
	}
	plan.put(keyPath, keyFile)
	plan.put(p.path, encode(cert))
	plan.note(p.path, Issued, cert.NotAfter)
	plan.note(keyPath, action, cert.NotAfter)
	return nil
}

// trust has the folder hold the port's authority. Others stay beside it, but not in its place.
func (p port) trust(plan *Plan, as authorities) error {
	path := filepath.Join(filepath.Dir(p.path), p.name+certSuffix)
	f, err := readFile(path)
	if err == nil && len(without(f.Certificates, p.trusted...)) < len(f.Certificates) {
		if f.checkReplaceable() == nil {
			p.updateCopies(plan, []File{f}, p.trusted)
		}
		return nil
	}
	if err != nil || f.holdsKey || slices.ContainsFunc(f.Certificates, func(c *x509.Certificate) bool { return !as.signed(c) }) {
		if err := plan.keep(path); err != nil {
			return err
		}
	}
	plan.put(path, encode(p.trusted...))
	plan.note(path, Updated, p.cert.NotAfter)
	return nil
}

// checkRenewable fails for a certificate that would be of no use with new dates either.
func (as authorities) checkRenewable(dir string, f File, newKey bool) error {
	folder, cert := filepath.Dir(f.Path), f.Certificates[0]
	var flaw error
	if !newKey && f.KeyState() == KeyMismatch {
		flaw = errors.New("does not match the key beside it")
	}
	remedy := "`quoin cert renew --new-keys` gives it a new one"
	if cfg, err := configIn(folder); err == nil {
		name := cfg.Name
		if filepath.Dir(resolve(folder)) == resolve(filepath.Join(dir, membersDir)) {
			name = filepath.Base(resolve(folder))
		}
		ports, _ := as.portsOf(folder, name) // it fails only as configIn does
		if i := slices.IndexFunc(ports, func(p port) bool { return p.path == filepath.Clean(f.Path) }); i >= 0 {
			flaw = cmp.Or(ports[i].misfit(cert), flaw)
			remedy = fmt.Sprintf("run `quoin cert issue member %s %s`", config.ShellQuote(dir), config.ShellQuote(name))
		}
	}
	if flaw != nil {
		return fmt.Errorf("%s %w, so it was not renewed: %s", f.Path, flaw, remedy)
	}
	return nil
}
