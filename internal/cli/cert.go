package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/cli/setup"
	"github.com/quoinkv/quoin/internal/config"
)

// maxDays is far enough for any certificate, and keeps a Duration from overflowing.
const maxDays = 36500

type certChange struct {
	Path     string       `json:"path"`
	Action   setup.Action `json:"action"`
	NotAfter string       `json:"not_after"`
	DryRun   bool         `json:"dry_run"`
}

func newCertCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "cert", Short: "Issue, renew and list certificates",
		Long:    "DIRECTORY is the one that `quoin init` wrote, which holds the authorities.",
		Example: "  quoin cert issue client prod app\n  quoin cert renew prod\n  quoin cert list prod",
	}
	issue := &cobra.Command{
		Use: "issue", Short: "Issue certificates for a client or a member, or new authorities",
		Example: "  quoin cert issue client prod app\n  quoin cert issue member prod a quoin.example.com",
	}
	issue.AddCommand(newIssueClientCommand(app), newIssueMemberCommand(app), newIssueAuthorityCommand(app))
	cmd.AddCommand(issue, newCertRenewCommand(app), newCertPruneCommand(app), newCertListCommand(app))
	return cmd
}

func planOnlyFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("dry-run", false, "say what would be written, and write nothing")
}

// validityFlag adds --days, and returns what reads it.
func validityFlag(cmd *cobra.Command, byDefault string) func() (setup.Validity, error) {
	days := cmd.Flags().Int("days", 0, "how many days the certificates last (default "+byDefault+")")
	return func() (setup.Validity, error) {
		lifetime, err := daysOf(cmd, "days", *days, 1)
		return setup.Validity{Now: time.Now(), Lifetime: lifetime}, err
	}
}

func daysOf(cmd *cobra.Command, flag string, days, least int) (time.Duration, error) {
	if cmd.Flags().Changed(flag) && (days < least || days > maxDays) {
		return 0, usageErrorf("--%s is from %d to %d", flag, least, maxDays)
	}
	return time.Duration(days) * setup.Day, nil
}

// writesCertificates makes cmd carry out a plan and list its certificates, followed by the next step.
func (a *app) writesCertificates(cmd *cobra.Command, prepare func(args []string) (_ *setup.Plan, next string, _ error)) *cobra.Command {
	dryRun := planOnlyFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		plan, next, err := prepare(args)
		if err == nil && !*dryRun {
			err = plan.Apply()
		}
		if err != nil {
			return err
		}
		var changes []certChange
		for _, c := range plan.Changes {
			change := certChange{Path: c.Path, Action: c.Action, DryRun: *dryRun}
			if c.Action != setup.Kept {
				change.NotAfter = formatMoment(c.NotAfter)
			}
			changes = append(changes, change)
		}
		skipped := errors.Join(plan.Skipped...)
		if plan.Empty() && skipped != nil {
			return skipped
		}
		err = printEach(a, changes, func(w io.Writer) {
			if plan.Empty() {
				fmt.Fprintln(w, "All is as asked already, so nothing was written.")
				return
			}
			files := a.table(w, "FILE", "ACTION", "EXPIRES")
			for _, c := range changes {
				files.row(escape(c.Path), string(c.Action), c.NotAfter)
			}
			if files.flush(); *dryRun {
				next = "This was a dry run, so nothing was written."
				if slices.ContainsFunc(changes, func(c certChange) bool { return c.Action == setup.Replaced }) {
					next += " A real one overwrites the keys that are listed."
				}
			}
			fmt.Fprintf(w, "\n%s\n", escape(next))
		})
		return cmp.Or(err, skipped)
	}
	return cmd
}

const copyCertificates = "Copy these files to where they are used. A member reads them with no restart."

func newIssueClientCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "client DIRECTORY USER",
		Short: "Write a folder with a client's certificate and settings",
		Long: `Write DIRECTORY/clients/USER, with a certificate, its key, and a file of ETCDCTL_
variables. Whoever has that folder is the user, with no password. The user and
its roles must exist in the cluster.

With --no-user, USER names only the folder. The certificate then has no common
name, and its holder logs in with a password. The JSON gateway takes no other.`,
		Example: `  quoin cert issue client prod app
  quoin cert issue client prod alice --days 30
  quoin cert issue client prod patroni --no-user`,
		Args: cobra.ExactArgs(2),
	}
	validity := validityFlag(cmd, "as many as before, or 365")
	noUser := cmd.Flags().Bool("no-user", false, "name no user in the certificate, for logins with a password")
	return app.writesCertificates(cmd, func(args []string) (*setup.Plan, string, error) {
		v, err := validity()
		if err = cmp.Or(err, setup.CheckName(args[1])); err != nil {
			return nil, "", exitError{exitUsage, err}
		}
		plan, err := setup.IssueClient(args[0], setup.Client{Name: args[1], NoUser: *noUser}, v)
		env := filepath.Join(setup.ClientFolder(args[0], args[1]), setup.EnvFile)
		if *noUser {
			return plan, "It names no user, so log in with a password. For its settings, run: . " + config.ShellQuote(env), err
		}
		return plan, fmt.Sprintf("To act as the user %s, which must exist in the cluster, run: . %s", args[1], config.ShellQuote(env)), err
	})
}

func newIssueMemberCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "member DIRECTORY NAME [HOST...]",
		Short: "Give a member good certificates again, or add names to them",
		Long: `Make the certificates, keys and authorities in DIRECTORY/members/NAME right for the
addresses in its config file, whatever state they are in. Those that are good stay,
and no other file is touched, so the member may be running from the folder.

HOSTs are further DNS names and IP addresses. If there is no such folder, this
writes one that has only certificates. For a whole new member, use ` + "`quoin init --add`.",
		Example: "  quoin cert issue member prod b\n  quoin cert issue member prod a quoin.example.com 192.0.2.10",
		Args:    cobra.MinimumNArgs(2),
	}
	validity := validityFlag(cmd, "as many as before, or 365")
	return app.writesCertificates(cmd, func(args []string) (*setup.Plan, string, error) {
		v, err := validity()
		var hosts []string
		var badHost error
		if len(args) > 2 {
			hosts, badHost = setup.ParseHosts(args[2:])
		}
		if err = cmp.Or(err, setup.CheckName(args[1]), badHost); err != nil {
			return nil, "", exitError{exitUsage, err}
		}
		plan, err := setup.IssueMember(args[0], args[1], hosts, v)
		return plan, copyCertificates, err
	})
}

func newIssueAuthorityCommand(app *app) *cobra.Command {
	return app.writesCertificates(&cobra.Command{
		Use:   "authority DIRECTORY",
		Short: "Begin to replace both authorities, with new keys",
		Long: `Make new authorities, which sign from now on, and have every folder trust them
beside the old ones. It is the first of three steps. After each, copy the changed
files to all members and clients, and no connection fails.`,
		Example: "  quoin cert issue authority prod\n  quoin cert renew prod --new-keys\n  quoin cert prune prod",
		Args:    cobra.ExactArgs(1),
	}, func(args []string) (*setup.Plan, string, error) {
		plan, err := setup.IssueAuthorities(args[0], time.Now())
		return plan, "Copy the updated files to all members and clients, and nothing from ca. Only then run `quoin cert renew --new-keys`.", err
	})
}

func newCertRenewCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "renew DIRECTORY [PATH...]",
		Short: "Give certificates new dates, in place",
		Long: `Sign again each certificate in DIRECTORY, or in the files and folders named, with
its key, names and usages as they are. Each file is replaced in one step, and a
member that runs from it needs no restart. Copies of the authorities are brought
up to date too. One that is in the wrong place, or has the wrong key, is left out,
and the exit code is then 1.`,
		Example: `  quoin cert renew prod
  quoin cert renew prod prod/members/a /etc/quoin --within-days 60
  quoin cert renew prod --authorities`,
		Args: cobra.MinimumNArgs(1),
	}
	validity := validityFlag(cmd, "as many as before")
	within := cmd.Flags().Int("within-days", 0, "renew only what expires within this many days")
	authorities := cmd.Flags().Bool("authorities", false, "renew the authorities too, for ten years and with the same keys")
	newKeys := cmd.Flags().Bool("new-keys", false, "replace the members' and clients' keys too")
	return app.writesCertificates(cmd, func(args []string) (*setup.Plan, string, error) {
		v, err := validity()
		left, badDays := daysOf(cmd, "within-days", *within, 1)
		if err = cmp.Or(err, badDays); err != nil {
			return nil, "", err
		}
		plan, foreign, err := setup.Renew(args[0], setup.Renewal{Validity: v, Paths: args[1:], Within: left, Authorities: *authorities, NewKeys: *newKeys})
		for _, path := range foreign {
			fmt.Fprintf(app.stderr, "warning: %s is from another authority, and stays as it is\n", escape(path))
		}
		return plan, copyCertificates, err
	})
}

func newCertPruneCommand(app *app) *cobra.Command {
	return app.writesCertificates(&cobra.Command{
		Use:   "prune DIRECTORY [PATH...]",
		Short: "Stop trusting the authorities that have been replaced",
		Long: `Take the old authorities out of the files in DIRECTORY, and in the files and
folders named. It refuses while they have signed a certificate there.`,
		Example: "  quoin cert prune prod --dry-run",
		Args:    cobra.MinimumNArgs(1),
	}, func(args []string) (*setup.Plan, string, error) {
		plan, err := setup.Prune(args[0], args[1:])
		return plan, "Copy these files to where they are used. Connections that are open stay open until the member restarts.", err
	})
}
