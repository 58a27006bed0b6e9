package backup

import (
	"slices"
	"strconv"
	"time"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
)

// Writer is the member that takes a backup, or that looks for its own in a location.
type Writer struct {
	ClusterID, MemberID uint64
	// History is as datadir.Dir.History gives it.
	History *command.History
	Members []cluster.Member
	// Token is --initial-cluster-token.
	Token string
}

// Wrote reports whether a header is proved to be from the writer's history. A writer with no ID may be a copy of a
// directory from before the cluster drew one.
func (w Writer) Wrote(h *format.Header) bool {
	if id := h.History.GetId(); id != 0 && (w.History.GetId() != 0 || h.History.GetCause() == command.History_FORCED) {
		return id == w.History.GetId()
	}
	return w.sharesDirectories(h)
}

func (w Writer) sharesDirectories(h *format.Header) bool {
	directories := map[uint64]uint64{}
	for _, m := range w.Members {
		directories[m.ID] = m.Incarnation
	}
	same, differ := compareDirectories(directories, directoriesOf(h))
	return h.ClusterId == w.ClusterID && same && !differ && sameStart(h.History, w.History)
}

// beforeRollback returns a history for which the writer's own directories drew another ID, before they were rolled back. It is
// nil if there is none.
func (location Location) beforeRollback(w Writer) *History {
	for _, h := range location {
		theirs, ours := h.Header.History, w.History
		drawnTwice := ours.GetId() != 0 && theirs.GetId() != 0 && theirs.Id != ours.Id && theirs.Start == ours.Start
		if drawnTwice && theirs.Cause == ours.Cause && ours.Cause != command.History_FORKED && ours.Cause != command.History_FORCED && w.sharesDirectories(h.Header) {
			return h
		}
	}
	return nil
}

// filesOf returns the files that are proved to be the writer's, and not only taken to continue them. h may be nil.
func (h *History) filesOf(w Writer) (files Catalog) {
	if h == nil {
		return nil
	}
	for _, l := range h.lineages {
		if w.Wrote(l.header) {
			files = append(files, l.files...)
		}
	}
	return files.sorted()
}

// own returns the writer's history, or nil. With no ID to go by, it is the one that its members last wrote to.
func (location Location) own(w Writer) (own *History) {
	if own = location.Find(w.History.GetId()); own != nil {
		return own
	}
	var latest time.Time
	for _, h := range location {
		if files := h.filesOf(w).Where(File.scheduled); len(files) > 0 && !files.Last().Time.Before(latest) {
			own, latest = h, files.Last().Time
		}
	}
	return own
}

// Furthest returns the furthest file of the writer's history, if it has any. All up to its index was committed.
func (location Location) Furthest(w Writer) (File, bool) {
	if files := location.own(w).filesOf(w); len(files) > 0 {
		return files.furthest(), true
	}
	return File{}, false
}

// Successor returns a history that an operator has begun to replace the writer's, or nil.
func (location Location) Successor(w Writer) *History {
	own := location.own(w)
	var ownSlots []uint64
	for _, m := range w.Members {
		ownSlots = append(ownSlots, slots(m.PeerURLs, w.Token)...)
	}
	for _, h := range slices.Backward(location) {
		if h == own || !h.sharesIdentity(w.ClusterID, ownSlots) {
			continue
		}
		switch id := w.History.GetId(); {
		case own == nil:
			if id != 0 && h.Header.History.GetParent().GetId() == id && h.supersedes(nil) {
				return h
			}
		case h.supersedes(own.Files) && h.Began().After(own.Began()) && h.root() == own.root():
			return h
		}
	}
	return nil
}

// LastWithServer returns the last history that a server with no data has been a member of, or nil. It knows one by the
// cluster ID that it would found, if that is not random, or by its own peer URLs.
func (location Location) LastWithServer(clusterID uint64, peerURLs []string, token string) *History {
	own := slots(peerURLs, token)
	for _, h := range slices.Backward(location) {
		// The first release named only the writer, whose ID under --join comes from its URLs and its incarnation.
		joined := len(h.Header.Members) == 0 && h.Header.Member == cluster.MemberID(peerURLs, strconv.FormatUint(h.Header.Incarnation, 16))
		if h.sharesIdentity(clusterID, own) || joined {
			return h
		}
	}
	return nil
}

func slots(peerURLs []string, token string) (slots []uint64) {
	for _, u := range peerURLs {
		slots = append(slots, admission.Slot(u, token))
	}
	return slots
}

// sameStart reports whether later may be the same history as earlier. A forced one keeps its directories and indexes.
func sameStart(earlier, later *command.History) bool {
	return earlier.GetStart() == later.GetStart() || later.GetStart() == 0 ||
		earlier.GetStart() == 0 && later.GetCause() != command.History_FORCED
}

// directoriesOf returns the incarnation of each member that a header names.
func directoriesOf(h *format.Header) map[uint64]uint64 {
	directories := map[uint64]uint64{h.Member: h.Incarnation}
	for _, m := range h.Members {
		directories[m.Id] = m.Incarnation
	}
	return directories
}

func compareDirectories(a, b map[uint64]uint64) (same, differ bool) {
	for id, incarnation := range a {
		if incarnation != 0 && b[id] != 0 {
			same, differ = same || incarnation == b[id], differ || incarnation != b[id]
		}
	}
	return same, differ
}
