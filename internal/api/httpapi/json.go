package httpapi

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/config"
)

// These are well beyond the deepest and the largest transaction that the API accepts.
const (
	maxJSONDepth    = 1000
	objectsPerTxnOp = 512
)

// wholeReplyBytes is the largest reply to a unary call that becomes JSON in one piece.
const wholeReplyBytes = 256 << 10

// jsonLimits bound one request.
type jsonLimits struct {
	bytes int64
	// objects has a bound of its own, because "{}" becomes a hundred bytes of message.
	objects int64
}

func newJSONLimits(cfg config.Config) jsonLimits {
	// Base64 and field names less than double a message.
	return jsonLimits{bytes: 2 * int64(wire.MaxMessageBytes(cfg)), objects: objectsPerTxnOp * int64(cfg.MaxTxnOps)}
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
		return status.Errorf(codes.InvalidArgument, "the JSON request has more than %d objects, which follows from --max-txn-ops: split it, or raise that", l.objects)
	}
	err := protojson.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxJSONDepth}.Unmarshal(raw, into)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	return nil
}

func errTooLarge(limit int64) error {
	return status.Errorf(codes.ResourceExhausted, "the JSON request is larger than %d bytes, which follows from --max-request-bytes: send less, or raise that", limit)
}

// encodeReply returns a reply as JSON, inside {"result": …} if it is part of a stream.
func encodeReply(reply proto.Message, streamed bool) ([]byte, error) {
	// Sized for base64, since a buffer that grows to a large reply leaves several times that as garbage.
	out := make([]byte, 0, proto.Size(reply)*3/2+256)
	if streamed {
		out = append(out, `{"result":`...)
	}
	out, err := protojson.MarshalOptions{UseProtoNames: true}.MarshalAppend(out, reply)
	if err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}
	if streamed {
		out = append(out, '}')
	}
	return withoutSpaces(out), nil
}

// writeInParts writes what encodeReply would return, without ever holding all of it.
func writeInParts(w io.Writer, reply proto.Message) error {
	out := bufio.NewWriterSize(w, min(proto.Size(reply)+256, wholeReplyBytes))
	if err := writeMessage(out, reply.ProtoReflect()); err != nil {
		return err
	}
	return out.Flush()
}

// writeMessage relies on out to keep its first error, and to return it from each later write.
func writeMessage(out *bufio.Writer, m protoreflect.Message) error {
	if proto.Size(m.Interface()) <= wholeReplyBytes {
		return writeTrimmed(out, m, 0)
	}
	separator := "{"
	for fields, i := m.Descriptor().Fields(), 0; i < fields.Len(); i++ {
		field := fields.Get(i)
		if !m.Has(field) {
			continue
		}
		_, _ = out.WriteString(separator)
		separator = ","
		if err := writeField(out, m, field); err != nil {
			return err
		}
	}
	return out.WriteByte('}')
}

func writeField(out *bufio.Writer, m protoreflect.Message, field protoreflect.FieldDescriptor) error {
	value := m.Get(field)
	if field.Message() == nil || field.IsMap() {
		alone := m.New()
		alone.Set(field, value)
		return writeTrimmed(out, alone, len("{"))
	}
	fmt.Fprintf(out, "%q:", field.TextName())
	if !field.IsList() {
		return writeMessage(out, value.Message())
	}
	separator := byte('[')
	for list, i := value.List(), 0; i < list.Len(); i++ {
		_ = out.WriteByte(separator)
		separator = ','
		if err := writeMessage(out, list.Get(i).Message()); err != nil {
			return err
		}
	}
	return out.WriteByte(']')
}

func writeTrimmed(out io.Writer, m protoreflect.Message, trim int) error {
	body, err := encodeReply(m.Interface(), false)
	if err == nil {
		_, err = out.Write(body[trim : len(body)-trim])
	}
	return err
}

// withoutSpaces removes, in place, the spaces that protojson scatters on purpose: scripts match this output as text.
func withoutSpaces(raw []byte) []byte {
	out := raw[:0]
	quoted, escaped := false, false
	for _, c := range raw {
		if c != ' ' || quoted {
			out = append(out, c)
		}
		quoted, escaped = quoted != (c == '"' && !escaped), c == '\\' && !escaped
	}
	return out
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
