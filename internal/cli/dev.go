package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/cli/kube"
	"github.com/quoinkv/quoin/internal/inspect/objects"
	"github.com/quoinkv/quoin/internal/logging"
)

const (
	maxDevMembers = 9
	devAttempts   = 5
)

type devOptions struct {
	members, port int
	dataDir       string
	verbose       bool
}

type devResult struct {
	Endpoints []string `json:"endpoints"`
	Console   string   `json:"console"`
	DataDir   string   `json:"data_dir"`
}

func newDevCommand(app *app) *cobra.Command {
	var opts devOptions
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a local cluster to try things on",
		Long: `Run a cluster on 127.0.0.1, in this process, until it is interrupted. Its data is
thrown away at the end, unless --data-dir is given.`,
		Example: `  quoin dev
  quoin dev --members 3
  quoin dev --members 3 --port 12379 --data-dir ./playground`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case opts.members < 1 || opts.members > maxDevMembers:
				return usageErrorf("--members is from 1 to %d, not %d", maxDevMembers, opts.members)
			case opts.port < 0 || opts.port > 1<<16-2*opts.members:
				return usageErrorf("--port leaves no room for %d ports from %d on", 2*opts.members, opts.port)
			case opts.port == 0 && opts.dataDir != "":
				return usageErrorf("members remember each other's ports, so --data-dir needs a fixed --port")
			}
			for attempt := 1; ; attempt++ {
				// Another program may take a free port between our choosing and our binding it.
				if err := runDev(cmd.Context(), app, opts); opts.port != 0 || attempt == devAttempts || !errors.Is(err, syscall.EADDRINUSE) {
					return err
				}
			}
		},
	}
	f := cmd.Flags()
	f.IntVar(&opts.members, "members", 1, "how many members to run")
	f.IntVar(&opts.port, "port", 2379, "the first client port; each member takes the next two ports, and 0 picks free ones")
	f.StringVar(&opts.dataDir, "data-dir", "", "keep the data in this `directory`, from one run to the next")
	f.BoolVarP(&opts.verbose, "verbose", "v", false, "log more than warnings")
	return cmd
}

func runDev(ctx context.Context, a *app, opts devOptions) (err error) {
	if opts.dataDir == "" {
		if opts.dataDir, err = os.MkdirTemp("", "quoin-dev-"); err != nil {
			return err
		}
		defer os.RemoveAll(opts.dataDir)
	}
	// Members that start and stop side by side warn of each other's absence.
	level, running, changing := new(slog.LevelVar), slog.LevelWarn, slog.LevelError
	if opts.verbose {
		running, changing = slog.LevelInfo, slog.LevelInfo
	}
	level.Set(changing)
	logs := logging.NewQueue(a.stderr)
	defer logs.Close()
	configs, err := devConfigs(opts, slog.New(slog.NewTextHandler(logs, &slog.HandlerOptions{Level: level})), running)
	if err != nil {
		return err
	}

	servers := make([]*quoin.Server, len(configs))
	defer func() { err = errors.Join(err, closeAll(servers)) }()
	group, starting := errgroup.WithContext(ctx)
	for i, cfg := range configs {
		group.Go(func() (err error) {
			servers[i], err = quoin.Start(objects.With(starting, kube.Describe), cfg)
			return err
		})
	}
	if err := group.Wait(); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return fmt.Errorf("%w (quoin dev takes other ports with --port)", err)
	}
	level.Set(running)
	defer level.Set(changing)
	if err := announceDev(a, servers, opts.dataDir); err != nil {
		return err
	}
	for _, server := range servers {
		select {
		case <-ctx.Done():
		case <-server.Done():
		}
	}
	return nil
}

func devConfigs(opts devOptions, log *slog.Logger, level slog.Level) ([]quoin.Config, error) {
	urls, err := devURLs(opts.port, 2*opts.members)
	if err != nil {
		return nil, err
	}
	cluster := make(map[string][]string)
	configs := make([]quoin.Config, opts.members)
	for i := range configs {
		cfg := quoin.DefaultConfig()
		cfg.Name = fmt.Sprint("dev", i+1)
		cfg.DataDir = filepath.Join(opts.dataDir, cfg.Name)
		cfg.ListenClientURLs, cfg.ListenPeerURLs = []string{urls[2*i]}, []string{urls[2*i+1]}
		cfg.InitialCluster, cluster[cfg.Name] = cluster, cfg.ListenPeerURLs
		cfg.HostWhitelist = []string{"localhost", "127.0.0.1"} // it runs beside a browser
		cfg.FounderWait = 0
		cfg.Logger = slog.New(logging.Adjustable{Handler: log.With("name", cfg.Name).Handler(), Usual: level})
		configs[i] = cfg
	}
	kept := 0
	for ; kept < maxDevMembers; kept++ {
		if _, err := os.Stat(filepath.Join(opts.dataDir, fmt.Sprint("dev", kept+1))); err != nil {
			break
		}
	}
	if kept > 0 && kept != opts.members {
		return nil, usageErrorf("%s holds a cluster of %d: give --members %[2]d, or another directory", opts.dataDir, kept)
	}
	return configs, nil
}

// devURLs returns n URLs with the ports from first on, or with free ports if first is 0.
func devURLs(first, n int) ([]string, error) {
	urls := make([]string, n)
	for i := range urls {
		port := first + i
		if first == 0 {
			probe, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				return nil, err
			}
			defer probe.Close() // held until all are chosen, so that they differ
			port = probe.Addr().(*net.TCPAddr).Port
		}
		urls[i] = fmt.Sprint("http://127.0.0.1:", port)
	}
	return urls, nil
}

func announceDev(a *app, servers []*quoin.Server, dataDir string) error {
	result := devResult{Console: servers[0].ClientURLs()[0] + "/ui/", DataDir: dataDir}
	for _, server := range servers {
		result.Endpoints = append(result.Endpoints, server.ClientURLs()...)
	}
	return a.printf(result, `A cluster of %s is ready. Ctrl-C stops it.

  Console  %s
  Data     %s

In another terminal:

  export ETCDCTL_ENDPOINTS=%s
  quoin put /hello world
  quoin status
`, plural(len(servers), "member"), result.Console, escape(dataDir), strings.Join(result.Endpoints, ","))
}

func closeAll(servers []*quoin.Server) error {
	errs := make([]error, len(servers))
	var closing sync.WaitGroup
	for i, server := range servers {
		if server != nil {
			closing.Go(func() {
				if err := server.Close(); !errors.Is(err, quoin.ErrRemoved) {
					errs[i] = err
				}
			})
		}
	}
	closing.Wait()
	return errors.Join(errs...)
}
