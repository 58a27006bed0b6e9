package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/api"
	"github.com/quoinkv/quoin/internal/command"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/version"
)

func newServeCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve [flags]",
		Short: "Run a member (the default: flags alone do the same)",
		// The flags are etcd's, in Go's own syntax, and variables and a file feed the same table.
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			loaded, err := app.loadServerFlags(cmd, args)
			if loaded == nil {
				return err
			}
			return serve(cmd.Context(), loaded, app.stdout, app.stderr)
		},
	}
	cmd.SetHelpFunc(func(*cobra.Command, []string) { fmt.Fprint(app.stdout, config.Help()) })
	return cmd
}

// loadServerFlags returns nil and no error if the arguments asked for help or the version, which it has printed.
func (a *app) loadServerFlags(cmd *cobra.Command, args []string) (*config.Loaded, error) {
	loaded, err := config.Load(args, a.environ)
	_, misused := errors.AsType[*config.UsageError](err)
	switch {
	case err == nil:
		return loaded, nil
	case errors.Is(err, config.ErrHelp):
		return nil, cmd.Help()
	case errors.Is(err, config.ErrVersion):
		printVersion(a.stdout)
		return nil, nil
	case misused:
		return nil, exitError{exitUsage, err}
	}
	return nil, err
}

// serve runs a member until ctx ends or the member stops by itself.
func serve(ctx context.Context, loaded *config.Loaded, stdout, stderr io.Writer) error {
	if err := logWarnings(loaded, stdout, stderr); err != nil {
		return err
	}
	tuneProcess(loaded.Config)
	server, err := quoin.Start(ctx, loaded.Config)
	if err == nil {
		notifySystemd(daemon.SdNotifyReady)
		select {
		case <-ctx.Done():
		case <-server.Done():
		}
		notifySystemd(daemon.SdNotifyStopping)
		err = server.Close()
	}
	switch {
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		return nil
	case server != nil && errors.Is(err, quoin.ErrRemoved):
		return nil // it did as it was told, and a supervisor should not start it again
	}
	return err
}

func logWarnings(loaded *config.Loaded, stdout, stderr io.Writer) error {
	if len(loaded.Warnings) == 0 {
		return nil
	}
	log, err := logging.New(loaded.Config, stdout, stderr)
	if err != nil {
		return err
	}
	defer log.Close()
	for _, warning := range loaded.Warnings {
		log.Logger.Warn(warning)
	}
	return nil
}

func notifySystemd(state string) {
	_, _ = daemon.SdNotify(false, state) // if systemd misses it, its own timeout says so
}

// printVersion leads with etcd's line, which tools read to choose the flags that they pass.
func printVersion(w io.Writer) {
	fmt.Fprintf(w, "etcd Version: %s\nQuoin Version: %s\nCluster levels: %d to %d\nGo Version: %s\nGo OS/Arch: %s/%s\n",
		api.Version, version.String(), command.MinLevel, command.MaxLevel, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
