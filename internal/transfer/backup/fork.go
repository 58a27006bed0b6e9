package backup

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// maxEarlier is how many digests are kept over a shutdown. The last file is at most a few entries behind by then.
const maxEarlier = 1024

// Digests are the concealed digests after some entries, by index. A clean shutdown flushes the state, so the next
// start applies none of them again, and could not otherwise prove that it follows on from the last backup.
type Digests map[uint64]uint64

// upTo returns the last of the earlier digests and the view's own.
func (earlier Digests) upTo(view *state.View) Digests {
	d := Digests{}
	maps.Copy(d, earlier)
	maps.DeleteFunc(d, func(index, _ uint64) bool { return index+maxEarlier < view.Index() })
	for _, step := range view.Journal().From(view.Index() - min(view.Index(), maxEarlier)) {
		d[step.Index] = state.Conceal(step.Digest)
	}
	return d
}

// at returns the digest after an entry, from the view if it remembers that.
func (earlier Digests) at(view *state.View, index uint64) (digest uint64, known bool) {
	if steps := view.Journal().From(index); len(steps) > 0 && steps[0].Index == index {
		return state.Conceal(steps[0].Digest), true
	}
	digest, known = earlier[index]
	return digest, known
}

// forkCheck compares the files of a member's own history with its state.
type forkCheck struct {
	store   Store
	earlier Digests
	view    *state.View
}

// hasForked reports whether the files hold writes that the view lacks. written, if not nil, is known to be the view's.
func (c forkCheck) hasForked(ctx context.Context, history *History, files Catalog, written *tip) (bool, error) {
	if len(files) == 0 {
		return false, nil
	}
	if slices.ContainsFunc(history.lineages, func(l lineage) bool { return l.forked }) {
		return true, nil
	}
	// The furthest is the end of the branch that a rollback has left. The last is that of a copy which still runs.
	for _, f := range slices.Compact(Catalog{files.furthest(), files.Last()}) {
		if written != nil && f.Name == Describe(written.Header).Name {
			continue
		}
		if forked, err := c.contradicts(ctx, files, f); err != nil || forked {
			return forked, err
		}
	}
	return false, nil
}

// contradicts reports whether f is shown not to be from the view's past. It compares digests, or else the changes of
// the file's last revision.
func (c forkCheck) contradicts(ctx context.Context, files Catalog, f File) (bool, error) {
	view := c.view
	if f.Index > view.Index() || f.Revision > view.Revision() {
		return true, nil
	}
	h, err := c.store.headerIfIntact(ctx, f)
	if err != nil || h == nil || h.Unconfirmed {
		return false, err
	}
	if digest, known := c.earlier.at(view, h.Index); known && h.Digest != 0 {
		return digest != h.Digest, nil
	}
	if f.Revision <= max(view.Compacted(), view.OldestChange()) {
		return false, nil
	}
	// The first file with that revision is, as a rule, a small one.
	first := files[slices.IndexFunc(files, func(other File) bool { return other.Lineage == f.Lineage && other.Revision == f.Revision })]
	var theirs, ours []image.Record
	err = c.store.eachRecord(ctx, first, func(record image.Record) error {
		if record.Revision == f.Revision {
			theirs = append(theirs, record)
		}
		return nil
	})
	if isPermanent(err) || err == nil && len(theirs) == 0 {
		return false, nil
	} else if err != nil {
		return false, err
	}
	err = eachChange(ctx, view, f.Revision, f.Revision, func(record image.Record) error {
		ours = append(ours, record)
		return nil
	})
	same := slices.EqualFunc(theirs, ours, func(a, b image.Record) bool { return proto.Equal(a.Stored(), b.Stored()) })
	return err == nil && !same, err
}
