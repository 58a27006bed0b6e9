package keyset

import (
	"strings"

	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

// Tally counts what a plan has done, or would do.
type Tally struct {
	Created      int64 `json:"created"`
	Updated      int64 `json:"updated"`
	Deleted      int64 `json:"deleted"`
	Unchanged    int64 `json:"unchanged"`
	WrittenLater int64 `json:"written_later"`
	LeaseEnded   int64 `json:"lease_ended"`
	Raced        int64 `json:"raced"`
	// FirstRevision and LastRevision enclose the writes that were made.
	FirstRevision int64 `json:"first_revision,omitempty"`
	LastRevision  int64 `json:"last_revision,omitempty"`
}

// An Action is what is done with a key.
type Action = timelinepb.Edit_Action

// Name returns the word for an action that users see.
func Name(a Action) string { return strings.ReplaceAll(strings.ToLower(a.String()), "_", "-") }

// Of returns the count of an action.
func (t *Tally) Of(a Action) *int64 {
	return [...]*int64{
		timelinepb.Edit_NONE: &t.Unchanged, timelinepb.Edit_CREATE: &t.Created, timelinepb.Edit_UPDATE: &t.Updated, timelinepb.Edit_DELETE: &t.Deleted,
		timelinepb.Edit_WRITTEN_LATER: &t.WrittenLater, timelinepb.Edit_LEASE_ENDED: &t.LeaseEnded, timelinepb.Edit_RACED: &t.Raced,
	}[a]
}

// Writes returns the number of keys that are changed.
func (t Tally) Writes() int64 { return t.Created + t.Updated + t.Deleted }

// Unwritten returns a plan's tally as it stands before the first write.
func (t Tally) Unwritten() Tally {
	t.Created, t.Updated, t.Deleted = 0, 0, 0
	return t
}

// add counts a key, and the revision that wrote it unless that is zero.
func (t *Tally) add(a Action, revision int64) {
	*t.Of(a)++
	t.LastRevision = max(t.LastRevision, revision)
}
