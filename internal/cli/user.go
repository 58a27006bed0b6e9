package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin/internal/state/auth"
)

type userChangeResult struct {
	User string `json:"user"`
	Role string `json:"role,omitempty"`
	adminOutcome
}

type userListing struct {
	User string `json:"user"`
}

type userResult struct {
	User  string       `json:"user"`
	Roles []roleResult `json:"roles"`
}

func newUserCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "user",
		Short:   "Add, list and delete users, and set their passwords and roles",
		Example: "  quoin user add alice\n  quoin user grant-role alice app\n  quoin user get alice",
	}
	a := newAdmin(app, cmd)
	cmd.AddCommand(a.userAdd(), a.userDelete(), a.userList(), a.userGet(), a.userPasswd(), a.userGrantRole(), a.userRevokeRole())
	return cmd
}

func (a *admin) rolesOf(ctx context.Context, user string) ([]string, error) {
	reply, err := a.auth().UserGet(ctx, &pb.AuthUserGetRequest{Name: user})
	if err != nil {
		return nil, fmt.Errorf("user %q: %w", user, err)
	}
	return reply.Roles, nil
}

// holdersOf returns the users who have a role.
func (a *admin) holdersOf(ctx context.Context, role string) ([]string, error) {
	list, err := a.auth().UserList(ctx, &pb.AuthUserListRequest{})
	if err != nil {
		return nil, err
	}
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(16)
	for i, user := range list.Users {
		calls.Go(func() error {
			roles, err := a.rolesOf(ctx, user)
			if !slices.Contains(roles, role) {
				list.Users[i] = ""
			}
			if errors.Is(err, rpctypes.ErrUserNotFound) { // deleted meanwhile
				return nil
			}
			return err
		})
	}
	err = calls.Wait()
	return slices.DeleteFunc(list.Users, func(user string) bool { return user == "" }), err
}

// losingRoot says what follows if a user no longer has the root role.
func (a *admin) losingRoot(ctx context.Context, user string) (string, error) {
	if user == auth.Root {
		if err := a.needAuthOff(ctx, "the user root must exist and have the root role"); err != nil {
			return "", err
		}
	}
	holders, err := a.holdersOf(ctx, auth.Root)
	others := slices.DeleteFunc(holders, func(holder string) bool { return holder == user })
	if len(others) == 0 {
		return user + " is the last holder of the root role, and auth cannot be enabled without one.", err
	}
	return "The root role is left with: " + someOf(others) + ".", err
}

func (a *admin) userAdd() *cobra.Command {
	cmd := a.changing(&cobra.Command{
		Use:   "add NAME[:PASSWORD]",
		Short: "Add a user",
		Long: `Add a user, who has no roles at first. The password is asked for on a terminal, and
otherwise read from standard input. NAME may hold a colon if a flag gives the password.`,
		Example: `  quoin user add alice
  quoin user add app --new-password-file app.password
  quoin user add apiserver --no-password   # logs in by its certificate`,
		Args: cobra.ExactArgs(1),
	})
	source := a.passwordFlags(cmd)
	noPassword := cmd.Flags().Bool("no-password", false, "the user logs in only with a certificate whose common name is NAME")
	cmd.MarkFlagsMutuallyExclusive("no-password", "new-password-file", "new-user-password")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, name := cmd.Context(), args[0]
		if !*noPassword && !source.isGiven && source.file == "" {
			name, source.given, source.isGiven = strings.Cut(name, ":")
		}
		if name == "" {
			return usageErrorf("a user's name cannot be empty")
		}
		_, err := a.rolesOf(ctx, name)
		if err == nil {
			return fmt.Errorf("the user %q exists already: `quoin user passwd` sets its password", name)
		} else if !errors.Is(err, rpctypes.ErrUserNotFound) {
			return err
		}
		request := &pb.AuthUserAddRequest{Name: name, Options: &authpb.UserAddOptions{NoPassword: *noPassword}}
		if !*noPassword {
			if request.Password, err = source.read(name); err != nil {
				return err
			}
		}
		return a.report(&userChangeResult{User: name}, adminStep{
			verb: "add", past: "Added", what: "user " + name,
			do: func() error { return errorOf(a.auth().UserAdd(ctx, request)) },
		})
	}
	return cmd
}

func (a *admin) userDelete() *cobra.Command {
	return a.asking(&cobra.Command{
		Use:     "delete NAME",
		Short:   "Delete a user",
		Long:    "Delete a user, which ends its logins and watches. The keys that it wrote stay.",
		Example: "  quoin user delete alice --dry-run\n  quoin user delete alice --yes",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, name := cmd.Context(), args[0]
			roles, err := a.rolesOf(ctx, name)
			if err != nil {
				return err
			}
			effect := fmt.Sprintf("The logins of %s end. Its roles: %s.", name, someOf(roles))
			if slices.Contains(roles, auth.Root) {
				root, err := a.losingRoot(ctx, name)
				if err != nil {
					return err
				}
				effect += " " + root
			}
			return a.report(&userChangeResult{User: name}, adminStep{
				verb: "delete", past: "Deleted", what: "user " + name, effect: effect, ask: true,
				do: func() error { return errorOf(a.auth().UserDelete(ctx, &pb.AuthUserDeleteRequest{Name: name})) },
			})
		},
	})
}

func (a *admin) userList() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the users",
		Example: "  quoin user list",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := a.auth().UserList(cmd.Context(), &pb.AuthUserListRequest{})
			if err != nil {
				return err
			}
			return printNames(a.app, list.Users, func(name string) userListing { return userListing{name} })
		},
	}
}

// printNames prints one name on each line, and nothing else, for a shell's loops.
func printNames[Result any](app *app, names []string, result func(string) Result) error {
	for _, name := range names {
		if err := app.printf(result(name), "%s\n", escape(name)); err != nil {
			return err
		}
	}
	return nil
}

func (a *admin) userGet() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "get NAME",
		Short:   "Show a user's roles, and what they permit",
		Example: "  quoin user get alice",
		Args:    cobra.ExactArgs(1),
	}
	cmd.Flags().Bool("detail", true, "") // etcdctl shows permissions only with this
	cmd.Flags().Lookup("detail").Hidden = true
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		roles, err := a.rolesOf(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		result := userResult{User: args[0], Roles: []roleResult{}}
		for _, name := range roles {
			role, err := a.describeRole(cmd.Context(), name)
			if err != nil {
				return err
			}
			result.Roles = append(result.Roles, role)
		}
		return a.app.print(result, func(w io.Writer) {
			fmt.Fprintf(w, "User %s has %s.\n", escape(result.User), plural(len(roles), "role"))
			for _, role := range result.Roles {
				role.show(a.app, w)
			}
		})
	}
	return cmd
}

func (a *admin) userPasswd() *cobra.Command {
	cmd := a.changing(&cobra.Command{
		Use:     "passwd NAME",
		Short:   "Set a user's password",
		Long:    "Set a user's password. It is asked for on a terminal, and otherwise read from standard input.",
		Example: "  quoin user passwd alice\n  quoin user passwd app --new-password-file app.password",
		Args:    cobra.ExactArgs(1),
	})
	source := a.passwordFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, name := cmd.Context(), args[0]
		if _, err := a.rolesOf(ctx, name); err != nil {
			return err
		}
		password, err := source.read(name)
		if err != nil {
			return err
		}
		return a.report(&userChangeResult{User: name}, adminStep{
			verb: "set", past: "Set", what: "the password of " + name, effect: "Its clients must log in with the new one.",
			do: func() error { return a.setPassword(ctx, name, password) },
		})
	}
	return cmd
}

func (a *admin) setPassword(ctx context.Context, name, password string) error {
	if _, err := a.auth().UserChangePassword(ctx, &pb.AuthUserChangePasswordRequest{Name: name, Password: password}); err != nil {
		return err
	}
	// That succeeds, and sets none, for a user who was added without one. Only a login tells.
	_, err := a.auth().Authenticate(ctx, &pb.AuthenticateRequest{Name: name, Password: password})
	if err != nil && strings.Contains(err.Error(), "no password user") {
		return fmt.Errorf("%q was added with --no-password, and cannot be given one: delete the user, and add it again", name)
	}
	return nil
}

func (a *admin) userGrantRole() *cobra.Command {
	return a.changing(&cobra.Command{
		Use:     "grant-role USER ROLE",
		Short:   "Give a user a role",
		Example: "  quoin user grant-role alice app\n  quoin user grant-role root root",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, result := cmd.Context(), &userChangeResult{User: args[0], Role: args[1]}
			roles, err := a.rolesOf(ctx, result.User)
			if err != nil {
				return err
			}
			if slices.Contains(roles, result.Role) {
				return a.unchanged(result, "User %s has the role %s already.", result.User, result.Role)
			}
			if _, err := a.describeRole(ctx, result.Role); err != nil {
				return err
			}
			request := &pb.AuthUserGrantRoleRequest{User: result.User, Role: result.Role}
			return a.report(result, adminStep{
				verb: "grant", past: "Granted", what: fmt.Sprintf("role %s to user %s", result.Role, result.User),
				do: func() error { return errorOf(a.auth().UserGrantRole(ctx, request)) },
			})
		},
	})
}

func (a *admin) userRevokeRole() *cobra.Command {
	return a.asking(&cobra.Command{
		Use:     "revoke-role USER ROLE",
		Short:   "Take a role from a user",
		Long:    "Take a role from a user. It asks first if that is the root role.",
		Example: "  quoin user revoke-role alice app",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, request := cmd.Context(), &pb.AuthUserRevokeRoleRequest{Name: args[0], Role: args[1]}
			roles, err := a.rolesOf(ctx, request.Name)
			if err != nil {
				return err
			}
			if !slices.Contains(roles, request.Role) {
				return exitError{exitNotFound, fmt.Errorf("user %q does not have the role %q. Its roles: %s", request.Name, request.Role, escape(someOf(roles)))}
			}
			step := adminStep{
				verb: "revoke", past: "Revoked", what: fmt.Sprintf("role %s from user %s", request.Role, request.Name), ask: request.Role == auth.Root,
				do: func() error { return errorOf(a.auth().UserRevokeRole(ctx, request)) },
			}
			if step.ask {
				if step.effect, err = a.losingRoot(ctx, request.Name); err != nil {
					return err
				}
			}
			return a.report(&userChangeResult{User: request.Name, Role: request.Role}, step)
		},
	})
}
