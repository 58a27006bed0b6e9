package quoin_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/crypto/bcrypt"

	"github.com/quoinkv/quoin"
)

func withRootPassword(t *testing.T, cfg quoin.Config, password string) quoin.Config {
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	check(t, err)
	cfg.InitialRootUsersFile = filepath.Join(t.TempDir(), "root-users")
	check(t, os.WriteFile(cfg.InitialRootUsersFile, append([]byte("root:"), hash...), 0o600))
	return cfg
}

// whileRunning gives use a way to connect: as root, or as nobody for an empty password.
func whileRunning(t *testing.T, cfg quoin.Config, use func(as func(password string) *clientv3.Client)) {
	t.Helper()
	cfg.FounderWait, cfg.BcryptCost = 0, bcrypt.MinCost
	server, err := quoin.Start(t.Context(), cfg)
	check(t, err)
	defer server.Close()
	var clients []*clientv3.Client
	defer func() {
		for _, client := range clients {
			client.Close()
		}
	}()
	use(func(password string) *clientv3.Client {
		t.Helper()
		client, err := clientv3.New(clientv3.Config{Endpoints: server.ClientURLs(), Username: "root", Password: password, Logger: zap.NewNop()})
		check(t, err)
		clients = append(clients, client)
		return client
	})
}

func wantAuth(t *testing.T, anonymous *clientv3.Client, on bool) {
	t.Helper()
	if _, err := anonymous.Put(t.Context(), "k", "v"); errors.Is(err, rpctypes.ErrUserEmpty) != on || !on && err != nil {
		t.Fatalf("want auth on: %v, and a put with no user gives %v", on, err)
	}
}

func TestRootUsersCountOnlyAtFounding(t *testing.T) {
	for _, level := range []int{1, 2, 0} {
		cfg := withRootPassword(t, loneConfig(t), "first")
		cfg.MaxLevel = level
		whileRunning(t, cfg, func(as func(string) *clientv3.Client) {
			wantAuth(t, as(""), true)
			_, err := as("first").UserChangePassword(t.Context(), "root", "second")
			check(t, err)
		})
		whileRunning(t, cfg, func(as func(string) *clientv3.Client) {
			_, err := as("second").AuthDisable(t.Context())
			check(t, err)
		})
		check(t, os.Remove(cfg.InitialRootUsersFile))
		whileRunning(t, cfg, func(as func(string) *clientv3.Client) { wantAuth(t, as(""), false) })
	}
}

func TestRootUsersChangeNoClusterThatExists(t *testing.T) {
	cfg := loneConfig(t)
	whileRunning(t, cfg, func(func(string) *clientv3.Client) {})
	whileRunning(t, withRootPassword(t, cfg, "late"), func(as func(string) *clientv3.Client) { wantAuth(t, as(""), false) })
}

func TestNoClusterIsFoundedWithoutItsRootUsers(t *testing.T) {
	cfg := loneConfig(t)
	cfg.InitialRootUsersFile = filepath.Join(t.TempDir(), "missing")
	_, err := quoin.Start(t.Context(), cfg)
	if _, made := os.Stat(cfg.DataDir); err == nil || !strings.Contains(err.Error(), "--initial-root-users-file") || made == nil {
		t.Errorf("it says %v, and of the data directory %v", err, made)
	}
}
