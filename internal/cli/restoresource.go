package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

func (c *restoreCommand) cut(report *restoreReport) image.Cut {
	return image.Cut{
		Revision: c.point.Revision, Approximate: c.approximate,
		Note: func(text string) { report.Notes = append(report.Notes, text) },
	}
}

func (c *restoreCommand) openFile(ctx context.Context, path string, report *restoreReport) (*restore.File, image.Source, error) {
	if !c.point.Time.IsZero() {
		return nil, nil, usageErrorf("--to-time needs the directory or URL of a cluster's backups, and %s is not one", path)
	}
	if c.history != "" {
		return nil, nil, usageErrorf("--history needs the directory or URL of a cluster's backups, and %s is not one", path)
	}
	file, err := c.reader.openFile(ctx, path, c.opts.Storage.Dir)
	if err != nil {
		return nil, nil, err
	}
	report.Files = []string{path}
	var source image.Source = file
	if c.point.Revision != 0 {
		source = image.Until(file, c.cut(report))
	}
	if h := file.Header; h != nil {
		if report.Time = h.Time(); h.History.GetId() != 0 {
			report.History = formatID(h.History.GetId())
		}
		if c.point.Revision != 0 {
			c.endsIn(h, 0, report)
		} else {
			c.endsIn(h, h.Index, report)
		}
	}
	return file, source, nil
}

// endsIn records the file that holds the point, and the point's index if that is known.
func (c *restoreCommand) endsIn(h *format.Header, index uint64, report *restoreReport) {
	c.opts.Parent = backup.ParentAt(h, index)
	if report.Unconfirmed = h.Unconfirmed; h.Unconfirmed {
		report.Notes = append(report.Notes, unconfirmedText)
	}
	// Data that cannot be read is what a restore is for.
	id, end, err := datadir.LogEnd(c.opts.Storage)
	same := slices.ContainsFunc(h.Members, func(m *format.Member) bool { return m.Incarnation == id.Incarnation })
	if err == nil && same && end > h.Index && c.point == (backup.Point{}) {
		report.Notes = append(report.Notes, fmt.Sprintf("The data that this replaces is further on than the backup, by %d of its log's entries, "+
			"which may be acknowledged writes. If that data is sound, keep it instead.", end-h.Index))
	}
}

func (c *restoreCommand) planFrom(ctx context.Context, location string, report *restoreReport) (image.Source, error) {
	store, histories, err := c.reader.openLocation(ctx, location)
	if err != nil {
		return nil, err
	}
	h, err := c.choose(ctx, store, histories)
	var plan backup.Plan
	if err == nil {
		plan, err = store.Plan(ctx, h, c.point)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", target.Redact(location), err)
	}
	last, err := store.Header(ctx, plan.Files[len(plan.Files)-1])
	if err != nil {
		return nil, err
	}
	c.endsIn(last, plan.Index, report)
	report.History = formatID(h.ID)
	for _, f := range plan.Files {
		report.Files, report.Time = append(report.Files, f.Name), f.Time
	}
	if !c.point.Time.IsZero() && !plan.Covered {
		report.Notes = append(report.Notes, fmt.Sprintf(
			"The backups end at %s, before the time that was asked for. A cluster that writes nothing ships nothing; one that crashed may have had more.",
			formatMoment(report.Time)))
	}
	return c.reader.meter(store, plan.Files).Source(plan, c.cut(report)), nil
}

func (c *restoreCommand) choose(ctx context.Context, store backup.Store, histories backup.Location) (*backup.History, error) {
	if c.clusterID != "" {
		id, err := strconv.ParseUint(strings.TrimSpace(c.clusterID), 16, 64)
		if err != nil {
			return nil, usageErrorf("--cluster-id=%q is not a hexadecimal ID", c.clusterID)
		}
		histories = ofCluster(histories, id)
	}
	if c.history != "" {
		return findHistory(histories, c.history)
	}
	h, err := store.Choose(ctx, histories, c.point)
	if ambiguous, ok := errors.AsType[*backup.AmbiguousError](err); ok {
		return nil, fmt.Errorf("%w, so nothing was restored. Choose one with --history=ID:\n%s", err, listCandidates(ctx, store, ambiguous.Candidates))
	}
	return h, err
}

func listCandidates(ctx context.Context, store backup.Store, candidates backup.Location) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "  HISTORY\tCLUSTER\tBEGAN\tLAST BACKUP\tREVISION\tKEYS")
	for _, h := range candidates {
		keys := "unknown"
		if n, err := store.Keys(ctx, h); err == nil {
			keys = strconv.FormatInt(n, 10)
		}
		last := h.Last()
		fmt.Fprintf(table, "\n  %s\t%s\t%s\t%s\t%d\t%s", formatID(h.ID), formatID(last.ClusterID), beginning(h), formatMoment(last.Time), last.Revision, keys)
	}
	table.Flush()
	return text.String()
}
