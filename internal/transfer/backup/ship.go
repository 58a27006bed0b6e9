package backup

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// quorumWait bounds the wait for a quorum's digests, and finalQuorumWait that at a shutdown.
const (
	quorumWait      = 10 * time.Second
	finalQuorumWait = 300 * time.Millisecond
)

// shipper extends one leader's lineage in the location.
type shipper struct {
	*env
	self member.Status
	// stopping is set for the last step before a shutdown, when the member may lead no more.
	stopping bool

	// tip is the lineage's last file, or nil if the next file must start a new lineage.
	tip  *tip
	base base
	// shipped is the index that earlier lineages have reached.
	shipped uint64
	// forked stands in for the history after a fork, below the level at which the state can hold one.
	forked *command.History
	// excluded is as in History.excluded. Each new file passes it on.
	excluded []string

	fullDue, fullBegan, listingDue time.Time
}

type tip struct {
	*format.Header
	// summary is nil if another leader wrote the file.
	summary *image.Summary
}

// base is the last full backup that is known to be stored. It is zero if there is none.
type base struct {
	File
	writer     uint64
	unverified bool
}

func (s *shipper) writer(view *state.View) Writer {
	return Writer{
		ClusterID: s.self.ClusterID, MemberID: s.self.ID, Members: view.Cluster().Members(), Token: s.Token,
		History: cmp.Or(view.Cluster().History(), s.forked, s.Member.History()),
	}
}

// startOver makes a full backup due, which begins a new lineage.
func (s *shipper) startOver() { s.tip, s.base, s.fullDue = nil, base{}, time.Time{} }

// isBehind reports whether changes from before a revision have yet to be shipped.
func (s *shipper) isBehind(revision int64) bool { return s.tip != nil && s.tip.Revision+1 < revision }

// ship brings the tip up to view, or gives the lineage up.
func (s *shipper) ship(ctx context.Context, view *state.View) error {
	from, own := s.tip, s.writer(view)
	switch {
	case from == nil:
		return nil
	case from.History.GetId() != 0 && from.History.GetId() != own.History.GetId():
		s.startOver()
		return nil
	case s.ShipInterval == 0:
		return nil
	case s.isBehind(view.OldestChange()):
		s.Logger.Warn("changes were compacted before they could be shipped, so a full backup is taken",
			"shipped", from.Revision, "compacted", view.Compacted())
		s.tip, s.shipped, s.fullDue = nil, from.Index, s.fullBegan.Add(min(maxRetryWait, s.Interval))
		return nil
	}
	h := own.header(format.Header_CHANGES, from.Lineage, view)
	if h.Index > from.Index {
		if err := s.putChanges(ctx, view, h); err != nil {
			return err
		}
	}
	if s.base.Name != "" && s.base.Lineage == from.Lineage { // changes restore nothing until their full backup is stored
		s.reporter.shipped(h)
	}
	return nil
}

// putChanges stores the changes between the tip and view, unless there is none that a backup holds.
func (s *shipper) putChanges(ctx context.Context, view *state.View, h *format.Header) error {
	from, summary := s.tip, image.Summarize(view)
	tables := format.Whole(summary)
	if from.summary != nil {
		tables = format.Diff(*from.summary, summary)
	}
	tables.Past = image.PastOf(view, from.Index, 0)
	if h.Revision <= from.Revision && h.Compacted == from.Compacted && tables.Empty() && h.History.GetId() == from.History.GetId() {
		return nil
	}
	h.FromIndex, h.FromRevision, h.FromDigest, h.Distrusted = from.Index, from.Revision, from.Digest, s.excluded
	h.Marks = marksOf(view, from.Index, h.Time())
	if err := s.awaitQuorum(ctx, view); err != nil {
		return err
	}
	err := s.Store.Target.Put(ctx, Describe(h).Name, func(out io.Writer) error { return writeChanges(ctx, out, h, s.Store.Key, view, tables) })
	if err == nil {
		s.tip = &tip{h, &summary}
	}
	return err
}

// awaitQuorum waits for a quorum to have the view's digest, so that a leader which has diverged backs nothing up. At a
// shutdown the others may be gone, and it is enough that none has disagreed.
func (s *shipper) awaitQuorum(ctx context.Context, view *state.View) error {
	limit := quorumWait
	if s.stopping {
		limit = finalQuorumWait
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var disputed bool
	err := poll.Until(ctx, pollInterval, func() (agreed bool) {
		agreed, disputed = s.Member.Witnessed(view.Index())
		return agreed
	})
	if err == nil || s.stopping && !disputed {
		return nil
	}
	return fmt.Errorf("no quorum has confirmed this member's state at index %d; see `quoin doctor`", view.Index())
}

// nextJob returns the job that is due, or nil. full is the header for a backup of view, which must have been shipped.
func (s *shipper) nextJob(ctx context.Context, view *state.View, full *format.Header) (*job, error) {
	switch {
	case s.stopping && s.tip != nil && s.base.Lineage == s.tip.Lineage:
	case s.stopping || !time.Now().Before(s.fullDue):
		return s.beginFull(ctx, view, full)
	case s.base.unverified:
		return &job{env: s.env, own: s.writer(view), file: s.base.File}, nil
	}
	return nil, nil
}

func (s *shipper) beginFull(ctx context.Context, view *state.View, h *format.Header) (*job, error) {
	if err := s.awaitQuorum(ctx, view); err != nil {
		return nil, err
	}
	h.Distrusted = s.excluded
	if s.tip != nil && s.ShipInterval > 0 {
		// Any entries after the tip changed nothing that a backup holds.
		h.Lineage, h.Index, h.Digest = s.tip.Lineage, s.tip.Index, s.tip.Digest
	} else {
		if s.ShipInterval > 0 {
			h.Marks = marksOf(view, s.shipped, h.Time())
		}
		s.tip, s.base = &tip{h, new(image.Summarize(view))}, base{}
	}
	s.fullBegan = time.Now()
	s.fullDue = s.fullBegan.Add(s.Interval)
	return &job{env: s.env, own: s.writer(view), file: Describe(h), header: h, view: view.Retain()}, nil
}

func (s *shipper) jobEnded(result jobResult) {
	switch isBase := s.base.Name == result.file.Name; {
	case s.tip == nil || s.tip.Lineage != result.file.Lineage:
	case result.stored && isBase:
		s.base.unverified = !result.verified
	case result.stored:
		s.base = base{File: result.file, writer: s.self.ID, unverified: !result.verified}
	case isBase:
		s.base, s.fullDue = base{}, time.Time{}
	default:
		s.fullDue = time.Time{}
	}
}
