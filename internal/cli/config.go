package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/api/access/token"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/member/join"
	"github.com/quoinkv/quoin/internal/net/tlsconf"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

type configResult struct {
	Settings []config.Setting `json:"settings"`
	Warnings []string         `json:"warnings"`
}

func newConfigCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{Use: "config", Short: "Check a server's settings", Example: "  quoin config check --config-file /etc/quoin/quoin.yaml"}
	cmd.AddCommand(app.withServerFlags(config.Load, &cobra.Command{
		Use:   "check [SERVER FLAGS]",
		Short: "Print each effective setting, and where it came from",
		Long: `Read flags, variables and the config file exactly as the server would, open the
certificates and keys that they name, and print each setting with its source.
Nothing is started or changed. The exit code is the one that the server would
give: 2 for an unknown flag, and 1 for a setting that it would refuse.`,
		Example: `  quoin config check --config-file /etc/quoin/quoin.yaml
  ETCD_NAME=a quoin config check --election-timeout 2s --json`,
	}, func(_ *cobra.Command, loaded *config.Loaded) error { return runConfigCheck(app, loaded) }))
	return cmd
}

func runConfigCheck(a *app, loaded *config.Loaded) error {
	cfg := loaded.Config
	if err := checkNamedFiles(cfg); err != nil {
		return err
	}
	if err := checkDefaultDataDir(loaded); err != nil {
		return err
	}
	if cfg.RequireData != "" && !hasData(cfg.DataDir) {
		return fmt.Errorf("%s has no data yet, and a new member cannot start with these settings: %s", cfg.DataDir, cfg.RequireData)
	}
	result := configResult{loaded.Settings, orEmpty(loaded.Warnings)}
	if own := cfg.InitialCluster[cfg.Name]; len(cfg.InitialCluster) > 0 && cfg.InitialClusterState == "new" && !config.SameURLs(own, cfg.AdvertisePeerURLs) {
		// Only a member with no data compares them, and then after asking DNS.
		result.Warnings = append(result.Warnings, fmt.Sprintf(
			"--initial-cluster has %q for %q, which advertises %q: a new member refuses to start unless these are the same addresses",
			strings.Join(own, ","), cfg.Name, strings.Join(cfg.AdvertisePeerURLs, ",")))
	}
	return a.print(result, func(w io.Writer) {
		settings := a.table(w, "SETTING", "SOURCE", "VALUE")
		for _, s := range result.Settings {
			if s.Source == config.SourceDefault {
				settings.row(a.paint(dim, s.Name), a.paint(dim, s.Source), a.paint(dim, escape(s.Value)))
			} else {
				settings.row(s.Name, escape(s.Source), escape(s.Value))
			}
		}
		settings.flush()
		_ = a.results.Flush() // so that the warnings come last; print reports a failure
		for _, warning := range result.Warnings {
			fmt.Fprintln(a.stderr, "warning:", escape(warning))
		}
	})
}

func checkNamedFiles(cfg config.Config) error {
	if _, err := tlsconf.Check(cfg); err != nil {
		return err
	}
	if _, err := token.ParseMethod(cfg.AuthToken, cfg.AuthTokenTTL); err != nil {
		return err
	}
	if _, err := keyring.LoadKeyFile(cfg.EncryptionKeyFile); err != nil {
		return err
	}
	if _, err := join.ReadRootUsers(cfg.InitialRootUsersFile); err != nil && !hasData(cfg.DataDir) {
		return err
	}
	if cfg.JoinTokenFile == "" {
		return nil
	}
	f, err := os.Open(cfg.JoinTokenFile)
	if err != nil {
		return fmt.Errorf("--join-token-file: %w", err)
	}
	return f.Close()
}
