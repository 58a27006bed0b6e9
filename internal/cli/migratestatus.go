package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/inspect/advice"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// The servers that a member may run.
const (
	runsEtcd  = "etcd"
	runsQuoin = "quoin"
)

type migrateStatusResult struct {
	// Level is absent until a member runs Quoin.
	Level *uint32 `json:"level,omitempty"`
	// Ready says that the next member may be swapped: all are up, and agree.
	Ready    bool                  `json:"ready"`
	Members  []migrateStatusMember `json:"members"`
	Findings []findingResult       `json:"findings"`
	Next     string                `json:"next"`
}

type migrateStatusMember struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Role  string `json:"role"`
	State string `json:"state"`
	// Runs and Version are empty for a member that is down.
	Runs    string `json:"runs"`
	Version string `json:"version"`
	// Compared is the last comparison with the Quoin member that answered.
	Compared *migrateComparison `json:"compared,omitempty"`
}

type migrateComparison struct {
	Revision int64     `json:"revision"`
	At       time.Time `json:"at"`
	Equal    bool      `json:"equal"`
}

func newMigrateStatusCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show which members run etcd and which Quoin, and whether they agree",
		Long: `Show how far a rolling move has come, and the next step. The endpoint may run etcd.

The exit code is 0 when all members are up and agree, so that the next may be
swapped. It is 3 when that is not so, and 1 when no endpoint answers.`,
		Example: "  quoin migrate status\n  until quoin migrate status; do sleep 2; done",
		Args:    cobra.NoArgs,
	}
	conn := app.connectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		result, err := runMigrateStatus(cmd.Context(), conn)
		if err != nil {
			return err
		}
		return app.printVerdict(result.Ready, result, func(w io.Writer) { result.show(app, w) })
	}
	return cmd
}

func runMigrateStatus(ctx context.Context, conn *connection) (migrateStatusResult, error) {
	c, err := inspectpb.NewInspectClient(conn).Status(ctx, &inspectpb.StatusRequest{})
	if err == nil {
		return migrateStatusOf(c), nil
	} else if status.Code(err) != codes.Unimplemented {
		return migrateStatusResult{}, err
	}
	members, err := askEachMember(ctx, conn)
	if err != nil {
		return migrateStatusResult{}, err
	}
	r := migrateStatusResult{Ready: true, Findings: []findingResult{}, Next: "Run `quoin migrate check`."}
	for _, m := range members {
		if m.quoin != nil {
			return migrateStatusOf(m.quoin), nil
		}
		listed := migrateStatusMember{ID: formatID(m.ID), Name: m.Name, Role: m.role(), State: "down"}
		// etcd's learners take no login.
		up := m.err == nil || errors.Is(m.err, rpctypes.Error(rpctypes.ErrGRPCNotSupportedForLearner))
		if r.Ready = r.Ready && up && len(m.status.GetErrors()) == 0; up {
			listed.State, listed.Runs, listed.Version = stateUp, runsEtcd, m.status.GetVersion()
		} else {
			r.Next = fmt.Sprintf("%s does not answer (%s). See its log, and swap no other member.", memberLabel(m.Name, listed.ID), describe(m.err))
		}
		r.Members = append(r.Members, listed)
	}
	return r, nil
}

func migrateStatusOf(c *inspectpb.Cluster) migrateStatusResult {
	r := migrateStatusResult{Level: &c.Level, Ready: c.Healthy, Findings: findingResults(c)}
	r.Findings = slices.DeleteFunc(r.Findings, func(f findingResult) bool {
		return f.Severity != "critical" && f.Code != "disagreement" && f.Code != "etcd-version"
	})
	var next *inspectpb.Member
	for _, m := range c.Members {
		listed := migrateStatusMember{ID: m.Id, Name: m.Name, Role: m.Role}
		if listed.State, _ = stateOf(m); m.EtcdVersion != "" {
			listed.Runs, listed.Version = runsEtcd, m.EtcdVersion
			if next == nil || next.Role == advice.Leader {
				next = m
			}
		} else if m.Facts != nil {
			listed.Runs, listed.Version = runsQuoin, m.Facts.Version
		}
		if last := m.Comparison; last != nil {
			listed.Compared = &migrateComparison{last.Revision, momentOf(last.Time), last.Equal}
		}
		r.Members = append(r.Members, listed)
	}
	switch {
	case c.Migration == nil:
		r.Next = "No move is under way: this is an ordinary Quoin cluster."
	case !c.Healthy:
		r.Next = "Swap no other member until all are up and agree."
	case len(r.Findings) > 0:
		r.Ready, r.Next = false, r.Findings[0].Remedy
	case next != nil:
		r.Next = fmt.Sprintf("Stop etcd on %s, and start Quoin there with --migrate=rolling.", advice.Name(next))
	default:
		r.Next = "All members run Quoin. When you are sure, run `quoin upgrade finalize`. There is no `quoin migrate back` after that."
	}
	return r
}

func (r migrateStatusResult) show(app *app, w io.Writer) {
	table := app.table(w, "NAME", "ID", "ROLE", "STATE", "RUNS", "KEYS")
	for _, m := range r.Members {
		state, keys := app.paint(good, m.State), "-"
		if m.State != stateUp {
			state = app.paint(bad, m.State)
		}
		if c := m.Compared; c != nil && c.Equal {
			keys = fmt.Sprintf("equal at revision %d, %s", c.Revision, ago(time.Now().Unix(), c.At.Unix()))
		} else if c != nil {
			keys = app.paint(bad, fmt.Sprintf("different at revision %d", c.Revision))
		}
		table.row(escape(m.Name), escape(m.ID), escape(m.Role), state, escape(cmp.Or(strings.TrimSpace(m.Runs+" "+m.Version), "-")), keys)
	}
	table.flush()
	fmt.Fprintln(w)
	for _, f := range r.Findings {
		fmt.Fprintf(w, "%s. %s\n", app.paint(bad, escape(f.Summary)), escape(f.Cause))
	}
	fmt.Fprintln(w, escape(r.Next))
}

// askedMember is a member, and what it says at its own client URL.
type askedMember struct {
	*pb.Member
	conn   *connection
	status *pb.StatusResponse
	// quoin is set if it runs Quoin.
	quoin *inspectpb.Cluster
	err   error
}

func (m askedMember) label() string { return escape(memberLabel(m.Name, formatID(m.ID))) }

func (m askedMember) role() string {
	switch {
	case m.IsLearner:
		return advice.Learner
	case m.status.GetLeader() == m.ID:
		return advice.Leader
	}
	return advice.Follower
}

// askEachMember returns the members in order of name.
func askEachMember(ctx context.Context, conn *connection) ([]askedMember, error) {
	list, err := pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{})
	if err != nil {
		return nil, err
	}
	members := make([]askedMember, len(list.Members))
	for i, listed := range list.Members {
		m := &members[i]
		m.Member, m.err = listed, errors.New("it has never started")
		for _, url := range listed.ClientURLs {
			m.conn = conn.to(url)
			if m.status, m.err = pb.NewMaintenanceClient(m.conn).Status(ctx, &pb.StatusRequest{}); m.err == nil && m.status.Header.GetMemberId() != m.ID {
				m.err = fmt.Errorf("another member answers at its client URL, %s", url)
			}
			if m.err == nil {
				if m.quoin, err = inspectpb.NewInspectClient(m.conn).Status(ctx, &inspectpb.StatusRequest{}); status.Code(err) != codes.Unimplemented { // as it is in etcd
					m.err = err
				}
				break
			}
		}
	}
	slices.SortFunc(members, func(a, b askedMember) int { return cmp.Compare(a.Name, b.Name) })
	return members, ctx.Err()
}
