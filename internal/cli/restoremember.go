package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/member"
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
	{"max-level", "the server's --max-level, if it has one"},
	{"memory-budget", "the server's --memory-budget, half of which must hold the key index (default as the server's)"},
}

// restoreMember is the member that a restore makes.
type restoreMember struct {
	*config.Restore
	// named is set if any flag describes the member, and listed if one lists its cluster.
	named, listed bool
}

// load reads the member's settings, and puts them in opts.
func (m *restoreMember) load(flags *pflag.FlagSet, environ []string, opts *restore.Options) (err error) {
	var args []string
	for _, f := range restoreMemberFlags {
		if flag := flags.Lookup(f[0]); flag.Changed {
			args = append(args, "--"+f[0]+"="+flag.Value.String())
		}
	}
	m.named, m.listed = len(args) > 0, flags.Lookup("initial-cluster").Value.String() != ""
	args = append(args, "--encryption-key-file="+flags.Lookup("encryption-key-file").Value.String())
	if m.Restore, err = config.LoadRestore(args, environ, config.ServiceFile); err != nil {
		return err
	}
	opts.Storage = datadir.Options{Dir: m.Config.DataDir, LogDir: m.Config.WALDir}
	opts.Storage.State.MaxLevel = min(command.Level(m.Config.MaxLevel), command.MaxLevel)
	opts.IndexLimit = member.IndexLimit(m.Config.MemoryBudget)
	opts.Name, opts.Founders, opts.Token = m.Config.Name, m.Config.InitialCluster, m.Config.InitialClusterToken
	return nil
}

// check returns what stops the restore before its source is read.
func (m *restoreMember) check(opts *restore.Options, ifEmpty bool, result *restoreResult) (err error) {
	result.Settings = m.Sources
	if err := opts.Check(); ifEmpty && errors.Is(err, restore.ErrOccupied) {
		return err // whatever else is wrong, there is nothing to do
	}
	if opts.Storage.State.KeyFile, err = keyring.LoadKeyFile(m.Config.EncryptionKeyFile); err != nil {
		return err
	}
	if err = cmp.Or(m.Ambiguity, m.checkOldMembers(opts)); err != nil {
		err = exitError{exitUsage, err}
	}
	if err = cmp.Or(err, opts.Check()); err != nil && opts.DryRun && !m.named {
		// This asks what the source holds, also in a shell that has a running member's variables.
		result.Refusal, opts.Force = err.Error(), true
		return nil
	}
	return err
}

// checkOldMembers fails if the data that is to be replaced knows of a member that the settings lack.
func (m *restoreMember) checkOldMembers(opts *restore.Options) error {
	if m.listed || !opts.Force {
		return nil
	}
	known := slices.Concat(slices.Collect(maps.Values(opts.Founders))...)
	others := slices.DeleteFunc(datadir.OtherPeerURLs(opts.Storage), func(url string) bool { return config.ShareURL(known, []string{url}) })
	if len(others) == 0 {
		return nil
	}
	return m.Config.AskForMembers(fmt.Sprintf("the data in %s belongs to a cluster that also has %s", opts.Storage.Dir, strings.Join(others, " and ")))
}
