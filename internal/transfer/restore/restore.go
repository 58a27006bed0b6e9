// Package restore makes a member's data directory from a snapshot or a backup.
//
// The new files are built beside the old ones and renamed into place, and nothing is ever deleted: what is replaced is
// set aside. After a crash the directory has the old data or the new, or else a marker that keeps a member from starting
// on it. Run and Stage reach the disk only through the vfs.FS that they are given.
package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// ErrOccupied means that the data directory holds a member's data.
var ErrOccupied = errors.New("already holds a member's data")

// Options describe one member of the new cluster.
type Options struct {
	// Storage says where the files go. With a State.KeyFile they are encrypted. Run sets its History.
	Storage datadir.Options
	// Name is this member's, among the Founders, which map names to peer URLs.
	Name     string
	Founders map[string][]string
	Token    string
	// Parent is the history that the source belongs to, or nil. Run fills in its revision.
	Parent *command.History_Parent
	// Bump, unless it is zero, raises the revision by exactly that, and compacts there.
	Bump int64
	// DefaultBump takes the place of Bump. The revision is raised here, and then by the clock of the first leader.
	DefaultBump bool
	// IndexLimit is the size of key index at which the source is refused, with an *image.IndexError. Zero means none.
	IndexLimit int64
	// Force sets aside the data that is in the way.
	Force bool
	// DryRun reads and checks everything, and writes nothing.
	DryRun bool
}

// Result is what a restore made, or would make.
type Result struct {
	ClusterID, MemberID uint64
	Contents
	Members []cluster.Member
	// NewRevision is the revision that the cluster starts at, or with DefaultBump the least.
	NewRevision int64
	Encrypted   bool
	// Replaces says that data was in the way, and SetAside where it now is.
	Replaces bool
	SetAside string
}

// Contents is what a source holds.
type Contents struct {
	image.Summary
	Records int64
}

func readAll(ctx context.Context, source image.Source) (Contents, error) {
	var c Contents
	_, err := c.observe(source).Read(ctx, func(image.Record) error { return nil })
	return c, err
}

// observe returns a source that fills c in as it is read.
func (c *Contents) observe(source image.Source) image.Source {
	return image.SourceFunc(func(ctx context.Context, fn func(image.Record) error) (_ image.Summary, err error) {
		c.Records = 0
		c.Summary, err = source.Read(ctx, func(r image.Record) error {
			c.Records++
			return fn(r)
		})
		return c.Summary, err
	})
}

// Check reports what Run would refuse before it reads anything.
func (o Options) Check() error {
	if _, _, err := o.founders(); err != nil {
		return err
	}
	if err := checkPaths(o.Storage); err != nil {
		return err
	}
	if !o.Force {
		if err := checkVacant(o.Storage); err != nil {
			return err
		}
	}
	if o.Storage.State.KeyFile != nil && !o.runs(command.KeyringLevel) {
		return fmt.Errorf("encryption needs level %d, and --max-level is %d: raise that, here and for the server",
			command.KeyringLevel, o.Storage.State.MaxLevel)
	}
	return nil
}

func (o Options) runs(level command.Level) bool {
	return level <= cmp.Or(o.Storage.State.MaxLevel, command.MaxLevel)
}

// founders returns the members, with the IDs that etcd would give them, and this member's ID.
func (o Options) founders() (members []cluster.Member, self uint64, err error) {
	owner := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(o.Founders)) {
		urls := slices.Sorted(slices.Values(o.Founders[name]))
		for _, u := range urls {
			if other, taken := owner[u]; taken {
				return nil, 0, fmt.Errorf("--initial-cluster gives %s to both %q and %q", u, other, name)
			}
			owner[u] = name
		}
		m := cluster.Member{ID: cluster.MemberID(urls, o.Token), Name: name, PeerURLs: urls}
		if members = append(members, m); name == o.Name {
			self = m.ID
		}
	}
	if self == 0 {
		return nil, 0, fmt.Errorf("--initial-cluster has no member named %q: set --name to this member's", o.Name)
	}
	return members, self, nil
}

// Run makes the data directory of one member of a new cluster. Members that are given the same source and the same
// options, but for their names and directories, arrive at the same state. It may read source twice.
func Run(ctx context.Context, source image.Source, o Options) (Result, error) {
	if err := o.Check(); err != nil {
		return Result{}, err
	}
	members, self, _ := o.founders()
	var ids []uint64
	for _, m := range members {
		ids = append(ids, m.ID)
	}
	r := Result{
		ClusterID: cluster.ClusterID(ids), MemberID: self, Members: members,
		Replaces: len(occupants(o.Storage)) > 0, Encrypted: o.Storage.State.KeyFile != nil,
	}
	restored := o.bumped(o.runnable(r.observe(source)))
	var err error
	if o.DryRun {
		err = o.rehearse(ctx, source, restored)
	} else if err = image.CheckIndex(ctx, source, o.IndexLimit); err == nil {
		origin := o.origin()
		o.Storage.History = origin
		r.SetAside, err = install(o.Storage, r.ClusterID, r.MemberID, o.Force, func(b *state.Builder) error {
			if r.Encrypted {
				if err := b.Encrypt(keySeed(r.ClusterID, o.Parent)); err != nil {
					return err
				}
			}
			if _, err := image.Fill(ctx, b, restored); err != nil {
				return err
			}
			_, level := o.bump(r.Revision)
			b.Level = level
			b.Members = members
			origin.Parent.Revision = r.Revision // known only now, and written after the state
			return nil
		})
	}
	by, _ := o.bump(r.Revision)
	r.NewRevision = r.Revision + by
	return r, err
}

// rehearse reads what would be restored from source once, and measures the index on the way if need be.
func (o Options) rehearse(ctx context.Context, source, restored image.Source) error {
	fits, err := image.SureToFit(ctx, source, o.IndexLimit)
	switch {
	case err != nil:
		return err
	case fits:
		_, err = readAll(ctx, restored)
		return err
	}
	return image.CheckIndex(ctx, restored, o.IndexLimit)
}

// runnable returns a source that fails if it holds what this member's level cannot keep.
func (o Options) runnable(source image.Source) image.Source {
	return image.SourceFunc(func(ctx context.Context, fn func(image.Record) error) (image.Summary, error) {
		s, err := source.Read(ctx, fn)
		if err == nil && len(s.Quotas) > 0 && !o.runs(command.QuotaLevel) {
			err = fmt.Errorf("the source has quotas by prefix, which need level %d, and --max-level is %d: raise that, here and for the server",
				command.QuotaLevel, o.Storage.State.MaxLevel)
		}
		return s, err
	})
}

// keySeed is what all members of the new cluster know alike before they read the source. Another backup, or another
// cluster, gets another data key.
func keySeed(clusterID uint64, p *command.History_Parent) []byte {
	return fmt.Appendf(nil, "%x %x %x %x %d", clusterID, p.GetId(), p.GetStart(), p.GetLineage(), p.GetIndex())
}
