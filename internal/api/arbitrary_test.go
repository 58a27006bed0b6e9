package api_test

import (
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/quoinkv/quoin/internal/api/lockpb"
)

// arbitraryMethods leave out those that would shut the later calls out: alarms, auth and membership.
var arbitraryMethods = []struct {
	name    string
	request proto.Message
}{
	{pb.KV_Range_FullMethodName, &pb.RangeRequest{}},
	{pb.KV_RangeStream_FullMethodName, &pb.RangeRequest{}},
	{pb.KV_Put_FullMethodName, &pb.PutRequest{}},
	{pb.KV_DeleteRange_FullMethodName, &pb.DeleteRangeRequest{}},
	{pb.KV_Txn_FullMethodName, &pb.TxnRequest{}},
	{pb.KV_Compact_FullMethodName, &pb.CompactionRequest{}},
	{pb.Watch_Watch_FullMethodName, &pb.WatchRequest{}},
	{pb.Lease_LeaseGrant_FullMethodName, &pb.LeaseGrantRequest{}},
	{pb.Lease_LeaseRevoke_FullMethodName, &pb.LeaseRevokeRequest{}},
	{pb.Lease_LeaseKeepAlive_FullMethodName, &pb.LeaseKeepAliveRequest{}},
	{pb.Lease_LeaseTimeToLive_FullMethodName, &pb.LeaseTimeToLiveRequest{}},
	{pb.Maintenance_HashKV_FullMethodName, &pb.HashKVRequest{}},
	{pb.Maintenance_MoveLeader_FullMethodName, &pb.MoveLeaderRequest{}},
	{"/v3lockpb.Lock/Lock", &lockpb.LockRequest{}},
	{"/v3lockpb.Lock/Unlock", &lockpb.UnlockRequest{}},
	{"/v3electionpb.Election/Campaign", &lockpb.CampaignRequest{}},
	{"/v3electionpb.Election/Proclaim", &lockpb.ProclaimRequest{}},
	{"/v3electionpb.Election/Leader", &lockpb.LeaderRequest{}},
	{"/v3electionpb.Election/Observe", &lockpb.LeaderRequest{}},
	{"/v3electionpb.Election/Resign", &lockpb.ResignRequest{}},
}

// scramble sets some of a message's fields to values from the edges of their types.
func scramble(random *rand.Rand, m protoreflect.Message, depth int) {
	numbers := []int64{-1, 1, 2, 3, 5, 40, math.MaxInt64, math.MaxInt64 - 1, math.MinInt64}
	texts := []string{"", "\x00", "a", "a", "a/1", "b", "b\x00", "\xff"}
	value := func(field protoreflect.FieldDescriptor, empty protoreflect.Value) protoreflect.Value {
		switch number := numbers[random.IntN(len(numbers))]; field.Kind() {
		case protoreflect.BoolKind:
			return protoreflect.ValueOfBool(random.IntN(2) == 0)
		case protoreflect.EnumKind:
			return protoreflect.ValueOfEnum(protoreflect.EnumNumber(random.IntN(7) - 1))
		case protoreflect.Int64Kind:
			return protoreflect.ValueOfInt64(number)
		case protoreflect.Uint64Kind:
			return protoreflect.ValueOfUint64(uint64(number))
		case protoreflect.BytesKind:
			return protoreflect.ValueOfBytes([]byte(texts[random.IntN(len(texts))]))
		}
		scramble(random, empty.Message(), depth+1)
		return empty
	}
	for i := range m.Descriptor().Fields().Len() {
		switch field := m.Descriptor().Fields().Get(i); {
		case depth > 5, field.Name() != "key" && random.IntN(3) == 0:
		case field.IsList():
			for list := m.Mutable(field).List(); random.IntN(2) == 0; {
				list.Append(value(field, list.NewElement()))
			}
		case field.Kind() == protoreflect.MessageKind || field.Name() == "key" || random.IntN(2) == 0:
			m.Set(field, value(field, m.NewField(field)))
		}
	}
}

func TestArbitraryRequestsBreakNothing(t *testing.T) {
	s, random := startOne(t), rand.New(rand.NewPCG(1, 2))
	endless := regexp.MustCompile("/(Watch|Lock|Campaign|Observe)$")
	for range 2000 {
		method := arbitraryMethods[random.IntN(len(arbitraryMethods))]
		request := method.request.ProtoReflect().New().Interface()
		scramble(random, request.ProtoReflect(), 0)

		patience := time.Hour
		if endless.MatchString(method.name) {
			patience = 3 * time.Millisecond // cut off wherever it has got to
		}
		ctx, cancel := context.WithTimeout(s.ctx, patience)
		stream, err := s.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method.name)
		if err == nil {
			err = stream.SendMsg(request)
		}
		for err == nil {
			err = stream.RecvMsg(new(emptypb.Empty))
		}
		cancel()
		if !errors.Is(err, io.EOF) && (status.Code(err) == codes.Internal || strings.Contains(err.Error(), "quoin: ")) {
			t.Errorf("%s %v: %v", method.name, request, err)
		}
	}
	s.put("k", "v")
	if problems := got(s.Status(s.ctx, &pb.StatusRequest{}))(t).Errors; len(problems) > 0 {
		t.Error(problems)
	}
	s.awaitEmptyBudgets()
	if internal := s.metric(`grpc_server_handled_total{grpc_code="Internal"`); internal > 0 {
		t.Errorf("%v calls failed on a bug", internal)
	}
}
