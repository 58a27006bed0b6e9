package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/member/join"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/restore"
	"github.com/quoinkv/quoin/internal/transfer/salvage"
)

// listedKeys is how many of the keys that are not lost a terminal gets in each list.
const listedKeys = 20

// salvageFlags are those of a repair with no member to copy from.
type salvageFlags struct {
	evenWithPeers, acceptLoss, noBackup bool
	backup                              string
}

func (f *salvageFlags) register(flags *pflag.FlagSet) {
	flags.BoolVar(&f.evenWithPeers, "salvage", false, "salvage this member's own state, though its cluster has other members")
	flags.BoolVar(&f.acceptLoss, "accept-loss", false, "go on although the salvage loses something")
	flags.StringVar(&f.backup, "backup", "", "the `file`, directory or URL of backups for a salvage (default: --backup-url)")
	flags.BoolVar(&f.noBackup, "no-backup", false, "salvage without the backups")
}

func (f *salvageFlags) given() bool { return *f != salvageFlags{} }

func (f *salvageFlags) check(from []string) error {
	switch {
	case len(from) > 0 && f.given():
		return usageErrorf("--from copies another member's state, and takes none of --salvage, --accept-loss, --backup and --no-backup")
	case f.noBackup && f.backup != "":
		return usageErrorf("give --backup or --no-backup, and not both")
	}
	return nil
}

func (f *salvageFlags) run(ctx context.Context, app *app, cfg config.Config, files datadir.Options, dryRun bool) error {
	opts := salvage.Options{
		Storage: files, Name: cfg.Name, PeerURLs: cfg.AdvertisePeerURLs, EvenWithPeers: f.evenWithPeers, AcceptLoss: f.acceptLoss, DryRun: dryRun,
	}
	opts.RootUsers, _ = join.ReadRootUsers(cfg.InitialRootUsersFile) // it need not be kept, and only opens one more way to salvage
	key := backup.KeyOf(files.State.KeyFile)
	source := cmp.Or(f.backup, cfg.BackupURL)
	switch {
	case f.noBackup || source == "":
	case f.backup == "" || isLocation(source):
		location, err := target.Open(source, app.getenv)
		if err != nil {
			return err
		}
		opts.Backups = salvage.InLocation(backup.Store{Target: location, Key: key})
	default:
		file, err := restore.OpenFile(ctx, source, restore.FileOptions{Key: key, SpoolNear: files.Dir})
		if err != nil {
			return err
		}
		defer file.Close()
		opts.Backups = salvage.InFile(file)
	}

	owner := restore.FindOwner(files)
	done, err := salvage.Run(ctx, opts)
	refused := errors.Is(err, salvage.ErrNotAccepted)
	if !dryRun {
		err = errors.Join(err, owner.Give(files)) // a repair that failed has written files too
	}
	if err != nil && !refused {
		return err
	}
	result := repairResult{
		Index: done.Index, Revision: done.Revision, DryRun: dryRun || refused, SetAside: done.KeptAt, Salvage: newSalvageResult(done),
	}
	return errors.Join(err, app.print(result, func(w io.Writer) {
		writeSalvage(w, done, result.DryRun)
		if result.DryRun && done.Outcome == salvage.Lossy && source == "" {
			fmt.Fprintln(w, "No backups were used. If there are any, name them with --backup.")
		}
	}))
}

type salvageResult struct {
	Outcome          salvage.Outcome `json:"outcome"`
	FromLog          int64           `json:"from_log"`
	FromBackups      int64           `json:"from_backups"`
	LostKeys         [][]byte        `json:"lost_keys"`
	StaleKeys        [][]byte        `json:"stale_keys"`
	LostPastKeys     [][]byte        `json:"lost_past_keys"`
	UnknownRevisions []revisionSpan  `json:"unknown_revisions"`
	Notes            []string        `json:"notes"`
	StartRevision    int64           `json:"start_revision,omitempty"`
	Report           string          `json:"report,omitempty"`
	RootPasswordFile string          `json:"root_password_file,omitempty"`
}

type revisionSpan struct {
	From int64 `json:"from"`
	To   int64 `json:"to,omitempty"`
}

func newSalvageResult(r salvage.Result) *salvageResult {
	result := &salvageResult{
		Outcome: r.Outcome, FromLog: r.FromLog, FromBackups: r.FromBackups,
		LostKeys: orEmpty(r.Lost), StaleKeys: orEmpty(r.Stale), LostPastKeys: orEmpty(r.LostPast), UnknownRevisions: []revisionSpan{},
		Notes: orEmpty(r.Notes), StartRevision: r.RaisedTo, Report: r.Report, RootPasswordFile: r.RootPassword,
	}
	for _, s := range r.Unknown {
		result.UnknownRevisions = append(result.UnknownRevisions, revisionSpan(s))
	}
	return result
}

func writeSalvage(w io.Writer, r salvage.Result, dryRun bool) {
	verb := func(would, did string) string {
		if dryRun {
			return would
		}
		return did
	}
	rebuilt := fmt.Sprintf("%s the state at revision %d, with %s from the Raft log and %d from the backups.",
		verb("Would rebuild", "Rebuilt"), r.Revision, plural(r.FromLog, "change"), r.FromBackups)
	switch r.Outcome {
	case salvage.Sound:
		fmt.Fprintf(w, "The state is sound, at revision %d, and the member is not fenced. There is nothing to repair.\n", r.Revision)
	case salvage.Resumed:
		fmt.Fprintf(w, "%s a repair that was interrupted.\n", verb("Would finish", "Finished"))
	case salvage.Exact:
		fmt.Fprintln(w, rebuilt, "Nothing is lost.")
	case salvage.Lossy:
		r.WriteLoss(w, listedKeys)
		fmt.Fprintln(w, rebuilt, "It begins a new history: the revision is raised and compacted, so all old revisions go, and watchers start again.")
	}
	for _, file := range [][2]string{
		{"The list of what was lost is in %s.\n", r.Report},
		{"Root's new password is in %s. Change the password, and delete that file.\n", r.RootPassword},
		{"The old state is kept in %s.\n", r.KeptAt},
	} {
		if file[1] != "" {
			fmt.Fprintf(w, file[0], escape(file[1]))
		}
	}
	if r.Outcome != salvage.Sound && !dryRun {
		fmt.Fprintln(w, "Start the member again.")
	}
}
