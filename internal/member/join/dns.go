package join

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

// lookupTimeout leaves time for a name server that does not answer, and for the next one.
const lookupTimeout = 6 * time.Second

// addresses returns the IP addresses behind a peer URL, or none if its host is no name.
func (s *Service) addresses(ctx context.Context, peerURL string) ([]string, error) {
	u, err := url.Parse(peerURL)
	if err != nil {
		return nil, err
	}
	if _, err := netip.ParseAddr(u.Hostname()); err == nil || strings.HasPrefix(u.Scheme, "unix") {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	ips, err := s.opts.Resolver.LookupHost(ctx, u.Hostname())
	if len(ips) > cluster.MaxMembers {
		return nil, fmt.Errorf("%s has more than %d addresses", u.Hostname(), cluster.MaxMembers)
	}
	return slices.Compact(slices.Sorted(slices.Values(ips))), err
}

// slots resolves --join. A name that does not resolve keeps its slot, which nobody can win.
func (s *Service) slots(ctx context.Context) (slots []slot, failures []string) {
	urls := slices.Compact(slices.Sorted(slices.Values(s.opts.Config.Join)))
	type lookup struct {
		ips []string
		err error
	}
	lookups := poll.All(ctx, lookupTimeout, urls, func(ctx context.Context, u string) (l lookup) {
		l.ips, l.err = s.addresses(ctx, u)
		return l
	})
	for i, l := range lookups {
		if l.err != nil {
			slots, failures = append(slots, slot{need: 1}), append(failures, fmt.Sprintf("%s: %v", urls[i], l.err))
		} else {
			slots = append(slots, slotAt(urls[i], l.ips))
		}
	}
	return slots, failures
}

func slotAt(peerURL string, ips []string) slot {
	if len(ips) == 0 {
		return slot{contacts: []contact{{url: peerURL}}, need: 1}
	}
	s := slot{need: len(ips)}
	for _, ip := range ips {
		s.contacts = append(s.contacts, contact{peerURL, ip})
	}
	// One IPv4 and one IPv6 address, as localhost has, are one machine, which may listen on either.
	if len(ips) == 2 && strings.Contains(ips[0], ":") != strings.Contains(ips[1], ":") {
		s.need = 1
	}
	return s
}

// sameAddress reports whether two peer URLs are equal, or differ only in hosts that have an address in common.
func (s *Service) sameAddress(ctx context.Context, a, b string) (bool, error) {
	ua, errA := url.Parse(a)
	ub, errB := url.Parse(b)
	if err := errors.Join(errA, errB); err != nil || config.CanonicalURL(a) == config.CanonicalURL(b) {
		return err == nil, err
	}
	if ua.Scheme != ub.Scheme || ua.Port() != ub.Port() || ua.Path != ub.Path {
		return false, nil
	}
	ipsA, errA := s.addresses(ctx, a)
	ipsB, errB := s.addresses(ctx, b)
	ipsA, ipsB = append(ipsA, canonicalHost(ua)), append(ipsB, canonicalHost(ub))
	return slices.ContainsFunc(ipsA, func(ip string) bool { return slices.Contains(ipsB, ip) }), errors.Join(errA, errB)
}

// canonicalHost spells an IP address as the resolver does.
func canonicalHost(u *url.URL) string {
	if ip, err := netip.ParseAddr(u.Hostname()); err == nil {
		return ip.Unmap().String()
	}
	return u.Hostname()
}

// ownURLs returns those of urls that lead to this server, and the errors of any that could not be compared.
func (s *Service) ownURLs(ctx context.Context, urls []string) (own []string, failures []string) {
	for _, u := range urls {
		for _, advertised := range s.opts.Config.AdvertisePeerURLs {
			same, err := s.sameAddress(ctx, u, advertised)
			if same {
				own = append(own, u)
				break
			}
			if err != nil {
				failures = append(failures, err.Error())
			}
		}
	}
	return own, failures
}

// lookupSRV returns the peer URLs in the records that etcd's --discovery-srv reads.
func (s *Service) lookupSRV(ctx context.Context) ([]string, error) {
	cfg := s.opts.Config
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var urls, names []string
	for _, kind := range []struct{ service, scheme string }{{"etcd-server-ssl", "https"}, {"etcd-server", "http"}} {
		service := kind.service
		if cfg.DiscoverySRVName != "" {
			service += "-" + cfg.DiscoverySRVName
		}
		name := "_" + service + "._tcp." + cfg.DiscoverySRV
		names = append(names, name)
		_, records, err := s.opts.Resolver.LookupSRV(ctx, service, "tcp", cfg.DiscoverySRV)
		// To go on after any other failure would found a cluster from half of the list.
		if dnsErr, ok := errors.AsType[*net.DNSError](err); err != nil && (!ok || !dnsErr.IsNotFound) {
			return nil, poll.WaitFor([]string{err.Error()}, "the SRV records of %s", name)
		}
		for _, r := range records {
			urls = append(urls, kind.scheme+"://"+net.JoinHostPort(strings.TrimSuffix(r.Target, "."), strconv.Itoa(int(r.Port))))
		}
	}
	if len(urls) == 0 {
		return nil, poll.WaitFor(nil, "SRV records under %s", strings.Join(names, " or "))
	}
	return slices.Compact(slices.Sorted(slices.Values(urls))), nil
}
