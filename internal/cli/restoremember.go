package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

// restoreMemberFlags mean what the server's do, and go through its parser.
var restoreMemberFlags = [][2]string{
	{"config-file", "the server's config file, to take this member's settings from"},
	{"data-dir", "the data directory to make (default NAME.quoin)"},
	{"wal-dir", "the directory for the Raft log, if the server is given one"},
	{"name", `this member's name (default "default")`},
	{"initial-cluster", "every member of the new cluster as NAME=PEER-URL (default this member alone)"},
	{"initial-advertise-peer-urls", "this member's peer URLs (default those in --initial-cluster, or http://localhost:2380)"},
	{"initial-cluster-token", `makes the new cluster's IDs differ from the old one's (default "etcd-cluster")`},
	{"max-level", "the cluster level that the server is held at, if it is"},
}

// restoreMember is the member that a restore makes.
type restoreMember struct {
	*config.Restore
	// named is set if any flag describes the member, and listed if one lists its cluster.
	named, listed bool
}

func (c *restoreCommand) loadMember(cmd *cobra.Command) (err error) {
	var args []string
	for _, f := range restoreMemberFlags {
		if flag := cmd.Flags().Lookup(f[0]); flag.Changed {
			args = append(args, "--"+f[0]+"="+flag.Value.String())
		}
	}
	c.member.named, c.member.listed = len(args) > 0, cmd.Flags().Lookup("initial-cluster").Value.String() != ""
	args = append(args, "--encryption-key-file="+c.reader.keyFile)
	if c.member.Restore, err = config.LoadRestore(args, c.app.environ, config.ServiceFile); err != nil {
		return err
	}
	cfg := c.member.Config
	c.reader.keyFile = cfg.EncryptionKeyFile
	c.opts.Storage = datadir.Options{Dir: cfg.DataDir, LogDir: cfg.WALDir}
	c.opts.Storage.State.MaxLevel = min(command.Level(cfg.MaxLevel), command.MaxLevel)
	c.opts.Name, c.opts.Founders, c.opts.Token = cfg.Name, cfg.InitialCluster, cfg.InitialClusterToken
	return nil
}

// checkMember returns what stops the restore before its source is read.
func (c *restoreCommand) checkMember(report *restoreReport) (err error) {
	report.Settings = c.member.Sources
	if err := c.opts.Check(); c.ifEmpty && errors.Is(err, restore.ErrOccupied) {
		return err // whatever else is amiss, there is nothing to do
	}
	if c.opts.Storage.State.KeyFile, err = keyring.LoadKeyFile(c.reader.keyFile); err != nil {
		return err
	}
	doubt := cmp.Or(c.member.Doubt, c.checkOldMembers())
	if doubt != nil {
		doubt = exitError{exitUsage, doubt}
	}
	err = cmp.Or(doubt, c.opts.Check())
	if err != nil && c.opts.DryRun && !c.member.named {
		// This asks what the source holds, also in a shell that has a running member's variables.
		report.Refusal, c.opts.Force = err.Error(), true
		return nil
	}
	return err
}

// checkOldMembers fails if the data that is to be replaced knows of a member that the settings lack.
func (c *restoreCommand) checkOldMembers() error {
	if c.member.listed || !c.opts.Force {
		return nil
	}
	known := slices.Concat(slices.Collect(maps.Values(c.opts.Founders))...)
	others := slices.DeleteFunc(datadir.OtherPeerURLs(c.opts.Storage), func(url string) bool { return config.ShareURL(known, []string{url}) })
	if len(others) == 0 {
		return nil
	}
	return c.member.Config.AskForMembers(fmt.Sprintf("the data in %s is of a cluster that also has %s", c.opts.Storage.Dir, strings.Join(others, " and ")))
}

type restoredMember struct {
	ID       string   `json:"id"`
	Name     string   `json:"name"`
	PeerURLs []string `json:"peer_urls"`
}

func reportMembers(members []cluster.Member) (list []restoredMember) {
	for _, m := range members {
		list = append(list, restoredMember{formatID(m.ID), m.Name, m.PeerURLs})
	}
	return list
}

func (r restoreReport) describeMember(w io.Writer) {
	fmt.Fprintf(w, "The new cluster has %s:\n", plural(len(r.Members), "member"))
	for _, m := range r.Members {
		fmt.Fprintf(w, "  %s at %s", escape(m.Name), escape(strings.Join(m.PeerURLs, ",")))
		if m.ID == r.MemberID {
			fmt.Fprint(w, " (this one)")
		}
		fmt.Fprintln(w)
	}
	if len(r.Settings) > 0 {
		fmt.Fprintf(w, "Settings were taken from %s.\n", escape(strings.Join(r.Settings, ", ")))
	}
	if r.Encrypted {
		fmt.Fprintln(w, "The data is encrypted: the member starts only with this --encryption-key-file.")
	}
	if r.Refusal != "" {
		fmt.Fprintf(w, "Without --dry-run this would be refused: %s.\n", escape(r.Refusal))
	}
}
