package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/spf13/cobra"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
)

// The results of one check.
const (
	checkPassed  = "ok"
	checkWarned  = "warning"
	checkFailed  = "failed"
	checkSkipped = "skipped"
)

type migrateCheckResult struct {
	Safe   bool           `json:"safe"`
	Checks []migrateCheck `json:"checks"`
}

type migrateCheck struct {
	Name   string `json:"name"`
	Result string `json:"result"`
	Detail string `json:"detail"`
}

// localFlags name the files and the memory of the member on this machine, as the server's flags do.
type localFlags struct{ dataDir, walDir, memoryBudget string }

func addLocalFlags(cmd *cobra.Command) *localFlags {
	l := new(localFlags)
	cmd.Flags().StringVar(&l.dataDir, "data-dir", "", "the data `directory` of the etcd member on this machine")
	cmd.Flags().StringVar(&l.walDir, "wal-dir", "", "its --wal-dir, if it has that `directory`")
	cmd.Flags().StringVar(&l.memoryBudget, "memory-budget", "", "the --memory-budget that Quoin will have, if not the default `size`")
	return l
}

func (l *localFlags) config() (config.Config, error) {
	loaded, err := config.LoadStopped([]string{"--data-dir=" + l.dataDir, "--wal-dir=" + l.walDir, "--memory-budget=" + l.memoryBudget}, nil)
	if err != nil {
		return config.Config{}, exitError{exitUsage, err}
	}
	return loaded.Config, nil
}

func newMigrateCheckCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check that a running etcd cluster can move to Quoin one member at a time",
		Long: `Check that all members are up, run one version from 3.4 to 3.7, and hold the same
data, and that no alarm is up. It changes nothing, and needs the root role.

Run it on each member's machine with --data-dir, to check the disk, the memory and
etcd's v2 store too. If the key index may be too large for --memory-budget, it is
measured from a snapshot, in a temporary file on that disk.

The exit code is 3 if the move would not be safe.`,
		Example: `  quoin migrate check --data-dir=/var/lib/etcd
  quoin migrate check --endpoints=https://10.0.0.1:2379 --cacert=ca.crt --cert=client.crt --key=client.key`,
		Args: cobra.NoArgs,
	}
	conn, local := app.connectionFlags(cmd), addLocalFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := local.config()
		if err != nil {
			return err
		}
		members, err := askEachMember(cmd.Context(), conn)
		if err != nil {
			return err
		}
		c := migrateChecker{conn: conn, all: members, cfg: cfg, local: local.dataDir != ""}
		result := c.run(cmd.Context())
		return app.printVerdict(result.Safe, result, func(w io.Writer) { result.show(app, w) })
	}
	return cmd
}

func (r migrateCheckResult) show(app *app, w io.Writer) {
	styles, table := map[string]style{checkPassed: good, checkWarned: warn, checkFailed: bad, checkSkipped: dim}, app.table(w)
	for _, c := range r.Checks {
		table.row(app.paint(styles[c.Result], c.Result), c.Name, escape(c.Detail))
	}
	table.flush()
	if r.Safe {
		fmt.Fprintln(w, "\nThe move can go on. One member at a time, the leader last: stop etcd, and start Quoin with the same flags and --migrate=rolling.")
	} else {
		fmt.Fprintln(w, "\nThe move would not be safe. Nothing was changed.")
	}
}

type migrateChecker struct {
	conn *connection
	// voters are those of all that answer. etcd's learners answer few calls.
	all, voters []askedMember
	cfg         config.Config
	local       bool
}

func (c *migrateChecker) run(ctx context.Context) migrateCheckResult {
	c.voters = slices.DeleteFunc(slices.Clone(c.all), func(m askedMember) bool { return m.err != nil || m.IsLearner })
	r := migrateCheckResult{Safe: true}
	ordinary := slices.ContainsFunc(c.all, func(m askedMember) bool { return m.quoin != nil && m.quoin.Migration == nil })
	swapped, _ := datadir.Exists(datadir.Options{Dir: c.cfg.DataDir}) // the checks of the directory say what is wrong with it
	swapped = swapped && c.local
	for _, check := range []struct {
		name    string
		isLocal bool
		run     func(context.Context) (result, detail string)
	}{
		{"members", false, c.members}, {"version", false, c.version}, {"alarms", false, c.alarms}, {"keys", false, c.keys}, {"auth", false, c.auth},
		{"v2", true, c.v2}, {"disk", true, c.disk}, {"memory", true, c.memory},
	} {
		result, detail := checkSkipped, "run this on each member's machine with --data-dir"
		switch {
		case len(c.voters) == 0 && check.name != "members":
			detail = "no voter answers at its client URL"
		case ordinary && check.name != "members":
			detail = "there is nothing to move"
		case check.isLocal && swapped:
			detail = c.cfg.DataDir + " is Quoin's already"
		case c.local || !check.isLocal:
			result, detail = check.run(ctx)
		}
		r.Safe, r.Checks = r.Safe && result != checkFailed, append(r.Checks, migrateCheck{check.name, result, detail})
	}
	return r
}

func (c *migrateChecker) members(context.Context) (result, detail string) {
	for _, m := range c.all {
		switch {
		case m.err != nil && !m.IsLearner:
			return checkFailed, fmt.Sprintf("%s does not answer, and a swap takes one more member away: %v", m.label(), m.err)
		case m.err == nil && m.status.Leader == 0:
			return checkFailed, m.label() + " has no leader"
		case m.quoin != nil && m.quoin.Migration == nil:
			return checkFailed, "this is an ordinary Quoin cluster already"
		}
	}
	if len(c.voters) < 3 {
		return checkWarned, fmt.Sprintf("with %s, the cluster serves nobody while one is swapped: grow it to three first, or accept the gap", plural(len(c.voters), "voter"))
	}
	return checkPassed, fmt.Sprintf("all %d voters are up", len(c.voters))
}

func (c *migrateChecker) version(context.Context) (result, detail string) {
	first := c.voters[0]
	series, err := cluster.ParseSeries(first.status.Version)
	if err = cmp.Or(err, series.Check()); err != nil {
		return checkFailed, err.Error()
	}
	for _, m := range c.all {
		if runs, _ := cluster.ParseSeries(m.status.GetVersion()); m.err == nil && runs != series {
			return checkFailed, fmt.Sprintf("%s reports %s, and %s reports %s: return any Quoin member to etcd, and finish etcd's upgrade", first.label(), first.status.Version, m.label(), m.status.Version)
		}
		if err := cluster.CheckRelease(m.status.GetVersion()); err != nil && m.quoin == nil {
			return checkFailed, fmt.Sprintf("%s: %v", m.label(), err)
		}
		if m.status.GetDowngradeInfo().GetEnabled() {
			return checkFailed, "a downgrade of etcd is under way: finish or cancel it"
		}
	}
	return checkPassed, "all members run etcd " + series.String()
}

func (c *migrateChecker) alarms(ctx context.Context) (result, detail string) {
	reply, err := pb.NewMaintenanceClient(c.voters[0].conn).Alarm(ctx, &pb.AlarmRequest{})
	switch {
	case err != nil:
		return checkFailed, err.Error()
	case len(reply.Alarms) > 0:
		return checkFailed, fmt.Sprintf("the %v alarm is up: remove its cause, and run `etcdctl alarm disarm`", reply.Alarms[0].Alarm)
	}
	return checkPassed, "none is up"
}

// settleTries is how often a comparison is made that a write or a compaction may upset.
const settleTries = 5

func (c *migrateChecker) keys(ctx context.Context) (result, detail string) {
	for range settleTries {
		var err error
		if result, detail, err = c.compareKeys(ctx); err == nil || poll.Pause(ctx, 200*time.Millisecond) != nil {
			break
		}
		result, detail = checkFailed, "they could not be compared: "+err.Error()
	}
	return result, detail
}

func (c *migrateChecker) compareKeys(ctx context.Context) (result, detail string, err error) {
	var first *pb.HashKVResponse
	for _, m := range c.voters {
		// After a linearizable read, it has all that the first had.
		if _, err := pb.NewKVClient(m.conn).Range(ctx, &pb.RangeRequest{Key: []byte{0}, CountOnly: true}); err != nil {
			return "", "", fmt.Errorf("%s: %w", m.label(), err)
		}
		revision := first.GetHeader().GetRevision()
		if revision == first.GetCompactRevision() {
			revision = 0 // by its number, etcd refuses it or answers from before the compaction
		}
		// A hash reads the whole database, so --command-timeout does not bound it.
		client, err := m.conn.dial(ctx)
		if err != nil {
			return "", "", err
		}
		hash, err := pb.NewMaintenanceClient(client.ActiveConnection()).HashKV(ctx, &pb.HashKVRequest{Revision: revision})
		if first = cmp.Or(first, hash); err != nil {
			return "", "", fmt.Errorf("%s: %w", m.label(), err)
		}
		if hash.CompactRevision != first.CompactRevision || revision == 0 && hash.Header.Revision != first.Header.Revision {
			return "", "", fmt.Errorf("%s is at another revision than %s, or has compacted at another", m.label(), c.voters[0].label())
		}
		if hash.Hash != first.Hash {
			return checkFailed, fmt.Sprintf("%s and %s differ at revision %d: replace the wrong one before the move", c.voters[0].label(), m.label(), first.Header.Revision), nil
		}
	}
	return checkPassed, fmt.Sprintf("HashKV is equal at revision %d", first.Header.Revision), nil
}

// auth finds a member that has applied a change to auth twice. It would refuse writes that the others take.
func (c *migrateChecker) auth(ctx context.Context) (result, detail string) {
	for range settleTries {
		revisions := map[uint64]string{}
		for _, m := range c.voters {
			reply, err := pb.NewAuthClient(m.conn).AuthStatus(ctx, &pb.AuthStatusRequest{})
			if status.Code(err) == codes.Unimplemented {
				return checkSkipped, "this version of etcd does not tell its auth revision"
			} else if err != nil {
				return checkFailed, fmt.Sprintf("%s: %v", m.label(), err)
			}
			revisions[reply.AuthRevision] = m.label()
		}
		if len(revisions) == 1 {
			return checkPassed, "all members have one auth revision"
		}
		detail = "the auth revision differs between " + strings.Join(slices.Sorted(maps.Values(revisions)), " and ") + ": replace the odd member before the move"
	}
	return checkFailed, detail
}

func (c *migrateChecker) v2(context.Context) (result, detail string) {
	switch found, err := etcdfile.HasV2Keys(c.cfg.DataDir, c.cfg.WALDir); {
	case err != nil:
		return checkFailed, fmt.Sprintf("etcd's log cannot be read: %v; give the --data-dir and --wal-dir of a member that runs etcd", err)
	case found:
		return checkFailed, etcdfile.ErrV2Keys.Error()
	}
	return checkPassed, "etcd's v2 store has no keys"
}

func (c *migrateChecker) sizeInUse() (bytes int64) {
	for _, m := range c.voters {
		bytes = max(bytes, m.status.DbSizeInUse)
	}
	return bytes
}

func (c *migrateChecker) disk(context.Context) (result, detail string) {
	usage, err := vfs.Default.GetDiskUsage(c.cfg.DataDir)
	if err != nil {
		return checkFailed, fmt.Sprintf("%s: %v", c.cfg.DataDir, err)
	}
	// One copy is Quoin's, and the other is for the way back, or for a leader's snapshot.
	size, free := c.sizeInUse(), int64(usage.AvailBytes)
	need := 2*size + datadir.Disk{Used: size, Free: max(free-size, 0)}.Reserve()
	if detail = fmt.Sprintf("%s is free, and the move needs %s", formatBytes(free), formatBytes(need)); free < need {
		return checkFailed, detail
	}
	return checkPassed, detail
}
