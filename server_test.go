package quoin_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/quointest"
)

// Every test here closes what it starts, so this also shows that Close and a failed Start leak nothing.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits for a condition, which returns what is still wrong.
func eventually(t *testing.T, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for err := condition(); err != nil; err = condition() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func loneConfig(t *testing.T) quoin.Config {
	cfg := quoin.DefaultConfig()
	cfg.DataDir = filepath.Join(t.TempDir(), "data")
	cfg.ListenClientURLs, cfg.ListenPeerURLs = []string{"http://127.0.0.1:0"}, []string{"http://127.0.0.1:0"}
	cfg.Logger = slog.New(slog.DiscardHandler)
	return cfg
}

func wantPortFree(t *testing.T, url string) {
	t.Helper()
	listener, err := net.Listen("tcp", strings.TrimPrefix(url, "http://"))
	check(t, err)
	check(t, listener.Close())
}

func TestCloseFreesThePortsAndTheDirectory(t *testing.T) {
	cfg := loneConfig(t)
	for range 2 {
		server, err := quoin.Start(t.Context(), cfg)
		check(t, err)
		if _, err := quoin.Start(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), "in use") {
			t.Errorf("a second Start on the directory = %v, want it in use", err)
		}
		check(t, server.Close())
		check(t, server.Close())
		<-server.Done()
		wantPortFree(t, server.ClientURLs()[0])
		wantPortFree(t, server.PeerURLs()[0])
	}
}

func TestARunningMemberDoesNotSayThatItIsStarting(t *testing.T) {
	server, err := quoin.Start(t.Context(), loneConfig(t))
	check(t, err)
	defer server.Close()
	_, _, err = peerhttp.NewDialer(nil).Fetch(t.Context(), peerhttp.Request{PeerURL: server.PeerURLs()[0], Path: "/quoin/unknown"}, 0)
	if status, ok := errors.AsType[*peerhttp.StatusError](err); !ok || status.Code != http.StatusNotFound {
		t.Errorf("an unknown path gave %v, want 404", err)
	}
}

func TestARefusedStartMakesNoDataDirectory(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer taken.Close()
	for want, spoil := range map[string]func(*quoin.Config){
		"in use":           func(c *quoin.Config) { c.ListenClientURLs = []string{"http://" + taken.Addr().String()} },
		"election-timeout": func(c *quoin.Config) { c.ElectionTimeout = c.HeartbeatInterval },
		"auth-token":       func(c *quoin.Config) { c.AuthToken = "jwt,sign-method=none" },
	} {
		cfg := loneConfig(t)
		spoil(&cfg)
		if _, err := quoin.Start(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Start = %v, want an error about %q", err, want)
		}
		if _, err := os.Stat(cfg.DataDir); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("after the error about %q, the data directory is there: %v", want, err)
		}
	}
}

func TestTheContextEndsTheWaitForAQuorum(t *testing.T) {
	cfg := loneConfig(t)
	sockets, err := os.MkdirTemp("", "quoin")
	check(t, err)
	defer os.RemoveAll(sockets)
	cfg.ListenPeerURLs = []string{"unix://" + filepath.Join(sockets, "a")}
	cfg.InitialCluster = map[string][]string{cfg.Name: cfg.ListenPeerURLs, "absent": {"unix://" + filepath.Join(sockets, "b")}}
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := quoin.Start(ctx, cfg); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Start = %v, want the context's error", err)
	}
}

func TestAutoCompactionKeepsOnlyRecentHistory(t *testing.T) {
	client := quointest.New(t, func(cfg *quoin.Config) { cfg.CompactAfter = 200 * time.Millisecond })
	for _, value := range []string{"old", "new"} {
		_, err := client.Put(t.Context(), "key", value)
		check(t, err)
	}
	eventually(t, func() error {
		if _, err := client.Get(t.Context(), "key", clientv3.WithRev(2)); !errors.Is(err, rpctypes.ErrCompacted) {
			return fmt.Errorf("reading the old revision = %w, want it compacted", err)
		}
		return nil
	})
	got, err := client.Get(t.Context(), "key", clientv3.WithRev(3))
	if err != nil || string(got.Kvs[0].Value) != "new" {
		t.Errorf("the current revision = %v, %v", got, err)
	}
}
