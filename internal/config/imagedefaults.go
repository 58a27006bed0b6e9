package config

import (
	"net/netip"
	"slices"
	"strings"
)

// applyImageDefaults applies the --default- settings, which a container image or a package sets, and its user's settings override.
func (l *loader) applyImageDefaults() {
	if l.DataDir == "" && !exists(l.Name+".quoin") && !exists(l.Name+".etcd") {
		l.DataDir = l.defaultDataDir
	}
	// They are plaintext, which is not what someone who gives any sign of TLS, or a misspelt address, wants opened.
	secure := l.ClientTLS.CertFile != "" || l.ClientTLS.TrustedCAFile != "" || l.ClientTLS.Auto || slices.ContainsFunc(URLs(l.AdvertiseClientURLs), isTLS)
	if l.defaultClientURLs == nil || secure || slices.ContainsFunc(l.misspelt, func(name string) bool { return name == "listen-client-urls" || name == "cert-file" }) {
		return
	}
	if !l.given("listen-client-urls") {
		l.ListenClientURLs = l.defaultClientURLs
	}
	if l.AdvertiseClientURLs != nil {
		return
	}
	for _, u := range URLs(l.ListenClientURLs) {
		text := u.String()
		if ip, err := netip.ParseAddr(u.Host()); err == nil && ip.IsUnspecified() {
			text = strings.Replace(text, u.Address, "localhost"+u.Address[strings.LastIndexByte(u.Address, ':'):], 1)
		}
		l.AdvertiseClientURLs = append(l.AdvertiseClientURLs, text)
	}
}
