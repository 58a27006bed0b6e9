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

// wrote reports whether a header is proved to be from the writer's history. A writer with no ID may be a copy of a
// directory from before the cluster drew one.
func (w Writer) wrote(h *format.Header) bool {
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

// twin returns a history for which the writer's own directories drew another ID, before they were rolled back. It is
// nil if there is none.
func (location Location) twin(w Writer) *History {
	for _, h := range location {
		theirs, ours := h.Header.History, w.History
		drawnTwice := ours.GetId() != 0 && theirs.GetId() != 0 && theirs.Id != ours.Id && theirs.Start == ours.Start
		if drawnTwice && theirs.Cause == ours.Cause && ours.Cause != command.History_FORKED && ours.Cause != command.History_FORCED && w.sharesDirectories(h.Header) {
			return h
		}
	}
	return nil
}

// filesOf returns the files that are proved to be the writer's, and not only taken to continue them.
func (h *History) filesOf(w Writer) Catalog {
	var files Catalog
	for _, l := range h.lineages {
		if w.wrote(l.header) {
			files = append(files, l.files...)
		}
	}
	return files.sorted()
}

// Own returns the writer's history, or nil. With no ID to go by, it is the one that its members last wrote to.
func (location Location) Own(w Writer) (own *History) {
	if own = location.Find(w.History.GetId()); own != nil {
		return own
	}
	var latest time.Time
	for _, h := range location {
		if files := h.filesOf(w).Where(File.scheduled); len(files) > 0 && !files.last().Time.Before(latest) {
			own, latest = h, files.last().Time
		}
	}
	return own
}

// Reached returns the furthest file of the writer's history, if it has any. All up to its index was committed.
func (location Location) Reached(w Writer) (File, bool) {
	if own := location.Own(w); own != nil && len(own.filesOf(w)) > 0 {
		return own.filesOf(w).furthest(), true
	}
	return File{}, false
}

// Successor returns a history that an operator has put in the place of the writer's, or nil. One with another cluster
// ID and none of the writer's URLs does not count, because it may be a rehearsal.
func (location Location) Successor(w Writer) *History {
	own := location.Own(w)
	var ownSlots []uint64
	for _, m := range w.Members {
		ownSlots = append(ownSlots, slots(m.PeerURLs, w.Token)...)
	}
	for _, h := range slices.Backward(location) {
		if h == own || h.Files[0].ClusterID != w.ClusterID && !h.lists(ownSlots) {
			continue
		}
		switch id := w.History.GetId(); {
		case own == nil:
			if id != 0 && h.Header.History.GetParent().GetId() == id && h.outlasts(&History{}) {
				return h
			}
		case h.outlasts(own) && h.Began().After(own.Began()) && h.firstAncestor() == own.firstAncestor():
			return h
		}
	}
	return nil
}

func (h *History) firstAncestor() *History {
	if h.Parent == nil {
		return h
	}
	return h.Parent.firstAncestor()
}

// OfServer returns the last history that a server with no data has been a member of, or nil. It knows one by the
// cluster ID that it would found, if that is not random, or by its own peer URLs.
func (location Location) OfServer(clusterID uint64, peerURLs []string, token string) *History {
	own := slots(peerURLs, token)
	for _, h := range slices.Backward(location) {
		// The first release named only the writer, whose ID under --join comes from its URLs and its incarnation.
		joined := len(h.Header.Members) == 0 && h.Header.Member == cluster.MemberID(peerURLs, strconv.FormatUint(h.Header.Incarnation, 16))
		if h.Files[0].ClusterID == clusterID || h.lists(own) || joined {
			return h
		}
	}
	return nil
}

// lists reports whether a member of the history has one of some slots.
func (h *History) lists(slots []uint64) bool {
	return slices.ContainsFunc(h.Header.Members, func(m *format.Member) bool {
		return slices.ContainsFunc(m.Slots, func(slot uint64) bool { return slices.Contains(slots, slot) })
	})
}

func slots(peerURLs []string, token string) (slots []uint64) {
	for _, u := range peerURLs {
		slots = append(slots, admission.Slot(u, token))
	}
	return slots
}
