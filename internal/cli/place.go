package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/disk/spool"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/keyset"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

const placeHelp = `A PLACE is another cluster's endpoints (Quoin's or etcd's), a file from quoin export,
a backup, an etcd snapshot, or the directory or s3:// URL of a cluster's backups.
WHEN is a revision, a time, or how long ago, such as -10m.`

// A place is where keys are read: the command's own cluster, unless it has a name.
type place struct {
	// flag is "from" or "to".
	flag, name string
	at         moment
	history    string

	own, other *connection
	reader     *backupReader
	sorter     *keyset.Sorter
}

// placeFlags adds --from or --to, and what it takes to connect to a cluster there. None of the command's own
// credentials is sent to another cluster.
func placeFlags(cmd *cobra.Command, flag, usage string, own *connection, reader *backupReader) *place {
	p := &place{flag: flag, own: own, reader: reader}
	p.other = &connection{app: own.app, flags: pflag.NewFlagSet(flag, pflag.ContinueOnError), plain: true, insecureDiscovered: true}
	f := p.other.flags
	f.StringVar(&p.other.cacert, flag+"-cacert", "", "--cacert `file` for the cluster of --"+flag)
	f.StringVar(&p.other.cert, flag+"-cert", "", "--cert `file` for it")
	f.StringVar(&p.other.key, flag+"-key", "", "--key `file` for it")
	f.StringVar(&p.other.user, flag+"-user", "", "`name[:password]` for it")
	cmd.Flags().AddFlagSet(f)
	cmd.Flags().StringVar(&p.name, flag, "", usage)
	return p
}

// pastFlags lets the place be read as it was.
func (p *place) pastFlags(cmd *cobra.Command, prefix string) *place {
	cmd.Flags().Var(&p.at, prefix+"at", "read --"+p.flag+" as it was at this revision or time")
	cmd.Flags().StringVar(&p.history, prefix+"history", "", "the history's `ID`, if --"+p.flag+" is a backup location that has several")
	return p
}

// check refuses flags that would be ignored, such as an unset shell variable's.
func (p *place) check(cmd *cobra.Command) (err error) {
	if cmd.Flags().Changed(p.flag) && strings.TrimSpace(p.name) == "" {
		return usageErrorf("--%s is empty", p.flag)
	}
	p.other.flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed && (p.name == "" || !p.isCluster()) {
			err = usageErrorf("--%s needs a cluster's endpoints in --%s", f.Name, p.flag)
		}
	})
	if p.history != "" && !isLocation(p.name) {
		return usageErrorf("a history can be chosen only in the directory or URL of a cluster's backups")
	}
	return err
}

func (p *place) isCluster() bool {
	first, _, _ := strings.Cut(p.name, ",")
	if scheme, _, ok := strings.Cut(first, "://"); ok {
		return slices.Contains([]string{"http", "https", "unix", "unixs"}, scheme)
	}
	_, port, _ := net.SplitHostPort(first)
	_, notPort := strconv.ParseUint(port, 10, 16)
	_, noFile := os.Stat(p.name)
	return p.name == "" || notPort == nil && noFile != nil
}

func (p *place) String() string {
	switch {
	case p.name == "":
		return "the cluster"
	case p.name == "-":
		return "standard input"
	case p.isCluster():
		return p.name
	}
	return target.Redact(p.name)
}

// connection returns that of a place that is a cluster.
func (p *place) connection(ctx context.Context) (*connection, error) {
	if p.name == "" {
		_, err := p.own.dial(ctx)
		return p.own, err
	}
	if err := p.own.readVariables(); err != nil {
		return nil, err
	}
	c := p.other
	c.endpoints, c.dialTimeout, c.commandTimeout = strings.Split(p.name, ","), p.own.dialTimeout, p.own.commandTimeout
	c.keepaliveTime, c.keepaliveTimeout = p.own.keepaliveTime, p.own.keepaliveTimeout
	if _, err := c.dial(ctx); err != nil {
		return nil, p.blame(err)
	}
	return c, nil
}

// blame says which of two clusters an error is about, and that it has flags of its own.
func (p *place) blame(err error) error {
	if err == nil || p.name == "" || errors.Is(err, context.Canceled) {
		return err
	}
	f := "--" + p.flag + "-"
	flags := strings.NewReplacer("--cacert", f+"cacert", "--cert", f+"cert", "--key", f+"key", "--user", f+"user", "--endpoints", "--"+p.flag)
	return fmt.Errorf("--%s %s: %s", p.flag, p, flags.Replace(describe(err)))
}

// open returns a span of the place, which can be read more than once, and its revision if it has one.
func (p *place) open(ctx context.Context, span keyset.Span) (keys keyset.Keys, revision int64, err error) {
	if p.isCluster() {
		return p.openCluster(ctx, span)
	}
	defer p.reader.close()
	p.sorter = keyset.NewSorter(spool.Place{})
	if isLocation(p.name) {
		revision, err = p.readLocation(ctx, span)
	} else {
		revision, err = p.readFile(ctx, span)
	}
	return p.sorter.Keys(), revision, err
}

func (p *place) close() {
	if p.sorter != nil {
		p.sorter.Close()
	}
}

func (p *place) openCluster(ctx context.Context, span keyset.Span) (keyset.Keys, int64, error) {
	conn, err := p.connection(ctx)
	if err != nil {
		return nil, 0, err
	}
	cluster, _ := conn.cluster(ctx) // it is connected
	revision, err := conn.revisionAt(ctx, &p.at)
	if err == nil && revision == 0 {
		revision, err = cluster.Revision(ctx, span)
	}
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		for kv, err := range cluster.Keys(ctx, span, revision) {
			if !yield(kv, p.blame(err)) {
				return
			}
		}
	}, revision, p.blame(err)
}

func (p *place) readLocation(ctx context.Context, span keyset.Span) (int64, error) {
	store, histories, err := p.reader.openLocation(ctx, p.name)
	if err != nil {
		return 0, err
	}
	choice := restoreSource{point: p.at.point(), history: p.history}
	h, err := choice.choose(ctx, store, histories)
	var plan backup.Plan
	if err == nil {
		plan, err = store.Plan(ctx, h, choice.point)
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %s", p, strings.ReplaceAll(err.Error(), "--to-revision", "--at"))
	}
	if !choice.point.Time.IsZero() && !plan.Covered {
		return 0, fmt.Errorf("%s: the backups end at %s, before the time that was asked for, so later writes may be missing. For their last state, give --at %d",
			p, formatMoment(plan.Files.Last().Time), plan.Revision)
	}
	return p.sorter.AddImage(ctx, p.reader.meter(store, plan.Files).Records(plan), span, plan.Revision)
}

func (p *place) readFile(ctx context.Context, span keyset.Span) (int64, error) {
	if p.name == "-" {
		return 0, p.readLines(p.own.app.stdin, span)
	}
	info, err := os.Stat(p.name)
	if err != nil {
		return 0, err
	}
	if info.Mode().IsRegular() {
		if file, err := p.reader.openFile(ctx, p.name, ""); err == nil {
			return p.readImage(ctx, file, span)
		} else if !errors.Is(err, restore.ErrForeign) {
			return 0, err
		}
	}
	in, err := os.Open(p.name)
	if err != nil {
		return 0, err
	}
	defer in.Close()
	return 0, p.readLines(io.TeeReader(in, p.reader.stage("Reading", info.Size())), span)
}

func (p *place) readImage(ctx context.Context, source image.Source, span keyset.Span) (int64, error) {
	if p.at.isSet() && p.at.revision == 0 {
		return 0, usageErrorf("a time needs the directory or URL of a cluster's backups, and %s is one file: give a revision", p)
	}
	return p.sorter.AddImage(ctx, source, span, p.at.revision)
}

func (p *place) readLines(in io.Reader, span keyset.Span) error {
	if p.at.isSet() {
		return usageErrorf("%s is not a backup, so it has no past", p)
	}
	if err := p.sorter.AddLines(in, span, config.MaxRequestLimit); err != nil {
		return fmt.Errorf("%s: %w", p, err)
	}
	return nil
}

// prefixFlag is --prefix, where it takes a value.
type prefixFlag struct {
	cmd  *cobra.Command
	text string
}

func newPrefixFlag(cmd *cobra.Command, usage string) *prefixFlag {
	p := &prefixFlag{cmd: cmd}
	cmd.Flags().StringVar(&p.text, "prefix", "", usage)
	return p
}

func (p *prefixFlag) given() bool { return p.cmd.Flags().Changed("prefix") }

func (p *prefixFlag) required() *prefixFlag {
	_ = p.cmd.MarkFlagRequired("prefix") // it exists
	return p
}

func spanOf(prefix string) keyset.Span { return keyset.PrefixSpan([]byte(prefix)) }

// describePrefix is for a sentence.
func describePrefix(prefix string) string {
	if prefix == "" {
		return "the whole keyspace"
	}
	return escape(prefix)
}
