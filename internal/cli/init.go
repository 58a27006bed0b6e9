package cli

import (
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/cli/setup"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/state/auth"
)

type initResult struct {
	Directory string `json:"directory"`
	// Changed is false if all was there already.
	Changed        bool         `json:"changed"`
	DryRun         bool         `json:"dry_run"`
	Members        []initMember `json:"members"`
	Env            string       `json:"env"`
	PasswordFile   string       `json:"root_password_file"`
	APIServerFlags []string     `json:"kube_apiserver_flags,omitempty"`
	Notes          []string     `json:"notes"`
}

type initMember struct {
	Name      string `json:"name"`
	Config    string `json:"config_file"`
	ClientURL string `json:"client_url"`
	PeerURL   string `json:"peer_url"`
}

func newInitCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init DIRECTORY [NAME=]HOST[:CLIENT-PORT[:PEER-PORT]]...",
		Short: "Write the config files, certificates and keys of a new cluster",
		Long: `Write a folder for each member, to copy to its machine and start it from, and
root's client settings. The cluster then has TLS, auth, encryption at rest and
compaction from its first moment, and backups if you give a location.

The ports are 2379 and 2380 by default, and 10 higher for each further member on
the same host. Nothing that exists is ever overwritten.`,
		Example: `  quoin init prod a=10.0.0.1 b=10.0.0.2 c=10.0.0.3 --backup-url s3://backups/prod
  quoin init trial a=localhost b=localhost c=localhost --backup-url trial-backups
  quoin init kube cp1.example.com cp2.example.com cp3.example.com --kubernetes --data-dir /var/lib/quoin
  quoin init prod d=10.0.0.4 --add`,
		Args: cobra.MinimumNArgs(1),
	}
	var wanted setup.Cluster
	flags := cmd.Flags()
	flags.StringVar(&wanted.BackupURL, "backup-url", "", "shared directory or s3:// `URL` for the backups")
	flags.StringVar(&wanted.DataDir, "data-dir", "", "`path` of the data on each member's machine (default data, in its folder)")
	flags.BoolVar(&wanted.Kubernetes, "kubernetes", false, "leave compaction to kube-apiserver, and give it a user and a certificate")
	add := flags.Bool("add", false, "write folders for members that are to join the directory's cluster")
	dryRun, validity := planOnlyFlag(cmd), validityFlag(cmd, "365")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		dir := filepath.Clean(args[0])
		if strings.Contains(filepath.Base(dir), "=") || net.ParseIP(dir) != nil {
			return usageErrorf("%q looks like a member: name the directory first, as in `quoin init prod a=10.0.0.1`", dir)
		}
		v, err := validity()
		if err == nil {
			wanted.Members, err = setup.ParseMembers(args[1:])
		}
		if err != nil {
			return exitError{exitUsage, err}
		}
		prepare := setup.Init
		if *add {
			prepare = setup.Add
		}
		plan, cluster, err := prepare(dir, wanted, v)
		if err == nil && !*dryRun {
			err = plan.Apply()
		}
		if err != nil {
			return err
		}
		result := describeInit(dir, cluster, wanted.Members, *add)
		result.Changed, result.DryRun = !plan.Empty(), *dryRun
		return app.print(result, func(w io.Writer) { result.show(app, w) })
	}
	return cmd
}

func describeInit(dir string, c setup.Cluster, asked []setup.Member, added bool) initResult {
	r := initResult{
		Directory: dir, Env: filepath.Join(setup.ClientFolder(dir, auth.Root), setup.EnvFile),
		PasswordFile: filepath.Join(dir, setup.PasswordFile), Notes: orEmpty(c.Cautions()),
	}
	for _, m := range c.Members {
		if !added || slices.ContainsFunc(asked, func(a setup.Member) bool { return a.Name == m.Name }) {
			config := filepath.Join(setup.MemberFolder(dir, m.Name), setup.ConfigFile)
			r.Members = append(r.Members, initMember{m.Name, config, m.ClientURL(), m.PeerURL()})
		}
	}
	if c.Kubernetes {
		r.APIServerFlags = c.APIServerFlags(dir)
	}
	if added {
		r.Notes = append(r.Notes, "The clients' settings are as they were. The endpoints are now "+setup.Endpoints(c.Members)+".")
	}
	return r
}

func (r initResult) show(a *app, w io.Writer) {
	word := func(s string) string { return escape(config.ShellQuote(s)) }
	switch {
	case !r.Changed:
		fmt.Fprintf(w, "%s has all this already, so nothing was written.\n\n", escape(r.Directory))
	case r.DryRun:
		fmt.Fprintf(w, "Would write %s in %s.\n\n", plural(len(r.Members), "member"), escape(r.Directory))
	default:
		fmt.Fprintf(w, "Wrote %s in %s.\n\n", plural(len(r.Members), "member"), escape(r.Directory))
	}
	members := a.table(w, "NAME", "CLIENT URL", "PEER URL")
	for _, m := range r.Members {
		members.row(m.Name, escape(m.ClientURL), escape(m.PeerURL))
	}
	members.flush()
	fmt.Fprint(w, "\nCopy each member's folder to its machine, and start it there:\n")
	for _, m := range r.Members {
		fmt.Fprintf(w, "  quoin serve --config-file %s\n", word(m.Config))
	}
	fmt.Fprintf(w, "\nThen check the cluster, as root:\n  . %s\n  quoin doctor --strict\n\n", word(r.Env))
	if len(r.APIServerFlags) > 0 {
		fmt.Fprint(w, "Give kube-apiserver these flags, with the paths that you copy its folder to:\n")
		for _, flag := range r.APIServerFlags {
			fmt.Fprintf(w, "  %s\n", word(flag))
		}
		fmt.Fprintln(w)
	}
	fmt.Fprintf(w, "Keep %s secret, and keep a copy: it has the authorities, root's password and the encryption key.\n", escape(r.Directory))
	for _, note := range r.Notes {
		fmt.Fprintln(w, a.paint(warn, escape(note)))
	}
}
