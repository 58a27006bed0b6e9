package api

import (
	"context"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/inspect/advice"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/net/poll"
)

// The bounds of a server whose one request is empty.
const (
	startingStreams      = 4
	startingMessageBytes = 16 << 10
)

// NewStarting returns what answers an operator until the server is a member. waiting may return nil.
func NewStarting(waiting func() *poll.Waiting) *grpc.Server {
	server := grpc.NewServer(
		grpc.MaxConcurrentStreams(startingStreams), grpc.MaxRecvMsgSize(startingMessageBytes), grpc.MaxHeaderListSize(startingMessageBytes),
		grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error {
			return status.Error(codes.Unavailable, "quoin: this server is not a member yet; see `quoin doctor`")
		}))
	inspectpb.RegisterInspectServer(server, starting{waiting: waiting})
	return server
}

type starting struct {
	inspectpb.UnimplementedInspectServer
	waiting func() *poll.Waiting
}

// Status knows no users yet. The reason may quote the backup location, so it is only for a caller on this machine.
func (s starting) Status(ctx context.Context, _ *inspectpb.StatusRequest) (*inspectpb.Cluster, error) {
	c := &inspectpb.Cluster{Time: time.Now().Unix()}
	caller, _ := peer.FromContext(ctx)
	remote, overTCP := caller.Addr.(*net.TCPAddr)
	switch w := s.waiting(); {
	case w == nil:
		c.Starting = "opening or converting its data, or looking for the other servers"
	case overTCP && !remote.IP.IsLoopback():
		c.Starting = "waiting to join or found a cluster. It tells why in its log, and to a caller at a loopback address"
	default:
		c.Starting = strings.ToValidUTF8(strings.Join(append([]string{w.Reason}, w.Failures...), "; "), "?")
	}
	advice.Judge(c)
	return c, nil
}
