package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func newDebugCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "debug",
		Short:   "Collect a bundle for a bug report, or change the log level",
		Example: "  quoin debug bundle\n  quoin debug log-level debug --for 10m",
	}
	conn := app.connectionFlags(cmd)
	cmd.AddCommand(newDebugBundleCommand(app, conn), newDebugLogLevelCommand(app, conn))
	return cmd
}

// errNoDebug is what an endpoint without the Debug service comes to.
var errNoDebug = errors.New("it runs etcd or an older Quoin, which does not have this command")

// endpointErrors say why some of --endpoints were of no use.
type endpointErrors []endpointError

type endpointError struct {
	endpoint string
	err      error
}

func (all endpointErrors) Error() string {
	lines := make([]string, len(all))
	for i, e := range all {
		if lines[i] = describe(e.err); !strings.Contains(lines[i], e.endpoint) {
			lines[i] = e.endpoint + ": " + lines[i]
		}
	}
	return strings.Join(lines, "\n")
}

// reach connects to one endpoint, which needs no quorum.
func (c *connection) reach(ctx context.Context, endpoint string) (grpc.ClientConnInterface, error) {
	cfg := *c.resolved
	cfg.Context = ctx
	one := c.contact(ctx, cfg, endpoint, false)
	if one.conn != nil {
		c.app.clients = append(c.app.clients, one.conn.client)
	}
	return one.conn, one.err
}

// throughEach calls ask on one endpoint after another, until it reports that no member is left out. In a partition, no
// single endpoint reaches them all. It never dials a URL that a member advertises: that may be some other cluster's
// localhost, which must not be sent root's password.
func throughEach(ctx context.Context, conn *connection, ask func(grpc.ClientConnInterface) (complete bool, err error)) (failures endpointErrors, err error) {
	cfg, err := conn.config()
	if err != nil {
		return nil, err
	}
	for _, endpoint := range cfg.Endpoints {
		complete := false
		member, err := conn.reach(ctx, endpoint)
		if err == nil {
			complete, err = ask(member)
		}
		switch code := status.Code(err); {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case code == codes.NotFound:
			return nil, exitError{exitNotFound, err}
		case code == codes.PermissionDenied:
			return nil, fmt.Errorf("%w: this command needs the root role", err)
		case code == codes.InvalidArgument, code == codes.Unauthenticated:
			return nil, err
		case code == codes.Unimplemented:
			failures = append(failures, endpointError{endpoint, errNoDebug})
		case err != nil:
			failures = append(failures, endpointError{endpoint, err})
		case complete:
			return failures, nil
		}
	}
	return failures, nil
}
