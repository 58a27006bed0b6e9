package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

type memberAddResult struct {
	memberChangeResult
	InitialCluster string `json:"initial_cluster"`
}

func (a *admin) memberAdd() *cobra.Command {
	cmd := a.asking(&cobra.Command{
		Use:   "add NAME --peer-urls=URL",
		Short: "Add a member, and print the settings to start it with",
		Long: `Add a member, and print the settings to start it with. A server that is started with
--join needs none of this.

A new voter counts toward the quorum before it runs, so --learner is safer. If the
cluster would stop until the new member runs, or its URL would be the only one without
TLS, this asks first.`,
		Example: `  quoin member add node4 --learner --peer-urls=http://10.0.0.4:2380
  quoin member add node3 --peer-urls=http://10.0.0.3:2380 --dry-run`,
		Args: cobra.ExactArgs(1),
	})
	given := cmd.Flags().StringSlice("peer-urls", nil, "the `URLs` at which the other members will reach it")
	learner := cmd.Flags().Bool("learner", false, "add it as a learner, to be promoted once it has caught up")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, name := cmd.Context(), args[0]
		if name == "" || strings.ContainsAny(name, "=,") {
			return usageErrorf("a member's name cannot be empty, or hold = or a comma")
		}
		urls, err := parsePeerURLsFlag(*given)
		if err != nil {
			return err
		}
		members, err := a.readMembers(ctx)
		if err != nil {
			return err
		}
		added := &pb.Member{Name: name, PeerURLs: urls, IsLearner: *learner}
		// An earlier run may have added it. The cluster learns its name only when it starts.
		if i := slices.IndexFunc(members, func(m *pb.Member) bool {
			return m.Name == "" && m.IsLearner == *learner && slices.Equal(m.PeerURLs, urls)
		}); i >= 0 {
			added.ID = members[i].ID
			members = slices.Delete(members, i, i+1)
		}
		if i := slices.IndexFunc(members, func(m *pb.Member) bool { return m.Name == name }); i >= 0 {
			return fmt.Errorf("member %x is named %q: choose another name, or run `quoin member remove` first", members[i].ID, name)
		}
		if err := checkPeerURLsAreFree(urls, members, nil); err != nil {
			return err
		}
		outcome := adminOutcome{DryRun: a.dryRun, text: fmt.Sprintf("Member %x was added at these URLs before, and has not started.", added.ID)}
		if added.ID == 0 {
			step := adminStep{verb: "add", past: "Added", what: "learner " + name, do: func() error {
				return retryBriefly(ctx, rpctypes.ErrUnhealthy, "start the voters that are down, or remove them first", func() error {
					reply, err := a.cluster().MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: urls, IsLearner: *learner})
					if err == nil {
						added.ID = reply.Member.ID
						members = slices.DeleteFunc(reply.Members, func(m *pb.Member) bool { return m.ID == added.ID })
					}
					return err
				})
			}}
			if !*learner {
				step.what = "voter " + name
				step.effect, step.ask = a.quorumOf(ctx, append(slices.Clip(members), added))
			}
			if risk := riskOfPlainURL(urls, members); risk != "" {
				step.effect, step.ask = strings.TrimSpace(risk+step.effect), true
			}
			if err := a.perform(&outcome, step); err != nil {
				return err
			}
		}
		result := memberAddResult{memberChangeResult{newMemberListing(added), outcome}, initialClusterOf(append(members, added))}
		return a.app.print(result, result.show)
	}
	return cmd
}

func initialClusterOf(members []*pb.Member) string {
	var entries []string
	for _, m := range members {
		for _, u := range m.PeerURLs {
			entries = append(entries, cmp.Or(m.Name, formatID(m.ID))+"="+u)
		}
	}
	return strings.Join(entries, ",")
}

// show prints the variables as etcdctl does, for the scripts that hand those lines to a shell.
func (r memberAddResult) show(w io.Writer) {
	fmt.Fprintln(w, escape(r.text))
	if r.ID == "" {
		return
	}
	fmt.Fprintf(w, "Its ID is %s. Start it with an empty data directory, and these settings:\n\n", r.ID)
	quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	for _, setting := range [][2]string{
		{"NAME", r.Name}, {"INITIAL_CLUSTER", r.InitialCluster},
		{"INITIAL_ADVERTISE_PEER_URLS", strings.Join(r.PeerURLs, ",")}, {"INITIAL_CLUSTER_STATE", "existing"},
	} {
		fmt.Fprintf(w, "ETCD_%s=\"%s\"\n", setting[0], quoted.Replace(escape(setting[1])))
	}
}
