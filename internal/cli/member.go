package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

type memberListing struct {
	ID         string   `json:"id,omitempty"`
	Name       string   `json:"name"`
	Learner    bool     `json:"learner"`
	PeerURLs   []string `json:"peer_urls"`
	ClientURLs []string `json:"client_urls"`
}

func newMemberListing(m *pb.Member) memberListing {
	return memberListing{optionalID(m.ID), m.Name, m.IsLearner, orEmpty(m.PeerURLs), orEmpty(m.ClientURLs)}
}

// A memberChangeResult has the member as the change leaves it.
type memberChangeResult struct {
	memberListing
	adminOutcome
}

func newMemberChangeResult(m *pb.Member) *memberChangeResult {
	return &memberChangeResult{memberListing: newMemberListing(m)}
}

func newMemberCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "member",
		Short:   "List, add, remove, move and promote members",
		Example: "  quoin member list\n  quoin member add node4 --learner --peer-urls=http://10.0.0.4:2380\n  quoin member promote node4",
	}
	a := newAdmin(app, cmd)
	cmd.AddCommand(a.memberList(), a.memberAdd(), a.memberRemove(), a.memberUpdate(), a.memberPromote(), a.memberMoveLeader())
	return cmd
}

// newMoveLeaderCommand is `member move-leader`, at the place where etcdctl has it.
func newMoveLeaderCommand(app *app) *cobra.Command {
	a := new(admin)
	cmd := a.memberMoveLeader()
	a.connection, cmd.Hidden = app.connectionFlags(cmd), true
	return cmd
}

func labelOfMember(m *pb.Member) string { return memberLabel(m.Name, formatID(m.ID)) }

// memberWithID returns nil if there is none.
func memberWithID(members []*pb.Member, id uint64) *pb.Member {
	if i := slices.IndexFunc(members, func(m *pb.Member) bool { return m.ID == id }); i >= 0 {
		return members[i]
	}
	return nil
}

// memberByNameOrID does not guess between members of one name.
func memberByNameOrID(members []*pb.Member, who string) (*pb.Member, error) {
	id, err := strconv.ParseUint(strings.TrimSpace(who), 16, 64)
	if m := memberWithID(members, id); err == nil && m != nil {
		return m, nil
	}
	named := slices.DeleteFunc(slices.Clone(members), func(m *pb.Member) bool { return m.Name != who || who == "" })
	if len(named) > 1 {
		return nil, usageErrorf("%d members are named %q: give the ID, which `quoin member list` shows", len(named), who)
	} else if len(named) == 1 {
		return named[0], nil
	}
	hint := "it may have left already"
	if i := slices.IndexFunc(members, func(m *pb.Member) bool { return m.Name == "" }); i >= 0 {
		hint = fmt.Sprintf("one that has never started, such as %x, has only its ID", members[i].ID)
	}
	return nil, exitError{exitNotFound, fmt.Errorf("no member has the name or ID %q: %s", who, hint)}
}

func (a *admin) readMembers(ctx context.Context) ([]*pb.Member, error) {
	list, err := a.cluster().MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
	return list.GetMembers(), err
}

// readMember returns the member that a name or ID stands for, and all members.
func (a *admin) readMember(ctx context.Context, who string) (*pb.Member, []*pb.Member, error) {
	members, err := a.readMembers(ctx)
	if err != nil {
		return nil, nil, err
	}
	m, err := memberByNameOrID(members, who)
	return m, members, err
}

// quorumOf says how the cluster stands with these members, and whether it is known that too few of them run.
func (a *admin) quorumOf(ctx context.Context, members []*pb.Member) (text string, lost bool) {
	// etcd cannot say who is down.
	inspected, _ := inspectpb.NewInspectClient(a).Status(ctx, &inspectpb.StatusRequest{})
	var voters int
	var down []string
	for _, m := range members {
		if m.IsLearner {
			continue
		}
		voters++
		isDown := func(seen *inspectpb.Member) bool { return seen.Id == formatID(m.ID) && seen.Error != "" }
		if m.ID == 0 {
			down = append(down, m.Name)
		} else if m.Name == "" || slices.ContainsFunc(inspected.GetMembers(), isDown) {
			down = append(down, labelOfMember(m))
		}
	}
	quorum := voters/2 + 1
	text = fmt.Sprintf("The cluster then has %s, and needs %d for a quorum.", plural(voters, "voter"), quorum)
	if len(down) > 0 {
		text += " Not answering: " + someOf(down) + "."
	}
	if lost = voters-len(down) < quorum; lost {
		text += " So it serves nothing until more of them run."
	}
	return text, lost
}

// parsePeerURLsFlag returns the URLs as the cluster stores them.
func parsePeerURLsFlag(given []string) ([]string, error) {
	var urls []string
	for _, text := range given {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		u, err := config.ParseURL(text)
		if err != nil {
			return nil, usageErrorf("--peer-urls: %w", err)
		}
		urls = append(urls, u.String())
	}
	if len(urls) == 0 {
		return nil, usageErrorf("--peer-urls must say where the other members reach this one, as in http://10.0.0.4:2380")
	}
	slices.Sort(urls)
	return slices.Compact(urls), nil
}

// checkPeerURLsAreFree refuses a URL that a member other than self has.
func checkPeerURLsAreFree(urls []string, members []*pb.Member, self *pb.Member) error {
	for _, m := range members {
		for _, taken := range m.PeerURLs {
			if m != self && slices.ContainsFunc(urls, func(u string) bool { return config.CanonicalURL(u) == config.CanonicalURL(taken) }) {
				return fmt.Errorf("member %s has the peer URL %s: remove or update that one first", labelOfMember(m), taken)
			}
		}
	}
	return nil
}

// riskOfPlainURL has sentences, and a space after them, if urls would be the cluster's first without TLS.
func riskOfPlainURL(urls []string, members []*pb.Member) string {
	plain := func(u config.URL) bool { return !u.TLS }
	given := config.URLs(urls)
	i := slices.IndexFunc(given, plain)
	if i < 0 || slices.ContainsFunc(members, func(m *pb.Member) bool { return slices.ContainsFunc(config.URLs(m.PeerURLs), plain) }) {
		return ""
	}
	return fmt.Sprintf("Every peer URL has TLS, and %s does not. A member that expects TLS there is cut off, and any other gets all data unencrypted. ", given[i])
}

func (a *admin) memberList() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the members, and their URLs",
		Long:    "List the members, and their URLs. `quoin status` shows which of them run, and which leads.",
		Example: "  quoin member list\n  quoin member list --consistency=s   # without a quorum",
		Args:    cobra.NoArgs,
	}
	consistency := cmd.Flags().String("consistency", "l", "l to confirm the list with a quorum, or s to take one member's word")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *consistency != "l" && *consistency != "s" {
			return usageErrorf("--consistency is l or s")
		}
		list, err := a.cluster().MemberList(cmd.Context(), &pb.MemberListRequest{Linearizable: *consistency == "l"})
		if err != nil {
			return err
		}
		var listings []memberListing
		for _, m := range list.Members {
			listings = append(listings, newMemberListing(m))
		}
		return printEach(a.app, listings, func(w io.Writer) {
			t := a.app.table(w, "ID", "NAME", "ROLE", "PEER URLS", "CLIENT URLS")
			for _, m := range listings {
				name, role := escape(m.Name), "voter"
				if name == "" {
					name = "(not started)"
				}
				if m.Learner {
					role = "learner"
				}
				t.row(m.ID, name, role, escape(strings.Join(m.PeerURLs, ",")), escape(strings.Join(m.ClientURLs, ",")))
			}
			t.flush()
		})
	}
	return cmd
}

func (a *admin) memberRemove() *cobra.Command {
	return a.asking(&cobra.Command{
		Use:   "remove NAME|ID",
		Short: "Remove a member",
		Long: `Remove a member, as quoin leave does, after asking. A leader first transfers leadership.
The member's process then exits, and its data directory cannot be used again.`,
		Example: "  quoin member remove node3 --dry-run\n  quoin member remove 8e9e05c52164694d --yes",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			r, err := planRemoval(ctx, a.connection, args)
			if err != nil {
				return err
			}
			quorum, _ := a.quorumOf(ctx, r.voters)
			return a.report(newMemberChangeResult(r.member), adminStep{
				verb: "remove", past: "Removed", what: "member " + labelOfMember(r.member), ask: true,
				effect: "The member's data directory cannot be used again. " + quorum,
				do:     func() error { return r.run(ctx, a.app.stderr) },
			})
		},
	})
}

func (a *admin) memberUpdate() *cobra.Command {
	cmd := a.asking(&cobra.Command{
		Use:     "update NAME|ID --peer-urls=URL",
		Short:   "Change where the other members reach a member",
		Long:    "Change where the other members reach a member. It asks first for a URL without TLS, if all members have TLS.",
		Example: "  quoin member update node2 --peer-urls=https://10.0.1.2:2380",
		Args:    cobra.ExactArgs(1),
	})
	given := cmd.Flags().StringSlice("peer-urls", nil, "its new peer `URLs`, which replace all that it has")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		urls, err := parsePeerURLsFlag(*given)
		if err != nil {
			return err
		}
		ctx := cmd.Context()
		m, members, err := a.readMember(ctx, args[0])
		if err != nil {
			return err
		}
		result := newMemberChangeResult(m)
		if result.PeerURLs = urls; slices.Equal(slices.Sorted(slices.Values(m.PeerURLs)), urls) {
			return a.unchanged(result, "Member %s is at %s already.", labelOfMember(m), strings.Join(urls, ","))
		}
		if err := checkPeerURLsAreFree(urls, members, m); err != nil {
			return err
		}
		risk := riskOfPlainURL(urls, members)
		return a.report(result, adminStep{
			verb: "move", past: "Moved", what: fmt.Sprintf("member %s from %s to %s", labelOfMember(m), strings.Join(m.PeerURLs, ","), strings.Join(urls, ",")),
			effect: risk + "Unless it listens there already, restart it with those URLs.", ask: risk != "",
			do: func() error {
				return errorOf(a.cluster().MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: m.ID, PeerURLs: urls}))
			},
		})
	}
	return cmd
}

func (a *admin) memberPromote() *cobra.Command {
	return a.asking(&cobra.Command{
		Use:     "promote NAME|ID",
		Short:   "Make a learner a voter",
		Long:    "Make a learner a voter, once it has caught up. It asks first if too few voters would be running.",
		Example: "  quoin member promote node4",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			m, members, err := a.readMember(ctx, args[0])
			switch {
			case err != nil:
				return err
			case !m.IsLearner:
				return a.unchanged(newMemberChangeResult(m), "Member %s is a voter already.", labelOfMember(m))
			case m.Name == "":
				return fmt.Errorf("learner %x has never started: start it, and let it catch up", m.ID)
			}
			m.IsLearner = false
			quorum, lost := a.quorumOf(ctx, members)
			return a.report(newMemberChangeResult(m), adminStep{
				verb: "promote", past: "Promoted", what: "member " + labelOfMember(m), effect: quorum, ask: lost,
				do: func() error {
					return retryBriefly(ctx, rpctypes.ErrMemberLearnerNotReady, "`quoin status` shows how far behind it is", func() error {
						return errorOf(a.cluster().MemberPromote(ctx, &pb.MemberPromoteRequest{ID: m.ID}))
					})
				},
			})
		},
	})
}

func (a *admin) memberMoveLeader() *cobra.Command {
	return a.changing(&cobra.Command{
		Use:     "move-leader NAME|ID",
		Short:   "Make a voter the leader",
		Long:    "Make a voter the leader. --endpoints may lead to any voter.",
		Example: "  quoin member move-leader node2",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			next, members, err := a.readMember(ctx, args[0])
			if err != nil {
				return err
			}
			status, err := a.maintenance().Status(ctx, &pb.StatusRequest{})
			if err != nil {
				return err
			}
			leader, result := memberWithID(members, status.Leader), newMemberChangeResult(next)
			switch {
			case leader == next:
				return a.unchanged(result, "Member %s is the leader already.", labelOfMember(next))
			case leader == nil:
				return errors.New("the cluster has no leader just now")
			case next.IsLearner || next.Name == "":
				return fmt.Errorf("member %s cannot lead: it is a learner, or has never started", labelOfMember(next))
			}
			return a.report(result, adminStep{
				verb: "move", past: "Moved", what: fmt.Sprintf("leadership from %s to %s", labelOfMember(leader), labelOfMember(next)),
				do: func() error { return moveLeadership(ctx, a.connection, leader, next) },
			})
		},
	})
}

// moveLeadership calls the leader itself, as no other member will do. Its own URLs may be out of this machine's reach.
func moveLeadership(ctx context.Context, conn *connection, leader, next *pb.Member) error {
	err := errors.New("it has no client URL")
	for _, endpoint := range slices.Concat(leader.ClientURLs, conn.client.Endpoints()) {
		client := pb.NewMaintenanceClient(conn.to(endpoint))
		status, failure := client.Status(ctx, &pb.StatusRequest{})
		if failure != nil {
			err = failure
		} else if status.Header.MemberId == leader.ID {
			return errorOf(client.MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: next.ID}))
		}
	}
	return fmt.Errorf("the leader, %s, must be in reach, or among --endpoints: %w", labelOfMember(leader), err)
}
