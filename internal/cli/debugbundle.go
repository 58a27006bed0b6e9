package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/internal/api/debug"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/inspect/bundle"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

type bundleResult struct {
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
	bundleContents
}

// bundleContents is what the archive holds, and what it lacks.
type bundleContents struct {
	Files   []string      `json:"files"`
	Missing []missingPart `json:"missing"`
}

type missingPart struct {
	// What is a file or a member's folder in the archive, or one of --endpoints.
	What   string `json:"what"`
	Reason string `json:"reason"`
}

func newDebugBundleCommand(app *app, conn *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bundle [FILE|DIRECTORY]",
		Short: "Save one archive for a bug report, with no values and no secrets",
		Long: `Save the cluster's status and findings, and from each member its settings, metrics,
recent log, and goroutine and heap profiles, as a .tar.gz file.

It holds no values, key names, user names, digests or secrets. It does hold the
members' names, addresses and file paths, and the addresses of clients.

It works without a leader, and lists what it could not get. In a partition, name
a member of each side in --endpoints. With auth on it needs the root role. It
never replaces a file.`,
		Example: `  quoin debug bundle
  quoin debug bundle report.tar.gz --endpoints https://10.0.0.1:2379 --user root
  quoin debug bundle --cpu-profile 10s`,
		Args: cobra.MaximumNArgs(1),
	}
	cpu := cmd.Flags().Duration("cpu-profile", 0, "also profile each member's CPU for this long, up to 1m")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *cpu < 0 || *cpu > debug.MaxCPUProfile {
			return usageErrorf("--cpu-profile must be from 0 to %v", debug.MaxCPUProfile)
		}
		now := time.Now().UTC().Truncate(time.Second)
		name := "quoin-debug-" + now.Format("20060102T150405Z")
		path := name + ".tar.gz"
		if len(args) > 0 {
			if info, err := os.Stat(args[0]); err == nil && info.IsDir() {
				path = filepath.Join(args[0], path)
			} else {
				path = args[0]
			}
		}
		result, err := createBundle(path, func(w io.Writer) (bundleContents, error) {
			c, err := collectBundle(cmd.Context(), conn, *cpu)
			if err != nil {
				return bundleContents{}, err
			}
			return c.writeArchive(w, name, now)
		})
		if err != nil {
			return err
		}
		return app.print(result, func(w io.Writer) {
			fmt.Fprintf(w, "Saved %s to %s (%s).\n", plural(len(result.Files), "file"), escape(result.Path), formatBytes(result.Bytes))
			for _, m := range result.Missing {
				fmt.Fprintf(w, "%s %s: %s\n", app.paint(warn, "Nothing from"), escape(m.What), escape(m.Reason))
			}
		})
	}
	return cmd
}

// createBundle makes the file first, so that a bad path is refused before any member is asked. A failure leaves no file.
func createBundle(path string, write func(io.Writer) (bundleContents, error)) (bundleResult, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		err = fmt.Errorf("%s exists: choose another name", path)
	}
	if err != nil {
		return bundleResult{}, err
	}
	result := bundleResult{Path: path}
	if result.bundleContents, err = write(file); err == nil {
		result.Bytes, err = file.Seek(0, io.SeekCurrent)
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return bundleResult{}, errors.Join(err, os.Remove(path))
	}
	return result, nil
}

// collected is what the endpoints gave.
type collected struct {
	// status is nil if none gave it, and statusErr then says why.
	status    *inspectpb.Cluster
	statusErr error
	members   map[uint64]*quoinpb.MemberBundle
	failures  endpointErrors
}

func collectBundle(ctx context.Context, conn *connection, cpu time.Duration) (c *collected, err error) {
	c = &collected{members: map[uint64]*quoinpb.MemberBundle{}}
	c.failures, err = throughEach(ctx, conn, func(one grpc.ClientConnInterface) (bool, error) {
		// The members first, so that their profiles show the trouble and not the survey.
		err := c.addMembers(ctx, one, cpu, conn.commandTimeout)
		if len(c.status.GetMembers()) == 0 {
			ctx, cancel := conn.timeout(ctx)
			defer cancel()
			status, err := inspectpb.NewInspectClient(one).Status(ctx, &inspectpb.StatusRequest{})
			c.status, c.statusErr = cmp.Or(status, c.status), err
		}
		return c.status != nil && len(c.answered()) == len(c.members), err
	})
	if err == nil && c.status == nil && len(c.members) == 0 {
		err = c.failures
	}
	return c, err
}

func (c *collected) answered() []uint64 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.members)), func(id uint64) bool { return c.members[id].Error != "" })
}

func (c *collected) addMembers(ctx context.Context, one grpc.ClientConnInterface, cpu, slack time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, debug.BundleTimeout+cpu+slack)
	defer cancel()
	request := &quoinpb.BundleRequest{Skip: c.answered(), CpuProfileMs: uint32(cpu.Milliseconds())}
	stream, err := quoinpb.NewDebugClient(one).Bundle(ctx, request, grpc.MaxCallRecvMsgSize(2*bundle.MaxBytes))
	for err == nil {
		var m *quoinpb.MemberBundle
		if m, err = stream.Recv(); err == nil {
			c.members[m.Id] = m
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
