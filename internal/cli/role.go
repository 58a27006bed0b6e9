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
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/internal/state/auth"
)

type roleChangeResult struct {
	Role       string            `json:"role"`
	Permission *permissionRecord `json:"permission,omitempty"`
	adminOutcome
}

type roleListing struct {
	Role string `json:"role"`
}

type roleResult struct {
	Role        string             `json:"role"`
	Permissions []permissionRecord `json:"permissions"`
}

type permissionRecord struct {
	Type           string  `json:"type"`
	Key            *string `json:"key,omitempty"`
	KeyBase64      []byte  `json:"key_base64,omitempty"`
	RangeEnd       *string `json:"range_end,omitempty"`
	RangeEndBase64 []byte  `json:"range_end_base64,omitempty"`
	Prefix         bool    `json:"prefix"`
	// keys is the range in words, which differ for any two ranges.
	keys string
}

func newPermissionRecord(p *authpb.Permission) permissionRecord {
	r := permissionRecord{Type: strings.ToLower(p.PermType.String())}
	if r.Key, r.KeyBase64 = textOrBytes(p.Key); len(p.RangeEnd) > 0 {
		r.RangeEnd, r.RangeEndBase64 = textOrBytes(p.RangeEnd)
	}
	switch key, end := string(p.Key), string(p.RangeEnd); {
	case end == "":
		r.keys = fmt.Sprintf("the key %q", key)
	case end == "\x00" && key == "\x00":
		r.keys = "every key"
	case end == "\x00":
		r.keys = fmt.Sprintf("the keys from %q on", key)
	case end == clientv3.GetPrefixRangeEnd(key):
		r.keys, r.Prefix = fmt.Sprintf("the prefix %q", key), true
	default:
		r.keys = fmt.Sprintf("the keys from %q to before %q", key, end)
	}
	return r
}

func (r permissionRecord) String() string { return r.Type + " on " + r.keys }

func (r roleResult) summary() string {
	var all []string
	for _, p := range r.Permissions {
		all = append(all, p.String())
	}
	return someOf(all)
}

// on returns the role's permission on exactly the keys of another.
func (r roleResult) on(other permissionRecord) (permissionRecord, bool) {
	i := slices.IndexFunc(r.Permissions, func(p permissionRecord) bool { return p.keys == other.keys })
	if i < 0 {
		return permissionRecord{}, false
	}
	return r.Permissions[i], true
}

func (r roleResult) show(app *app, w io.Writer) {
	fmt.Fprintf(w, "Role %s has %s.\n", escape(r.Role), plural(len(r.Permissions), "permission"))
	t := app.table(w)
	for _, p := range r.Permissions {
		t.row("  "+p.Type, escape(p.keys))
	}
	t.flush()
}

func newRoleCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "role",
		Short:   "Add, list and delete roles, and set what they permit",
		Example: "  quoin role add app\n  quoin role grant-permission app readwrite /app/ --prefix\n  quoin role get app",
	}
	a := newAdmin(app, cmd)
	cmd.AddCommand(a.roleAdd(), a.roleDelete(), a.roleList(), a.roleGet(), a.roleGrantPermission(), a.roleRevokePermission())
	return cmd
}

// describeRole is readRole, but knows that the root role permits everything, whether it was ever added or not.
func (a *admin) describeRole(ctx context.Context, name string) (roleResult, error) {
	role, err := a.readRole(ctx, name)
	if name == auth.Root && (err == nil || errors.Is(err, rpctypes.ErrRoleNotFound)) {
		all := &authpb.Permission{PermType: authpb.Permission_READWRITE, Key: []byte{0}, RangeEnd: []byte{0}}
		return roleResult{name, []permissionRecord{newPermissionRecord(all)}}, nil
	}
	return role, err
}

func (a *admin) readRole(ctx context.Context, name string) (roleResult, error) {
	reply, err := a.auth().RoleGet(ctx, &pb.AuthRoleGetRequest{Role: name})
	if err != nil {
		return roleResult{}, fmt.Errorf("role %q: %w", name, err)
	}
	role := roleResult{name, []permissionRecord{}}
	for _, p := range reply.Perm {
		role.Permissions = append(role.Permissions, newPermissionRecord(p))
	}
	return role, nil
}

func (a *admin) roleAdd() *cobra.Command {
	return a.changing(&cobra.Command{
		Use:     "add NAME",
		Short:   "Add a role, which permits nothing at first",
		Example: "  quoin role add app",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, result := cmd.Context(), &roleChangeResult{Role: args[0]}
			if result.Role == "" {
				return usageErrorf("a role's name cannot be empty")
			}
			role, err := a.readRole(ctx, result.Role)
			if err == nil {
				return a.unchanged(result, "Role %s exists already, with %s.", result.Role, plural(len(role.Permissions), "permission"))
			} else if !errors.Is(err, rpctypes.ErrRoleNotFound) {
				return err
			}
			return a.report(result, adminStep{
				verb: "add", past: "Added", what: "role " + result.Role,
				do: func() error { return errorOf(a.auth().RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: result.Role})) },
			})
		},
	})
}

func (a *admin) roleDelete() *cobra.Command {
	return a.asking(&cobra.Command{
		Use:     "delete NAME",
		Short:   "Delete a role, and take it from its users",
		Example: "  quoin role delete app --dry-run\n  quoin role delete app --yes",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, name := cmd.Context(), args[0]
			if name == auth.Root {
				if err := a.needAuthOff(ctx, "the root role cannot be deleted"); err != nil {
					return err
				}
			}
			role, err := a.readRole(ctx, name)
			if err != nil {
				return err
			}
			holders, err := a.holdersOf(ctx, name)
			if err != nil {
				return err
			}
			return a.report(&roleChangeResult{Role: name}, adminStep{
				verb: "delete", past: "Deleted", what: "role " + name, ask: true,
				effect: fmt.Sprintf("Users who lose the role: %s. Its permissions: %s.", someOf(holders), role.summary()),
				do:     func() error { return errorOf(a.auth().RoleDelete(ctx, &pb.AuthRoleDeleteRequest{Role: name})) },
			})
		},
	})
}

func (a *admin) roleList() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the roles",
		Example: "  quoin role list",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := a.auth().RoleList(cmd.Context(), &pb.AuthRoleListRequest{})
			if err != nil {
				return err
			}
			return printNames(a.app, list.Roles, func(name string) roleListing { return roleListing{name} })
		},
	}
}

func (a *admin) roleGet() *cobra.Command {
	return &cobra.Command{
		Use:     "get NAME",
		Short:   "Show what a role permits",
		Example: "  quoin role get app",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			role, err := a.describeRole(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return a.app.print(role, func(w io.Writer) { role.show(a.app, w) })
		},
	}
}

// permissionFlags adds the flags for a range of keys. The function reads them, with the role and KEY [END].
func permissionFlags(cmd *cobra.Command) func(role string, keys []string) (*authpb.Permission, error) {
	prefix := cmd.Flags().Bool("prefix", false, "every key that begins with KEY")
	fromKey := cmd.Flags().Bool("from-key", false, "KEY, and every key that sorts after it")
	cmd.MarkFlagsMutuallyExclusive("prefix", "from-key")
	return func(role string, keys []string) (*authpb.Permission, error) {
		if role == auth.Root {
			return nil, errors.New("the root role permits everything, whatever is granted to it or revoked")
		}
		if *fromKey && len(keys) > 1 {
			return nil, usageErrorf("give END or --from-key, not both")
		}
		key, end, err := keySpan(keys, *prefix || *fromKey)
		if *fromKey {
			end = "\x00"
		}
		return &authpb.Permission{Key: []byte(key), RangeEnd: []byte(end)}, err
	}
}

func (a *admin) roleGrantPermission() *cobra.Command {
	cmd := a.asking(&cobra.Command{
		Use:   "grant-permission ROLE read|write|readwrite KEY [END]",
		Short: "Let a role read or write a key, or many",
		Long: `Let a role read or write one key, a prefix, or the keys from KEY to before END. It
replaces the role's permission on exactly those keys, if it has one.

An empty KEY with --prefix is every key. As an unset variable looks the same, it asks first.`,
		Example: "  quoin role grant-permission app readwrite /app/ --prefix\n  quoin role grant-permission app read /shared/config",
		Args:    cobra.RangeArgs(3, 4),
	})
	parse := permissionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		kind, ok := authpb.Permission_Type_value[strings.ToUpper(args[1])]
		if !ok {
			return usageErrorf("%q is not read, write or readwrite", args[1])
		}
		permission, err := parse(args[0], args[2:])
		if err != nil {
			return err
		}
		permission.PermType = authpb.Permission_Type(kind)
		ctx, granted := cmd.Context(), newPermissionRecord(permission)
		role, err := a.readRole(ctx, args[0])
		if err != nil {
			return err
		}
		result, request := &roleChangeResult{Role: role.Role, Permission: &granted}, &pb.AuthRoleGrantPermissionRequest{Name: role.Role, Perm: permission}
		step := adminStep{
			verb: "grant", past: "Granted", what: fmt.Sprintf("%s to role %s", granted, role.Role), ask: args[2] == "",
			do: func() error { return errorOf(a.auth().RoleGrantPermission(ctx, request)) },
		}
		if held, ok := role.on(granted); held.Type == granted.Type {
			return a.unchanged(result, "Role %s has %s already.", role.Role, granted)
		} else if ok {
			step.effect = fmt.Sprintf("That replaces %s.", held)
		}
		return a.report(result, step)
	}
	return cmd
}

func (a *admin) roleRevokePermission() *cobra.Command {
	cmd := a.changing(&cobra.Command{
		Use:     "revoke-permission ROLE KEY [END]",
		Short:   "Take a permission from a role",
		Long:    "Take a permission from a role. Name its keys just as they were granted.",
		Example: "  quoin role revoke-permission app /app/ --prefix",
		Args:    cobra.RangeArgs(2, 3),
	})
	parse := permissionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		permission, err := parse(args[0], args[1:])
		if err != nil {
			return err
		}
		ctx, named := cmd.Context(), newPermissionRecord(permission)
		role, err := a.readRole(ctx, args[0])
		if err != nil {
			return err
		}
		held, ok := role.on(named)
		if !ok {
			return exitError{exitNotFound, fmt.Errorf("role %q has no permission on exactly %s. Its permissions: %s", role.Role, named.keys, role.summary())}
		}
		request := &pb.AuthRoleRevokePermissionRequest{Role: role.Role, Key: permission.Key, RangeEnd: permission.RangeEnd}
		return a.report(&roleChangeResult{Role: role.Role, Permission: &held}, adminStep{
			verb: "revoke", past: "Revoked", what: fmt.Sprintf("%s from role %s", held, role.Role),
			do: func() error { return errorOf(a.auth().RoleRevokePermission(ctx, request)) },
		})
	}
	return cmd
}
