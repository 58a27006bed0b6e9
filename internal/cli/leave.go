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
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// steadyPatience outlasts the five seconds for which voters must have been connected before one may go.
	steadyPatience = 8 * time.Second
	steadyPoll     = 250 * time.Millisecond
)

// departure is the result of "quoin leave".
type departure struct {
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
		Long: `Removes the named member, or else the one at --endpoints. A leader first hands
over, so that no write waits for an election. The member's process then exits,
and its data directory is of no more use.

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
		client, err := conn.dial(cmd.Context())
		if err != nil {
			return err
		}
		defer client.Close()
		result, err := (&leaving{conn: conn, client: client}).run(cmd.Context(), args, dryRun)
		if err != nil {
			return err
		}
		return app.print(result, result.show)
	}
	return cmd
}

func (d departure) show(w io.Writer) {
	verb := "Removed"
	if d.DryRun {
		verb = "Would remove"
	}
	fmt.Fprintf(w, "%s %s. Voters left: %d, of which %d may fail.\n", verb, escape(memberLabel(d.Name, d.ID)), d.VotersLeft, (d.VotersLeft-1)/2)
}

// memberLabel names a member that may have no name yet.
func memberLabel(name, id string) string {
	if name == "" {
		return id
	}
	return name + " (" + id + ")"
}

// leaving is one run of "quoin leave".
type leaving struct {
	conn   *connection
	client *clientv3.Client

	member *pb.Member
	leads  bool
	// stayers are the other voters.
	stayers []*pb.Member
}

func (l *leaving) run(ctx context.Context, args []string, dryRun bool) (departure, error) {
	if err := l.survey(ctx, args); err != nil {
		return departure{}, err
	}
	result := departure{ID: formatID(l.member.ID), Name: l.member.Name, WasLeader: l.leads, VotersLeft: len(l.stayers), DryRun: dryRun}
	if len(l.stayers) == 0 {
		return result, errors.New("the cluster's last voter cannot leave: to end the cluster, stop its process")
	}
	if dryRun {
		return result, nil
	}
	if l.leads {
		if err := l.handOver(ctx); err != nil {
			fmt.Fprintf(l.conn.app.stderr, "quoin: no hand-over, so writes will wait for an election: %s\n", escape(describe(err)))
		}
	}
	return result, l.remove(ctx)
}

func (l *leaving) survey(ctx context.Context, args []string) error {
	ctx, cancel := l.conn.timeout(ctx)
	defer cancel()
	status, err := pb.NewMaintenanceClient(l.client.ActiveConnection()).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return err
	}
	if status.IsLearner && len(l.client.Endpoints()) == 1 {
		return fmt.Errorf("this endpoint is a learner: run `quoin leave %x` with a voter's --endpoints", status.Header.MemberId)
	}
	list, err := l.client.MemberList(ctx)
	if err != nil {
		return err
	}
	who := formatID(status.Header.MemberId)
	if len(args) > 0 {
		who = args[0]
	}
	if l.member, err = findLeaver(list.Members, who); err != nil {
		return err
	}
	l.leads = l.member.ID == status.Leader
	l.stayers = slices.DeleteFunc(list.Members, func(m *pb.Member) bool { return m.IsLearner || m.ID == l.member.ID })
	return nil
}

func findLeaver(members []*pb.Member, who string) (*pb.Member, error) {
	var named []*pb.Member
	for _, m := range members {
		if formatID(m.ID) == who {
			return m, nil
		}
		if m.Name == who && who != "" {
			named = append(named, m)
		}
	}
	switch len(named) {
	case 0:
		return nil, exitError{exitNotFound, fmt.Errorf("no member has the name or ID %q: it may have left already", who)}
	case 1:
		return named[0], nil
	}
	return nil, usageErrorf("%d members are named %q: give the ID, which `quoin status` shows", len(named), who)
}

// handOver moves leadership to a voter that answers and is well.
func (l *leaving) handOver(ctx context.Context) error {
	for _, heir := range l.stayers {
		err := l.ask(ctx, heir, func(ctx context.Context, m pb.MaintenanceClient) error {
			status, err := m.Status(ctx, &pb.StatusRequest{})
			if err == nil && (status.Header.MemberId != heir.ID || status.Leader != l.member.ID) {
				return errors.New("it does not follow the leader")
			}
			return err
		})
		if err == nil {
			return l.ask(ctx, l.member, func(ctx context.Context, m pb.MaintenanceClient) error {
				_, err := m.MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: heir.ID})
				return err
			})
		}
	}
	return errors.New("no other voter answers at its client URL")
}

func (l *leaving) ask(ctx context.Context, m *pb.Member, call func(context.Context, pb.MaintenanceClient) error) error {
	if len(m.ClientURLs) == 0 {
		return errors.New("the member has no client URL")
	}
	client, err := l.conn.dialEndpoint(ctx, m.ClientURLs[0])
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := l.conn.timeout(ctx)
	defer cancel()
	return call(ctx, pb.NewMaintenanceClient(client.ActiveConnection()))
}

func (l *leaving) remove(ctx context.Context) error {
	for deadline := time.Now().Add(steadyPatience); ; {
		call, cancel := l.conn.timeout(ctx)
		_, err := l.client.MemberRemove(call, l.member.ID)
		cancel()
		if !errors.Is(err, rpctypes.ErrUnhealthy) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%w: too few of the other voters are running for this one to go; start those that are down, or remove them first", err)
		}
		select {
		case <-time.After(steadyPoll):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
