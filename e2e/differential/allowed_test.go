package differential

import (
	"cmp"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

// This file is all that the comparison forgives: values that differ between
// any two servers, and the differences that docs/compatibility.md lists.

// present stands in for a value that must be there but cannot be equal.
const present = "present"

// unrepeatable names the fields, by method, that two etcds would not agree on either.
var unrepeatable = map[string][]string{
	"Authenticate": {"token"},
	"Hash":         {"hash"},
	"Status":       {"dbSize", "dbSizeInUse", "dbSizeQuota", "leader", "raftIndex", "raftAppliedIndex", "raftTerm"},
	"MemberList":   {"ID", "peerURLs", "clientURLs"},
}

func normalize(name string, request proto.Message, body object) {
	walk(body, func(o object) {
		for _, field := range append([]string{"cluster_id", "member_id", "raft_term"}, unrepeatable[name]...) {
			if _, ok := o[field]; ok {
				o[field] = present
			}
		}
		// Listed: a gateway error also has the fields that etcd 3.4 sent.
		if _, isError := o["message"]; isError {
			for _, field := range []string{"error", "grpc_code", "http_code", "http_status"} {
				delete(o, field)
			}
		}
	})
	switch name {
	case "LeaseTimeToLive":
		if left := number(body["TTL"]); left > 0 && left <= number(body["grantedTTL"]) {
			body["TTL"] = present
		}
		sortList(body["keys"])
	case "LeaseLeases":
		sortList(body["leases"])
	}
	dropKeysOnlyLeases(request, body)
}

// dropKeysOnlyLeases forgives a listed difference: with keys_only, Quoin keeps the lease.
func dropKeysOnlyLeases(request proto.Message, reply object) {
	switch r := request.(type) {
	case *pb.RangeRequest:
		if r.GetKeysOnly() {
			walk(reply, func(o object) { delete(o, "lease") })
		}
	case *pb.TxnRequest:
		ops := r.GetFailure()
		if reply["succeeded"] == true {
			ops = r.GetSuccess()
		}
		responses, _ := reply["responses"].([]any)
		for i := range min(len(ops), len(responses)) {
			response := responses[i].(object)
			if inner, ok := response["response_range"].(object); ok {
				dropKeysOnlyLeases(ops[i].GetRequestRange(), inner)
			}
			if inner, ok := response["response_txn"].(object); ok {
				dropKeysOnlyLeases(ops[i].GetRequestTxn(), inner)
			}
		}
	}
}

// forEtcd makes up for a listed difference: given a sort target and no order,
// etcd sorts only the first keys. Told to ascend, it does what Quoin does.
func forEtcd(name string, request proto.Message) proto.Message {
	if name != "Range" && name != "Txn" {
		return request
	}
	request = proto.Clone(request)
	spellOutOrder(request)
	return request
}

func spellOutOrder(request proto.Message) {
	switch r := request.(type) {
	case *pb.RangeRequest:
		if r.GetSortOrder() == pb.RangeRequest_NONE && r.GetSortTarget() != pb.RangeRequest_KEY {
			r.SortOrder = pb.RangeRequest_ASCEND
		}
	case *pb.TxnRequest:
		for _, op := range slices.Concat(r.GetSuccess(), r.GetFailure()) {
			spellOutOrder(op.GetRequestRange())
			spellOutOrder(op.GetRequestTxn())
		}
	}
}

// escapesEtcdsCheck reports a listed difference: a transaction that writes a
// key twice through a from-key delete or a nested transaction. etcd may accept
// it, and later die of it.
func escapesEtcdsCheck(txn *pb.TxnRequest) bool {
	for _, branch := range [][]*pb.RequestOp{txn.GetSuccess(), txn.GetFailure()} {
		for i, a := range branch {
			if nested := a.GetRequestTxn(); nested != nil && escapesEtcdsCheck(nested) {
				return true
			}
			for j, b := range branch {
				if i != j && deletesWhatIsPut(a, b) {
					return true
				}
			}
		}
	}
	return false
}

func deletesWhatIsPut(deleter, putter *pb.RequestOp) bool {
	for _, d := range leaves(deleter) {
		for _, p := range leaves(putter) {
			del, put := d.GetRequestDeleteRange(), p.GetRequestPut()
			if del == nil || put == nil {
				continue
			}
			key, from, to := string(put.Key), string(del.Key), string(del.RangeEnd)
			siblings := d != deleter && p != putter
			if to == noEnd && key >= from || siblings && (key == from || key > from && key < to) {
				return true
			}
		}
	}
	return false
}

// touchesNoKey reports a listed difference: with auth on, etcd lets anyone send such a transaction.
func touchesNoKey(txn *pb.TxnRequest) bool {
	return len(txn.Compare) == 0 && len(leaves(txnOp(txn))) == 0
}

func leaves(op *pb.RequestOp) []*pb.RequestOp {
	txn := op.GetRequestTxn()
	if txn == nil {
		return []*pb.RequestOp{op}
	}
	var all []*pb.RequestOp
	for _, inner := range slices.Concat(txn.Success, txn.Failure) {
		all = append(all, leaves(inner)...)
	}
	return all
}

func walk(value any, visit func(object)) {
	switch v := value.(type) {
	case object:
		visit(v)
		for _, child := range v {
			walk(child, visit)
		}
	case []any:
		for _, child := range v {
			walk(child, visit)
		}
	}
}

func sortList(field any) {
	list, _ := field.([]any)
	slices.SortFunc(list, func(a, b any) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
}
