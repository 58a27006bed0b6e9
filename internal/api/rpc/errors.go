package rpc

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/access"
	"github.com/quoinkv/quoin/internal/api/access/token"
	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/recipe"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/leadership"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/spool"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/lease"
	"github.com/quoinkv/quoin/internal/state/quota"
	"github.com/quoinkv/quoin/internal/transfer/keyset"
	"github.com/quoinkv/quoin/internal/transfer/timeline"
)

// The refusals that come before any service.
var (
	ErrLearner         = rpctypes.ErrGRPCNotSupportedForLearner
	ErrNoLeader        = rpctypes.ErrGRPCNoLeader
	ErrTooManyRequests = rpctypes.ErrGRPCRequestTooManyRequests
	ErrTooManyStreams  = status.Errorf(codes.ResourceExhausted,
		"quoin: this member has too many open streams: the limit is %d, lock waiters included; close some, or use another member", flow.MaxStreams)
	ErrPanicked = status.Error(codes.Internal, "quoin: the call failed on a bug, which the member has logged")
)

var (
	// The store's own report may quote rows that the caller may not read.
	damaged = status.New(codes.Unavailable, "quoin: "+pebblestore.ErrDamaged.Error()+"; the member's log says where")
	// etcd sends this text without its code.
	errOverloaded = WithoutCode(rpctypes.ErrGRPCRequestTooManyRequests)
)

// etcdErrors are the errors that etcd has too. Clients match on their texts.
var etcdErrors = []struct{ ours, etcds error }{
	{kv.ErrCompacted, rpctypes.ErrGRPCCompacted},
	{kv.ErrFutureRev, rpctypes.ErrGRPCFutureRev},
	{kv.ErrKeyNotFound, rpctypes.ErrGRPCKeyNotFound},
	{kv.ErrEmptyKey, rpctypes.ErrGRPCEmptyKey},
	{kv.ErrValueProvided, rpctypes.ErrGRPCValueProvided},
	{kv.ErrLeaseProvided, rpctypes.ErrGRPCLeaseProvided},
	{kv.ErrDuplicateKey, rpctypes.ErrGRPCDuplicateKey},
	{kv.ErrTooManyOps, rpctypes.ErrGRPCTooManyOps},
	{kv.ErrInvalidSort, rpctypes.ErrGRPCInvalidSortOption},

	{lease.ErrNotFound, rpctypes.ErrGRPCLeaseNotFound},
	{lease.ErrExists, rpctypes.ErrGRPCLeaseExist},
	{lease.ErrTTLTooLarge, rpctypes.ErrGRPCLeaseTTLTooLarge},

	{state.ErrNoSpace, rpctypes.ErrGRPCNoSpace},
	{state.ErrCorrupt, rpctypes.ErrGRPCCorrupt},
	{pebblestore.ErrClosed, rpctypes.ErrGRPCStopped},

	{member.ErrStopped, rpctypes.ErrGRPCStopped},
	{replica.ErrNotLeader, rpctypes.ErrGRPCNotLeader},
	{leadership.ErrBadTransferee, rpctypes.ErrGRPCBadLeaderTransferee},
	{replica.ErrOutcomeUnknown, rpctypes.ErrGRPCTimeoutDueToConnectionLost},
	{replica.ErrTooLarge, rpctypes.ErrGRPCRequestTooLarge},
	{replica.ErrOverloaded, errOverloaded},
	{flow.ErrRequestTooLarge, rpctypes.ErrGRPCRequestTooLarge},
	{flow.ErrOverloaded, errOverloaded},
	{kv.ErrEntryFull, errOverloaded},

	{auth.ErrUserEmpty, rpctypes.ErrGRPCUserEmpty},
	{auth.ErrInvalidToken, rpctypes.ErrGRPCInvalidAuthToken},
	{auth.ErrOldRevision, rpctypes.ErrGRPCAuthOldRevision},
	{auth.ErrPermissionDenied, rpctypes.ErrGRPCPermissionDenied},
	{auth.ErrRootUserMissing, rpctypes.ErrGRPCRootUserNotExist},
	{auth.ErrRootRoleMissing, rpctypes.ErrGRPCRootRoleNotExist},
	{auth.ErrUserExists, rpctypes.ErrGRPCUserAlreadyExist},
	{auth.ErrUserNotFound, rpctypes.ErrGRPCUserNotFound},
	{auth.ErrRoleExists, rpctypes.ErrGRPCRoleAlreadyExist},
	{auth.ErrRoleNotFound, rpctypes.ErrGRPCRoleNotFound},
	{auth.ErrRoleEmpty, rpctypes.ErrGRPCRoleEmpty},
	{auth.ErrRoleNotGranted, rpctypes.ErrGRPCRoleNotGranted},
	{auth.ErrPermissionNotGiven, rpctypes.ErrGRPCPermissionNotGiven},
	{auth.ErrPermissionNotGranted, rpctypes.ErrGRPCPermissionNotGranted},
	{auth.ErrInvalidChange, rpctypes.ErrGRPCInvalidAuthMgmt},
	{auth.ErrNotEnabled, rpctypes.ErrGRPCAuthNotEnabled},
	{token.ErrNoTokens, rpctypes.ErrGRPCAuthFailed},
	{access.ErrLoginFailed, rpctypes.ErrGRPCAuthFailed},
	{access.ErrNoPassword, status.Error(codes.Unknown, "auth: authentication failed, password was given for no password user")},

	{recipe.ErrSessionExpired, status.Error(codes.Unknown, "mutex: session is expired")},
	{recipe.ErrNoLeader, status.Error(codes.Unknown, "election: no leader")},
	{recipe.ErrNotLeader, status.Error(codes.Unknown, "election: not leader")},
	{recipe.ErrNoLeaderKey, status.Error(codes.Unknown, `"leader" field must be provided`)},
}

// ownErrors are those that etcd lacks. They keep their text. Unavailable sends a client to another member.
var ownErrors = []struct {
	ours error
	code codes.Code
}{
	{kv.ErrTooDeep, codes.InvalidArgument},
	{kv.ErrWriteTooLarge, codes.InvalidArgument},
	{kv.ErrRepeatsTooMuch, codes.InvalidArgument},
	{kv.ErrSortTooLarge, codes.ResourceExhausted},
	{kv.ErrTooManyAtOnce, codes.ResourceExhausted},
	{flow.ErrReplyTooLarge, codes.ResourceExhausted},
	{kv.ErrReplaced, codes.Unavailable},
	{flow.ErrTooManyVisits, codes.ResourceExhausted},
	{wire.ErrUnread, codes.Unavailable},
	{access.ErrNoRule, codes.PermissionDenied},
	{state.ErrInvalidCommand, codes.InvalidArgument},
	{etcdlog.ErrUnknownAlarm, codes.InvalidArgument},
	{kv.ErrReplyDropped, codes.ResourceExhausted},
	{lease.ErrTooMany, codes.ResourceExhausted},
	{quota.ErrExceeded, codes.ResourceExhausted},
	{quota.ErrTooMany, codes.ResourceExhausted},
	{quota.ErrInvalid, codes.InvalidArgument},
	{cluster.ErrTooManyAlarms, codes.ResourceExhausted},
	{auth.ErrLimit, codes.InvalidArgument},
	{auth.ErrNoLogin, codes.FailedPrecondition},
	{token.ErrTableFull, codes.ResourceExhausted},
	{token.ErrUnsure, codes.Unavailable},
	{keyring.ErrOff, codes.FailedPrecondition},
	{keyring.ErrNoSuchKey, codes.NotFound},
	{keyring.ErrKeyInUse, codes.FailedPrecondition},
	{keyring.ErrTooManyKeys, codes.FailedPrecondition},
	{keyring.ErrOvertaken, codes.Aborted},
	{keyring.ErrKeyRemoved, codes.Unavailable},
	{state.ErrNoKeyYet, codes.Unavailable},
	{core.ErrFenced, codes.Unavailable},
	{replica.ErrHalted, codes.Unavailable},
	{leadership.ErrHandoverFailed, codes.Unavailable},
	{keyset.ErrEmpty, codes.NotFound},
	{timeline.ErrInvalid, codes.InvalidArgument},
	{timeline.ErrNotHeld, codes.OutOfRange},
	{timeline.ErrBackups, codes.FailedPrecondition},
	{spool.ErrFull, codes.ResourceExhausted},
	{state.ErrLevelTooLow, codes.FailedPrecondition},
	{state.ErrReadSkipped, codes.DataLoss},
	{core.ErrLevelTooLow, codes.FailedPrecondition},
}

// Failure returns the status error that the call's client gets for any error.
func (c *Call) Failure(err error) error {
	if errors.Is(err, context.DeadlineExceeded) && !c.Wire.Abandoned() {
		return rpctypes.ErrGRPCTimeout // the server's deadline, not the client's
	}
	return Status(err).Err()
}

// Status returns the code and the text of any error.
func Status(err error) *status.Status {
	for _, row := range etcdErrors {
		if errors.Is(err, row.ours) {
			return status.Convert(row.etcds)
		}
	}
	if errors.Is(err, pebblestore.ErrDamaged) {
		return damaged
	}
	for _, row := range ownErrors {
		if errors.Is(err, row.ours) {
			return status.New(row.code, "quoin: "+err.Error())
		}
	}
	if known, ok := status.FromError(err); ok {
		return known
	}
	return status.FromContextError(err)
}

// WithoutCode returns a status error with the same text and the code Unknown, unless it is a context's.
func WithoutCode(err error) error {
	s := status.Convert(err)
	if s.Code() == codes.Canceled || s.Code() == codes.DeadlineExceeded {
		return err
	}
	return status.Error(codes.Unknown, s.Message())
}
