package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/state/auth"
)

type authStatusResult struct {
	Enabled  bool   `json:"auth_enabled"`
	Revision uint64 `json:"auth_revision"`
}

type authChangeResult struct{ adminOutcome }

func newAuthCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "auth",
		Short:   "Turn logins and permissions on or off",
		Example: "  quoin user add root\n  quoin auth enable\n  quoin auth status --user root",
	}
	a := newAdmin(app, cmd)
	cmd.AddCommand(a.authEnable(), a.authDisable(), a.authStatus())
	return cmd
}

func (a *admin) authIsOn(ctx context.Context) (bool, error) {
	reply, err := a.auth().AuthStatus(ctx, &pb.AuthStatusRequest{})
	if status.Code(err) == codes.Unimplemented { // etcd 3.4, which looks at that before it looks at the name
		_, err = a.auth().Authenticate(ctx, &pb.AuthenticateRequest{})
		if errors.Is(err, rpctypes.ErrAuthNotEnabled) || errors.Is(err, rpctypes.ErrAuthFailed) {
			return errors.Is(err, rpctypes.ErrAuthFailed), nil
		}
	}
	return reply.GetEnabled(), err
}

// needAuthOff words a refusal, of which the server says only "invalid auth management".
func (a *admin) needAuthOff(ctx context.Context, rule string) error {
	on, err := a.authIsOn(ctx)
	if on {
		return errors.New("while auth is on, " + rule)
	}
	return err
}

func (a *admin) authEnable() *cobra.Command {
	return a.changing(&cobra.Command{
		Use:   "enable",
		Short: "Make every client log in",
		Long: `Make every client log in, and hold it to its roles' permissions. The user root must
exist. It is given the root role if it lacks that.`,
		Example: "  quoin user add root\n  quoin auth enable",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, result := cmd.Context(), new(authChangeResult)
			if on, err := a.authIsOn(ctx); err != nil {
				return err
			} else if on {
				return a.unchanged(result, "Auth is on already.")
			}
			roles, err := a.rolesOf(ctx, auth.Root)
			if errors.Is(err, rpctypes.ErrUserNotFound) {
				return errors.New("auth needs a user named root: run `quoin user add root` first")
			} else if err != nil {
				return err
			}
			effect, lacksRole := "Clients that do not log in are refused.", !slices.Contains(roles, auth.Root)
			if lacksRole {
				effect += " The user root gets the root role."
			}
			return a.report(result, adminStep{verb: "enable", past: "Enabled", what: "auth", effect: effect, do: func() error {
				if lacksRole {
					if _, err := a.auth().UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: auth.Root, Role: auth.Root}); err != nil {
						return fmt.Errorf("give root its role: %w", err)
					}
				}
				return errorOf(a.auth().AuthEnable(ctx, &pb.AuthEnableRequest{}))
			}})
		},
	})
}

func (a *admin) authDisable() *cobra.Command {
	return a.asking(&cobra.Command{
		Use:     "disable",
		Short:   "Let every client do everything",
		Long:    "Let every client do everything, without a login. Users and roles are kept.",
		Example: "  quoin auth disable --user root",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, result := cmd.Context(), new(authChangeResult)
			if on, err := a.authIsOn(ctx); err != nil {
				return err
			} else if !on {
				return a.unchanged(result, "Auth is off already.")
			}
			return a.report(result, adminStep{
				verb: "disable", past: "Disabled", what: "auth", ask: true,
				effect: "Whoever can connect can then read and change every key, user and member.",
				do:     func() error { return errorOf(a.auth().AuthDisable(ctx, &pb.AuthDisableRequest{})) },
			})
		},
	})
}

func (a *admin) authStatus() *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show whether auth is on",
		Example: "  quoin auth status",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			reply, err := a.auth().AuthStatus(cmd.Context(), &pb.AuthStatusRequest{})
			if err != nil {
				return err
			}
			state := map[bool]string{true: "on", false: "off"}[reply.Enabled]
			return a.app.printf(authStatusResult{reply.Enabled, reply.AuthRevision}, "Auth is %s, at auth revision %d.\n", state, reply.AuthRevision)
		},
	}
}
