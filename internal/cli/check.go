package cli

import (
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

type checkResult struct {
	Sound     bool          `json:"sound"`
	Problems  []string      `json:"problems"`
	ClusterID string        `json:"cluster_id,omitempty"`
	MemberID  string        `json:"member_id,omitempty"`
	Log       *checkedLog   `json:"log,omitempty"`
	State     *checkedState `json:"state,omitempty"`
	Fence     *checkedFence `json:"fence,omitempty"`
	SetAside  []string      `json:"set_aside,omitempty"`
}

type checkedLog struct {
	First     uint64 `json:"first"`
	Last      uint64 `json:"last"`
	Commit    uint64 `json:"commit"`
	Term      uint64 `json:"term"`
	Bytes     int64  `json:"bytes"`
	TornBytes int    `json:"torn_bytes"`
	Synced    uint64 `json:"synced,omitempty"`
}

type checkedState struct {
	Index    uint64 `json:"index"`
	Revision int64  `json:"revision"`
	Level    uint32 `json:"level"`
	Keys     int    `json:"keys"`
	Leases   int    `json:"leases"`
	Members  int    `json:"members"`
	Hash     string `json:"hash"`
	Bytes    int64  `json:"bytes"`
}

type checkedFence struct {
	Index  uint64 `json:"index"`
	Reason string `json:"reason"`
}

func newCheckCommand(app *app) *cobra.Command {
	return app.withServerFlags(config.LoadStopped, &cobra.Command{
		Use:   "check [SERVER FLAGS]",
		Short: "Verify a stopped member's files, and change nothing",
		Long: `Read a stopped member's Raft log and state, verify every checksum, and check
that the two fit together. No file is changed, so it works on a read-only copy.

Give it --data-dir, with --wal-dir and --encryption-key-file if the member has
them; or give it the flags, variables or --config-file that it runs with.

It exits with 0 if the files are intact, 3 if they are damaged or the member is
fenced, and 1 if they could not be checked. Members whose states are at the same
index must show the same hash.`,
		Example: `  quoin check --data-dir=/var/lib/quoin
  quoin check --config-file=/etc/quoin/quoin.yaml --json`,
	}, func(cmd *cobra.Command, loaded *config.Loaded) error {
		opts, err := storageOptions(loaded.Config)
		if err != nil {
			return err
		}
		report, err := datadir.Check(cmd.Context(), opts)
		if err != nil {
			return err
		}
		result := newCheckResult(report)
		return app.printVerdict(result.Sound, result, result.write)
	})
}

// storageOptions opens a stopped member's files as the member would, with no log.
func storageOptions(cfg config.Config) (opts datadir.Options, err error) {
	opts = member.StorageOptions(cfg, slog.New(slog.DiscardHandler))
	opts.State.KeyFile, err = keyring.LoadKeyFile(cfg.EncryptionKeyFile)
	return opts, err
}

func newCheckResult(report datadir.Report) checkResult {
	r := checkResult{Problems: []string{}, SetAside: report.Kept}
	for _, problem := range report.Problems {
		r.Problems = append(r.Problems, problem.Error())
	}
	if fence := report.Fence; fence != nil {
		r.Fence = &checkedFence{fence.Index, fence.Reason}
		r.Problems = append(r.Problems,
			fmt.Sprintf("this member is fenced at index %d (%s): give it a fresh state with `quoin repair`", fence.Index, fence.Reason))
	}
	r.Sound = len(r.Problems) == 0
	if id := report.Identity; id.MemberID != 0 {
		r.ClusterID, r.MemberID = formatID(id.ClusterID), formatID(id.MemberID)
	}
	if l := report.Log; l != nil {
		r.Log = &checkedLog{First: l.First, Last: l.Last, Commit: l.Commit, Term: l.Term, Bytes: l.Bytes, TornBytes: l.TornBytes, Synced: l.Synced}
	}
	if s := report.State; s != nil {
		r.State = &checkedState{
			Index: s.Index, Revision: s.Revision, Level: uint32(s.Level), Keys: s.Keys, Leases: s.Leases, Members: s.Members,
			Hash: fmt.Sprintf("%016x", s.Hash), Bytes: s.Bytes,
		}
	}
	return r
}

func (r checkResult) write(w io.Writer) {
	if r.MemberID != "" {
		fmt.Fprintf(w, "Member   %s of cluster %s\n", r.MemberID, r.ClusterID)
	}
	if l := r.Log; l != nil {
		fmt.Fprintf(w, "Log      %d entries up to index %d, term %d, %s\n", l.Last+1-l.First, l.Last, l.Term, formatBytes(l.Bytes))
		if l.Synced > 0 {
			fmt.Fprintf(w, "         reached index %d before it was damaged\n", l.Synced)
		}
		if l.TornBytes > 0 {
			fmt.Fprintf(w, "         ends in %d bytes of a write that was never acknowledged, which the next start drops\n", l.TornBytes)
		}
	}
	if s := r.State; s != nil {
		fmt.Fprintf(w, "State    index %d, revision %d, level %d, hash %s, %s\n", s.Index, s.Revision, s.Level, s.Hash, formatBytes(s.Bytes))
		fmt.Fprintf(w, "         keys: %d, leases: %d, members: %d\n", s.Keys, s.Leases, s.Members)
	}
	for _, path := range r.SetAside {
		fmt.Fprintf(w, "Kept     %s, an old state that you may delete\n", escape(path))
	}
	for _, problem := range r.Problems {
		fmt.Fprintf(w, "Problem  %s\n", escape(problem))
	}
	if r.Sound {
		fmt.Fprintln(w, "The files are intact.")
	}
}
