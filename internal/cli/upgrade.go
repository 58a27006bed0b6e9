package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/api/quoinpb"
)

func newUpgradeCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Show or raise the cluster's level",
		Long: `A cluster writes only what its level allows, so members with newer binaries can
run beside older ones, and can be rolled back. The level rises after
--upgrade-soak, or with "quoin upgrade finalize". It never falls.`,
		Example: "  quoin upgrade status\n  quoin upgrade finalize",
	}
	conn := app.connectionFlags(cmd)
	cmd.AddCommand(newUpgradeStatusCommand(app, conn), newUpgradeFinalizeCommand(app, conn))
	return cmd
}

func newUpgradeStatusCommand(app *app, conn *connection) *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show the level, and which members hold it back",
		Example: "  quoin upgrade status --endpoints=10.0.0.1:2379",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			reply, err := quoinpb.NewUpgradeClient(conn).Status(cmd.Context(), &quoinpb.UpgradeStatusRequest{})
			if err != nil {
				return err
			}
			result := newUpgradeResult(reply)
			return app.print(result, func(w io.Writer) { result.show(app, w) })
		},
	}
}

type finalizeResult struct {
	PreviousLevel uint32 `json:"previous_level"`
	Level         uint32 `json:"level"`
	Changed       bool   `json:"changed"`
}

func newUpgradeFinalizeCommand(app *app, conn *connection) *cobra.Command {
	return &cobra.Command{
		Use:   "finalize",
		Short: "Raise the level now, after which no member can be rolled back",
		Long: `Raises the cluster's level to the highest that all members run. Every member must
be running, learners too. Binaries that lack the new level are refused from then
on. "quoin upgrade status" shows what this would do.

At level 0 this ends a move from etcd: no member can go back to etcd afterwards.`,
		Example: "  quoin upgrade status\n  quoin upgrade finalize --user=root",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			reply, err := quoinpb.NewUpgradeClient(conn).Finalize(cmd.Context(), &quoinpb.FinalizeRequest{})
			if err != nil {
				return err
			}
			result := finalizeResult{reply.PreviousLevel, reply.Level, reply.Level != reply.PreviousLevel}
			if !result.Changed {
				return app.printf(result, "The cluster is at level %d already, the highest that its members run.\n", result.Level)
			}
			return app.printf(result, "Raised the cluster from level %d to level %d.\n", result.PreviousLevel, result.Level)
		},
	}
}

type upgradeResult struct {
	Level           uint32          `json:"level"`
	HighestLevel    uint32          `json:"highest_level"`
	ReadyLevel      uint32          `json:"ready_level"`
	Founding        bool            `json:"founding"`
	SoakLeftSeconds *int64          `json:"soak_left_seconds,omitempty"`
	Members         []upgradeMember `json:"members"`
}

type upgradeMember struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Learner   bool   `json:"learner"`
	Version   string `json:"version,omitempty"`
	MinLevel  uint32 `json:"min_level,omitempty"`
	MaxLevel  uint32 `json:"max_level,omitempty"`
	HoldsBack string `json:"holds_back,omitempty"`
}

func newUpgradeResult(reply *quoinpb.UpgradeStatus) upgradeResult {
	s := upgradeResult{Level: reply.Level, HighestLevel: reply.HighestLevel, ReadyLevel: reply.ReadyLevel, Founding: reply.Founding}
	if reply.SoakLeftMs != nil {
		s.SoakLeftSeconds = new((reply.GetSoakLeftMs() + 999) / 1000)
	}
	for _, m := range reply.Members {
		s.Members = append(s.Members, upgradeMember{formatID(m.Id), m.Name, m.Learner, m.Version, m.MinLevel, m.MaxLevel, m.HoldsBack})
	}
	slices.SortStableFunc(s.Members, func(a, b upgradeMember) int { return strings.Compare(a.Name, b.Name) })
	return s
}

func (s upgradeResult) show(app *app, w io.Writer) {
	table := app.table(w, "MEMBER", "ID", "VERSION", "LEVELS")
	for _, m := range s.Members {
		levels := app.paint(bad, "no answer")
		if m.Version != "" {
			levels = fmt.Sprintf("%d-%d", m.MinLevel, m.MaxLevel)
		}
		table.row(escape(m.Name), m.ID, escape(m.Version), levels)
	}
	table.flush()

	fmt.Fprintf(w, "\nThe cluster is at level %d.\n", s.Level)
	if s.Founding {
		fmt.Fprintln(w, "It is new, and takes the highest level that all its members run once they have all started.")
	}
	if s.HighestLevel == s.Level {
		fmt.Fprintln(w, "No member that answers runs a higher one.")
	}
	if s.ReadyLevel > s.Level && s.Level == 0 {
		fmt.Fprintln(w, "Every member runs Quoin. `quoin upgrade finalize` raises the level; until then, any member can go back to etcd.")
	} else if s.ReadyLevel > s.Level {
		fmt.Fprintf(w, "Every member runs level %d. `quoin upgrade finalize` raises it now; until it rises, any member can be rolled back.\n", s.ReadyLevel)
		if s.SoakLeftSeconds != nil {
			fmt.Fprintf(w, "It rises by itself in about %v.\n", time.Duration(*s.SoakLeftSeconds)*time.Second)
		}
	}
	for _, m := range s.Members {
		if m.HoldsBack != "" {
			fmt.Fprintln(w, app.paint(warn, escape(fmt.Sprintf("Level %d is held back by %s, which %s.", s.HighestLevel, memberLabel(m.Name, m.ID), m.HoldsBack))))
		}
	}
}
