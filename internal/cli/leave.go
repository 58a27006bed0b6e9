package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quoinkv/quoin/internal/net/poll"
)

const (
	// reconfigWait is longer than the five seconds for which voters must have been connected before one may come or go.
	reconfigWait  = 8 * time.Second
	reconfigRetry = 250 * time.Millisecond
)

type leaveResult struct {
	ID         string `json:"id"`
	Name       string `json:"name"`
	WasLeader  bool   `json:"was_leader"`
	VotersLeft int    `json:"voters_left"`
	DryRun     bool   `json:"dry_run"`
}

func newLeaveCommand(app *app) *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "leave [NAME|ID]",
		Short: "Remove a member from the cluster, gracefully",
		Long: `Removes the named member, or else the one at --endpoints. A leader first transfers
leadership, so that no write waits for an election. The member's process then
exits, and its data directory cannot be used again.

A member that is down, and a learner, must be named, with --endpoints leading to
a voter.`,
		Example: `  quoin leave --endpoints=10.0.0.3:2379 --dry-run
  quoin leave --endpoints=10.0.0.3:2379
  quoin leave node3 --endpoints=10.0.0.1:2379`,
		Args: cobra.MaximumNArgs(1),
	}
	conn := app.connectionFlags(cmd)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say who would leave, and change nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := conn.config()
		if err != nil {
			return err
		}
		if len(args) == 0 && len(cfg.Endpoints) > 1 {
			return usageErrorf("name the member that is to leave, or give its endpoint alone")
		}
		ctx := cmd.Context()
		r, err := planRemoval(ctx, conn, args)
		if err != nil {
			return err
		}
		verb := "Would remove"
		if !dryRun {
			if err := r.run(ctx, app.stderr); err != nil {
				return err
			}
			verb = "Removed"
		}
		result := leaveResult{ID: formatID(r.member.ID), Name: r.member.Name, WasLeader: r.leads, VotersLeft: len(r.voters), DryRun: dryRun}
		return app.printf(result, "%s %s. Voters left: %d, of which %d may fail.\n",
			verb, escape(memberLabel(result.Name, result.ID)), result.VotersLeft, (result.VotersLeft-1)/2)
	}
	return cmd
}

// A removal is the member that is to leave, and the voters that stay.
type removal struct {
	conn   *connection
	member *pb.Member
	leads  bool
	voters []*pb.Member
}

func planRemoval(ctx context.Context, conn *connection, args []string) (*removal, error) {
	status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return nil, err
	}
	if status.IsLearner && len(conn.client.Endpoints()) == 1 {
		if len(args) > 0 {
			return nil, errors.New("this endpoint is a learner: give a voter's --endpoints")
		}
		return nil, fmt.Errorf("this endpoint is a learner: run `quoin leave %x` with a voter's --endpoints", status.Header.MemberId)
	}
	ctx, cancel := conn.timeout(ctx)
	defer cancel()
	list, err := conn.client.MemberList(ctx)
	if err != nil {
		return nil, err
	}
	who := formatID(status.Header.MemberId)
	if len(args) > 0 {
		who = args[0]
	}
	member, err := memberByNameOrID(list.Members, who)
	if err != nil {
		return nil, err
	}
	voters := slices.DeleteFunc(list.Members, func(m *pb.Member) bool { return m.IsLearner || m.ID == member.ID })
	if len(voters) == 0 {
		return nil, errors.New("the cluster's last voter cannot leave: to end the cluster, stop its process")
	}
	return &removal{conn: conn, member: member, leads: member.ID == status.Leader, voters: voters}, nil
}

func (r *removal) run(ctx context.Context, warnings io.Writer) error {
	if r.leads {
		if err := r.transferLeadership(ctx); err != nil {
			fmt.Fprintf(warnings, "quoin: leadership could not be transferred, so writes will wait for an election: %s\n", escape(describe(err)))
		}
	}
	const advice = "too few of the other voters are running to remove this one safely; start those that are down, or remove them first"
	return retryBriefly(ctx, rpctypes.ErrUnhealthy, advice, func() error {
		call, cancel := r.conn.timeout(ctx)
		defer cancel()
		return errorOf(r.conn.client.MemberRemove(call, r.member.ID))
	})
}

// retryBriefly waits out a refusal that a membership change gets just after a member has started.
func retryBriefly(ctx context.Context, refusal error, advice string, change func() error) error {
	for deadline := time.Now().Add(reconfigWait); ; {
		err := change()
		if !errors.Is(err, refusal) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%w: %s", err, advice)
		}
		if err := poll.Pause(ctx, reconfigRetry); err != nil {
			return err
		}
	}
}

// transferLeadership picks the first voter that answers and follows the leader.
func (r *removal) transferLeadership(ctx context.Context) error {
	for _, next := range r.voters {
		if len(next.ClientURLs) == 0 {
			continue
		}
		status, err := pb.NewMaintenanceClient(r.conn.to(next.ClientURLs[0])).Status(ctx, &pb.StatusRequest{})
		if err == nil && status.Header.MemberId == next.ID && status.Leader == r.member.ID {
			return moveLeadership(ctx, r.conn, r.member, next)
		}
	}
	return errors.New("no other voter answers at its client URL")
}
