package salvage

import (
	"fmt"
	"io"

	"github.com/quoinkv/quoin/internal/core/datadir"
)

// Outcome says how a salvage ends.
type Outcome string

const (
	// Sound is for a state that needed no repair.
	Sound Outcome = "sound"
	// Exact is for a new state that is the one which was there.
	Exact Outcome = "exact"
	// Lossy is for one that is not, or cannot be shown to be. It begins a history.
	Lossy Outcome = "loss"
	// Resumed is for the last steps of a salvage that was interrupted.
	Resumed Outcome = "resumed"
)

// Result is what a salvage did, or would do.
type Result struct {
	Outcome Outcome
	// Index and Revision are how far the old state is recovered. After a loss the revision goes on from RaisedTo.
	Index              uint64
	Revision, RaisedTo int64
	// FromLog and FromBackups count the changes to keys that came from there.
	FromLog, FromBackups int64

	// Lost are the keys that are deleted, because their values or their leases are lost.
	Lost [][]byte
	// Unknown are the revisions whose changes may be missing, with the names of their keys.
	Unknown []Span
	// Stale are the keys that are kept as last seen, though they may have been written or deleted since.
	Stale [][]byte
	// LostPast are the keys that are up to date, and have lost an earlier revision.
	LostPast [][]byte
	// Notes say, in sentences, what has become of everything but keys.
	Notes []string

	datadir.Installed
}

// Span is the revisions from From to To. If To is zero, it is not known where they end.
type Span struct{ From, To int64 }

func (s Span) String() string {
	switch s.To {
	case 0:
		return fmt.Sprint(s.From, " and later")
	case s.From:
		return fmt.Sprint(s.From)
	}
	return fmt.Sprint(s.From, " to ", s.To)
}

// WriteLoss lists what is lost, with keys as Go's string literals. Of the keys that are kept it lists at most limit.
func (r Result) WriteLoss(w io.Writer, limit int) {
	if len(r.Lost)+len(r.Unknown)+len(r.Stale) == 0 {
		fmt.Fprintln(w, "No key is known to be lost.")
	}
	writeList(w, "Keys that are lost, and are deleted", "%q", r.Lost, len(r.Lost))
	writeList(w, "Revisions that are unknown; a key that was last written in them may be missing, and its name is lost", "%v", r.Unknown, limit)
	writeList(w, "Keys that may be stale; they are left as last seen, and may have been written or deleted since", "%q", r.Stale, limit)
	writeList(w, "Keys that are up to date, and have lost only old revisions", "%q", r.LostPast, limit)
	for _, note := range r.Notes {
		fmt.Fprintln(w, note)
	}
}

func writeList[T []byte | Span](w io.Writer, title, verb string, items []T, limit int) {
	if len(items) > 0 {
		fmt.Fprintf(w, "%s (%d):\n", title, len(items))
	}
	for _, item := range items[:min(len(items), limit)] {
		fmt.Fprintf(w, "  "+verb+"\n", item)
	}
	if len(items) > limit {
		fmt.Fprintf(w, "  and %d more, which --json lists\n", len(items)-limit)
	}
}
