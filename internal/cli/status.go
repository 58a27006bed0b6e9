package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/inspect/advice"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

func newStatusCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the whole cluster, from any one member",
		Long: `Show every member, and whether they hold the same data at one common index.

The exit code is 0 when there is a leader, all members answer, agree and reach each
other, no alarm is active, and none has a certificate that clients refuse. It is 3
when that is not so, and 1 when no endpoint answers. It needs no quorum, and
reaches a member that is still waiting for one.`,
		Example: `  quoin status
  quoin status --endpoints https://10.0.0.1:2379 --cacert ca.pem --user root
  quoin status --json | jq -r '.members[] | select(.role == "leader") | .name'`,
		Args: cobra.NoArgs,
	}
	conn := app.connectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := conn.examine(cmd.Context())
		if err != nil {
			return err
		}
		return app.printVerdict(c.Healthy, newStatusResult(c), func(w io.Writer) { showStatus(app, w, c) })
	}
	return cmd
}

func showStatus(a *app, w io.Writer, c *inspectpb.Cluster) {
	if c.Starting != "" {
		fmt.Fprintf(w, "This server is not a working member yet. It is %s.\n", escape(c.Starting))
		return
	}
	verdict := a.paint(good, "healthy")
	if !c.Healthy {
		verdict = a.paint(bad, "not healthy")
	}
	fmt.Fprintf(w, "Cluster %s is %s\n\n", escape(c.Id), verdict)

	members := a.table(w, "NAME", "ID", "ROLE", "STATE", "VERSION", "LAG", "SIZE", "ON DISK", "CLIENT URLS")
	var own *inspectpb.Facts
	for _, m := range c.Members {
		version, lag, size, disk := "-", "-", "-", "-"
		if f := m.Facts; f != nil {
			version, lag, size, disk = escape(f.Version), fmt.Sprint(m.Lag), formatBytes(f.SizeBytes), formatBytes(f.DiskBytes)
		}
		if m.EtcdVersion != "" {
			version = "etcd " + escape(m.EtcdVersion)
		}
		if m.Id == c.AnsweredBy {
			own = m.Facts
		}
		members.row(escape(advice.Name(m)), escape(m.Id), escape(m.Role), stateCell(a, m), version, lag, size, disk, escape(strings.Join(m.ClientUrls, ",")))
	}
	members.flush()
	fmt.Fprintln(w)

	facts := a.table(w)
	facts.row("Agreement", agreementCell(a, c))
	facts.row("Links", linksCell(a, c))
	facts.row("Failures tolerated", fmt.Sprint(c.FailuresTolerated))
	facts.row("Alarms", alarmsCell(a, c))
	facts.row("Data", fmt.Sprintf("%s at revision %d, %s of a quota of %s",
		plural(own.GetKeys(), "key"), own.GetRevision(), formatBytes(own.GetSizeBytes()), formatBytes(own.GetQuotaBytes())))
	if c.History != "" {
		facts.row("History", escape(c.History))
	}
	facts.row("Level", fmt.Sprint(c.Level))
	facts.row("Last good backup", lastBackup(c))
	if p := c.RestorePoint; p != nil && p.Error == "" {
		facts.row("A restore would lose", atRisk(a, c))
	}
	facts.flush()

	if len(c.Findings) > 0 {
		fmt.Fprintln(w)
		findings := a.table(w)
		for _, f := range c.Findings {
			findings.row(severityCell(a, f), escape(f.Summary))
		}
		findings.flush()
		fmt.Fprintln(w, a.paint(dim, "`quoin doctor` gives the causes and remedies."))
	}
}

func stateCell(a *app, m *inspectpb.Member) string {
	switch state, _ := stateOf(m); {
	case m.Running && !advice.Up(m):
		return a.paint(bad, "unreachable")
	case state != stateUp:
		return a.paint(bad, state)
	case m.Facts.GetStarting():
		return a.paint(warn, "starting")
	}
	return a.paint(good, stateUp)
}

func agreementCell(a *app, c *inspectpb.Cluster) string {
	answered := 0
	for _, m := range c.Members {
		if advice.Up(m) {
			answered++
		}
	}
	switch m := c.Migration; {
	case m != nil && !c.Agree:
		return a.paint(bad, "not confirmed")
	case m != nil && answered == 1:
		return "one member"
	case m != nil:
		return fmt.Sprintf("%d of %d members agree at revision %d, %s", answered, len(c.Members), m.ComparedRevision, ago(c.Time, m.ComparedTime))
	case !c.Agree:
		return a.paint(bad, fmt.Sprintf("not confirmed at index %d", c.ComparedIndex))
	case answered == 1:
		return fmt.Sprintf("one member, at index %d", c.ComparedIndex)
	}
	return fmt.Sprintf("%d of %d members agree at index %d", answered, len(c.Members), c.ComparedIndex)
}

func alarmsCell(a *app, c *inspectpb.Cluster) string {
	var types []string
	for _, alarm := range c.Alarms {
		types = append(types, escape(alarm.Type))
	}
	if slices.Sort(types); len(types) == 0 {
		return "none"
	}
	return a.paint(bad, strings.Join(slices.Compact(types), ", "))
}

// linksCell names the dials that fail between members which run.
func linksCell(a *app, c *inspectpb.Cluster) string {
	var broken []string
	for _, from := range c.Members {
		for _, l := range from.Facts.GetLinks() {
			i := slices.IndexFunc(c.Members, func(m *inspectpb.Member) bool { return m.Id == l.Member })
			if i >= 0 && c.Members[i].Running && !advice.Works(l) {
				broken = append(broken, escape(advice.Name(from)+" to "+advice.Name(c.Members[i])))
			}
		}
	}
	if broken == nil {
		return "none known to be broken between running members"
	}
	return a.paint(bad, "broken from "+strings.Join(broken, ", "))
}

func lastBackup(c *inspectpb.Cluster) string {
	p := c.RestorePoint
	switch {
	case c.LastBackup == 0 && p.GetError() != "":
		return "unknown: " + escape(p.Error)
	case c.LastBackup == 0 && p != nil:
		return "none"
	case c.LastBackup == 0:
		return "none known"
	}
	text := fmt.Sprintf("%s (%s)", formatMoment(time.Unix(c.LastBackup, 0)), ago(c.Time, c.LastBackup))
	if p.GetTime() != 0 {
		text += fmt.Sprintf(", up to revision %d", p.Revision)
	}
	return text
}

func atRisk(a *app, c *inspectpb.Cluster) string {
	p, text := c.RestorePoint, "no revision"
	switch {
	case p.Time == 0:
		return a.paint(warn, "everything")
	case p.AtRiskRevisions > 0:
		text = fmt.Sprintf("%s, written in the last %v", plural(p.AtRiskRevisions, "revision"), time.Duration(max(1, p.AtRiskSeconds))*time.Second)
	}
	if c.Leader == "" {
		text += ", as far as the members that answered know"
	}
	return text
}

func ago(now, then int64) string {
	return fmt.Sprintf("%v ago", time.Duration(max(0, now-then))*time.Second)
}

func severityCell(a *app, f *inspectpb.Finding) string {
	styles := map[inspectpb.Finding_Severity]style{inspectpb.Finding_ADVICE: dim, inspectpb.Finding_WARNING: warn, inspectpb.Finding_CRITICAL: bad}
	return a.paint(styles[f.Severity], severityOf(f))
}
