package etcdpeer

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/quoinkv/quoin/internal/core/policy"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// The routes of the questions that members ask each other.
const (
	pathVersion    = "/version"
	pathMembers    = "/members"
	pathHash       = "/members/hashkv"
	pathPromote    = "/members/promote/"
	pathDowngrade  = "/downgrade/enabled"
	pathRenew      = "/leases"
	pathTimeToLive = "/leases/internal"

	maxQuestionBytes = 64 << 10
	maxAnswerBytes   = 1 << 20
)

// Paths are the patterns under which Routes expects to be mounted on the peer port.
var Paths = []string{pathPost, pathPost + "/", pathVersion, pathMembers, pathMembers + "/", pathDowngrade, pathRenew, pathTimeToLive}

// texts are the words by which etcd's members know each other's refusals, and the status that goes with them.
var texts = []struct {
	err  error
	text string
	code int
}{
	{kv.ErrCompacted, "mvcc: required revision has been compacted", http.StatusBadRequest},
	{kv.ErrFutureRev, "mvcc: required revision is a future revision", http.StatusBadRequest},
	{lease.ErrNotFound, "lease not found", http.StatusNotFound},
	{cluster.ErrMemberNotFound, "membership: ID not found", http.StatusNotFound},
	{cluster.ErrNotLearner, "membership: can only promote a learner member", http.StatusPreconditionFailed},
	{policy.ErrLearnerNotReady, "etcdserver: can only promote a learner member which is in sync with leader", http.StatusPreconditionFailed},
}

// Hash is a member's HashKV, and the revision that it had reached.
type Hash struct {
	Hash               uint32
	Compacted, Current int64
	// Quoin says that the member runs Quoin.
	Quoin bool
}

// Versions is what a member says of its own version and its cluster's.
type Versions struct {
	Server  string `json:"etcdserver"`
	Cluster string `json:"etcdcluster"`
}

// Answerer is the member that etcd's questions are put to.
type Answerer interface {
	Members() []etcdlog.Member
	Series() cluster.Series
	// HashKV takes zero for the current revision.
	HashKV(ctx context.Context, revision int64) (Hash, error)
	// Renew and TimeToLive are for the leader. Both fail with lease.ErrNotFound if the lease is gone.
	Renew(ctx context.Context, id int64) (ttl int64, err error)
	TimeToLive(ctx context.Context, r *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error)
	// Promote is for the leader, and is given the token of whoever asked, if any.
	Promote(ctx context.Context, id uint64, token string) error
}

func (t *Transport) routeCalls(mux *http.ServeMux, a Answerer) {
	route := func(pattern string, answer func(w http.ResponseWriter, r *http.Request, question []byte) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			question, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxQuestionBytes))
			if err == nil {
				err = answer(w, r, question)
			}
			if err != nil {
				refuse(w, err)
			}
		})
	}
	route("GET "+pathVersion, func(w http.ResponseWriter, _ *http.Request, _ []byte) error {
		return writeJSON(w, Versions{t.opts.Handler.Version(), a.Series().Version()})
	})
	route("GET "+pathProbing, func(w http.ResponseWriter, _ *http.Request, _ []byte) error {
		return writeJSON(w, probe{true, time.Now()})
	})
	route("GET "+pathMembers, func(w http.ResponseWriter, _ *http.Request, _ []byte) error { return writeJSON(w, a.Members()) })
	route("GET "+pathDowngrade, func(w http.ResponseWriter, _ *http.Request, _ []byte) error {
		_, err := io.WriteString(w, "false")
		return err
	})
	route("GET "+pathHash, func(w http.ResponseWriter, r *http.Request, question []byte) error {
		var q pb.HashKVRequest
		if err := json.Unmarshal(question, &q); err != nil {
			return err
		}
		h, err := a.HashKV(r.Context(), q.Revision)
		if err != nil {
			return err
		}
		return writeJSON(w, &pb.HashKVResponse{
			Header: &pb.ResponseHeader{MemberId: t.opts.MemberID, Revision: h.Current}, Hash: h.Hash, CompactRevision: h.Compacted,
		})
	})
	route("POST "+pathPromote+"{id}", func(w http.ResponseWriter, r *http.Request, _ []byte) error {
		id, err := strconv.ParseUint(r.PathValue("id"), 10, 64)
		if err != nil {
			return cluster.ErrMemberNotFound
		}
		if err := a.Promote(r.Context(), id, r.Header.Get("Authorization")); err != nil {
			return err
		}
		return writeJSON(w, a.Members())
	})
	route("POST "+pathRenew, func(w http.ResponseWriter, r *http.Request, question []byte) error {
		var q pb.LeaseKeepAliveRequest
		if err := proto.Unmarshal(question, &q); err != nil {
			return err
		}
		ttl, err := a.Renew(r.Context(), q.ID)
		if err != nil {
			return err
		}
		answer, err := proto.Marshal(&pb.LeaseKeepAliveResponse{ID: q.ID, TTL: ttl})
		_, _ = w.Write(answer) // the caller has left
		return err
	})
	route("POST "+pathTimeToLive, func(w http.ResponseWriter, r *http.Request, question []byte) error {
		var q pb.LeaseTimeToLiveRequest
		if err := unwrap(question, &q); err != nil {
			return err
		}
		left, err := a.TimeToLive(r.Context(), &q)
		if err != nil {
			return err
		}
		answer, err := wrap(left)
		_, _ = w.Write(answer) // the caller has left
		return err
	})
}

func refuse(w http.ResponseWriter, err error) {
	for _, known := range texts {
		if errors.Is(err, known.err) {
			http.Error(w, known.text, known.code)
			return
		}
	}
	http.Error(w, err.Error(), http.StatusServiceUnavailable)
}

type probe struct {
	OK  bool
	Now time.Time
}

func writeJSON[T Versions | []etcdlog.Member | *pb.HashKVResponse | probe](w http.ResponseWriter, value T) error {
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(value)
}

// wrap and unwrap are for the envelope of a time to live, whose one field is the client's own message.
func wrap(m proto.Message) ([]byte, error) {
	inner, err := proto.Marshal(m)
	if err != nil {
		return nil, err
	}
	return proto.Marshal(wrapperspb.Bytes(inner))
}

func unwrap(data []byte, m proto.Message) error {
	var envelope wrapperspb.BytesValue
	if err := proto.Unmarshal(data, &envelope); err != nil {
		return err
	}
	return proto.Unmarshal(envelope.GetValue(), m)
}
