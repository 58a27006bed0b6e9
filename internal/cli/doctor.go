package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

type doctorResult struct {
	Healthy  bool            `json:"healthy"`
	Findings []findingResult `json:"findings"`
}

func newDoctorCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what is wrong with the cluster, why, and how to fix it",
		Long: `List problems and risky settings, the most severe first, each with its cause and remedy.
A cause comes before its effects, so start with the first. It needs no quorum.

The exit code is 3 if a finding is critical, or with --strict if there is any.`,
		Example: `  quoin doctor
  quoin doctor --strict --json | jq -r '.findings[].code'`,
		Args: cobra.NoArgs,
	}
	strict := cmd.Flags().Bool("strict", false, "exit with 3 for warnings and advice too")
	conn := app.connectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := conn.examine(cmd.Context())
		if err != nil {
			return err
		}
		fails := slices.ContainsFunc(c.Findings, func(f *inspectpb.Finding) bool { return *strict || f.Severity == inspectpb.Finding_CRITICAL })
		return app.printVerdict(!fails, doctorResult{c.Healthy, findingResults(c)}, func(w io.Writer) { showFindings(app, w, c) })
	}
	return cmd
}

func showFindings(a *app, w io.Writer, c *inspectpb.Cluster) {
	for _, f := range c.Findings {
		fmt.Fprintf(w, "%s: %s %s\n  Cause:  %s\n  Remedy: %s\n\n",
			severityCell(a, f), a.paint(bold, escape(f.Summary)), a.paint(dim, "["+escape(f.Code)+"]"), escape(f.Cause), escape(f.Remedy))
	}
	if c.Starting != "" {
		return // it knows no members
	}
	fmt.Fprintf(w, "%s on %s.\n", plural(len(c.Findings), "finding"), plural(len(c.Members), "member"))
}
