package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

// restoreSource is the flags that choose what is restored.
type restoreSource struct {
	reader             *backupReader
	point              backup.Point
	clusterID, history string
	approximate        bool
}

func (s *restoreSource) cut(result *restoreResult) image.Cut {
	return image.Cut{Revision: s.point.Revision, Approximate: s.approximate, Note: result.note}
}

// openFile opens one backup, or an etcd snapshot.
func (s *restoreSource) openFile(ctx context.Context, path string, opts *restore.Options, result *restoreResult) (image.Source, error) {
	if !s.point.Time.IsZero() {
		return nil, usageErrorf("--to-time needs the directory or URL of a cluster's backups, and %s is not one", path)
	}
	if s.history != "" {
		return nil, usageErrorf("--history needs the directory or URL of a cluster's backups, and %s is not one", path)
	}
	file, err := s.reader.openFile(ctx, path, opts.Storage.Dir)
	if err != nil {
		return nil, err
	}
	result.Files = []string{path}
	source, index := image.Source(file), file.Header.GetIndex()
	if s.point.Revision != 0 {
		source, index = image.WithBound(image.Until(file, s.cut(result)), file.IndexBound), 0
	}
	if h := file.Header; h != nil {
		result.Time, result.History = h.Time(), optionalID(h.History.GetId())
		s.endsIn(h, index, opts, result)
	}
	return source, nil
}

// openLocation picks a history in a directory or at a URL, and the files of it that lead to the point.
func (s *restoreSource) openLocation(ctx context.Context, location string, opts *restore.Options, result *restoreResult) (image.Source, error) {
	store, histories, err := s.reader.openLocation(ctx, location)
	if err != nil {
		return nil, err
	}
	h, err := s.choose(ctx, store, histories)
	var plan backup.Plan
	if err == nil {
		plan, err = store.Plan(ctx, h, s.point)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", target.Redact(location), err)
	}
	last, err := store.Header(ctx, plan.Files.Last())
	if err != nil {
		return nil, err
	}
	s.endsIn(last, plan.Index, opts, result)
	result.Time, result.History = last.Time(), formatID(h.ID)
	for _, f := range plan.Files {
		result.Files = append(result.Files, f.Name)
	}
	if !s.point.Time.IsZero() && !plan.Covered {
		result.note(fmt.Sprintf(
			"The backups end at %s, before the time that was asked for. An idle cluster ships no changes, but one that crashed may have had later writes.",
			formatMoment(result.Time)))
	}
	// Each pass has a progress bar of its own.
	source := image.SourceFunc(func(ctx context.Context, fn func(image.Record) error) (image.Summary, error) {
		return s.reader.meter(store, plan.Files).Source(plan, s.cut(result)).Read(ctx, fn)
	})
	return image.WithBound(source, func(ctx context.Context) (int64, error) { return store.IndexBound(ctx, plan) }), nil
}

// endsIn records the file that holds the point, and the point's index if that is known.
func (s *restoreSource) endsIn(h *format.Header, index uint64, opts *restore.Options, result *restoreResult) {
	opts.Parent = backup.ParentAt(h, index)
	if result.Unconfirmed = h.Unconfirmed; h.Unconfirmed {
		result.note(unconfirmedText)
	}
	// Data that cannot be read is what a restore is for.
	id, end, err := datadir.LogEnd(opts.Storage)
	same := slices.ContainsFunc(h.Members, func(m *format.Member) bool { return m.Incarnation == id.Incarnation })
	if err == nil && same && end > h.Index && s.point == (backup.Point{}) {
		result.note(fmt.Sprintf("The data that this replaces is further on than the backup, by %d log entries, "+
			"which may be acknowledged writes. If that data is intact, keep it instead.", end-h.Index))
	}
}

func (s *restoreSource) choose(ctx context.Context, store backup.Store, histories backup.Location) (*backup.History, error) {
	if s.clusterID != "" {
		id, err := parseID("cluster-id", s.clusterID)
		if err != nil {
			return nil, err
		}
		histories = ofCluster(histories, id)
	}
	if s.history != "" {
		return findHistory(histories, s.history)
	}
	h, err := store.Choose(ctx, histories, s.point)
	if ambiguous, ok := errors.AsType[*backup.AmbiguousError](err); ok {
		return nil, fmt.Errorf("%w, so nothing was restored. Choose one with --history=ID:\n%s", err, listCandidates(ctx, store, ambiguous.Candidates))
	}
	return h, err
}

func listCandidates(ctx context.Context, store backup.Store, candidates backup.Location) string {
	var text strings.Builder
	t := table{out: &text}
	t.row("", "HISTORY", "CLUSTER", "BEGAN", "LAST BACKUP", "REVISION", "KEYS")
	for _, h := range candidates {
		keys := "unknown"
		if n, err := store.Keys(ctx, h); err == nil {
			keys = fmt.Sprint(n)
		}
		last := h.Last()
		t.row("", formatID(h.ID), formatID(last.ClusterID), beginning(h), formatMoment(last.Time), fmt.Sprint(last.Revision), keys)
	}
	t.flush()
	return strings.TrimSuffix(text.String(), "\n")
}
