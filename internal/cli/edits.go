package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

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
	DryRun bool `json:"dry_run"`
	keyset.Tally
	// SourceRevision is the one that the keys were taken from.
	SourceRevision int64 `json:"source_revision,omitempty"`
	UntilRevision  int64 `json:"until_revision,omitempty"`
}

// An editor shows a plan, asks, and writes it. Undo, import and copy differ only in how they make the plan.
type editor struct {
	app                                       *app
	cmd                                       *cobra.Command
	dryRun, yes, force, dropEndedLeases, anew bool
	result                                    editResult

	// file keeps kept while the plan is written.
	file unfinishedFile
	kept unfinished
}

func editorFlags(a *app, cmd *cobra.Command) *editor {
	e := &editor{app: a, cmd: cmd}
	f := cmd.Flags()
	f.BoolVar(&e.dryRun, "dry-run", false, "list every key of the plan, and write nothing")
	f.BoolVarP(&e.yes, "yes", "y", false, "do not ask")
	f.BoolVar(&e.force, "force", false, "allow an empty prefix, which is every key, to lose keys")
	f.BoolVar(&e.dropEndedLeases, "drop-ended-leases", false, "write keys whose lease has ended too, with no lease, so that they never expire")
	f.BoolVar(&e.anew, "anew", false, "start afresh, and do not go on with an interrupted run")
	return e
}

// resume looks for an interrupted run of the same command line, and reports whether this one goes on with it.
func (e *editor) resume(history uint64, names ...string) bool {
	e.file, e.kept.History = e.app.unfinishedFile(append(names, e.cmd.Name())...), history
	was, age, found := e.file.load()
	switch {
	case !found || e.anew || was.History != 0 && was.History != history:
		return false
	case age > unfinishedLife:
		e.note("The same command was interrupted %s ago, with revision %d as its source. This run starts afresh.", age.Round(time.Minute), was.Source)
		return false
	}
	e.note("This goes on with the %s that was interrupted %s ago. To start afresh, add --anew.", e.cmd.Name(), age.Round(time.Second))
	e.kept = was
	return true
}

// undoLine returns the command that takes back a window on the same cluster.
func (e *editor) undoLine(prefix string, to, until int64) string {
	line := fmt.Sprintf("quoin undo --prefix %s --to-revision %d --until-revision %d", shellWord(prefix), to, until)
	if prefix == "" {
		line += " --force"
	}
	if endpoints, _ := e.cmd.Flags().GetStringSlice("endpoints"); e.cmd.Flags().Changed("endpoints") {
		line += " --endpoints " + shellWord(strings.Join(endpoints, ","))
	}
	return line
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

// show lists all that is left alone, and the first of the writes. It returns the plan in a sentence.
func (e *editor) show(plan *keyset.Plan) (string, error) {
	shown := map[keyset.Action]int64{}
	for edit, err := range plan.Edits() {
		if err != nil {
			return "", err
		}
		if e.dryRun || !keyset.Writes(edit.Action) || !e.app.json && shown[edit.Action] < shownEdits {
			shown[edit.Action]++
			if err := e.list(keyset.Name(edit.Action), edit.Key); err != nil {
				return "", err
			}
		}
	}
	var parts []string
	hidden := plan.Writes()
	for _, action := range []keyset.Action{timelinepb.Edit_CREATE, timelinepb.Edit_UPDATE, timelinepb.Edit_DELETE} {
		if hidden -= shown[action]; *plan.Of(action) > 0 {
			parts = append(parts, keyset.Name(action)+" "+plural(*plan.Of(action), "key"))
		}
	}
	if hidden > 0 && !e.app.json {
		e.note("  ... and %d more, which --dry-run lists", hidden)
	}
	if n := plan.WrittenLater; n > 0 {
		e.note("Left alone, as written after the window: %s.", plural(n, "key"))
	}
	if n := plan.LeaseEnded; n > 0 {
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
	e.result.DryRun, e.result.Tally = e.dryRun, plan.Tally
	switch {
	case plan.Writes() == 0:
		if !e.dryRun {
			e.file.remove()
		}
		return false, e.app.printf(e.result, "There is nothing to write.\n")
	case e.dryRun:
		return false, e.app.printf(e.result, "Would %s.\n", summary)
	}
	err = e.app.confirm(e.yes || !ask, strings.ToUpper(summary[:1])+summary[1:]+"?")
	return err == nil, err
}

// write carries out a plan that has been agreed to. pinned says how to go on with it from any machine.
func (e *editor) write(ctx context.Context, cluster keyset.Cluster, plan *keyset.Plan, tryEachKey bool, pinned string) error {
	bar := e.app.progress("Writing", plan.Writes())
	defer bar.done()
	var done int64
	writer := keyset.Writer{Txn: cluster.Txn, Report: func(key []byte, action keyset.Action) error {
		done++
		if bar.set(done); keyset.Writes(action) {
			return nil
		}
		bar.wipe()
		return e.list(keyset.Name(action), key)
	}}
	if err := writer.Begin(ctx, plan, tryEachKey); err != nil {
		return err
	}
	e.kept.Source, e.kept.Until, e.kept.First = e.result.SourceRevision, e.result.UntilRevision, cmp.Or(e.kept.First, writer.Tally.FirstRevision)
	again := "the same command"
	switch err := e.file.save(e.kept); {
	case pinned == "":
	case err != nil:
		again = pinned
		e.note("If this is interrupted, run %s", pinned)
	default:
		again += " within the hour, or " + pinned
	}
	err := writer.Write(ctx, plan)
	if e.result.Tally = writer.Tally; err == nil {
		if e.file.remove(); e.result.LastRevision != 0 {
			e.result.FirstRevision = e.kept.First
		} else {
			e.result.FirstRevision = 0
		}
		return nil
	}
	why := describe(err) + "; stopped"
	if ctx.Err() != nil {
		why = "interrupted"
	}
	return fmt.Errorf("%s after %d of %s. The writes began after revision %d. To go on, run %s", why, done, plural(plan.Writes(), "key"), e.kept.First-1, again)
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
			fmt.Fprintf(w, "To take this back: %s\n", e.undoLine(*undoPrefix, r.FirstRevision-1, r.LastRevision))
		}
	})
}
