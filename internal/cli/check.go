package cli

import (
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/storage"
)

type checkResult struct {
	Sound    bool                 `json:"sound"`
	Problems []string             `json:"problems"`
	Cluster  string               `json:"cluster,omitempty"`
	Member   string               `json:"member,omitempty"`
	Log      *checkedLog          `json:"log,omitempty"`
	State    *checkedState        `json:"state,omitempty"`
	Fence    *storage.FenceRecord `json:"fence,omitempty"`
	Kept     []string             `json:"kept,omitempty"`
}

type checkedLog struct {
	First     uint64 `json:"first"`
	Last      uint64 `json:"last"`
	Commit    uint64 `json:"commit"`
	Term      uint64 `json:"term"`
	Bytes     int64  `json:"bytes"`
	TornBytes int    `json:"torn_bytes"`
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

func newCheckCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "check [server flags]",
		Short: "Verify a stopped member's files, and change nothing",
		Long: `Read a stopped member's Raft log and state, verify every checksum, and check
that the two fit together. No file is changed, so it works on a read-only copy.

Give it --data-dir, with --wal-dir and --encryption-key-file if the member has
them; or give it the flags, variables or --config-file that it runs with.

It exits with 0 if the files are sound, 3 if they are damaged or the member is
fenced, and 1 if they could not be checked. Members whose states are at the same
index must show the same hash.`,
		Example: `  quoin check --data-dir=/var/lib/quoin
  quoin check --config-file=/etc/quoin/quoin.yaml --json`,
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			rest, err := takeOwnFlags(cmd, args)
			if err != nil {
				return exitError{exitUsage, err}
			}
			loaded, err := app.loadServerFlags(cmd, rest)
			if loaded == nil {
				return err
			}
			opts := member.StorageOptions(loaded.Config, slog.New(slog.DiscardHandler))
			if opts.State.KeyFile, err = keyring.LoadKeyFile(loaded.Config.EncryptionKeyFile); err != nil {
				return err
			}
			report, err := storage.Check(cmd.Context(), opts)
			if err != nil {
				return err
			}
			result := checkResultOf(report)
			if err := app.print(result, result.write); err != nil || result.Sound {
				return err
			}
			return exitError{code: exitUnhealthy}
		},
	}
}

func checkResultOf(report storage.Report) checkResult {
	r := checkResult{Problems: []string{}, Fence: report.Fence, Kept: report.Kept}
	for _, problem := range report.Problems {
		r.Problems = append(r.Problems, problem.Error())
	}
	if fence := report.Fence; fence != nil {
		r.Problems = append(r.Problems,
			fmt.Sprintf("this member is fenced at index %d (%s): give it a fresh state with `quoin repair`", fence.Index, fence.Reason))
	}
	r.Sound = len(r.Problems) == 0
	if id := report.Identity; id.MemberID != 0 {
		r.Cluster, r.Member = formatID(id.ClusterID), formatID(id.MemberID)
	}
	if l := report.Log; l != nil {
		r.Log = &checkedLog{First: l.First, Last: l.Last, Commit: l.Commit, Term: l.Term, Bytes: l.Bytes, TornBytes: l.TornBytes}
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
	if r.Member != "" {
		fmt.Fprintf(w, "Member   %s of cluster %s\n", r.Member, r.Cluster)
	}
	if l := r.Log; l != nil {
		fmt.Fprintf(w, "Log      %d entries up to index %d, term %d, %s\n", l.Last+1-l.First, l.Last, l.Term, formatBytes(l.Bytes))
		if l.TornBytes > 0 {
			fmt.Fprintf(w, "         ends in %d bytes of a write that was never acknowledged, which the next start drops\n", l.TornBytes)
		}
	}
	if s := r.State; s != nil {
		fmt.Fprintf(w, "State    index %d, revision %d, level %d, hash %s, %s\n", s.Index, s.Revision, s.Level, s.Hash, formatBytes(s.Bytes))
		fmt.Fprintf(w, "         keys: %d, leases: %d, members: %d\n", s.Keys, s.Leases, s.Members)
	}
	for _, path := range r.Kept {
		fmt.Fprintf(w, "Kept     %s, an old state that you may delete\n", escape(path))
	}
	for _, problem := range r.Problems {
		fmt.Fprintf(w, "Problem  %s\n", escape(problem))
	}
	if r.Sound {
		fmt.Fprintln(w, "The files are sound.")
	}
}
