package rpc

import (
	"context"
	"encoding/base64"
	"errors"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/api/access"
	"github.com/quoinkv/quoin/internal/api/access/token"
	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
)

// authService is etcd's Auth service. Its changes go through the log; its logins and reads write nothing.
type authService struct {
	pb.UnimplementedAuthServer
	store
	tokens    *token.Authority
	passwords access.Passwords
}

// latest returns the auth state after every acknowledged change, and the header for a reply from it.
func (s authService) latest(ctx context.Context) (*auth.State, *pb.ResponseHeader, error) {
	if err := Linearize(ctx); err != nil {
		return nil, nil, err
	}
	view := s.member.View()
	defer view.Release()
	if err := flow.Undisputed(view); err != nil && callOf(ctx).ReadsState {
		return nil, nil, err
	}
	return view.Auth(), s.header(view.Revision()), nil
}

func changeAuth[R reply](ctx context.Context, s authService, change *command.AuthChange) (R, error) {
	return apply[R](ctx, s.store, flow.Footprint{}, &command.Command{Op: &command.Command_Auth{Auth: change}})
}

func (s authService) Authenticate(ctx context.Context, r *pb.AuthenticateRequest) (*pb.AuthenticateResponse, error) {
	state, header, err := s.latest(ctx)
	if err != nil {
		return nil, err
	}
	if !state.Enabled() {
		return nil, auth.ErrNotEnabled
	}
	user, exists := state.User(r.Name)
	if !exists {
		user = &auth.User{}
	}
	if user.NoPassword {
		return nil, access.ErrNoPassword
	}
	if err := s.passwords.Check(ctx, &callOf(ctx).Flow, user.PasswordHash, r.Password); err != nil {
		return nil, err
	}
	// If the password has changed meanwhile, so has the credential, and this token is good for nothing.
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	if s.cluster().Mixed() {
		issued, err := s.logInAsEtcd(ctx, r.Name, user, state.Revision())
		if !errors.Is(err, errLevelRaised) {
			return &pb.AuthenticateResponse{Header: header, Token: issued}, err
		}
		return s.Authenticate(ctx, r)
	}
	issued, err := s.tokens.Issue(ctx, r.Name, user.CredentialID)
	return &pb.AuthenticateResponse{Header: header, Token: issued}, err
}

func (s authService) AuthStatus(ctx context.Context, _ *pb.AuthStatusRequest) (*pb.AuthStatusResponse, error) {
	state, header, err := s.latest(ctx)
	if err != nil {
		return nil, err
	}
	return &pb.AuthStatusResponse{Header: header, Enabled: state.Enabled(), AuthRevision: state.Revision()}, nil
}

func (s authService) AuthEnable(ctx context.Context, _ *pb.AuthEnableRequest) (*pb.AuthEnableResponse, error) {
	change := &command.AuthChange_Enable_{Enable: &command.AuthChange_Enable{SigningKey: token.NewSigningKey()}}
	return changeAuth[*pb.AuthEnableResponse](ctx, s, &command.AuthChange{Change: change})
}

func (s authService) UserAdd(ctx context.Context, r *pb.AuthUserAddRequest) (_ *pb.AuthUserAddResponse, err error) {
	credential := &command.AuthChange_Credential{User: r.Name, NoPassword: r.Options.GetNoPassword(), Id: token.NewID()}
	if !credential.NoPassword {
		if reply, sent, err := sendPassword[*pb.AuthUserAddResponse](ctx, s, command.EtcdOnly_USER_ADD, r.Name, r.Password); sent {
			return reply, err
		}
		if credential.PasswordHash, err = s.passwords.Hash(ctx, &callOf(ctx).Flow, r.Password); err != nil {
			return nil, err
		}
	}
	change := &command.AuthChange_UserAdd{UserAdd: credential}
	return changeAuth[*pb.AuthUserAddResponse](ctx, s, &command.AuthChange{Change: change})
}

func (s authService) UserChangePassword(
	ctx context.Context, r *pb.AuthUserChangePasswordRequest,
) (_ *pb.AuthUserChangePasswordResponse, err error) {
	if r.HashedPassword == "" || r.Password != "" {
		if reply, sent, err := sendPassword[*pb.AuthUserChangePasswordResponse](ctx, s, command.EtcdOnly_USER_CHANGE_PASSWORD, r.Name, r.Password); sent {
			return reply, err
		}
	}
	credential := &command.AuthChange_Credential{User: r.Name, Id: token.NewID()}
	if r.Password != "" {
		credential.PasswordHash, err = s.passwords.Hash(ctx, &callOf(ctx).Flow, r.Password)
	} else if credential.PasswordHash, err = base64.StdEncoding.DecodeString(r.HashedPassword); err != nil {
		err = access.ErrNoPassword // as etcd does
	}
	if err != nil {
		return nil, err
	}
	change := &command.AuthChange_UserChangePassword{UserChangePassword: credential}
	return changeAuth[*pb.AuthUserChangePasswordResponse](ctx, s, &command.AuthChange{Change: change})
}

func (s authService) AuthDisable(ctx context.Context, r *pb.AuthDisableRequest) (*pb.AuthDisableResponse, error) {
	change := &command.AuthChange_Disable{Disable: r}
	return changeAuth[*pb.AuthDisableResponse](ctx, s, &command.AuthChange{Change: change})
}

func (s authService) UserDelete(ctx context.Context, r *pb.AuthUserDeleteRequest) (*pb.AuthUserDeleteResponse, error) {
	change := &command.AuthChange_UserDelete{UserDelete: r}
	return changeAuth[*pb.AuthUserDeleteResponse](ctx, s, &command.AuthChange{Change: change})
}

func (s authService) UserGrantRole(ctx context.Context, r *pb.AuthUserGrantRoleRequest) (*pb.AuthUserGrantRoleResponse, error) {
	change := &command.AuthChange_UserGrantRole{UserGrantRole: r}
	return changeAuth[*pb.AuthUserGrantRoleResponse](ctx, s, &command.AuthChange{Change: change})
}

func (s authService) UserRevokeRole(
	ctx context.Context, r *pb.AuthUserRevokeRoleRequest,
) (*pb.AuthUserRevokeRoleResponse, error) {
	change := &command.AuthChange_UserRevokeRole{UserRevokeRole: r}
	return changeAuth[*pb.AuthUserRevokeRoleResponse](ctx, s, &command.AuthChange{Change: change})
}

func (s authService) RoleAdd(ctx context.Context, r *pb.AuthRoleAddRequest) (*pb.AuthRoleAddResponse, error) {
	change := &command.AuthChange_RoleAdd{RoleAdd: r}
	return changeAuth[*pb.AuthRoleAddResponse](ctx, s, &command.AuthChange{Change: change})
}

func (s authService) RoleDelete(ctx context.Context, r *pb.AuthRoleDeleteRequest) (*pb.AuthRoleDeleteResponse, error) {
	change := &command.AuthChange_RoleDelete{RoleDelete: r}
	return changeAuth[*pb.AuthRoleDeleteResponse](ctx, s, &command.AuthChange{Change: change})
}

func (s authService) RoleGrantPermission(
	ctx context.Context, r *pb.AuthRoleGrantPermissionRequest,
) (*pb.AuthRoleGrantPermissionResponse, error) {
	change := &command.AuthChange_RoleGrantPermission{RoleGrantPermission: r}
	return changeAuth[*pb.AuthRoleGrantPermissionResponse](ctx, s, &command.AuthChange{Change: change})
}

func (s authService) RoleRevokePermission(
	ctx context.Context, r *pb.AuthRoleRevokePermissionRequest,
) (*pb.AuthRoleRevokePermissionResponse, error) {
	change := &command.AuthChange_RoleRevokePermission{RoleRevokePermission: r}
	return changeAuth[*pb.AuthRoleRevokePermissionResponse](ctx, s, &command.AuthChange{Change: change})
}

// latestFor is latest for root, or for a caller who asks about what is its own.
func (s authService) latestFor(ctx context.Context, own func(*auth.User) bool) (*auth.State, *pb.ResponseHeader, error) {
	state, header, err := s.latest(ctx)
	if err != nil {
		return nil, nil, err
	}
	caller := callOf(ctx).Access.Caller
	if user, exists := state.User(caller.GetUser()); exists && own(user) {
		return state, header, state.Identify(caller)
	}
	return state, header, state.RequireRoot(caller)
}

func nobodysOwn(*auth.User) bool { return false }

func (s authService) UserGet(ctx context.Context, r *pb.AuthUserGetRequest) (*pb.AuthUserGetResponse, error) {
	state, header, err := s.latestFor(ctx, func(*auth.User) bool { return callOf(ctx).Access.Caller.GetUser() == r.Name })
	if err != nil {
		return nil, err
	}
	user, exists := state.User(r.Name)
	if !exists {
		return nil, auth.ErrUserNotFound
	}
	return &pb.AuthUserGetResponse{Header: header, Roles: user.Roles}, nil
}

func (s authService) RoleGet(ctx context.Context, r *pb.AuthRoleGetRequest) (*pb.AuthRoleGetResponse, error) {
	state, header, err := s.latestFor(ctx, func(user *auth.User) bool { return user.HasRole(r.Role) })
	if err != nil {
		return nil, err
	}
	permissions, exists := state.Permissions(r.Role)
	if !exists {
		return nil, auth.ErrRoleNotFound
	}
	if r.Role == auth.Root {
		permissions = []*authpb.Permission{{PermType: authpb.Permission_READWRITE, RangeEnd: []byte{0}}}
	}
	return &pb.AuthRoleGetResponse{Header: header, Perm: permissions}, nil
}

func (s authService) UserList(ctx context.Context, _ *pb.AuthUserListRequest) (*pb.AuthUserListResponse, error) {
	state, header, err := s.latestFor(ctx, nobodysOwn)
	if err != nil {
		return nil, err
	}
	return &pb.AuthUserListResponse{Header: header, Users: state.UserNames()}, nil
}

func (s authService) RoleList(ctx context.Context, _ *pb.AuthRoleListRequest) (*pb.AuthRoleListResponse, error) {
	state, header, err := s.latestFor(ctx, nobodysOwn)
	if err != nil {
		return nil, err
	}
	return &pb.AuthRoleListResponse{Header: header, Roles: state.RoleNames()}, nil
}
