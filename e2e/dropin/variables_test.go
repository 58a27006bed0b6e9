// Package dropin uses Quoin as people use etcd today: through etcdctl,
// clientv3's recipes and an environment file.
package dropin

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestClusterFromVariablesAlone(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Size: 3})
	logs := t.TempDir()
	link := filepath.Join(t.TempDir(), "etcd")
	harness.Check(t, os.Symlink(c.Members[0].Binary, link))
	for _, m := range c.Members {
		m.Binary, m.Args = link, nil
		m.Env = []string{
			"ETCD_NAME=" + m.Name,
			"ETCD_DATA_DIR=" + m.DataDir,
			"ETCD_LISTEN_CLIENT_URLS=" + m.ClientURL,
			"ETCD_ADVERTISE_CLIENT_URLS=" + m.ClientURL,
			"ETCD_LISTEN_PEER_URLS=" + m.PeerURL,
			"ETCD_INITIAL_ADVERTISE_PEER_URLS=" + m.PeerURL,
			"ETCD_INITIAL_CLUSTER=" + c.InitialCluster(),
			"ETCD_INITIAL_CLUSTER_STATE=new",
			"ETCD_INITIAL_CLUSTER_TOKEN=variables",
			"ETCD_MAX_REQUEST_BYTES=5242880",
			"ETCD_LOG_LEVEL=info",
			"ETCD_LOG_OUTPUTS=" + filepath.Join(logs, m.Name),
			"ETCD_AUTH_TOKEN=simple",
			"ETCD_AUTH_TOKEN_TTL=3600",
			// As container images leave them: one empty, and one that is no flag.
			"ETCD_CERT_FILE=",
			"ETCD_ROOT_PASSWORD=secret",
		}
	}
	c.Start()
	follower := c.Except(c.Leader())[0].Stubs()
	c.Etcdctl("user", "add", "root:pw").OK(t)
	c.Etcdctl("auth", "enable").OK(t)

	login, err := follower.Auth.Authenticate(harness.Context(t), &pb.AuthenticateRequest{Name: "root", Password: "pw"})
	harness.Check(t, err)
	ctx := harness.WithToken(harness.Context(t), login.Token)
	value := strings.Repeat("5 MB ", 1_000_000)
	_, err = follower.KV.Put(ctx, &pb.PutRequest{Key: []byte("big"), Value: []byte(value)})
	harness.Check(t, err)
	_, err = follower.KV.Put(ctx, &pb.PutRequest{Key: []byte("big"), Value: make([]byte, 5242880)})
	if !errors.Is(err, rpctypes.ErrGRPCRequestTooLarge) {
		t.Errorf("a value over the limit: %v", err)
	}

	for _, m := range c.Members {
		reply, err := m.Stubs().KV.Range(ctx, &pb.RangeRequest{Key: []byte("big")})
		harness.Check(t, err)
		if len(reply.Kvs) != 1 || string(reply.Kvs[0].Value) != value {
			t.Errorf("%s does not have the value", m.Name)
		}
		harness.Eventually(t, m.Name+" to log to its file", func(context.Context) error {
			text, err := os.ReadFile(filepath.Join(logs, m.Name))
			if err == nil && !strings.Contains(string(text), "ready to serve client requests") {
				return errors.New("no ready line in: " + string(text))
			}
			return err
		})
	}
}
