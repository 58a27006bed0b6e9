package wire

import (
	"errors"
	"io"
	"net"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

func TestALongReplyThatFailsIsNeverTakenForWhole(t *testing.T) {
	f := newFixture(t)
	encoded, err := proto.Marshal(&pb.PutRequest{Value: make([]byte, 3*ChunkBytes)})
	check(t, err)
	type attempt struct {
		missing int
		err     error
	}
	attempts := make(chan attempt, 1)
	f.transport.GRPC.RegisterService(&grpc.ServiceDesc{ServiceName: "test", Streams: []grpc.StreamDesc{{
		StreamName: "long",
		Handler: func(_ any, raw grpc.ServerStream) error {
			s, a := f.newStream(raw), <-attempts
			return s.SendLong(&Long{Size: len(encoded) + min(a.missing, 0), Encode: func(w io.Writer) error {
				_, err := w.Write(encoded[:len(encoded)-max(a.missing, 0)])
				return errors.Join(err, a.err)
			}})
		},
	}}}, nil)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	go func() { _ = f.transport.GRPC.Serve(listener) }()
	for a, want := range map[attempt]codes.Code{
		{}: codes.OK, {missing: 1}: codes.Unavailable, {missing: -1}: codes.Unavailable, {2 * ChunkBytes, io.ErrNoProgress}: codes.Unavailable,
	} {
		conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
		check(t, err)
		attempts <- a
		var reply pb.PutRequest
		if err := conn.Invoke(t.Context(), "/test/long", &reply, &reply); status.Code(err) != want || err == nil && len(reply.Value) != 3*ChunkBytes {
			t.Errorf("%+v: got %d bytes, and %v", a, len(reply.Value), err)
		}
		check(t, conn.Close())
	}
}
