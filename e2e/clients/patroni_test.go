package clients

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

// patroni is one Patroni and the PostgreSQL that it runs.
type patroni struct {
	name, postgresAddress, bin string
	api                        jsonAPI
}

func TestClientPatroni(t *testing.T) {
	t.Parallel()
	harness.Need(t, "patroni")
	c := harness.Start(t, harness.Options{Size: 3})
	for _, line := range []string{
		"user add root:pw", "user add patroni:pw", "role add patroni", "user grant-role patroni patroni",
		"role grant-permission patroni readwrite /service/ --prefix", "auth enable",
	} {
		c.Etcdctl(strings.Fields(line)...).OK(t)
	}
	wantLeader := func(p patroni) {
		t.Helper()
		p.await(t, "/primary")
		if got := c.Etcdctl("--user=root:pw", "get", "/service/test/leader", "--print-value-only").OK(t); got != p.name+"\n" {
			t.Fatalf("the leader key holds %q, want %s", got, p.name)
		}
	}

	first := startPatroni(t, c, "first")
	wantLeader(first)
	second := startPatroni(t, c, "second")
	second.await(t, "/replica")
	first.sql(t, "create table t as select 1 as n").OK(t)
	second.awaitRows(t, "1")

	// Patroni must carry on through another member, with the token that it has.
	c.Members[0].Restart()
	c.Members[1].Restart()
	c.Members[2].Kill()

	harness.Eventually(t, "the switchover", func(context.Context) error {
		if second.api.do(harness.Context(t), http.MethodGet, "/leader", "", nil) == nil {
			return nil
		}
		return first.api.do(harness.Context(t), http.MethodPost, "/switchover", `{"leader":"first","candidate":"second"}`, nil)
	})
	wantLeader(second)
	first.await(t, "/replica")
	second.sql(t, "insert into t values (2)").OK(t)
	first.awaitRows(t, "2")
}

func startPatroni(t *testing.T, c *harness.Cluster, name string) patroni {
	rest := harness.FreeAddress(t)
	p := patroni{
		name:            name,
		postgresAddress: harness.FreeAddress(t),
		bin:             filepath.Dir(harness.Need(t, "/usr/lib/postgresql/*/bin/initdb")),
		api:             jsonAPI{base: "http://" + rest, client: &http.Client{}},
	}
	dir, account := unprivileged(t)
	template, err := os.ReadFile("testdata/patroni.yaml")
	harness.Check(t, err)
	values := map[string]string{
		"name": name, "rest": rest, "postgres": p.postgresAddress, "bin": p.bin, "dir": dir,
		"hosts": strings.ReplaceAll(strings.Join(c.Endpoints(), ","), "http://", ""),
	}
	config := filepath.Join(dir, "patroni.yaml")
	harness.Check(t, os.WriteFile(config, []byte(os.Expand(string(template), func(key string) string { return values[key] })), 0o644))

	command := harness.Command{Path: harness.Need(t, "patroni"), Args: []string{config}, Dir: dir, User: account, Env: []string{"HOME=" + dir}}
	process := command.Start(t, "patroni-"+name)
	// PostgreSQL runs in a session of its own, beyond the harness's reach.
	t.Cleanup(func() {
		process.Kill()
		stop := []string{"stop", "--mode=immediate", "--pgdata=" + filepath.Join(dir, "data")}
		harness.Command{Path: filepath.Join(p.bin, "pg_ctl"), Args: stop, Dir: dir, User: account}.Run(t)
	})
	return p
}

// unprivileged returns a directory and an account for PostgreSQL, which will not run as root.
func unprivileged(t *testing.T) (string, *syscall.Credential) {
	dir, err := os.MkdirTemp("", "patroni") // t.TempDir's parent is closed to other accounts
	harness.Check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	if os.Geteuid() != 0 {
		return dir, nil
	}
	account, err := user.Lookup("postgres")
	harness.Check(t, err)
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	harness.Check(t, errors.Join(uidErr, gidErr, os.Chown(dir, uid, gid)))
	return dir, &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

// await waits for one of Patroni's health checks to pass.
func (p patroni) await(t *testing.T, path string) {
	t.Helper()
	harness.Eventually(t, p.name+" to answer "+path, func(ctx context.Context) error {
		return p.api.do(ctx, http.MethodGet, path, "", nil)
	})
}

func (p patroni) sql(t *testing.T, statement string) harness.Result {
	host, port, err := net.SplitHostPort(p.postgresAddress)
	harness.Check(t, err)
	args := []string{"--no-psqlrc", "-At", "-h", host, "-p", port, "-U", "postgres", "-c", statement}
	return harness.Command{Path: filepath.Join(p.bin, "psql"), Args: args}.Run(t)
}

func (p patroni) awaitRows(t *testing.T, count string) {
	t.Helper()
	harness.Eventually(t, p.name+" to replicate", func(context.Context) error {
		if result := p.sql(t, "select count(*) from t"); result.Stdout != count+"\n" {
			return fmt.Errorf("%v", result)
		}
		return nil
	})
}
