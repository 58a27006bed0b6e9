package api

import (
	"context"
	"math"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/test/bufconn"
)

const pipeBytes = 64 << 10

// pipeListener accepts the connections that the process makes to itself.
type pipeListener struct{ *bufconn.Listener }

// pipeConn is how such a connection is told from one that came over the network.
type pipeConn struct{ net.Conn }

func newPipeListener() pipeListener { return pipeListener{bufconn.Listen(pipeBytes)} }

func (l pipeListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return pipeConn{conn}, nil
}

func (l pipeListener) dial() (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///in-process",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.DialContext(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(streamWindowBytes),
		grpc.WithStaticConnWindowSize(connectionWindowBytes),
		// A pool would hold the frames of a large reply for as long as it takes to become JSON.
		experimental.WithBufferPool(mem.NopBufferPool{}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	)
}
