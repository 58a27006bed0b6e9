package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/net/listen"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/net/tlsconf"
	"github.com/quoinkv/quoin/internal/transfer/repair"
	"github.com/quoinkv/quoin/internal/transfer/restore"
	"github.com/quoinkv/quoin/internal/transfer/salvage"
)

type repairResult struct {
	FromURL  string         `json:"from_url"`
	FromName string         `json:"from_name"`
	Index    uint64         `json:"index"`
	Revision int64          `json:"revision"`
	DryRun   bool           `json:"dry_run"`
	SetAside string         `json:"set_aside,omitempty"`
	Salvage  *salvageResult `json:"salvage,omitempty"`
}

func newRepairCommand(app *app) *cobra.Command {
	var (
		from   []string
		dryRun bool
		alone  salvageFlags
	)
	cmd := app.withServerFlags(config.LoadStopped, &cobra.Command{
		Use:   "repair [SERVER FLAGS] [flags]",
		Short: "Give a fenced or damaged member a fresh state",
		Long: `Replace a stopped member's state, and lift its fence.

Give it the flags, variables or --config-file that the member runs with. The member
keeps its identity and its log. Its old state is kept beside the new one, for you
to study or delete.

If the cluster has other members, it copies a healthy one's state. For that it needs
the peer certificates, and listens on the member's peer port to prove who it is.

A lone member's state is salvaged: rebuilt from the blocks that are intact, its Raft
log and its backups. If anything is lost, the command lists it, and changes nothing
without --accept-loss. The revision is then raised and compacted, as in a restore.`,
		Example: `  quoin repair --data-dir=/var/lib/quoin --dry-run
  quoin repair --config-file=/etc/quoin/quoin.yaml
  quoin repair --data-dir=/var/lib/quoin --from=http://10.0.0.2:2380
  quoin repair --data-dir=/var/lib/quoin --backup=prod.backup --accept-loss`,
	}, func(cmd *cobra.Command, loaded *config.Loaded) error {
		cfg := loaded.Config
		if err := alone.check(from); err != nil {
			return err
		}
		files, err := storageOptions(cfg)
		if err != nil {
			return err
		}
		if salvage.Mixed(files) {
			return salvage.ErrMixed
		}
		candidates := from
		if len(from) == 0 && !alone.evenWithPeers {
			candidates = knownPeerURLs(cfg, files)
		}
		if len(candidates) == 0 {
			return alone.run(cmd.Context(), app, cfg, files, dryRun)
		}
		if alone.given() {
			return usageErrorf("this member has others to copy from, and --accept-loss, --backup and --no-backup are for a salvage: " +
				"leave them out, or add --salvage if no other member has a good state")
		}
		result, err := copyState(cmd.Context(), cfg, repair.Options{Storage: files, Chosen: len(from) > 0}, candidates, dryRun)
		if err != nil {
			return err
		}
		return app.print(result, result.write)
	})
	cmd.Flags().StringSliceVar(&from, "from", nil, "peer `URL` of the member to copy (default: any healthy one)")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say which state would be copied, or what would be lost, and change nothing")
	alone.register(cmd.Flags())
	return cmd
}

func copyState(ctx context.Context, cfg config.Config, opts repair.Options, candidates []string, dryRun bool) (repairResult, error) {
	files := opts.Storage
	for _, url := range candidates {
		opts.Candidates = append(opts.Candidates, strings.TrimRight(strings.TrimSpace(url), "/"))
	}
	dialer, peerTLS, err := peerDialer(cfg)
	if err != nil {
		return repairResult{}, err
	}
	opts.Prover = peer.NewProver(peer.ProverOptions{Dialer: dialer})

	plan, err := repair.Prepare(ctx, opts)
	if err != nil && cfg.PeerTLS.CertFile == "" && slices.ContainsFunc(config.URLs(opts.Candidates), func(u config.URL) bool { return u.TLS }) {
		err = fmt.Errorf("%w; give this command the member's peer TLS flags, or its --config-file", err)
	}
	if err != nil {
		return repairResult{}, err
	}
	result := repairResult{FromURL: plan.From, FromName: plan.Name, Index: plan.Index, Revision: plan.Revision, DryRun: dryRun}
	if !dryRun {
		if _, _, err := datadir.LogEnd(files); errors.Is(err, datadir.ErrLocked) {
			return result, err // which says more than that its port is taken
		}
		// A source may need no callback, so a port that cannot be had matters only if the repair then fails.
		ports, listenErr := listenAsMember(cfg, files)
		if listenErr == nil {
			defer ports.Close()
			mux := http.NewServeMux() // its 404 tells the members that dial this port that the member is not running
			mux.Handle(peer.ProofPath, opts.Prover)
			ports.ServePeers(peerTLS, mux)
		}
		owner := restore.FindOwner(files)
		if result.SetAside, err = plan.Run(ctx); err != nil {
			err = errors.Join(err, listenErr)
		}
		err = errors.Join(err, owner.Give(files)) // a repair that failed has written files too
	}
	return result, err
}

// listenAsMember takes the stopped member's peer port, to show the source that it is that member.
func listenAsMember(cfg config.Config, files datadir.Options) (*listen.Ports, error) {
	if urls := repair.RememberedURLs(files); urls != nil && slices.Equal(cfg.ListenPeerURLs, config.Default().ListenPeerURLs) {
		cfg.ListenPeerURLs = urls
	}
	cfg.ListenClientURLs, cfg.ListenClientHTTPURLs, cfg.ListenMetricsURLs = nil, nil, nil
	return listen.Bind(cfg, slog.New(slog.DiscardHandler), prometheus.NewRegistry())
}

// peerDialer reaches the other members as the member with these settings would.
func peerDialer(cfg config.Config) (*peerhttp.Dialer, *tlsconf.Side, error) {
	certificates, err := tlsconf.New(cfg, slog.New(slog.DiscardHandler), prometheus.NewRegistry())
	if err != nil {
		return nil, nil, err
	}
	return peerhttp.NewDialer(certificates.Peer.DialConfig).From(config.DialAddress(cfg)), certificates.Peer, nil
}

// knownPeerURLs returns the other members' URLs, from the state as far as it can be read, and from the settings. It
// returns none if the state shows the member to be alone.
func knownPeerURLs(cfg config.Config, opts datadir.Options) (urls []string) {
	all, whole := salvage.Peers(opts)
	if whole && len(all) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.InitialCluster)) {
		all = append(all, cfg.InitialCluster[name]...)
	}
	for _, url := range append(all, cfg.Join...) {
		if !config.ShareURL(slices.Concat(urls, cfg.AdvertisePeerURLs), []string{url}) {
			urls = append(urls, url)
		}
	}
	return urls
}

func (r repairResult) write(w io.Writer) {
	source := fmt.Sprintf("the state of %s (%s) at revision %d", escape(r.FromName), escape(r.FromURL), r.Revision)
	if r.DryRun {
		fmt.Fprintf(w, "Would copy %s, and keep the old state aside. Nothing was changed.\n", source)
		return
	}
	fmt.Fprintf(w, "Copied %s. Start the member again.\n", source)
	if r.SetAside != "" {
		fmt.Fprintf(w, "Its old state is kept in %s.\n", escape(r.SetAside))
	}
}
