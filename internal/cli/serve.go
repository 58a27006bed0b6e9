package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/cli/kube"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/inspect/objects"
	"github.com/quoinkv/quoin/internal/logging"
)

func newServeCommand(app *app) *cobra.Command {
	cmd := app.withServerFlags(config.Load, &cobra.Command{
		Use:   "serve [SERVER FLAGS]",
		Short: "Run a member (the default: flags alone do the same)",
		Example: `  quoin serve --data-dir /var/lib/quoin
  quoin serve --config-file /etc/quoin/quoin.yaml
  quoin serve --name a --bootstrap-expect 3 --join-token-file /etc/quoin/join-token \
    --join http://10.0.0.1:2380,http://10.0.0.2:2380,http://10.0.0.3:2380 \
    --listen-peer-urls http://10.0.0.1:2380 \
    --listen-client-urls http://10.0.0.1:2379 --advertise-client-urls http://10.0.0.1:2379`,
	}, func(cmd *cobra.Command, loaded *config.Loaded) error {
		if app.json {
			loaded.Config.LogFormat = "json" // the log is all that it prints
		}
		return serve(cmd.Context(), loaded, app.stdout, app.stderr)
	})
	cmd.SetHelpFunc(func(*cobra.Command, []string) {
		fmt.Fprintf(app.stdout, "%s\n\nUsage:\n  %s\n\nExamples:\n%s\n\n%s", cmd.Short, cmd.UseLine(), cmd.Example, config.Help())
	})
	return cmd
}

// serve runs a member until ctx ends or the member stops by itself.
func serve(ctx context.Context, loaded *config.Loaded, stdout, stderr io.Writer) error {
	if err := logWarnings(loaded, stdout, stderr); err != nil {
		return err
	}
	if err := checkDefaultDataDir(loaded); err != nil {
		return err
	}
	tuneProcess(loaded.Config)
	server, err := quoin.Start(objects.With(ctx, kube.Describe), loaded.Config)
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

// checkDefaultDataDir keeps a member from starting afresh beside its data. An image's directory once won over its user's.
func checkDefaultDataDir(loaded *config.Loaded) error {
	chosen, fallback := loaded.Config.DataDir, loaded.DefaultDataDir
	if fallback == "" || hasData(chosen) || !hasData(fallback) {
		return nil
	}
	return fmt.Errorf("the data directory %s is empty, but the default one, %s, has a member's data: use that, move it, or set QUOIN_DEFAULT_DATA_DIR to nothing",
		chosen, fallback)
}

// hasData reports whether a directory holds Quoin's files or etcd's. One that is closed to this account, as an image's
// is to most, holds none of its own.
func hasData(dir string) bool {
	for _, path := range []string{datadir.Root(datadir.Options{Dir: dir}), filepath.Join(dir, "member")} {
		if _, err := os.Stat(path); err == nil {
			return true
		}
	}
	return false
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
