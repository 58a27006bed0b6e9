package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/quoinkv/quoin/internal/config"
)

// Run runs one command line, and returns its exit code.
func Run(args, environ []string, _ io.Reader, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if len(args) > 0 && args[0] == "serve" {
		args = args[1:]
	}
	loaded, err := config.Load(args, environ)
	if err == nil {
		err = serve(ctx, loaded, stdout, stderr)
	}
	switch {
	case errors.Is(err, config.ErrHelp):
		fmt.Fprint(stdout, config.Help())
	case errors.Is(err, config.ErrVersion):
		printVersion(stdout)
	case err != nil:
		fmt.Fprintln(stderr, "quoin:", err)
		return 1
	}
	return 0
}
