package salvage

import (
	"bytes"
	"context"
	"slices"

	"github.com/cespare/xxhash/v2"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

// The log does not say which revision a command made, or whether it was refused. But revisions and their commands are
// in one order. So giving each revision the last command that fits what is left of it, from the end backwards, and the
// first one, from the start forwards, bounds where its true command is.

const (
	// maxAuthors bounds the paths through one txn, and the commands that are weighed for one revision.
	maxAuthors = 64
	// leadRevisions is how many intact puts must be found in the log before it is believed to reach back to them. A
	// refused command may repeat an older write, so that is no proof: see logReaches.
	leadRevisions = 3
)

// author is one way in which a command may have made a revision.
type author struct {
	entry  *logged
	caller *command.Caller
	// ops are the puts and deletions, or else lease is the one that ends. With neither, it may have done anything.
	ops       []*pb.RequestOp
	lease     int64
	encrypted bool
}

func (a *author) opaque() bool { return a.ops == nil && a.lease == 0 }

func authorsOf(e *logged, c *command.Command) (authors []*author) {
	add := func(a author) {
		a.entry, a.caller = e, c.GetCaller()
		authors = append(authors, &a)
	}
	switch op := c.GetOp().(type) {
	case *command.Command_Put, *command.Command_DeleteRange, *command.Command_Txn:
		paths := pathsThrough(opsOf(c))
		if paths == nil {
			add(author{})
		}
		for _, ops := range paths {
			if len(ops) > 0 {
				add(author{ops: ops})
			}
		}
	case *command.Command_LeaseRevoke:
		add(author{lease: op.LeaseRevoke.GetID()})
	case *command.Command_LeaseExpire:
		for _, ref := range op.LeaseExpire.GetLeases() {
			add(author{lease: ref.GetId()})
		}
	case *command.Command_Encrypted:
		add(author{encrypted: true})
	}
	return authors
}

// opsOf returns a command on keys as the one operation of a txn, and nil for any other.
func opsOf(c *command.Command) []*pb.RequestOp {
	switch op := c.GetOp().(type) {
	case *command.Command_Put:
		return []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: op.Put}}}
	case *command.Command_DeleteRange:
		return []*pb.RequestOp{{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: op.DeleteRange}}}
	case *command.Command_Txn:
		return []*pb.RequestOp{{Request: &pb.RequestOp_RequestTxn{RequestTxn: op.Txn}}}
	}
	return nil
}

// pathsThrough returns the writes of each way through some operations, or nil if there are too many ways.
func pathsThrough(ops []*pb.RequestOp) [][]*pb.RequestOp {
	paths := [][]*pb.RequestOp{nil}
	for _, op := range ops {
		steps := [][]*pb.RequestOp{{op}}
		if txn := op.GetRequestTxn(); txn != nil {
			success, failure := pathsThrough(txn.GetSuccess()), pathsThrough(txn.GetFailure())
			if steps = append(success, failure...); success == nil || failure == nil || len(paths)*len(steps) > maxAuthors {
				return nil
			}
		} else if op.GetRequestPut() == nil && op.GetRequestDeleteRange() == nil {
			continue
		}
		var longer [][]*pb.RequestOp
		for _, path := range paths {
			for _, step := range steps {
				longer = append(longer, slices.Concat(path, step))
			}
		}
		paths = longer
	}
	return paths
}

// inRange reports whether a request's key and range end select a key.
func inRange(key, from, end []byte) bool {
	if len(end) == 0 {
		return bytes.Equal(key, from)
	}
	return bytes.Compare(key, from) >= 0 && (string(end) == "\x00" || bytes.Compare(key, end) < 0)
}

// mayHaveMade reports whether an operation fits what is left of a change.
func mayHaveMade(op *pb.RequestOp, c change) bool {
	if c.Tombstone {
		deletion := op.GetRequestDeleteRange()
		return deletion != nil && inRange(c.KV.Key, deletion.Key, deletion.RangeEnd)
	}
	put := op.GetRequestPut()
	if put == nil || c.KV != nil && (!bytes.Equal(put.Key, c.KV.Key) || !put.IgnoreLease && put.Lease != c.KV.Lease) {
		return false
	}
	return put.IgnoreValue || len(put.Value) == c.valueLen && (!c.hasValue || c.valueLen == 0 || xxhash.Sum64(put.Value) == c.valueHash)
}

// fits reports whether a may have made a revision.
func (r *run) fits(a *author, rev revision) bool {
	if a.opaque() {
		return true
	}
	values := 0
	for _, c := range rev.changes {
		if c.KV == nil && !c.hasValue { // a value that cannot be decrypted
			return a.lease == 0
		}
		if (a.lease == 0 || !c.Tombstone) && !slices.ContainsFunc(a.ops, func(op *pb.RequestOp) bool { return mayHaveMade(op, c) }) {
			return false
		}
		if c.valueLen > 0 {
			values++
		}
	}
	for _, op := range a.ops {
		if len(op.GetRequestPut().GetValue()) > 0 {
			values--
		}
	}
	from, to := place{revision: rev.number}.key(), place{revision: rev.number + 1}.key()
	return values >= 0 || rev.number <= r.compacted || r.remains.Unlisted ||
		slices.ContainsFunc(r.holes.values, func(h pebblestore.Hole) bool { return overlaps(h, from, to) })
}

// align finds the authors of damaged revisions. For rows that are not placed, it finds where they stand in the log.
func (r *run) align(ctx context.Context) error {
	through, byBackups := r.last.Index, !r.placed && r.backupsMeetLog() && r.backups.Last.Revision == r.revision
	if r.placed {
		through = r.at.Index
	} else if byBackups {
		through = r.backups.Last.Index
	}
	var authors []*author
	for _, e := range r.entries(0, through) {
		if e.lost {
			authors = append(authors, &author{entry: e})
		}
		for _, c := range e.commands {
			authors = append(authors, authorsOf(e, c)...)
		}
	}
	recent, err := r.lastRevisions(ctx, len(authors))
	if err != nil {
		return err
	}
	latest := r.latestAuthors(recent, authors)
	recent = recent[len(recent)-len(latest):]
	earliest := r.earliestAuthors(recent, authors, latest)

	r.authors = map[int64][]*author{}
	for i, rev := range recent {
		if earliest[i] < 0 || latest[i]-earliest[i] > maxAuthors*maxAuthors {
			continue
		}
		if a := authors[latest[i]]; earliest[i] == latest[i] && a.encrypted {
			a.entry.unexplained--
		} else if earliest[i] == latest[i] && !a.entry.lost && a.caller.GetProof() == command.Caller_NONE {
			a.entry.anonymous = true
		}
		if rev.damaged() {
			r.authors[rev.number] = slices.DeleteFunc(slices.Clone(authors[earliest[i]:latest[i]+1]), func(a *author) bool { return !r.fits(a, rev) })
		}
	}
	if r.placed {
		return nil
	}

	r.at.Index = r.base.Index
	if last := len(recent) - 1; byBackups {
		r.at.Index = through
	} else if last >= 0 {
		r.at.Index = authors[latest[last]].entry.index
		if earliest[last] < latest[last] {
			r.mayBeSkipped = authors[earliest[last]+1 : latest[last]+1]
		}
	}
	r.endsUnknown = !byBackups && (r.endMayBeLost() || len(r.lost) > 0)
	r.at.Term, err = r.files.Term(r.at.Index)
	return err
}

// lastRevisions returns at most n, without their values.
func (r *run) lastRevisions(ctx context.Context, n int) (recent []revision, err error) {
	for rev, err := range r.revisions(ctx) {
		if err != nil {
			return nil, err
		}
		for i := range rev.changes {
			rev.changes[i].value = nil
		}
		if recent = append(recent, rev); len(recent) > n {
			recent = recent[1:]
		}
	}
	return recent, nil
}

// latestAuthors returns the last author that each of the last revisions can have, as far back as they have one.
func (r *run) latestAuthors(recent []revision, authors []*author) (latest []int) {
	at := len(authors) - 1
	for _, rev := range slices.Backward(recent) {
		for at >= 0 && !r.fits(authors[at], rev) {
			at--
		}
		if at < 0 {
			break
		}
		latest, at = append(latest, at), at-1
	}
	slices.Reverse(latest)
	return latest
}

// logReaches reports whether the command that made a revision is proved not to be from before the log.
func (r *run) logReaches(revision int64) bool {
	return r.backupsMeetLog() && revision > r.backups.Last.Revision
}

// earliestAuthors returns the first author that each revision can have, or -1 if it may be from before the log.
func (r *run) earliestAuthors(recent []revision, authors []*author, latest []int) []int {
	earliest, at, lead := make([]int, len(recent)), 0, 0
	for i, rev := range recent {
		afterBackups := r.logReaches(rev.number)
		if afterBackups && i > 0 && !r.logReaches(recent[i-1].number) {
			at = 0 // what was only believed must not narrow the search
		}
		for at < latest[i] && (afterBackups && authors[at].entry.index <= r.backups.Last.Index || !r.fits(authors[at], rev)) {
			at++
		}
		intactPut := !rev.damaged() && !authors[at].opaque() && slices.ContainsFunc(rev.changes, func(c change) bool { return c.valueLen > 0 })
		if earliest[i] = -1; afterBackups || lead >= leadRevisions {
			earliest[i] = at
		} else if intactPut {
			lead++
		}
		if afterBackups || lead > 0 {
			at++
		} else {
			at = 0
		}
	}
	return earliest
}
