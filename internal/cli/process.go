package cli

import (
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/quoinkv/quoin/internal/config"
)

// tuneProcess sets what belongs to the whole process, which an embedded member must leave alone.
func tuneProcess(cfg config.Config) {
	signal.Ignore(syscall.SIGPIPE) // or a reader of the log that goes away would take the member with it
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(cfg.MemoryBudget)
	}
}
