// Package differential sends the same requests to Quoin and to etcd, and
// requires the same answers. What may differ is in allowed_test.go, and
// differences_test.go shows that each such difference is real.
package differential

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/genproto/googleapis/api/annotations"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/quoinkv/quoin/e2e/harness"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 3, "how many seeds each test runs")
	steps     = flag.Int("steps", 1000, "how many requests a seed makes")
)

func forEachSeed(t *testing.T, run func(t *testing.T, g *generator)) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			run(t, newGenerator(seed))
		})
	}
}

// object is a JSON object. Replies of both transports are compared in this form.
type object = map[string]any

// outcome is a server's answer to one request.
type outcome struct {
	Failure string // empty for a success
	Body    object
}

// side is one of the two servers.
type side struct {
	*harness.Member
	t      *testing.T
	tokens map[string]string // by user
}

// pair is the two servers, with one history.
type pair struct {
	t           *testing.T
	etcd, quoin *side
	gateway     bool     // send JSON over HTTP, not gRPC
	caller      string   // whose token requests carry
	revision    int64    // the highest in any reply
	trail       []string // the requests so far, for a failure to show
}

func newPair(t *testing.T, flags ...string) *pair {
	flags = append(flags, "--unsafe-no-fsync", "--bcrypt-cost=4")
	etcd := harness.New(t, harness.Options{Server: harness.Etcd, Flags: flags}).Members[0]
	quoin := harness.New(t, harness.Options{Flags: flags}).Members[0]
	etcd.Launch()
	quoin.Start()
	etcd.WaitReady()
	return &pair{
		t:        t,
		etcd:     &side{Member: etcd, t: t, tokens: map[string]string{}},
		quoin:    &side{Member: quoin, t: t, tokens: map[string]string{}},
		revision: 1,
	}
}

// call sends the request to both servers and returns the answer they agree on.
// A difference ends the test, unless both refused: else the histories may have parted.
func (p *pair) call(name string, request proto.Message) outcome {
	p.t.Helper()
	want, got := p.callBoth(name, request)
	if diff := cmp.Diff(want, got); diff != "" && want.Failure != "" && got.Failure != "" {
		p.t.Errorf("%s\netcd:  %v\nquoin: %v", p.trail[len(p.trail)-1], want, got)
	} else if diff != "" {
		p.fail(diff)
	}
	return got
}

func (p *pair) callBoth(name string, request proto.Message) (etcd, quoin outcome) {
	p.t.Helper()
	p.note(name, request)
	send := (*side).overGRPC
	if p.gateway {
		send = (*side).overHTTP
	}
	method := findMethod(name)
	etcd = send(p.etcd, p.caller, method, forEtcd(name, request))
	if harness.Server() == harness.Etcd {
		request = forEtcd(name, request)
	}
	quoin = send(p.quoin, p.caller, method, request)
	if login, ok := request.(*pb.AuthenticateRequest); ok {
		p.etcd.keepToken(login.Name, etcd)
		p.quoin.keepToken(login.Name, quoin)
	}
	normalize(name, request, etcd.Body)
	normalize(name, request, quoin.Body)
	if header, ok := etcd.Body["header"].(object); ok {
		p.revision = max(p.revision, number(header["revision"]))
	}
	return etcd, quoin
}

// must is call for a request that has to succeed.
func (p *pair) must(name string, request proto.Message) outcome {
	p.t.Helper()
	o := p.call(name, request)
	if o.Failure != "" {
		p.t.Fatalf("%s failed on both servers: %s", name, o.Failure)
	}
	return o
}

func (p *pair) note(name string, request proto.Message) {
	p.trail = append(p.trail, fmt.Sprintf("at revision %d, as %q: %s %.600v", p.revision, p.caller, name, request))
}

func (p *pair) fail(diff string) {
	p.t.Helper()
	const shown = 5
	p.t.Fatalf("the last of %d requests:\n%s\n\nthe answers differ (-etcd +quoin):\n%s",
		len(p.trail), strings.Join(p.trail[max(0, len(p.trail)-shown):], "\n"), diff)
}

func findMethod(name string) protoreflect.MethodDescriptor {
	services := (&pb.RangeRequest{}).ProtoReflect().Descriptor().ParentFile().Services()
	for i := range services.Len() {
		if method := services.Get(i).Methods().ByName(protoreflect.Name(name)); method != nil {
			return method
		}
	}
	panic("no method named " + name)
}

func (s *side) keepToken(user string, login outcome) {
	if token, ok := login.Body["token"].(string); ok {
		s.tokens[user] = token
	}
}

func (s *side) context(caller string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(s.t.Context(), harness.Patience)
	if token := s.tokens[caller]; token != "" {
		ctx = harness.WithToken(ctx, token)
	}
	return ctx, cancel
}

// overGRPC makes a unary call, or one request on a stream and merges the replies.
func (s *side) overGRPC(caller string, method protoreflect.MethodDescriptor, request proto.Message) outcome {
	ctx, cancel := s.context(caller)
	defer cancel()
	path := fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())
	reply := dynamicpb.NewMessage(method.Output())
	var err error
	if method.IsStreamingServer() {
		err = s.exchange(ctx, path, request, reply)
	} else {
		err = s.Stubs().Conn.Invoke(ctx, path, request, reply)
	}
	if err != nil {
		return outcome{Failure: failure(err)}
	}
	return outcome{Body: toObject(s.t, reply)}
}

func (s *side) exchange(ctx context.Context, path string, request proto.Message, merged *dynamicpb.Message) error {
	stream, err := s.Stubs().Conn.NewStream(ctx, &pb.Lease_ServiceDesc.Streams[0], path)
	if err != nil {
		return err
	}
	// A stream that has failed reports why on receiving.
	if err := stream.SendMsg(request); err == nil {
		harness.Check(s.t, stream.CloseSend())
	}
	for {
		part := dynamicpb.NewMessage(merged.Descriptor())
		if err := stream.RecvMsg(part); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		proto.Merge(merged, part)
	}
}

func (s *side) overHTTP(caller string, method protoreflect.MethodDescriptor, request proto.Message) outcome {
	body, err := protojson.Marshal(request)
	harness.Check(s.t, err)
	rule := proto.GetExtension(method.Options(), annotations.E_Http).(*annotations.HttpRule)
	return s.fetch(caller, http.MethodPost, rule.GetPost(), string(body))
}

func (s *side) open(ctx context.Context, caller, verb, path, body string) *http.Response {
	request, err := http.NewRequestWithContext(ctx, verb, s.ClientURL+path, strings.NewReader(body))
	harness.Check(s.t, err)
	if token := s.tokens[caller]; token != "" {
		request.Header.Set("Authorization", token)
	}
	response, err := s.HTTPClient().Do(request)
	harness.Check(s.t, err)
	return response
}

// fetch returns a body that is not one JSON object under the name "text".
func (s *side) fetch(caller, verb, path, body string) outcome {
	ctx, cancel := s.context("")
	defer cancel()
	response := s.open(ctx, caller, verb, path, body)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	harness.Check(s.t, err)
	var o outcome
	if json.Unmarshal(text, &o.Body) != nil {
		o.Body = object{"text": string(text)}
	}
	if response.StatusCode != http.StatusOK {
		o.Failure = response.Status
	}
	return o
}

func failure(err error) string {
	s := status.Convert(err)
	return fmt.Sprintf("%v: %s", s.Code(), s.Message())
}

func toObject(t *testing.T, message proto.Message) object {
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	harness.Check(t, err)
	var o object
	harness.Check(t, json.Unmarshal(text, &o))
	return o
}

// number reads a 64-bit number, which JSON carries as a string and omits when zero.
func number(field any) int64 {
	text, _ := field.(string)
	n, _ := json.Number(text).Int64()
	return n
}
