// Package convert turns a stopped etcd member's data directory into Quoin's, in place. It changes none of etcd's files.
//
// The members of a cluster convert together. They wait until every voter has told how far its log goes, and choose
// the most up-to-date one by Raft's rule, which therefore holds every acknowledged write. Each replays that log on
// its own database, and they compare what they get. If all agree, the chosen member, the source, builds Quoin's first
// state. Only once it has done so do the others make an empty state under their old IDs, for Raft to fill.
//
// So the one commit point is a rename on the source. Until then a crash anywhere loses nothing but time.
package convert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/durable"
	"github.com/quoinkv/quoin/internal/etcdfile"
	"github.com/quoinkv/quoin/internal/image"
	"github.com/quoinkv/quoin/internal/restore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/storage"
)

// The mark is a file among Quoin's that says how etcd's were when they were converted.
const (
	markName = "ETCD"
	markText = "converted from etcd's database at transaction %d\n"
)

// Options configure a Converter.
type Options struct {
	Storage storage.Options
	// WALDir is etcd's --wal-dir, or empty.
	WALDir string
	// Keep is the name or hexadecimal ID of the member whose database is to be taken, without comparing or waiting
	// for more than a quorum. The most up-to-date log among those is replayed on it. It is enough that one member is
	// given it.
	Keep string
	// Alone converts this member's copy into a cluster of one, for --force-new-cluster.
	Alone bool
	// Client reaches the other members' peer URLs.
	Client *http.Client
	Logger *slog.Logger
}

// Converter converts one member. It is also the http.Handler for Path on the peer port, and must stay there while
// the member runs, for the members that come late.
type Converter struct {
	opts Options

	mu sync.Mutex
	// status is nil unless this member is converting, or was converted. data is set while it is converting.
	status *status
	data   *etcdfile.DataDir
}

// New returns a Converter that has yet to be run.
func New(opts Options) *Converter {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	return &Converter{opts: opts}
}

// Run converts the data directory if it is etcd's, and otherwise only checks that etcd has not run on it since.
// With several members it waits for the others for as long as ctx lasts, and logs what it waits for.
func (c *Converter) Run(ctx context.Context) error {
	dir := c.opts.Storage.Dir
	_, err := os.Stat(filepath.Join(dir, etcdfile.MemberDir))
	hasEtcd := err == nil
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read the data directory: %w", err)
	}
	switch hasQuoin, err := storage.Exists(c.opts.Storage); {
	case err != nil:
		return err
	case hasQuoin:
		return c.checkMark(hasEtcd)
	case !hasEtcd:
		return nil
	}
	err = c.convert(ctx)
	if errors.Is(err, etcdfile.ErrUnsettled) {
		err = fmt.Errorf("%w; start etcd again on every member, write one key, stop them all cleanly, and then start Quoin", err)
	}
	if err != nil {
		c.post(nil, nil)
		return fmt.Errorf("etcd's data in %s was not converted: %w", dir, err)
	}
	return nil
}

func (c *Converter) checkMark(hasEtcd bool) error {
	dir, root := c.opts.Storage.Dir, storage.Root(c.opts.Storage)
	mark, err := os.ReadFile(filepath.Join(root, markName))
	converted := err == nil
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if hasEtcd {
		choice := fmt.Sprintf("to go on with Quoin's data, move %s away; to convert etcd's afresh, move %s away, on every member",
			filepath.Join(dir, etcdfile.MemberDir), root)
		generation, err := etcdfile.Generation(dir)
		if err != nil {
			return fmt.Errorf("cannot tell whether etcd has run on %s since it became Quoin's: %w; %s", dir, err, choice)
		}
		if string(mark) != fmt.Sprintf(markText, generation) {
			return fmt.Errorf("etcd has run on %s since it became Quoin's, so each may hold writes that the other lacks: %s", dir, choice)
		}
	}
	if !converted {
		return nil
	}
	id, err := storage.ReadIdentity(c.opts.Storage)
	if err == nil {
		c.post(&status{Cluster: id.ClusterID, ID: id.MemberID, Converted: true}, nil)
	}
	return err
}

func (c *Converter) convert(ctx context.Context) error {
	began := time.Now()
	data, err := etcdfile.OpenDataDir(c.opts.Storage.Dir, c.opts.WALDir)
	if err != nil {
		return err
	}
	defer data.Close()
	generation, err := etcdfile.Generation(c.opts.Storage.Dir)
	if err != nil {
		return err
	}
	staging, err := restore.Stage(c.opts.Storage)
	if err != nil {
		return err
	}
	defer staging.Close()
	log := c.opts.Logger
	log.Info("converting etcd's data directory", "etcd_version", data.DB.Version,
		"database_index", data.DB.Index, "last_index", data.Last().Index, "members", len(data.Members))
	if data.HasV2Keys {
		log.Warn("etcd's v2 store has keys, which are not converted: Quoin has no v2 API")
	}

	own := &replayer{data: data, staging: staging, opts: c.opts.Storage}
	defer own.close()
	members, isSource, err := (&settlement{Converter: c, data: data, own: own}).run(ctx)
	if err != nil {
		return err
	}
	var fill func(*state.Builder) error
	if isSource {
		source, err := own.latest(ctx)
		if err != nil {
			return err
		}
		fill = func(b *state.Builder) error {
			b.SetMembers(founders(members))
			_, err := image.Fill(ctx, b, source)
			return err
		}
	}
	root, err := staging.Build(data.WAL.ClusterID, data.WAL.MemberID, fill)
	if err != nil {
		return err
	}
	if err := durable.WriteFile(vfs.Default, filepath.Join(root, markName), fmt.Appendf(nil, markText, generation)); err != nil {
		return err
	}
	if err := staging.Commit(); err != nil {
		return err
	}
	c.post(&status{Cluster: data.WAL.ClusterID, ID: data.WAL.MemberID, Converted: true}, nil)
	log.Info("converted etcd's data directory; etcd's files are as they were", "copy_kept", isSource,
		"took", time.Since(began).Round(time.Millisecond))
	return nil
}

func founders(members []etcdfile.Member) []cluster.Member {
	list := make([]cluster.Member, len(members))
	for i, m := range members {
		list[i] = cluster.Member{ID: m.ID, Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, Learner: m.Learner}
	}
	return list
}
