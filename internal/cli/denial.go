package cli

import (
	"context"
	"strings"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/access"
)

// A denial remembers whether the last call that was denied permission is for root alone, which etcd's error does not
// say. It is a stats.Handler, so that it sees streams too, and the errors stay as clientv3 knows them.
type denial struct{ forRoot atomic.Bool }

type methodKey struct{}

func (*denial) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	return context.WithValue(ctx, methodKey{}, info.FullMethodName)
}

func (d *denial) HandleRPC(ctx context.Context, event stats.RPCStats) {
	if end, ok := event.(*stats.End); ok && status.Code(end.Error) == codes.PermissionDenied {
		method, _ := ctx.Value(methodKey{}).(string)
		d.forRoot.Store(access.RuleFor(method).ForRoot())
	}
}

func (*denial) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*denial) HandleConn(context.Context, stats.ConnStats)                       {}

// explain adds to the text of a command's error.
func (d *denial) explain(text string) string {
	if d.forRoot.Load() && strings.Contains(text, rpctypes.ErrPermissionDenied.Error()) {
		return text + ": this needs a user with the root role"
	}
	return text
}
