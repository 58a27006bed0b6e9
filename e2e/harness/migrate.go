package harness

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
)

// EtcdVersions are the series of etcd that Quoin runs beside. The last is the one that Go builds as Etcd.
var EtcdVersions = []string{"3.4", "3.5", "3.6", "3.7"}

// EtcdPath returns the server of a series. The older ones are among the programs of Need.
func EtcdPath(t testing.TB, version string) string {
	t.Helper()
	if version == EtcdVersions[len(EtcdVersions)-1] {
		return Etcd.Path(t)
	}
	return Need(t, "etcd-"+version)
}

// quoinsOwn are the flags that a test may give a member only while it runs Quoin.
var quoinsOwn = []string{"migrate", "snapshot-catchup-entries"}

// RunsQuoin reports whether the member's next start is Quoin's.
func (m *Member) RunsQuoin() bool { return m.Binary == Quoin.Path(m.cluster.t) }

// UseQuoin has the next start take over from etcd, as a rolling move does.
func (m *Member) UseQuoin() {
	m.Binary = Quoin.Path(m.cluster.t)
	m.SetFlag("migrate", "rolling")
}

// Back returns `quoin migrate back` with the flags of a member that runs Quoin.
func (m *Member) Back(flags ...string) Command {
	return Command{Path: Quoin.Path(m.cluster.t), Args: slices.Concat([]string{"migrate", "back"}, flags, m.Args), Env: m.Env}
}

// UseEtcd has the next start be that of an etcd server.
func (m *Member) UseEtcd(path string) {
	m.Binary = path
	m.RemoveFlags(quoinsOwn...)
}

// RunQuoin runs one of Quoin's commands against the given members, by default all of them.
func (c *Cluster) RunQuoin(args []string, members ...*Member) Result {
	c.t.Helper()
	flags := append(c.ConnectionFlags(members...), "--command-timeout=30s")
	if !slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--dial-timeout") }) {
		flags = append(flags, "--dial-timeout=30s")
	}
	return Quoin.Run(c.t, slices.Concat(args, flags)...)
}

// AwaitMigrateStatus waits until `quoin migrate status` says that the next member may be swapped.
func (c *Cluster) AwaitMigrateStatus(through *Member) {
	c.t.Helper()
	Eventually(c.t, "the members to be up and to agree", func(context.Context) error {
		if result := c.RunQuoin([]string{"migrate", "status"}, through); result.Code != 0 {
			return errors.New(result.String())
		}
		return nil
	})
}
