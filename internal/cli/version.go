package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/api"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/version"
)

type versionResult struct {
	Version     string `json:"version"`
	EtcdVersion string `json:"etcd_version"`
	MinLevel    uint32 `json:"min_level"`
	MaxLevel    uint32 `json:"max_level"`
	GoVersion   string `json:"go_version"`
	Platform    string `json:"platform"`
}

func newVersionCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print this binary's version, and the cluster levels that it runs",
		Example: "  quoin version\n  quoin version --json | jq -r .version",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return printVersion(app) },
	}
}

// printVersion starts with etcd's line, which tools read to choose the flags that they pass.
func printVersion(a *app) error {
	v := versionResult{
		Version: version.String(), EtcdVersion: api.Version, MinLevel: uint32(command.MinLevel), MaxLevel: uint32(command.MaxLevel),
		GoVersion: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
	return a.printf(v, "etcd Version: %s\nQuoin Version: %s\nCluster levels: %d to %d\nGo Version: %s\nGo OS/Arch: %s\n",
		v.EtcdVersion, v.Version, v.MinLevel, v.MaxLevel, v.GoVersion, v.Platform)
}
