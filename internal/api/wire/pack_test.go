package wire

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/flow"
)

// This also tells when a new gRPC has other steps, and so replies are sent one by one again.
func TestTheRepliesOfAPackArriveOneByOne(t *testing.T) {
	f := newFixture(t)
	var replies []*pb.WatchResponse
	for _, size := range []int{0, 1, 200, 20_000, 0, 5000} {
		replies = append(replies, &pb.WatchResponse{CancelReason: strings.Repeat("x", size)})
	}
	const packs = 20 // more than gRPC queues
	handler := func(_ any, raw grpc.ServerStream) error {
		s := f.newStream(raw)
		packer := s.Packer()
		if packer == nil {
			return errors.New("this gRPC takes no packs")
		}
		for range packs {
			if _, err := (&flow.Batches{Need: MaxPackBytes}).Admit(raw.Context(), s.account); err != nil {
				return err
			}
			pack := packer.Begin(MaxPackBytes)
			for _, reply := range replies {
				pack.Add(func(b []byte) []byte {
					b, _ = proto.MarshalOptions{}.MarshalAppend(b, reply)
					return b
				})
			}
			if err := packer.Send(pack); err != nil {
				return err
			}
			s.account.DropCharge()
		}
		return nil
	}
	desc := grpc.StreamDesc{StreamName: "Packs", ServerStreams: true, ClientStreams: true, Handler: handler}
	f.transport.GRPC.RegisterService(&grpc.ServiceDesc{ServiceName: "test", Streams: []grpc.StreamDesc{desc}}, nil)
	listener := bufconn.Listen(1 << 16)
	go func() { _ = f.transport.GRPC.Serve(listener) }()
	conn, err := grpc.NewClient("passthrough:///test", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	check(t, err)
	defer conn.Close()
	stream, err := conn.NewStream(t.Context(), &desc, "/test/Packs")
	check(t, err)

	var got pb.WatchResponse
	for i := range packs * len(replies) {
		check(t, stream.RecvMsg(&got))
		if want := replies[i%len(replies)]; !proto.Equal(&got, want) {
			t.Fatalf("reply %d has %d bytes, want %d", i, proto.Size(&got), proto.Size(want))
		}
	}
	if err := stream.RecvMsg(&got); !errors.Is(err, io.EOF) {
		t.Fatalf("after the last reply: %v", err)
	}
	await(t, "the packs are charged no longer", func() bool { return f.budget.WatchReplies.Held() == 0 })
}
