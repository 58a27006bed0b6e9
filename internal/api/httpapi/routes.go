package httpapi

import (
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/genproto/googleapis/api/annotations"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/quoinkv/quoin/internal/api/consolepb"
	"github.com/quoinkv/quoin/internal/api/lockpb"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

// A route is the gRPC method behind a path.
type route struct {
	method                    string
	request, reply            protoreflect.MessageType
	manyRequests, manyReplies bool
}

func unary[Request, Reply proto.Message](method string) route {
	var request Request
	var reply Reply
	return route{method: method, request: request.ProtoReflect().Type(), reply: reply.ProtoReflect().Type()}
}

// routes returns the paths below /v3/.
func routes() map[string]route {
	const lock, election = "/" + lockpb.LockService + "/", "/" + lockpb.ElectionService + "/"
	observe := unary[*lockpb.LeaderRequest, *lockpb.LeaderResponse](election + "Observe")
	observe.manyReplies = true
	all := map[string]route{
		"lock/lock":          unary[*lockpb.LockRequest, *lockpb.LockResponse](lock + "Lock"),
		"lock/unlock":        unary[*lockpb.UnlockRequest, *lockpb.UnlockResponse](lock + "Unlock"),
		"election/campaign":  unary[*lockpb.CampaignRequest, *lockpb.CampaignResponse](election + "Campaign"),
		"election/proclaim":  unary[*lockpb.ProclaimRequest, *lockpb.ProclaimResponse](election + "Proclaim"),
		"election/leader":    unary[*lockpb.LeaderRequest, *lockpb.LeaderResponse](election + "Leader"),
		"election/observe":   observe,
		"election/resign":    unary[*lockpb.ResignRequest, *lockpb.ResignResponse](election + "Resign"),
		"quoin/logout":       unary[*quoinpb.LogoutRequest, *quoinpb.LogoutResponse](quoinpb.Session_Logout_FullMethodName),
		"quoin/quota/list":   unary[*quoinpb.ListQuotasRequest, *quoinpb.ListQuotasResponse](quoinpb.Quota_List_FullMethodName),
		"quoin/quota/set":    unary[*quoinpb.SetQuotaRequest, *quoinpb.ChangeQuotaResponse](quoinpb.Quota_Set_FullMethodName),
		"quoin/quota/remove": unary[*quoinpb.RemoveQuotaRequest, *quoinpb.ChangeQuotaResponse](quoinpb.Quota_Remove_FullMethodName),
		"quoin/status":       unary[*inspectpb.StatusRequest, *inspectpb.Cluster](inspectpb.Inspect_Status_FullMethodName),
		"quoin/top":          unary[*inspectpb.TopRequest, *inspectpb.TopResponse](inspectpb.Inspect_Top_FullMethodName),
	}
	all["quoin/upgrade/status"] = routeOf(quoinpb.File_quoin_internal_api_quoinpb_upgrade_proto.Services().Get(0).Methods().ByName("Status"))
	addService(all, "quoin/timeline/", timelinepb.File_quoin_internal_transfer_timeline_timelinepb_timeline_proto)
	addService(all, "quoin/console/", consolepb.File_quoin_internal_api_consolepb_console_proto)
	services := pb.File_rpc_proto.Services()
	for i := range services.Len() {
		for methods, j := services.Get(i).Methods(), 0; j < methods.Len(); j++ {
			addAnnotated(all, methods.Get(j))
		}
	}
	return all
}

func routeOf(m protoreflect.MethodDescriptor) route {
	return route{
		method:  "/" + string(m.Parent().FullName()) + "/" + string(m.Name()),
		request: messageType(m.Input()), reply: messageType(m.Output()),
		manyRequests: m.IsStreamingClient(), manyReplies: m.IsStreamingServer(),
	}
}

// addService adds each method of a file's one service, under its name in lower case.
func addService(all map[string]route, prefix string, file protoreflect.FileDescriptor) {
	for methods, i := file.Services().Get(0).Methods(), 0; i < methods.Len(); i++ {
		all[prefix+strings.ToLower(string(methods.Get(i).Name()))] = routeOf(methods.Get(i))
	}
}

// addAnnotated adds the paths that etcd's .proto file gives a method.
func addAnnotated(all map[string]route, m protoreflect.MethodDescriptor) {
	rule := proto.GetExtension(m.Options(), annotations.E_Http).(*annotations.HttpRule)
	if rule == nil {
		return
	}
	r := routeOf(m)
	for _, binding := range append([]*annotations.HttpRule{rule}, rule.AdditionalBindings...) {
		all[strings.TrimPrefix(binding.GetPost(), "/v3/")] = r
	}
}

func messageType(d protoreflect.MessageDescriptor) protoreflect.MessageType {
	t, err := protoregistry.GlobalTypes.FindMessageByName(d.FullName())
	if err != nil {
		panic(err) // the package that describes a message also registers it
	}
	return t
}
