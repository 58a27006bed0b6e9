package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/api/consolepb"
	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
	"github.com/quoinkv/quoin/quointest"
)

func receiveAll[M any](stream interface{ Recv() (*M, error) }, err error) (all []*M, _ error) {
	for err == nil {
		var m *M
		if m, err = stream.Recv(); err == nil {
			all = append(all, m)
		}
	}
	if errors.Is(err, io.EOF) {
		return all, nil
	}
	return all, err
}

func importFile(ctx context.Context, conn *grpc.ClientConn, first *consolepb.ImportRequest, file []byte, whole bool) ([]*consolepb.Progress, error) {
	stream, err := consolepb.NewConsoleClient(conn).Import(ctx)
	if err != nil {
		return nil, err
	}
	_ = stream.Send(first) // Recv tells why a Send failed
	for part := range slices.Chunk(file, 1000) {
		_ = stream.Send(&consolepb.ImportRequest{Data: part})
	}
	_ = stream.Send(&consolepb.ImportRequest{Last: whole})
	return receiveAll(stream, stream.CloseSend())
}

func succeed[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func TestTheConsoleExportsImportsAndUndoes(t *testing.T) {
	client, ctx := quointest.New(t), t.Context()
	conn, progress := client.ActiveConnection(), succeed[[]*consolepb.Progress](t)
	console := consolepb.NewConsoleClient(conn)
	count := func() int64 {
		return succeed[*clientv3.GetResponse](t)(client.Get(ctx, "/app/", clientv3.WithPrefix(), clientv3.WithCountOnly())).Count
	}
	for i := range 300 {
		succeed[*clientv3.PutResponse](t)(client.Put(ctx, fmt.Sprintf("/app/%03d", i), "\xff"+strings.Repeat("v", 1000)))
	}
	var file []byte
	parts := succeed[[]*consolepb.ExportResponse](t)(receiveAll(console.Export(ctx, &consolepb.ExportRequest{Prefix: []byte("/app/")})))
	for _, part := range parts {
		file = append(file, part.Data...)
	}
	if last := parts[len(parts)-1]; len(parts) < 3 || !last.Last || last.Keys != 300 {
		t.Fatalf("%d parts, and then %v", len(parts), last)
	}
	deleted := succeed[*clientv3.DeleteResponse](t)(client.Delete(ctx, "/app/", clientv3.WithPrefix())).Header.Revision

	planned := progress(importFile(ctx, conn, &consolepb.ImportRequest{Prefix: []byte("/app/")}, file, true))[0]
	if planned.Planned.Created != 300 || len(planned.Keys) != 200 || !planned.Finished || planned.Revision != deleted {
		t.Fatalf("the plan is %v", planned.Planned)
	}
	agreed := &consolepb.ImportRequest{Prefix: []byte("/app/"), Write: true, Revision: planned.Revision}
	for want, bad := range map[string][]byte{"line 2": bytes.Replace(file, []byte("key"), []byte("kye"), 1), "before its last part": file} {
		if _, err := importFile(ctx, conn, agreed, bad, want == "line 2"); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) || count() != 0 {
			t.Fatalf("%s: %v, with %d keys written", want, err, count())
		}
	}
	succeed[*clientv3.PutResponse](t)(client.Put(ctx, "/app/007", "theirs"))
	all := progress(importFile(ctx, conn, agreed, file, true))
	last := all[len(all)-1]
	raced := slices.ContainsFunc(all[1:], func(p *consolepb.Progress) bool { return len(p.Keys) == 1 && p.Keys[0].Action == "raced" })
	if !last.Finished || last.Done.Created != 299 || last.Done.Raced != 1 || !raced || count() != 300 {
		t.Fatalf("it ended with %v", last)
	}

	window := &timelinepb.UndoRequest{Key: []byte("/app/"), RangeEnd: []byte("/app0"), ToRevision: last.FirstRevision - 1, UntilRevision: last.LastRevision}
	for write, want := range []int64{300, 1} {
		if all = progress(receiveAll(console.Undo(ctx, &consolepb.UndoRequest{Window: window, Write: write == 1}))); all[0].Planned.Deleted != 299 || count() != want {
			t.Errorf("the plan is %v, and %d keys are left", all[0].Planned, count())
		}
	}
}

func TestTheConsoleKeepsToItsCallersRights(t *testing.T) {
	root, ctx := quointest.New(t, func(c *quoin.Config) { c.BackupURL = t.TempDir() }), t.Context()
	for _, step := range []func() (any, error){
		func() (any, error) { return root.Put(ctx, "/app/a", "1") },
		func() (any, error) { return root.RoleAdd(ctx, "reader") },
		func() (any, error) {
			return root.RoleGrantPermission(ctx, "reader", "/app/", "/app0", clientv3.PermissionType(clientv3.PermRead))
		},
		func() (any, error) { return root.UserAdd(ctx, "reader", "pw") },
		func() (any, error) { return root.UserGrantRole(ctx, "reader", "reader") },
		func() (any, error) { return root.UserAdd(ctx, "root", "pw") },
		func() (any, error) { return root.UserGrantRole(ctx, "root", "root") },
	} {
		succeed[any](t)(step())
	}
	access := succeed[*consolepb.AccessResponse](t)(consolepb.NewConsoleClient(root.ActiveConnection()).Access(ctx, &consolepb.AccessRequest{Key: []byte("/app/x")}))
	var got []string
	for _, u := range access.Users {
		got = append(got, fmt.Sprint(u.Name, u.ReadBy, u.WriteBy))
	}
	if want := []string{"reader[reader] []", "root[root] [root]"}; !slices.Equal(got, want) {
		t.Errorf("access is %q, want %q", got, want)
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		backups := succeed[*consolepb.BackupsResponse](t)(consolepb.NewConsoleClient(root.ActiveConnection()).Backups(ctx, &consolepb.BackupsRequest{}))
		if len(backups.Histories) == 1 && backups.Histories[0].Own && len(backups.Histories[0].Backups) == 1 {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("the backups are %v", backups)
		}
	}
	succeed[*clientv3.AuthEnableResponse](t)(root.AuthEnable(ctx))

	reader := succeed[*clientv3.Client](t)(clientv3.New(clientv3.Config{Endpoints: root.Endpoints(), Username: "reader", Password: "pw", DialTimeout: time.Minute}))
	defer reader.Close()
	conn := reader.ActiveConnection()
	console, line := consolepb.NewConsoleClient(conn), []byte(`{"key":"/app/b","value":"1"}`)
	succeed[[]*consolepb.ExportResponse](t)(receiveAll(console.Export(ctx, &consolepb.ExportRequest{Prefix: []byte("/app/")})))
	window := &timelinepb.UndoRequest{Key: []byte("/app/"), RangeEnd: []byte("/app0"), ToRevision: 1, UntilRevision: 2}
	for name, call := range map[string]func() (any, error){
		"export": func() (any, error) {
			return receiveAll(console.Export(ctx, &consolepb.ExportRequest{Prefix: []byte("/")}))
		},
		"describe": func() (any, error) { return console.Describe(ctx, &consolepb.DescribeRequest{Key: []byte("/other")}) },
		"access":   func() (any, error) { return console.Access(ctx, &consolepb.AccessRequest{Key: []byte("/app/a")}) },
		"backups":  func() (any, error) { return console.Backups(ctx, &consolepb.BackupsRequest{}) },
		"undo": func() (any, error) {
			return receiveAll(console.Undo(ctx, &consolepb.UndoRequest{Window: window, Write: true}))
		},
		"import": func() (any, error) {
			return importFile(ctx, conn, &consolepb.ImportRequest{Prefix: []byte("/app/")}, line, true)
		},
		"stamps": func() (any, error) {
			return timelinepb.NewTimelineClient(conn).Stamps(ctx, &timelinepb.StampsRequest{Changes: []*timelinepb.Change{{Key: []byte("/other"), Revision: 2}}})
		},
		"read": func() (any, error) {
			return receiveAll(timelinepb.NewTimelineClient(conn).Read(ctx, &timelinepb.ReadRequest{Key: []byte("/app/"), RangeEnd: []byte{0}, Revision: 2}))
		},
	} {
		if _, err := call(); status.Code(err) != codes.PermissionDenied {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAnEmbeddedMemberMasksSecrets(t *testing.T) {
	client, ctx := quointest.New(t), t.Context()
	for _, c := range []struct {
		key, value string
		masked     bool
	}{
		{"/registry/secrets/shop/db", "hunter2", true},
		{"/copy/protobuf", "k8s\x00\n\x0c\n\x02v1\x12\x06Secret\x12\x07hunter2", true},
		{"/copy/json", `{"apiVersion": "v1", "kind": "Secret", "stringData": {"password": "hunter2"}}`, true},
		{"/app/secrets/colour", "green", false},
	} {
		succeed[*clientv3.PutResponse](t)(client.Put(ctx, c.key, c.value))
		for _, show := range []bool{false, true} {
			request := &consolepb.DescribeRequest{Key: []byte(c.key), ShowSecrets: show}
			got := succeed[*consolepb.DescribeResponse](t)(consolepb.NewConsoleClient(client.ActiveConnection()).Describe(ctx, request))
			if want := c.masked && !show; got.Masked != want || (got.Yaml != "") != want || strings.Contains(got.Yaml, "hunter2") {
				t.Errorf("%v gives %v", request, got)
			}
		}
	}
}
