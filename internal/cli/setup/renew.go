package setup

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A Renewal says which certificates to sign again.
type Renewal struct {
	Validity
	// Paths are files and folders, in the directory or copied from it. With none it is the whole directory.
	Paths []string
	// Within, unless it is zero, passes over the certificates that last longer than this.
	Within time.Duration
	// Authorities renews those first.
	Authorities bool
	// NewKeys replaces the key beside each certificate, except the authorities'.
	NewKeys bool
}

// Renew plans new dates for certificates, from the directory's present authorities. It returns the files that these
// did not sign, which stay as they are.
func Renew(dir string, r Renewal) (_ *Plan, foreign []string, _ error) {
	as, files, err := survey(dir, r.Paths)
	if err != nil {
		return nil, nil, err
	}
	p := new(Plan)
	due := func(c *x509.Certificate) bool { return r.Within == 0 || c.NotAfter.Sub(r.Now) <= r.Within }
	for _, a := range as.both() {
		if r.Authorities && due(a.cert) {
			if err := a.signItself(a.cert, r.Now); err != nil {
				return nil, nil, err
			}
			a.write(p, dir, Renewed)
		}
		a.updateCopies(p, files, a.trusted)
	}
	own := 0
	for _, f := range files {
		cert := f.Certificates[0]
		i := slices.IndexFunc(as.both(), func(a *authority) bool { return slices.ContainsFunc(f.Certificates, a.signed) })
		if i < 0 || !cert.IsCA && !as.both()[i].signed(cert) {
			foreign = append(foreign, f.Path)
			continue
		}
		if own++; cert.IsCA {
			continue
		}
		if err := as.checkRenewable(dir, f, r.NewKeys && due(cert)); err != nil {
			p.Skipped = append(p.Skipped, err)
			continue
		} else if !due(cert) {
			continue
		}
		renew := as.both()[i].renew
		if r.NewKeys {
			renew = as.both()[i].rekey
		}
		if err := renew(p, f.Path, cert, r.Validity); err != nil {
			return nil, nil, err
		}
	}
	if own == 0 && len(foreign) > 0 {
		return nil, nil, fmt.Errorf("the authorities in %s have not signed %s: is it another cluster's?", dir, foreign[0])
	}
	return p, foreign, nil
}

// survey returns the authorities, and the certificate files under paths but for their own.
func survey(dir string, paths []string) (authorities, []File, error) {
	as, err := loadAuthorities(dir)
	if err != nil {
		return as, nil, err
	}
	if len(paths) == 0 {
		paths = []string{dir}
	}
	files, err := Find(paths)
	for _, f := range files {
		if slices.ContainsFunc(f.Certificates, as.client.signed) || slices.ContainsFunc(f.Certificates, as.peer.signed) {
			err = cmp.Or(err, f.checkReplaceable())
		}
	}
	own := []string{resolve(as.client.path(dir) + certSuffix), resolve(as.peer.path(dir) + certSuffix)}
	return as, slices.DeleteFunc(files, func(f File) bool { return slices.Contains(own, resolve(f.Path)) }), err
}

func (a *authority) path(dir string) string { return filepath.Join(dir, authoritiesDir, a.name) }

func (a *authority) write(p *Plan, dir string, action Action) {
	p.replace(a.path(dir)+certSuffix, encode(a.trusted...))
	p.note(a.path(dir)+certSuffix, action, a.cert.NotAfter)
}

func (a *authority) renew(p *Plan, path string, old *x509.Certificate, v Validity) error {
	cert, err := a.sign(old, v)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	p.replace(path, encode(cert))
	p.note(path, Renewed, cert.NotAfter)
	return nil
}

func keyBeside(path string) string { return strings.TrimSuffix(path, filepath.Ext(path)) + keySuffix }

// rekey is renew with a new key. A member that reads the two files in between keeps the last pair that matched.
func (a *authority) rekey(p *Plan, path string, cert *x509.Certificate, v Validity) error {
	keyPath := keyBeside(path)
	if _, err := os.Stat(keyPath); err != nil {
		return fmt.Errorf("the key of %s must be beside it: %w", path, err)
	}
	key, keyFile, err := newKey()
	if err != nil {
		return err
	}
	cert.PublicKey, cert.SubjectKeyId = key.Public(), nil
	p.replace(keyPath, keyFile)
	if err := a.renew(p, path, cert, v); err != nil {
		return err
	}
	p.note(keyPath, Replaced, p.Changes[len(p.Changes)-1].NotAfter)
	return nil
}

// updateCopies has each file that holds one of known hold a.trusted in its place. Others' authorities stay in it.
func (a *authority) updateCopies(p *Plan, files []File, known []*x509.Certificate) {
	for i, f := range files {
		others := without(f.Certificates, known...)
		wanted := slices.Concat(a.trusted, others)
		missing := func(c *x509.Certificate) bool { return !slices.ContainsFunc(f.Certificates, c.Equal) }
		isCopy := f.Certificates[0].IsCA && len(others) < len(f.Certificates)
		if isCopy && (len(wanted) != len(f.Certificates) || slices.ContainsFunc(wanted, missing)) {
			files[i].Certificates = wanted // one file may have both authorities
			p.replace(f.Path, encode(wanted...))
			p.note(f.Path, Updated, a.cert.NotAfter)
		}
	}
}

// IssueAuthorities plans new authorities, which sign from then on. The old ones stay trusted until Prune.
func IssueAuthorities(dir string, now time.Time) (*Plan, error) {
	as, files, err := survey(dir, nil)
	if err != nil {
		return nil, err
	}
	p := new(Plan)
	for _, old := range as.both() {
		a, keyFile, err := newAuthority(old.name, now)
		if err != nil {
			return nil, err
		}
		a.trusted = append(a.trusted, old.trusted...)
		a.write(p, dir, Issued)
		a.updateCopies(p, files, a.trusted)
		p.replace(a.path(dir)+keySuffix, keyFile) // last, so that it signs nothing before it is trusted
		p.note(a.path(dir)+keySuffix, Replaced, a.cert.NotAfter)
	}
	return p, nil
}

// Prune plans the end of trust in the authorities that have been replaced, in the directory and under paths.
func Prune(dir string, paths []string) (*Plan, error) {
	as, files, err := survey(dir, append([]string{dir}, paths...))
	if err != nil {
		return nil, err
	}
	p := new(Plan)
	for _, a := range as.both() {
		for _, f := range files {
			if cert := f.Certificates[0]; !cert.IsCA && a.signed(cert) && cert.CheckSignatureFrom(a.cert) != nil {
				return nil, fmt.Errorf("%s is still signed by an old authority: run `quoin cert renew` first, or delete it", f.Path)
			}
		}
		if known := a.trusted; len(known) > 1 {
			a.trusted = []*x509.Certificate{a.cert}
			a.updateCopies(p, files, known)
			a.write(p, dir, Updated) // last, since it tells which are the old ones
		}
	}
	return p, nil
}
