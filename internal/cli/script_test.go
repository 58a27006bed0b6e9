package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/quointest"
)

// TestScripts runs testdata/script, each file against a member of its own.
func TestScripts(t *testing.T) {
	files, err := os.ReadDir("testdata/script")
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(file.Name(), ".txtar"), func(t *testing.T) {
			s := &script{t: t, client: quointest.New(t)}
			s.environ = []string{"ETCDCTL_ENDPOINTS=" + s.client.Endpoints()[0], "ETCDCTL_DIAL_TIMEOUT=1m", "ETCDCTL_COMMAND_TIMEOUT=1m"}
			testscript.Run(t, testscript.Params{
				Files: []string{"testdata/script/" + file.Name()},
				Cmds:  map[string]func(*testscript.TestScript, bool, []string){"quoin": s.quoin, "exits": s.exits, "given": s.given, "untimed": untimed},
			})
		})
	}
}

type script struct {
	t       *testing.T
	client  *clientv3.Client
	environ []string
}

func (s *script) quoin(ts *testscript.TestScript, _ bool, args []string) {
	s.exits(ts, false, append([]string{"0", "quoin"}, args...))
}

// exits is: exits CODE [NAME=VALUE]... quoin ARGS... [<FILE]
func (s *script) exits(ts *testscript.TestScript, _ bool, args []string) {
	want, environ, stdin := args[0], s.environ, ""
	for args = args[1:]; args[0] != "quoin"; args = args[1:] {
		environ = append(environ[:len(environ):len(environ)], args[0])
	}
	if file, ok := strings.CutPrefix(args[len(args)-1], "<"); ok {
		args, stdin = args[:len(args)-1], ts.ReadFile(file)
	}
	code := newApp(strings.NewReader(stdin), ts.Stdout(), ts.Stderr(), environ).run(s.t.Context(), args[1:])
	if strconv.Itoa(code) != want {
		ts.Fatalf("exit code %d, want %s", code, want)
	}
}

// untimed compares the last output with a file, but for the times at which changes were made.
func untimed(ts *testscript.TestScript, _ bool, args []string) {
	got := regexp.MustCompile(`( at |\t)20\d\d-\S+Z`).ReplaceAllString(ts.ReadFile("stdout"), "")
	if want := ts.ReadFile(args[0]); got != want {
		ts.Fatalf("got:\n%s\nwant:\n%s", got, want)
	}
}

// given does what the commands cannot.
func (s *script) given(ts *testscript.TestScript, _ bool, args []string) {
	ctx := s.t.Context()
	check := func(_ any, err error) { ts.Check(err) }
	switch args[0] {
	case "compaction":
		revision, _ := strconv.ParseInt(args[1], 10, 64)
		check(s.client.Compact(ctx, revision))
	case "hostile-key":
		check(s.client.Put(ctx, "/evil\x1b[2J/\n\u202e", "\x1b]0;title\a\u009b\xff"))
	case "many-keys":
		for batch := range 11 {
			var puts []clientv3.Op
			for i := range 100 {
				puts = append(puts, clientv3.OpPut(fmt.Sprintf("/many/%04d", 100*batch+i), "v"))
			}
			check(s.client.Txn(ctx).Then(puts...).Commit())
		}
	case "auth":
		check(s.client.RoleAdd(ctx, "reader"))
		check(s.client.RoleGrantPermission(ctx, "reader", "/app/", "/app0", clientv3.PermissionType(clientv3.PermRead)))
		for _, name := range []string{"root", "reader"} {
			check(s.client.UserAdd(ctx, name, "p:w"))
			check(s.client.UserGrantRole(ctx, name, name))
		}
		check(s.client.AuthEnable(ctx))
	case "no-lease":
		list, err := s.client.Leases(ctx)
		if check(list, err); len(list.Leases) > 0 {
			ts.Fatalf("there are leases: %v", list.Leases)
		}
	case "added-member":
		check(s.client.MemberAddAsLearner(ctx, []string{"unix://" + ts.MkAbs("nobody")}))
	default:
		ts.Fatalf("unknown setting %q", args[0])
	}
}

func TestEveryCommandHasExamplesAndADoc(t *testing.T) {
	doc, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if cmd.Example == "" {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	for _, cmd := range newRootCommand(newApp(nil, nil, nil, nil)).Commands() {
		if visit(cmd); !strings.Contains(string(doc), "`quoin "+cmd.Name()) {
			t.Errorf("docs/cli.md does not list quoin %s", cmd.Name())
		}
	}
}

func TestDevRunsUntilInterrupted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	announced, stdout := io.Pipe()
	exited := make(chan int, 1)
	go func() {
		defer stdout.Close()
		exited <- newApp(nil, stdout, t.Output(), nil).run(ctx, strings.Fields("dev --members 3 --port 0 --json"))
	}()
	var dev struct {
		Endpoints []string
		DataDir   string `json:"data_dir"`
	}
	line, _ := bufio.NewReader(announced).ReadBytes('\n')
	if err := json.Unmarshal(line, &dev); err != nil || len(dev.Endpoints) != 3 {
		t.Fatalf("announced %q: %v", line, err)
	}
	var out strings.Builder
	for i, command := range []string{"put a 1", "get a"} {
		args := strings.Fields(command + " --dial-timeout 1m --command-timeout 1m --endpoints " + dev.Endpoints[i])
		newApp(nil, &out, &out, nil).run(ctx, args)
	}
	interrupt()
	code := <-exited
	if _, err := os.Stat(dev.DataDir); code != exitOK || err == nil || out.String() != "OK, revision 2\n1\n" {
		t.Errorf("exit code %d, data directory: %v, output %q", code, err, &out)
	}
}
