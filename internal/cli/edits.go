package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/transfer/keyset"
	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

// shownEdits is how many keys a plan lists for each kind of write, unless it is a dry run.
const shownEdits = 10

// An editRecord is a key that a plan would write, or that was left alone, in --json.
type editRecord struct {
	Action    string  `json:"action"`
	Key       *string `json:"key,omitempty"`
	KeyBase64 []byte  `json:"key_base64,omitempty"`
}

// editResult is the last line of undo, import and copy. After a dry run it counts what would be done.
type editResult struct {
	DryRun       bool  `json:"dry_run"`
	Created      int64 `json:"created"`
	Updated      int64 `json:"updated"`
	Deleted      int64 `json:"deleted"`
	Unchanged    int64 `json:"unchanged"`
	WrittenLater int64 `json:"written_later"`
	LeaseEnded   int64 `json:"lease_ended"`
	Raced        int64 `json:"raced"`
	// SourceRevision is the one that the keys were taken from.
	SourceRevision int64 `json:"source_revision,omitempty"`
	UntilRevision  int64 `json:"until_revision,omitempty"`
	// FirstRevision and LastRevision enclose the writes that were made.
	FirstRevision int64 `json:"first_revision,omitempty"`
	LastRevision  int64 `json:"last_revision,omitempty"`
}

func (r *editResult) count(action timelinepb.Edit_Action) *int64 {
	return [...]*int64{
		timelinepb.Edit_NONE: &r.Unchanged, timelinepb.Edit_CREATE: &r.Created, timelinepb.Edit_UPDATE: &r.Updated,
		timelinepb.Edit_DELETE: &r.Deleted, timelinepb.Edit_WRITTEN_LATER: &r.WrittenLater, timelinepb.Edit_LEASE_ENDED: &r.LeaseEnded,
	}[action]
}

// An editor shows a plan, asks, and writes it. Undo, import and copy differ only in how they make the plan.
type editor struct {
	app                                 *app
	dryRun, yes, force, dropEndedLeases bool
	result                              editResult
}

func editorFlags(a *app, cmd *cobra.Command) *editor {
	e := &editor{app: a}
	f := cmd.Flags()
	f.BoolVar(&e.dryRun, "dry-run", false, "list every key of the plan, and write nothing")
	f.BoolVarP(&e.yes, "yes", "y", false, "do not ask")
	f.BoolVar(&e.force, "force", false, "allow an empty prefix, which is every key, to lose keys")
	f.BoolVar(&e.dropEndedLeases, "drop-ended-leases", false, "write keys whose lease has ended too, with no lease, so that they never expire")
	return e
}

// checkPrefix guards against a shell variable that is not set.
func (e *editor) checkPrefix(prefix string) error {
	if prefix == "" && !e.force && !e.dryRun {
		return usageErrorf("an empty prefix is every key: add --force if that is meant")
	}
	return nil
}

// note writes a line for a person. With --json it stays out of the results.
func (e *editor) note(format string, args ...any) {
	out := io.Writer(e.app.results)
	if e.app.json {
		out = e.app.stderr
	}
	fmt.Fprintf(out, format+"\n", args...)
	_ = e.app.results.Flush() // print reports it
}

func (e *editor) list(action string, key []byte) error {
	record := editRecord{Action: action}
	record.Key, record.KeyBase64 = textOrBytes(key)
	return e.app.print(record, func(w io.Writer) {
		s := cmp.Or(map[string]style{"create": good, "update": bold, "delete": bad}[action], warn)
		fmt.Fprintf(w, "  %s %s\n", e.app.paint(s, fmt.Sprintf("%-13s", action)), escape(string(key)))
	})
}

func actionName(a timelinepb.Edit_Action) string {
	return strings.ReplaceAll(strings.ToLower(a.String()), "_", "-")
}

// show lists all that is left alone, and the first of the writes. It returns the plan in a sentence.
func (e *editor) show(plan *keyset.Plan) (string, error) {
	shown := map[timelinepb.Edit_Action]int64{}
	for edit, err := range plan.Edits() {
		if err != nil {
			return "", err
		}
		if e.dryRun || !keyset.Writes(edit.Action) || !e.app.json && shown[edit.Action] < shownEdits {
			shown[edit.Action]++
			if err := e.list(actionName(edit.Action), edit.Key); err != nil {
				return "", err
			}
		}
	}
	var parts []string
	hidden := plan.Writes()
	for _, action := range []timelinepb.Edit_Action{timelinepb.Edit_CREATE, timelinepb.Edit_UPDATE, timelinepb.Edit_DELETE} {
		if hidden -= shown[action]; plan.Counts[action] > 0 {
			parts = append(parts, actionName(action)+" "+plural(plan.Counts[action], "key"))
		}
	}
	if hidden > 0 && !e.app.json {
		e.note("  ... and %d more, which --dry-run lists", hidden)
	}
	if n := plan.Counts[timelinepb.Edit_WRITTEN_LATER]; n > 0 {
		e.note("Left alone, as written after the window: %s.", plural(n, "key"))
	}
	if n := plan.Counts[timelinepb.Edit_LEASE_ENDED]; n > 0 {
		e.note("Left alone, as the cluster does not have the lease: %s. --drop-ended-leases writes such keys with no lease.", plural(n, "key"))
	}
	return strings.Join(parts, ", "), nil
}

// agree shows the plan, and reports whether to write it. If not, it has printed the result.
func (e *editor) agree(plan *keyset.Plan, ask bool) (bool, error) {
	summary, err := e.show(plan)
	if err != nil {
		return false, err
	}
	e.result.DryRun = e.dryRun
	for action, n := range plan.Counts {
		if e.dryRun || !keyset.Writes(action) {
			*e.result.count(action) = n
		}
	}
	switch {
	case plan.Writes() == 0:
		return false, e.app.printf(e.result, "There is nothing to write.\n")
	case e.dryRun:
		return false, e.app.printf(e.result, "Would %s.\n", summary)
	}
	err = e.app.confirm(e.yes || !ask, strings.ToUpper(summary[:1])+summary[1:]+"?")
	return err == nil, err
}

// write carries out a plan that has been agreed to.
func (e *editor) write(ctx context.Context, cluster keyset.Cluster, plan *keyset.Plan) error {
	bar := e.app.progress("Writing", plan.Writes())
	defer bar.done()
	r, done := &e.result, int64(0)
	writer := keyset.Writer{Cluster: cluster, Report: func(edit *keyset.Edit, outcome keyset.Outcome, revision int64) error {
		done++
		bar.set(done)
		switch outcome {
		case keyset.Raced:
			r.Raced++
			bar.wipe()
			return e.list("raced", edit.Key)
		case keyset.LeaseEnded:
			r.LeaseEnded++
			bar.wipe()
			return e.list(actionName(timelinepb.Edit_LEASE_ENDED), edit.Key)
		}
		if *r.count(edit.Action)++; revision != 0 {
			r.FirstRevision, r.LastRevision = min(cmp.Or(r.FirstRevision, revision), revision), max(r.LastRevision, revision)
		}
		return nil
	}}
	err := writer.Write(ctx, plan)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("interrupted after %d of %s", done, plural(plan.Writes(), "key"))
	}
	return fmt.Errorf("stopped after %d of %s: %s", done, plural(plan.Writes(), "key"), describe(err))
}

// finish prints what was written, and how to take it back if undoPrefix is not nil.
func (e *editor) finish(undoPrefix *string) error {
	r := e.result
	return e.app.printVerdict(r.Raced == 0, r, func(w io.Writer) {
		fmt.Fprintf(w, "Created %d, updated %d and deleted %d.\n", r.Created, r.Updated, r.Deleted)
		if r.Raced > 0 {
			fmt.Fprintln(w, e.app.paint(warn, fmt.Sprintf("Left alone, as somebody else wrote meanwhile: %s.", plural(r.Raced, "key"))))
		}
		if undoPrefix != nil && r.FirstRevision != 0 {
			fmt.Fprintf(w, "To take this back: %s\n", undoCommandLine(*undoPrefix, r.FirstRevision-1, r.LastRevision))
		}
	})
}
