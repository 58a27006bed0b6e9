package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
)

// An admin is what the commands for users, roles, members, leases, alarms and compaction share.
// They change things only through etcd's own RPCs, so they work on etcd too.
type admin struct {
	*connection
	dryRun, yes bool
}

// newAdmin adds the connection's flags to cmd and the commands below it.
func newAdmin(app *app, cmd *cobra.Command) *admin {
	return &admin{connection: app.connectionFlags(cmd)}
}

// Invoke returns the errors that clientv3 would, and gives those for a missing thing their exit code.
func (a *admin) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	if _, err := a.config(); err != nil {
		return err
	}
	opts = append(opts, grpc.MaxCallRecvMsgSize(cmp.Or(a.maxReceive, math.MaxInt32)))
	err := rpctypes.Error(a.connection.Invoke(ctx, method, request, reply, opts...))
	missing := []error{rpctypes.ErrUserNotFound, rpctypes.ErrRoleNotFound, rpctypes.ErrMemberNotFound, rpctypes.ErrLeaseNotFound}
	if slices.ContainsFunc(missing, func(target error) bool { return errors.Is(err, target) }) {
		return exitError{exitNotFound, err}
	}
	return err
}

func (a *admin) auth() pb.AuthClient               { return pb.NewAuthClient(a) }
func (a *admin) cluster() pb.ClusterClient         { return pb.NewClusterClient(a) }
func (a *admin) leases() pb.LeaseClient            { return pb.NewLeaseClient(a) }
func (a *admin) maintenance() pb.MaintenanceClient { return pb.NewMaintenanceClient(a) }

// changing gives a command --dry-run. It takes --yes too, so that a script need not know which commands ask.
func (a *admin) changing(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.dryRun, "dry-run", false, "say what would be done, and change nothing")
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "go on without asking")
	cmd.Flags().Lookup("yes").Hidden = true
	return cmd
}

// asking is changing for a command that may ask first.
func (a *admin) asking(cmd *cobra.Command) *cobra.Command {
	a.changing(cmd).Flags().Lookup("yes").Hidden = false
	return cmd
}

// An adminStep is a change that has been checked as far as reading can, so that a dry run fails where the real one would.
type adminStep struct {
	verb, past, what string // as in "delete", "Deleted", "user alice"
	effect           string // what follows from it, in whole sentences
	ask              bool
	do               func() error
}

// adminOutcome is part of the result of each command that makes a change.
type adminOutcome struct {
	// Changed is false if there was nothing to do. In a dry run, it says whether there would be a change.
	Changed bool   `json:"changed"`
	DryRun  bool   `json:"dry_run"`
	Effect  string `json:"effect,omitempty"`
	text    string
}

func (o *adminOutcome) outcome() *adminOutcome { return o }

type adminResult interface{ outcome() *adminOutcome }

// perform takes the step, unless this is a dry run or the operator declines, and fills in the outcome.
func (a *admin) perform(o *adminOutcome, s adminStep) error {
	verb := "Would " + s.verb
	if !a.dryRun {
		question := strings.TrimSpace(fmt.Sprintf("%s %s%s %s?", s.effect, strings.ToUpper(s.verb[:1]), s.verb[1:], s.what))
		if err := a.app.confirm(a.yes || !s.ask, escape(question)); err != nil {
			return err
		}
		if err := s.do(); err != nil {
			return err
		}
		verb = s.past
	}
	*o = adminOutcome{true, a.dryRun, s.effect, strings.TrimSpace(fmt.Sprintf("%s %s. %s", verb, s.what, s.effect))}
	return nil
}

// report performs the step, and prints the result.
func (a *admin) report(result adminResult, s adminStep) error {
	if err := a.perform(result.outcome(), s); err != nil {
		return err
	}
	return a.app.printf(result, "%s\n", escape(result.outcome().text))
}

// unchanged prints that there was nothing to do, which is a success.
func (a *admin) unchanged(result adminResult, format string, args ...any) error {
	result.outcome().DryRun = a.dryRun
	return a.app.printf(result, "%s\n", escape(fmt.Sprintf(format, args...)))
}

// errorOf is for a call whose reply says nothing.
func errorOf[Reply any](_ Reply, err error) error { return err }

// someOf lists the first few names, and counts the rest.
func someOf(names []string) string {
	const few = 10
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}
