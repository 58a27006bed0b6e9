package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/transfer/restore"
)

type restoreResult struct {
	DataDir string `json:"data_dir"`
	// Restored is false after --dry-run, and when --if-empty found data.
	Restored bool `json:"restored"`
	DryRun   bool `json:"dry_run"`
	// Files are those that were read, and Time is when the last of them was taken, if it says.
	Files         []string        `json:"files,omitempty"`
	Time          time.Time       `json:"time,omitzero"`
	Contents      *contentsResult `json:"contents,omitempty"`
	StartRevision int64           `json:"start_revision,omitempty"`
	ClusterID     string          `json:"cluster_id,omitempty"`
	MemberID      string          `json:"member_id,omitempty"`
	Replaces      bool            `json:"replaces,omitempty"`
	SetAside      string          `json:"set_aside,omitempty"`
	// Raises says that StartRevision is the least: the first leader raises it by the clock.
	Raises    bool             `json:"raises,omitempty"`
	Encrypted bool             `json:"encrypted,omitempty"`
	Members   []restoredMember `json:"members,omitempty"`
	// Settings are the variables and the lines of files that described the member.
	Settings []string `json:"settings,omitempty"`
	// Refusal is what would stop the restore, after a dry run that named no member.
	Refusal string `json:"refusal,omitempty"`
	// History is the one that the source belongs to, if it says.
	History     string `json:"history,omitempty"`
	Unconfirmed bool   `json:"unconfirmed,omitempty"`
	// Notes are the ways in which the result may differ from what was asked for.
	Notes []string `json:"notes,omitempty"`
}

type restoredMember struct {
	ID       string   `json:"id"`
	Name     string   `json:"name"`
	PeerURLs []string `json:"peer_urls"`
}

func (r *restoreResult) add(done restore.Result) {
	r.Restored, r.Contents, r.StartRevision = !r.DryRun, newContentsResult(done.Contents), done.NewRevision
	r.ClusterID, r.MemberID = formatID(done.ClusterID), formatID(done.MemberID)
	r.Replaces, r.SetAside, r.Encrypted = done.Replaces, done.SetAside, done.Encrypted
	for _, m := range done.Members {
		r.Members = append(r.Members, restoredMember{formatID(m.ID), m.Name, m.PeerURLs})
	}
}

// note drops a repeat, which comes from a source that is read twice.
func (r *restoreResult) note(text string) {
	if !slices.Contains(r.Notes, text) {
		r.Notes = append(r.Notes, text)
	}
}

func (r *restoreResult) describe(w io.Writer) {
	verb := "Restored"
	if !r.Restored {
		verb = "Would restore"
	}
	fmt.Fprintf(w, "%s revision %d into %s: %v.\n", verb, r.Contents.Revision, escape(r.DataDir), r.Contents)
	from := escape(r.Files[0])
	if len(r.Files) > 1 {
		from += " and " + plural(len(r.Files)-1, "file") + " of changes"
	}
	if !r.Time.IsZero() {
		from += ", taken " + formatMoment(r.Time)
	}
	if r.History != "" {
		from += ", of history " + r.History
	}
	fmt.Fprintf(w, "From %s.\nMember %s of cluster %s starts ", from, r.MemberID, r.ClusterID)
	if r.Raises {
		fmt.Fprintf(w, "at revision %d. Its first leader raises that to a much higher one, so that watchers reload.\n", r.StartRevision)
	} else {
		fmt.Fprintf(w, "at revision %d.\n", r.StartRevision)
	}
	r.describeMember(w)
	if r.SetAside != "" {
		fmt.Fprintf(w, "The previous data was moved to %s.\n", escape(r.SetAside))
	} else if r.Replaces {
		fmt.Fprintln(w, "The existing data would be replaced, and kept under another name.")
	}
}

func (r *restoreResult) describeMember(w io.Writer) {
	fmt.Fprintf(w, "The new cluster has %s:\n", plural(len(r.Members), "member"))
	for _, m := range r.Members {
		fmt.Fprintf(w, "  %s at %s", escape(m.Name), escape(strings.Join(m.PeerURLs, ",")))
		if m.ID == r.MemberID {
			fmt.Fprint(w, " (this one)")
		}
		fmt.Fprintln(w)
	}
	if len(r.Settings) > 0 {
		fmt.Fprintf(w, "Settings were taken from %s.\n", escape(strings.Join(r.Settings, ", ")))
	}
	if r.Encrypted {
		fmt.Fprintln(w, "The data is encrypted: the member starts only with this --encryption-key-file.")
	}
	if r.Refusal != "" {
		fmt.Fprintf(w, "Without --dry-run this would be refused: %s.\n", escape(r.Refusal))
	}
}
