package cli

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

type alarmListing struct {
	Type     string `json:"type"`
	MemberID string `json:"member_id,omitempty"`
	Name     string `json:"name,omitempty"`
	alarm    *pb.AlarmMember
}

func (l alarmListing) String() string {
	if l.MemberID == "" {
		return l.Type
	}
	return l.Type + " of member " + memberLabel(l.Name, l.MemberID)
}

type disarmResult struct {
	Alarms []alarmListing `json:"alarms"`
	adminOutcome
}

func newAlarmCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "alarm",
		Short:   "List and clear the NOSPACE and CORRUPT alarms",
		Example: "  quoin alarm list\n  quoin alarm disarm",
	}
	a := newAdmin(app, cmd)
	cmd.AddCommand(a.alarmList(), a.alarmDisarm())
	return cmd
}

func (a *admin) readAlarms(ctx context.Context) ([]alarmListing, error) {
	reply, err := a.maintenance().Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	if err != nil {
		return nil, err
	}
	// Members that disagree may refuse this, and the IDs will do.
	list, _ := a.cluster().MemberList(ctx, &pb.MemberListRequest{})
	alarms := []alarmListing{}
	for _, alarm := range reply.Alarms {
		name := memberWithID(list.GetMembers(), alarm.MemberID).GetName()
		alarms = append(alarms, alarmListing{alarm.Alarm.String(), optionalID(alarm.MemberID), name, alarm})
	}
	return alarms, nil
}

func (a *admin) alarmList() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the alarms that are up",
		Long:    "List the alarms that are up. `quoin doctor` gives their causes and remedies.",
		Example: "  quoin alarm list",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			alarms, err := a.readAlarms(cmd.Context())
			if err != nil {
				return err
			}
			return printEach(a.app, alarms, func(w io.Writer) {
				if len(alarms) == 0 {
					fmt.Fprintln(a.app.stderr, "No alarm is up.") // scripts take any output for an alarm
				}
				for _, alarm := range alarms {
					fmt.Fprintln(w, escape(alarm.String()))
				}
			})
		},
	}
}

func (a *admin) alarmDisarm() *cobra.Command {
	return a.asking(&cobra.Command{
		Use:     "disarm",
		Short:   "Clear every alarm",
		Long:    "Clear every alarm. Remove its cause first, or it comes back. It asks before it clears CORRUPT.",
		Example: "  quoin alarm disarm --dry-run\n  quoin alarm disarm",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			alarms, err := a.readAlarms(ctx)
			if err != nil {
				return err
			}
			result := &disarmResult{Alarms: alarms}
			if len(alarms) == 0 {
				return a.unchanged(result, "No alarm is up.")
			}
			var names []string
			for _, alarm := range alarms {
				names = append(names, alarm.String())
			}
			step := adminStep{verb: "clear", past: "Cleared", what: someOf(names), effect: "An alarm comes back if its cause is still there."}
			if slices.ContainsFunc(alarms, func(l alarmListing) bool { return l.alarm.Alarm == pb.AlarmType_CORRUPT }) {
				step.ask, step.effect = true, "Unless the members that were wrong have been repaired, clients may then be served wrong data."
			}
			step.do = func() error {
				for _, l := range alarms {
					request := &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: l.alarm.MemberID, Alarm: l.alarm.Alarm}
					if _, err := a.maintenance().Alarm(ctx, request); err != nil {
						return fmt.Errorf("clear %s: %w", l, err)
					}
				}
				return nil
			}
			return a.report(result, step)
		},
	})
}
