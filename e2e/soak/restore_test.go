package soak

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/go-cmp/cmp"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/e2e/harness"
)

// contents is what a restore must keep, as lines of text.
type contents struct {
	revision int64
	lines    []string
}

func readContents(ctx context.Context, s *harness.Stubs) (c contents, err error) {
	keys, errKeys := s.KV.Range(ctx, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
	leases, errLeases := s.Lease.LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
	users, errUsers := s.Auth.UserList(ctx, &pb.AuthUserListRequest{})
	roles, errRoles := s.Auth.RoleList(ctx, &pb.AuthRoleListRequest{})
	auth, errAuth := s.Auth.AuthStatus(ctx, &pb.AuthStatusRequest{})
	if err := errors.Join(errKeys, errLeases, errUsers, errRoles, errAuth); err != nil {
		return c, err
	}
	c = contents{keys.Header.Revision, []string{fmt.Sprintf("auth %v, users %v, roles %v", auth.Enabled, users.Users, roles.Roles)}}
	for _, kv := range keys.Kvs {
		c.lines = append(c.lines, fmt.Sprintf("key %s: created %d, changed %d, version %d, lease %x, value %x",
			kv.Key, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease, sha256.Sum256(kv.Value)))
	}
	for _, l := range leases.Leases {
		c.lines = append(c.lines, fmt.Sprintf("lease %x", l.ID))
	}
	slices.Sort(c.lines)
	return c, nil
}

// settle replaces the load's leases with one that will not expire, and returns the state, which then stands still.
func (c *cluster) settle() (final contents) {
	s := c.survivor.Stubs()
	harness.Eventually(c.t, "the last write", func(ctx context.Context) error {
		leases, err := s.Lease.LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
		if err != nil {
			return err
		}
		for _, l := range leases.Leases {
			if _, err := s.Lease.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: l.ID}); err != nil {
				return err
			}
		}
		if _, err := putLeased(ctx, s, []byte("/last"), time.Hour); err != nil {
			return err
		}
		final, err = readContents(ctx, s)
		return err
	})
	return final
}

// checkRestore stops the cluster, and requires that its scheduled backups hold all of its state and little else.
func (c *cluster) checkRestore() {
	t, key := c.t, "--encryption-key-file="+c.keyFile
	want := c.settle()
	c.WaitAgreed()

	restored := harness.New(t, harness.Options{TLS: true, Flags: []string{key}})
	restored.ClientCert = restored.CA.Issue("root")
	m := restored.Members[0]
	restore := []string{
		"restore", c.backups, key, "--bump-revision=0", "--name=" + m.Name, "--data-dir=" + m.DataDir,
		"--initial-cluster=" + restored.InitialCluster(), "--initial-advertise-peer-urls=" + m.PeerURL,
	}
	harness.Eventually(t, "the last write to be shipped, and old backups pruned", func(context.Context) error {
		var plan struct{ Contents struct{ Revision int64 } }
		result := harness.Quoin.Run(t, append(restore, "--dry-run", "--json")...)
		if json.Unmarshal([]byte(result.Stdout), &plan) != nil || plan.Contents.Revision != want.revision {
			return fmt.Errorf("it has revision %d: %v", want.revision, result)
		}
		if full, _ := filepath.Glob(filepath.Join(c.backups, "*.full")); len(full) == 0 || len(full) > backupsKept {
			return fmt.Errorf("the full backups are %q", full)
		}
		return nil
	})
	c.Kill()
	harness.Quoin.Run(t, "backup", "verify", c.backups, key).OK(t)
	harness.Quoin.Run(t, restore...).OK(t)
	restored.Start()

	var got contents
	harness.Eventually(t, "the restored state", func(ctx context.Context) (err error) {
		got, err = readContents(ctx, m.Stubs())
		return err
	})
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(contents{})); diff != "" {
		t.Errorf("the cluster (-) and its restore (+) differ:\n%s", diff)
	}
}
