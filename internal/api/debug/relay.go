package debug

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/state/auth"
)

var errOldUsers = errors.New("it knows of changes to users or roles that the called member lacks: name it in --endpoints")

type admissionKey struct{}

type admission struct {
	confirmed, enabled bool
	revision           uint64
}

// Admitted records by which users and roles a caller was let in, and whether a quorum confirmed that they are the latest.
func Admitted(ctx context.Context, users *auth.State, confirmed bool) context.Context {
	return context.WithValue(ctx, admissionKey{}, admission{confirmed, users.Enabled(), users.Revision()})
}

// wrap encodes a request for another member.
func wrap(ctx context.Context, request proto.Message) ([]byte, error) {
	raw, err := proto.Marshal(request)
	if err != nil {
		return nil, err
	}
	a, _ := ctx.Value(admissionKey{}).(admission) // none is the oldest
	return proto.Marshal(&quoinpb.RelayedRequest{Request: raw, Confirmed: a.confirmed, AuthRevision: a.revision, AuthEnabled: a.enabled})
}

// unwrap decodes what wrap made. It refuses a caller who was let in by older users and roles than these, and may have lost root since.
func unwrap(raw []byte, users *auth.State, request proto.Message) error {
	var r quoinpb.RelayedRequest
	if err := proto.Unmarshal(raw, &r); err != nil {
		return err
	}
	if !r.Confirmed && users.Enabled() && (!r.AuthEnabled || r.AuthRevision < users.Revision()) {
		return errOldUsers
	}
	return proto.Unmarshal(r.Request, request)
}
