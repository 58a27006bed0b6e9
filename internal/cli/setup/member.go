package setup

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	usualClientPort, usualPeerPort = 2379, 2380
	// portStep separates the members that share a host.
	portStep = 10
)

// A Member is a name and the addresses at which others reach it.
type Member struct {
	Name string
	// Host is a DNS name in lower case, or an IP address in its shortest form.
	Host string
	// The ports are zero until they are given or chosen.
	ClientPort, PeerPort int
}

// ClientURL is where clients reach the member.
func (m Member) ClientURL() string { return httpsURL(m.Host, m.ClientPort) }

// PeerURL is where the other members do.
func (m Member) PeerURL() string { return httpsURL(m.Host, m.PeerPort) }

func httpsURL(host string, port int) string {
	return "https://" + net.JoinHostPort(host, strconv.Itoa(port))
}

// listenHost is every address for a DNS name, which may lead to another one tomorrow.
func (m Member) listenHost() string {
	if _, err := netip.ParseAddr(m.Host); err == nil || m.Host == "localhost" {
		return m.Host
	}
	return "0.0.0.0"
}

func (m Member) loopback() bool {
	ip, err := netip.ParseAddr(m.Host)
	return m.Host == "localhost" || err == nil && ip.IsLoopback()
}

func (m Member) sameMachine(other Member) bool {
	return m.Host == other.Host || m.loopback() && other.loopback()
}

func (m Member) sharesPort(other Member) bool {
	theirs := []int{other.ClientPort, other.PeerPort}
	sameSocket := m.Host == other.Host || m.sameMachine(other) && (m.Host == "localhost" || other.Host == "localhost")
	return sameSocket && (slices.Contains(theirs, m.ClientPort) || slices.Contains(theirs, m.PeerPort))
}

var (
	// A name is also a folder's, and a certificate's common name, which has at most 64 bytes.
	namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$`)
	// No top-level domain is a number, so that is a mistyped IP address.
	hostPattern    = regexp.MustCompile(`^([a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9])?\.)*([a-z0-9][a-z0-9_-]{0,61})?[a-z][a-z0-9_-]{0,61}$`)
	addressPattern = regexp.MustCompile(`^(\[[^\]]*\]|[^:]*)(?::(\d+))?(?::(\d+))?$`)
	spacedEquals   = regexp.MustCompile(`\s*=\s*`)
)

// CheckName returns why a member or a client cannot have this name.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%q cannot be a name: use up to 64 letters, digits and . _ @ -, and begin with a letter or a digit", name)
	}
	return nil
}

// splitList takes items apart at commas and white space, as they come from a file or a pasted line.
func splitList(args []string) []string {
	return strings.FieldsFunc(strings.Join(args, " "), func(r rune) bool { return r == ',' || r == '\ufeff' || unicode.IsSpace(r) })
}

// ParseMembers reads items of the form [NAME=]HOST[:CLIENT-PORT[:PEER-PORT]].
func ParseMembers(args []string) ([]Member, error) {
	var members []Member
	for _, item := range splitList([]string{spacedEquals.ReplaceAllString(strings.Join(args, " "), "=")}) {
		m, err := parseMember(item)
		if err != nil {
			return nil, fmt.Errorf("member %q: %w", item, err)
		}
		// Some file systems take two names that differ in case for one folder.
		if slices.ContainsFunc(members, func(other Member) bool { return strings.EqualFold(other.Name, m.Name) }) {
			return nil, fmt.Errorf("two members are named %q: give each its own, as in NAME=%s", m.Name, m.Host)
		}
		members = append(members, m)
	}
	if len(members) == 0 {
		return nil, errors.New("name the members, as in a=10.0.0.1 b=10.0.0.2 c=10.0.0.3")
	}
	return members, nil
}

func parseMember(item string) (Member, error) {
	name, address, named := strings.Cut(item, "=")
	if !named {
		address = item
	}
	m, err := parseAddress(address)
	if err != nil {
		return m, err
	}
	if m.Name = name; !named {
		m.Name = strings.Trim(strings.ReplaceAll(m.Host, ":", "-"), "-")
	}
	return m, CheckName(m.Name)
}

func parseAddress(address string) (m Member, err error) {
	if scheme, rest, isURL := strings.Cut(address, "://"); isURL && strings.EqualFold(scheme, "https") {
		address = strings.TrimSuffix(rest, "/")
	} else if isURL {
		return m, errors.New("members use TLS, so leave the scheme out, or write https://")
	}
	parts := addressPattern.FindStringSubmatch(address)
	if ip, err := netip.ParseAddr(address); err == nil {
		if last := address[strings.LastIndex(address, ":")+1:]; ip.Is6() && (last == "2379" || last == "2380") {
			return m, errors.New("it may end in a port: write an IPv6 address in brackets, as in [fd00::1]:2379")
		}
		parts = []string{address, address, "", ""}
	}
	if parts == nil {
		return m, errors.New("an address is HOST, HOST:CLIENT-PORT or HOST:CLIENT-PORT:PEER-PORT, with an IPv6 address in brackets")
	}
	if m.Host, err = parseHost(parts[1]); err != nil || parts[2] == "" {
		return m, err
	}
	m.ClientPort, _ = strconv.Atoi(parts[2]) // one that is too long is out of range
	if m.PeerPort = m.ClientPort + 1; parts[3] != "" {
		m.PeerPort, _ = strconv.Atoi(parts[3])
	} else if m.ClientPort == usualPeerPort {
		return m, errors.New("a lone port is the one for clients, and 2380 is usually the one for peers: leave it out, or give CLIENT-PORT:PEER-PORT")
	}
	if min(m.ClientPort, m.PeerPort) < 1 || max(m.ClientPort, m.PeerPort) > 65535 || m.ClientPort == m.PeerPort {
		return m, errors.New("clients and peers need two different ports, from 1 to 65535")
	}
	return m, nil
}

func parseHost(text string) (string, error) {
	ip, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
	switch host := strings.ToLower(strings.TrimSuffix(text, ".")); {
	case err == nil && (ip.Unmap().IsUnspecified() || ip.IsMulticast() || ip.Zone() != ""):
		return "", fmt.Errorf("others cannot reach a machine at %s: give its own address or DNS name", text)
	case err == nil:
		return ip.Unmap().String(), nil
	case len(host) <= 253 && hostPattern.MatchString(host):
		return host, nil
	}
	return "", fmt.Errorf("%q is neither an IP address nor a DNS name in ASCII", text)
}

// ParseHosts reads the IP addresses, DNS names and wildcards for a certificate.
func ParseHosts(args []string) ([]string, error) {
	var hosts []string
	for _, item := range splitList(args) {
		domain, wildcard := strings.CutPrefix(item, "*.")
		host, err := parseHost(domain)
		if err != nil {
			return nil, err
		}
		if wildcard {
			host = "*." + host
		}
		hosts = append(hosts, host)
	}
	if len(hosts) == 0 {
		return nil, errors.New("give the DNS names or IP addresses that the certificates are for")
	}
	return hosts, nil
}

// place returns the new members with the ports that were left open, and checks that all can reach each other.
func place(members, existing []Member) ([]Member, error) {
	all := slices.Concat(existing, members)
	for i := len(existing); i < len(all); i++ {
		others := slices.Delete(slices.Clone(all), i, i+1)
		m := &all[i]
		if m.ClientPort == 0 {
			for m.ClientPort, m.PeerPort = usualClientPort, usualPeerPort; slices.ContainsFunc(others, m.sharesPort); {
				m.ClientPort, m.PeerPort = m.ClientPort+portStep, m.PeerPort+portStep
			}
		}
		for _, other := range others {
			if m.sharesPort(other) {
				return nil, fmt.Errorf("%s and %s would use the same port of %s", m.Name, other.Name, m.Host)
			}
			if m.loopback() != other.loopback() {
				return nil, fmt.Errorf("%s at %s and %s at %s could not reach each other: use loopback addresses for all members, or for none",
					m.Name, m.Host, other.Name, other.Host)
			}
		}
	}
	return all[len(existing):], nil
}
