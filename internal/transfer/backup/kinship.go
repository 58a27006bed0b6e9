package backup

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// maxEarlier is how many digests outlast a shutdown. The last file is at most a few entries behind by then.
const maxEarlier = 1024

// Digests are the concealed digests after some entries, by index. A clean shutdown flushes the state, so the next
// start applies none of them again, and could not otherwise prove that it follows on from the last backup.
type Digests map[uint64]uint64

// Digests returns the last ones up to a view, for Options.Earlier.
func (s *Scheduler) Digests(view *state.View) Digests {
	d := maps.Clone(s.opts.Earlier)
	if d == nil {
		d = Digests{}
	}
	maps.DeleteFunc(d, func(index, _ uint64) bool { return index+maxEarlier < view.Index() })
	for _, step := range view.Journal().From(view.Index() - min(view.Index(), maxEarlier)) {
		d[step.Index] = state.Conceal(step.Digest)
	}
	return d
}

func (s *Scheduler) digestAt(view *state.View, index uint64) (digest uint64, known bool) {
	if steps := view.Journal().From(index); len(steps) > 0 && steps[0].Index == index {
		return state.Conceal(steps[0].Digest), true
	}
	digest, known = s.opts.Earlier[index]
	return digest, known
}

// contradicts reports whether a file of the member's own history is shown not to be from the view's past. It compares
// digests, or else the changes of the file's last revision.
func (s *Scheduler) contradicts(ctx context.Context, view *state.View, files Catalog, f File) (bool, error) {
	if f.Index > view.Index() || f.Revision > view.Revision() {
		return true, nil
	}
	h, err := s.opts.Store.headerIfSound(ctx, f)
	if err != nil || h == nil || h.Unconfirmed {
		return false, err
	}
	if digest, known := s.digestAt(view, h.Index); known && h.Digest != 0 {
		return digest != h.Digest, nil
	}
	if f.Revision <= max(view.Compacted(), view.OldestChange()) {
		return false, nil
	}
	// The first file with that revision is, as a rule, a small one.
	first := files[slices.IndexFunc(files, func(other File) bool { return other.Lineage == f.Lineage && other.Revision == f.Revision })]
	var theirs, ours []image.Record
	err = s.opts.Store.open(ctx, first, func(r *format.Reader) error {
		_, err := r.Read(ctx, s.opts.Store.Key, func(record image.Record) error {
			if record.Revision == f.Revision {
				theirs = append(theirs, record)
			}
			return nil
		})
		return err
	})
	if useless(err) || err == nil && len(theirs) == 0 {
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
