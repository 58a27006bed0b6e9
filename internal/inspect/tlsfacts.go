package inspect

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

func (s *Service) tlsFacts() *inspectpb.TLSFacts {
	f := &inspectpb.TLSFacts{SetupDirectory: valid(setupDirectory(s.opts.Config))}
	for _, failure := range s.opts.TLS.ReloadFailures() {
		f.ReloadFailures = append(f.ReloadFailures, valid(failure))
	}
	if flaw := s.opts.TLS.ClientFlaw(directHosts(s.opts.Config)); flaw != nil {
		f.ClientFlaw = valid(flaw.Error())
	}
	f.SignedForClients, f.SignedForPeers = s.opts.TLS.ClientSigners()
	return f
}

// directHosts returns the hosts of the advertised client URLs that the member itself listens on. Any other may be a
// proxy's, with a certificate of its own.
func directHosts(cfg config.Config) (hosts []string) {
	listening := config.URLs(cfg.ListenClientURLs)
	for _, u := range config.URLs(cfg.AdvertiseClientURLs) {
		same := func(own config.URL) bool { return own.TLS && own.CanonicalAddress() == u.CanonicalAddress() }
		if u.TLS && u.Host() != "" && u.Host() != "0.0.0.0" && u.Host() != "::" && slices.ContainsFunc(listening, same) {
			hosts = append(hosts, u.Host())
		}
	}
	return hosts
}

// setupDirectory returns the directory of `quoin init`, if the member runs from its folder there.
func setupDirectory(cfg config.Config) string {
	file, err := filepath.Abs(cfg.PeerTLS.CertFile)
	dir := filepath.Dir(filepath.Dir(filepath.Dir(file)))
	if err != nil || filepath.Dir(file) != filepath.Join(dir, "members", cfg.Name) {
		return ""
	}
	if _, err := os.Stat(filepath.Join(dir, "ca")); err != nil {
		return ""
	}
	return dir
}
