package backup

import (
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
)

// History is the files of one unbroken run of a cluster's writes.
type History struct {
	// ID is the cluster's own for it. Where the files have none, or have forked under one, it is made from them.
	ID uint64
	// Files are in order of time. Those from before a fork are in both its branches.
	Files Catalog
	// Header is that of the last file that can be read, without its marks. It is empty if there is none.
	Header *format.Header
	// Parent is the history that it came from, if the location has that.
	Parent *History

	lineages []lineage
}

// Cause returns why the history began.
func (h *History) Cause() command.History_Cause { return h.Header.History.GetCause() }

// Began returns when the history began, or else when its first file was written.
func (h *History) Began() time.Time {
	if ms := h.Header.History.GetTimeMs(); ms != 0 && ms < h.Files[0].Time.UnixMilli() {
		return time.UnixMilli(ms).UTC()
	}
	return h.Files[0].Time
}

// Last returns the file that reaches furthest.
func (h *History) Last() File { return h.Files.furthest() }

func (h *History) hasLineage(id uint32) bool {
	return slices.ContainsFunc(h.lineages, func(l lineage) bool { return l.files[0].Lineage == id })
}

func (h *History) descendsFrom(ancestor *History) bool {
	return h.Parent != nil && (h.Parent == ancestor || h.Parent.descendsFrom(ancestor))
}

func (h *History) root() *History {
	if h.Parent == nil {
		return h
	}
	return h.Parent.root()
}

// supersedes reports whether an operator began h, and no scheduled backup among another history's files is later.
func (h *History) supersedes(files Catalog) bool {
	return admission.Chosen(h.Header.History) && !slices.ContainsFunc(files, func(f File) bool { return f.scheduled() && f.Time.After(h.Began()) })
}

// sharesIdentity reports whether h has a cluster's ID, or one of its members' slots. A history that was restored from
// that cluster and has neither may be a rehearsal.
func (h *History) sharesIdentity(clusterID uint64, slots []uint64) bool {
	return h.Files[0].ClusterID == clusterID || slices.ContainsFunc(h.slots(), func(slot uint64) bool { return slices.Contains(slots, slot) })
}

func (h *History) slots() (slots []uint64) {
	for _, m := range h.Header.Members {
		slots = append(slots, m.Slots...)
	}
	return slots
}

// excluded names the full backups whose writer was fenced afterwards. Nothing is restored from them.
func (h *History) excluded() (names []string) {
	for _, l := range h.lineages {
		names = append(names, l.header.Distrusted...)
	}
	return names
}

// Reach is a whole backup, and how far the shipped changes lead on from it.
type Reach struct {
	From, Until File
	// Gap is set if later changes are cut off from it.
	Gap string
}

// Reaches returns what can be restored, oldest first.
func (h *History) Reaches() (reaches []Reach) {
	for _, f := range h.Files.Where(File.Whole) {
		path, gap := h.Files.Follow(f)
		r := Reach{From: f, Until: path.Last()}
		if gap != nil {
			r.Gap = gap.Error()
		}
		reaches = append(reaches, r)
	}
	return reaches
}
