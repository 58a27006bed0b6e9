package cli

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// A statusStub has its reply, or with none runs out of time.
type statusStub struct {
	inspectpb.UnimplementedInspectServer
	reply *inspectpb.Cluster
}

func (s statusStub) Status(context.Context, *inspectpb.StatusRequest) (*inspectpb.Cluster, error) {
	if s.reply == nil {
		return nil, status.Error(codes.DeadlineExceeded, "too slow")
	}
	return s.reply, nil
}

func TestABackupComesFromAMemberWhoseStatusFails(t *testing.T) {
	t.Parallel()
	serve := func(reply *inspectpb.Cluster) string {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		server := grpc.NewServer()
		inspectpb.RegisterInspectServer(server, statusStub{reply: reply})
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		return listener.Addr().String()
	}
	slow, empty := serve(nil), serve(&inspectpb.Cluster{Starting: "waiting"})
	for _, endpoints := range [][]string{{slow, slow}, {empty, slow}} {
		a := &app{}
		conn := a.connectionFlags(&cobra.Command{})
		conn.endpoints, conn.dialTimeout = endpoints, time.Minute
		best, err := conn.bestMember(t.Context())
		if err != nil || best.(*operatorConn).client.Endpoints()[0] != slow {
			t.Errorf("of %v it does not choose %s: %v", endpoints, slow, err)
		}
		for _, client := range a.clients {
			client.Close()
		}
	}
}
