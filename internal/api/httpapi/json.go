package httpapi

import (
	"bytes"
	"encoding/json"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/config"
)

// These are well beyond the deepest and the largest transaction that the API accepts.
const (
	maxJSONDepth    = 1000
	objectsPerTxnOp = 512
)

// jsonLimits bound one request.
type jsonLimits struct {
	bytes int64
	// objects has a bound of its own, because "{}" becomes a hundred bytes of message.
	objects int64
}

func newJSONLimits(cfg config.Config) jsonLimits {
	// gRPC takes 512 KiB more than a write may be. Base64 and field names less than double that.
	return jsonLimits{bytes: 2 * (int64(cfg.MaxRequestBytes) + 512<<10), objects: objectsPerTxnOp * int64(cfg.MaxTxnOps)}
}

func countObjects(raw []byte) (n int64) {
	quoted := false
	for i := 0; i < len(raw); i++ {
		switch c := raw[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case c == '{' && !quoted:
			n++
		}
	}
	return n
}

func (l jsonLimits) decode(raw []byte, into proto.Message) error {
	if countObjects(raw) > l.objects {
		return status.Errorf(codes.InvalidArgument, "the JSON request has more than %d objects, which follows from --max-txn-ops", l.objects)
	}
	err := protojson.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxJSONDepth}.Unmarshal(raw, into)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	return nil
}

func errTooLarge(limit int64) error {
	return status.Errorf(codes.ResourceExhausted, "the JSON request is larger than %d bytes, which follows from --max-request-bytes", limit)
}

// encodeReply returns a reply as JSON, inside {"result": …} if it is part of a stream.
func encodeReply(reply proto.Message, streamed bool) ([]byte, error) {
	raw, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(reply)
	if err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}
	// protojson scatters spaces on purpose, and scripts match this output as text.
	out := bytes.NewBuffer(make([]byte, 0, len(raw)+len(`{"result":}`)+1))
	if streamed {
		out.WriteString(`{"result":`)
	}
	err = json.Compact(out, raw)
	if streamed {
		out.WriteString("}")
	}
	return out.Bytes(), err
}

// A failure has the fields of etcd 3.7's errors and of 3.4's, as clients of both live on.
type failure struct {
	Error      string     `json:"error,omitempty"`
	Code       codes.Code `json:"code"`
	Message    string     `json:"message"`
	GRPCCode   codes.Code `json:"grpc_code,omitempty"`
	HTTPCode   int        `json:"http_code,omitempty"`
	HTTPStatus string     `json:"http_status,omitempty"`
}

func encodeFailure(s *status.Status, streamed bool) (body []byte, httpCode int) {
	httpCode = runtime.HTTPStatusFromCode(s.Code())
	f := failure{Code: s.Code(), Message: s.Message()}
	if streamed {
		f.GRPCCode, f.HTTPCode, f.HTTPStatus = s.Code(), httpCode, http.StatusText(httpCode)
		body, _ = json.Marshal(map[string]failure{"error": f}) // strings and numbers cannot fail
	} else {
		f.Error = s.Message()
		body, _ = json.Marshal(f)
	}
	return body, httpCode
}
