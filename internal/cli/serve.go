package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/api"
	"github.com/quoinkv/quoin/internal/command"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/version"
)

// serve runs a member until ctx ends or the member stops by itself.
func serve(ctx context.Context, loaded *config.Loaded, stdout, stderr io.Writer) error {
	if err := logWarnings(loaded, stdout, stderr); err != nil {
		return err
	}
	tuneRuntime(loaded.Config)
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

// tuneRuntime sets what belongs to the whole process, which an embedded member must leave alone.
func tuneRuntime(cfg config.Config) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(cfg.MemoryBudget)
	}
}

func notifySystemd(state string) {
	_, _ = daemon.SdNotify(false, state) // if systemd misses it, its own timeout says so
}

// printVersion leads with etcd's line, which tools read to choose the flags that they pass.
func printVersion(w io.Writer) {
	fmt.Fprintf(w, "etcd Version: %s\nQuoin Version: %s\nCluster levels: %d to %d\nGo Version: %s\nGo OS/Arch: %s/%s\n",
		api.Version, version.String(), command.MinLevel, command.MaxLevel, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
