// Package listen owns a member's sockets, and every connection accepted on them.
//
// [Bind] takes all addresses at once, before the member has touched its data.
// Connections wait, unanswered, until their kind is served. Each is then
// given a bounded time to say what it speaks, has its TLS ended here, and is
// handed to gRPC or to HTTP. Connections are capped below the limit on open
// files, so that clients cannot take the descriptors that the disk needs.
package listen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/quoinkv/quoin/internal/config"
)

// A role is whom a socket is for.
type role string

const (
	clients role = "client"
	peers   role = "peer"
	scrapes role = "metrics"
)

// protocols is what may be spoken on a socket, inside TLS or outside it.
type protocols struct{ grpc, http bool }

func (p protocols) any() bool { return p.grpc || p.http }

type socket struct {
	net.Listener
	role          role
	flag          string
	plain, secure protocols
}

// A binder is one run of Bind.
type binder struct {
	cfg       config.Config
	sockets   []*socket
	byAddress map[string]*socket
}

func (b *binder) bindAll() error {
	c := &b.cfg
	chosen := map[role]map[string]string{clients: {}, peers: {}, scrapes: {}}
	for _, l := range []struct {
		flag   string
		urls   *[]string
		role   role
		speaks protocols
	}{
		{"listen-peer-urls", &c.ListenPeerURLs, peers, protocols{http: true}},
		{"listen-client-urls", &c.ListenClientURLs, clients, protocols{grpc: true, http: len(c.ListenClientHTTPURLs) == 0}},
		{"listen-client-http-urls", &c.ListenClientHTTPURLs, clients, protocols{http: true}},
		{"listen-metrics-urls", &c.ListenMetricsURLs, scrapes, protocols{http: true}},
	} {
		var bound []string
		for _, u := range config.URLs(*l.urls) {
			s, err := b.socketFor(u, l.role, l.flag)
			if err != nil {
				return fmt.Errorf("cannot listen on %s (--%s): %w", u, l.flag, err)
			}
			side := &s.plain
			if u.TLS {
				side = &s.secure
			}
			side.grpc, side.http = side.grpc || l.speaks.grpc, side.http || l.speaks.http

			actual := u.String()
			if anyPort(u) {
				actual = strings.TrimSuffix(actual, "0") + strconv.Itoa(s.Addr().(*net.TCPAddr).Port)
				if _, taken := chosen[l.role][u.String()]; !taken {
					chosen[l.role][u.String()] = actual
				}
			}
			bound = append(bound, actual)
		}
		*l.urls = bound
	}
	c.AdvertiseClientURLs = replace(c.AdvertiseClientURLs, chosen[clients])
	c.AdvertisePeerURLs = replace(c.AdvertisePeerURLs, chosen[peers])
	if own, ok := c.InitialCluster[c.Name]; ok {
		c.InitialCluster = maps.Clone(c.InitialCluster)
		c.InitialCluster[c.Name] = replace(own, chosen[peers])
	}
	return nil
}

func anyPort(u config.URL) bool { return u.Network == "tcp" && strings.HasSuffix(u.Address, ":0") }

func replace(urls []string, with map[string]string) []string {
	urls = slices.Clone(urls)
	for i, u := range urls {
		if actual, ok := with[u]; ok {
			urls[i] = actual
		}
	}
	return urls
}

// socketFor binds u, unless an earlier URL for the same role has its address.
func (b *binder) socketFor(u config.URL, r role, flag string) (*socket, error) {
	key := u.Network + " " + strings.Replace(u.CanonicalAddress(), "localhost:", "127.0.0.1:", 1)
	if s, ok := b.byAddress[key]; ok && !anyPort(u) {
		if s.role != r {
			return nil, fmt.Errorf("--%s has the same address", s.flag)
		}
		return s, nil
	}
	var lc net.ListenConfig
	if u.Network == "unix" {
		removeStaleSocket(u.Address)
	} else if b.cfg.SocketReusePort {
		lc.Control = reusePort
	}
	listener, err := lc.Listen(context.Background(), u.Network, u.Address)
	if err != nil {
		return nil, explain(err)
	}
	s := &socket{Listener: listener, role: r, flag: flag}
	b.sockets, b.byAddress[key] = append(b.sockets, s), s
	return s, nil
}

// removeStaleSocket removes what a killed process left, and no other file.
func removeStaleSocket(file string) {
	if info, err := os.Lstat(file); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	conn, err := net.DialTimeout("unix", file, time.Second)
	if err == nil {
		conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(file) // if it stays, binding says so
	}
}

func reusePort(_, _ string, raw syscall.RawConn) error {
	var err error
	failed := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
	return cmp.Or(failed, err)
}

func explain(err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.EADDRINUSE:
		return fmt.Errorf("%w; stop the program that has it, perhaps etcd or another Quoin, or choose another", errno)
	case syscall.EADDRNOTAVAIL:
		return fmt.Errorf("%w; this machine has no such address, so listen on one of its own or on 0.0.0.0", errno)
	case syscall.EACCES:
		return fmt.Errorf("%w; a port below 1024 needs privileges, and a socket file a writable directory", errno)
	}
	return err
}
