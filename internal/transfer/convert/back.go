package convert

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

// BackOptions say which member Back returns to etcd.
type BackOptions struct {
	Storage datadir.Options
	Dialer  *peerhttp.Dialer
	DryRun  bool
}

// BackResult is what Back did, or would do.
type BackResult struct {
	// AlreadyEtcds says that there was nothing to do. The rest is then zero.
	AlreadyEtcds bool
	// Series is the version of etcd that a cluster at level 0 runs. There a member goes back alone, with all that it has.
	Series   cluster.Series
	Revision int64
	// Others names the members that must go back too.
	Others []string
	// SetAside is where Quoin's files now are.
	SetAside string
	// LogLeft is Quoin's log, which stays in a --wal-dir. It is set only at level 0.
	LogLeft string
}

const exportAdvice = "to take the data to etcd, start Quoin, run `etcdctl snapshot save`, and restore that with `etcdutl snapshot restore`"

// Back gives a stopped member's directory back to etcd. At level 0 see handBack. Otherwise it is as etcd left it, unless the member knows of a later write or
// another member could still take one.
//
// It cannot ask members that are stopped, and need not. A write that was acknowledged is in the logs of a quorum. Each
// of those members refuses, so the rest are too few for etcd to serve.
func Back(ctx context.Context, o BackOptions) (result BackResult, err error) {
	d := directory{o.Storage}
	if hasQuoin, err := datadir.Exists(o.Storage); err != nil {
		return BackResult{}, err
	} else if !hasQuoin {
		return d.alreadyBack(o.DryRun)
	}
	if result, err := d.handBack(ctx, o.DryRun); !errors.Is(err, datadir.ErrNotMixed) {
		return result, err
	}
	// Check words a wrong flag or a missing key in terms of the real directory, which the scratch copy cannot.
	report, err := datadir.Check(ctx, o.Storage)
	if errors.Is(err, datadir.ErrLocked) {
		return BackResult{}, fmt.Errorf("the data directory %s %w: stop Quoin on every member, and then run this again", d.Dir, datadir.ErrLocked)
	}
	if err == nil && report.Fence != nil {
		err = fmt.Errorf("this member is fenced (%s), so its state cannot show what would be lost: run `quoin repair` first", report.Fence.Reason)
	}
	if err = errors.Join(err, errors.Join(report.Problems...)); err != nil {
		return BackResult{}, err
	}
	lock, err := datadir.Hold(o.Storage)
	if err != nil {
		return BackResult{}, err
	}
	defer lock.Close()
	r, err := d.readRecord()
	if err != nil {
		return BackResult{}, err
	}
	if r == nil {
		return BackResult{}, fmt.Errorf("the data in %s was not converted from etcd's files there; %s", d.Dir, exportAdvice)
	}
	if !o.DryRun {
		// Neither server could read what root writes anew in going back.
		owner, record := restore.OwnerOf(d.root()), filepath.Join(filepath.Base(d.root()), recordName)
		defer func() {
			err = errors.Join(err, owner.GiveEach(d.Dir, etcdfile.MemberDir, memberPath("", walName), record))
		}()
	}
	if d.halfMoved(r) {
		if o.DryRun {
			return BackResult{}, errors.New("a move of etcd's files was interrupted: run this without --dry-run, or start Quoin")
		}
		if err := errors.Join(d.moveAside(r), d.guardDatabase()); err != nil {
			return BackResult{}, err
		}
	}
	result, err = d.checkBack(ctx, r, o.Dialer)
	if err != nil || o.DryRun {
		return result, err
	}
	if r.Aside != "" {
		if err := d.moveBack(r); err != nil {
			return result, fmt.Errorf("put etcd's files back: %w", err)
		}
	}
	if result.SetAside, err = restore.SetAside(o.Storage, d.root()); err != nil {
		return result, err
	}
	return result, d.unguardLog()
}

func (d directory) alreadyBack(dryRun bool) (BackResult, error) {
	db, err := d.statDB()
	if err == nil && db == nil {
		err = fmt.Errorf("%s holds neither Quoin's data nor etcd's: give the member's --data-dir", d.Dir)
	}
	if err == nil && !dryRun {
		err = d.unguardLog()
	}
	return BackResult{AlreadyEtcds: true}, err
}

func (d directory) checkBack(ctx context.Context, r *record, dialer *peerhttp.Dialer) (BackResult, error) {
	data, err := d.openConverted(ctx, r)
	if err != nil {
		return BackResult{}, err
	}
	defer data.Close()
	copied, err := openScratchCopy(ctx, d)
	if err != nil {
		return BackResult{}, err
	}
	defer copied.close()
	if err := copied.ApplyWholeLog(ctx); err != nil {
		return BackResult{}, fmt.Errorf("read the end of Quoin's log: %w", err)
	}
	view := copied.View()
	defer view.Release()

	was, caveat := r.Baseline, ""
	if was == nil {
		caveat = " (or this member's etcd lagged behind the others, which the release that converted it did not record)"
		if was, err = ownBaseline(ctx, &replayer{data: data, staging: copied.staging, opts: d.Options}); err != nil {
			return BackResult{}, err
		}
	}
	members := view.Cluster().Members()
	if view.Index() == 0 { // it never received the source's state
		members = etcdlog.ClusterMembers(data.Members)
	} else if changes := was.changes(baselineOf(image.Summarize(view), members)); changes != nil {
		return BackResult{}, fmt.Errorf("going back would lose changes to %s%s; %s", strings.Join(changes, ", "), caveat, exportAdvice)
	}
	result := BackResult{Revision: was.Revision}
	var others []cluster.Member
	for _, m := range members {
		if m.ID != data.WAL.MemberID {
			others, result.Others = append(others, m), append(result.Others, m.Name)
		}
	}
	return result, checkStopped(ctx, dialer, data.WAL.ClusterID, others)
}

// openConverted opens the files that the directory was converted from, wherever they are.
func (d directory) openConverted(ctx context.Context, r *record) (*etcdfile.DataDir, error) {
	db, err := d.statDB()
	if err != nil {
		return nil, err
	}
	if db != nil {
		if swapped, err := d.swapped(ctx, r); err != nil {
			return nil, err
		} else if swapped {
			return nil, fmt.Errorf("%s holds a snapshot that etcdutl restored, which Quoin's next start would convert: "+
				"to run etcd on it instead, run `mv %[2]s %[2]s.old`", d.member(), d.root())
		}
		return d.openEtcd()
	}
	if strays, err := d.strays(); err != nil {
		return nil, err
	} else if len(strays) > 0 {
		return nil, fmt.Errorf("%s is in the way of etcd's files: move it away", strays[0])
	}
	dataDir, walDir := d.etcdDirs(r)
	generation, err := etcdfile.Generation(dataDir)
	switch {
	case r.Aside == "" || durable.Absent(err):
		return nil, fmt.Errorf("etcd's files are gone from %s; %s", dataDir, exportAdvice)
	case err != nil:
		return nil, err
	case generation != r.generation:
		return nil, fmt.Errorf("etcd has run on the files in %s since they were set aside; %s", dataDir, exportAdvice)
	}
	return openFiles(dataDir, walDir)
}

func ownBaseline(ctx context.Context, own *replayer) (*baseline, error) {
	defer own.close()
	source, err := own.latest(ctx)
	if err != nil {
		return nil, err
	}
	summary, err := source.Read(ctx, func(image.Record) error { return nil })
	return baselineOf(summary, etcdlog.ClusterMembers(own.data.Members)), err
}

// checkStopped fails if Quoin still runs on one of these members.
func checkStopped(ctx context.Context, dialer *peerhttp.Dialer, clusterID uint64, members []cluster.Member) error {
	failures := poll.All(ctx, askTimeout, members, func(ctx context.Context, m cluster.Member) (failure error) {
		for _, peerURL := range m.PeerURLs {
			if runs, err := runsQuoin(ctx, dialer, peerURL, clusterID); err != nil {
				failure = fmt.Errorf("cannot tell whether Quoin still runs on member %q: %s: %w; give this command the member's peer TLS flags", m.Name, peerURL, err)
			} else if runs {
				failure = fmt.Errorf("member %q still runs Quoin at %s, and may have writes that this one lacks: stop Quoin on every member first", m.Name, peerURL)
			}
		}
		return failure
	})
	return errors.Join(ctx.Err(), errors.Join(failures...))
}

func runsQuoin(ctx context.Context, dialer *peerhttp.Dialer, peerURL string, clusterID uint64) (bool, error) {
	resp, err := dialer.Do(ctx, peerhttp.Request{PeerURL: peerURL, Path: pathStatus, Query: fmt.Sprintf("cluster=%x", clusterID)})
	if status, ok := errors.AsType[*peerhttp.StatusError](err); ok {
		return status.Code == http.StatusServiceUnavailable, nil // etcd knows no such path
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" || errors.Is(err, context.DeadlineExceeded) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	resp.Body.Close()
	return true, nil
}
