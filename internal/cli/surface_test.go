package cli

import (
	"cmp"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/cli/bench"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/transfer/keyset"
	"github.com/quoinkv/quoin/quointest"
)

var update = flag.Bool("update", false, "add what is new to "+surfaceFile)

const surfaceFile = "testdata/surface.txt"

// results has what each command prints with --json.
var results = map[string][]any{
	"serve": nil, "dev": {devResult{}}, "config check": {configResult{}}, "version": {versionResult{}},
	"get": {keyRecord{}, countResult{}}, "put": {putResult{}}, "del": {delResult{}}, "watch": {eventRecord{}}, "history": {eventRecord{}},
	"changes": {changeRecord{}}, "diff": {diffRecord{}}, "export": {exportResult{}, keyset.Line{}},
	"undo": {editRecord{}, editResult{}}, "import": {editRecord{}, editResult{}}, "copy": {editRecord{}, editResult{}},
	"status": {statusResult{}}, "doctor": {doctorResult{}}, "top": {topResult{}}, "leave": {leaveResult{}}, "bench": {bench.Result{}},
	"upgrade status": {upgradeResult{}}, "upgrade finalize": {finalizeResult{}}, "keyring generate": {generateResult{}},
	"keyring list": {keyringResult{}}, "keyring rotate": {keyringResult{}}, "keyring remove": {keyringResult{}},
	"backup save": {saveResult{}}, "backup list": {backupListing{}}, "backup verify": {verifyResult{}}, "backup inspect": {inspectResult{}},
	"backup delete": {deleteResult{}}, "restore": {restoreResult{}}, "check": {checkResult{}}, "repair": {repairResult{}},
	"init": {initResult{}}, "cert issue member": {certChange{}}, "cert issue client": {certChange{}}, "cert issue authority": {certChange{}},
	"cert renew": {certChange{}}, "cert prune": {certChange{}}, "cert list": {certListing{}}, "tidy": {tidyResult{}},
	"quota set": {quotaChangeResult{}}, "quota remove": {quotaChangeResult{}}, "quota list": {quotaListResult{}},
	"migrate check":   {migrateCheckResult{}},
	"migrate prepare": {migratePrepareResult{}},
	"migrate status":  {migrateStatusResult{}},
	"migrate back":    {migrateBackResult{}},

	"user add": {userChangeResult{}}, "user delete": {userChangeResult{}}, "user passwd": {userChangeResult{}},
	"user grant-role": {userChangeResult{}}, "user revoke-role": {userChangeResult{}}, "user list": {userListing{}}, "user get": {userResult{}},
	"role add": {roleChangeResult{}}, "role delete": {roleChangeResult{}}, "role list": {roleListing{}}, "role get": {roleResult{}},
	"role grant-permission": {roleChangeResult{}}, "role revoke-permission": {roleChangeResult{}},
	"auth enable": {authChangeResult{}}, "auth disable": {authChangeResult{}}, "auth status": {authStatusResult{}},
	"member list": {memberListing{}}, "member add": {memberAddResult{}}, "member remove": {memberChangeResult{}}, "member update": {memberChangeResult{}},
	"member promote": {memberChangeResult{}}, "member move-leader": {memberChangeResult{}}, "move-leader": {memberChangeResult{}},
	"lease grant": {leaseGrantResult{}}, "lease revoke": {leaseRevokeResult{}}, "lease list": {leaseListing{}}, "lease get": {leaseResult{}},
	"lease keep-alive": {leaseResult{}}, "alarm list": {alarmListing{}}, "alarm disarm": {disarmResult{}}, "compact": {compactResult{}},
	"debug bundle":    {bundleResult{}},
	"debug log-level": {logLevelResult{}},
}

// A surface is what users build on: items, by the thing that they belong to.
type surface map[string][]string

func (s surface) add(owner, format string, args ...any) {
	if item := fmt.Sprintf(format, args...); !slices.Contains(s[owner], item) {
		s[owner] = append(s[owner], item)
	}
}

func (s surface) without(other surface) (lines []string) {
	for _, owner := range slices.Sorted(maps.Keys(s)) {
		items := slices.DeleteFunc(slices.Clone(s[owner]), func(item string) bool { return slices.Contains(other[owner], item) })
		if slices.Sort(items); len(items) > 0 {
			lines = append(lines, owner+": "+strings.Join(items, "; "))
		}
	}
	return lines
}

// TestSurfaceOnlyGrows holds releases to their promise. -update records additions, and never a removal.
func TestSurfaceOnlyGrows(t *testing.T) {
	now := surface{}
	now.addPackage(t, "../..")
	now.addPackage(t, "../../quointest")
	now.addAliased(reflect.TypeFor[quoin.Config]())
	now.addCommands(t)
	now.addServices()
	now.addRoutes(t)

	text, err := os.ReadFile(surfaceFile)
	if err != nil {
		t.Fatal(err)
	}
	promised := surface{}
	for line := range strings.Lines(string(text)) {
		owner, items, _ := strings.Cut(strings.TrimSpace(line), ": ")
		promised[owner] = strings.Split(items, "; ")
	}
	if gone := promised.without(now); len(gone) > 0 {
		t.Fatalf("users rely on these, which are gone or changed:\n%s", strings.Join(gone, "\n"))
	}
	if *update {
		if err := os.WriteFile(surfaceFile, []byte(strings.Join(now.without(nil), "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if added := now.without(promised); len(added) > 0 {
		t.Errorf("these are new; to keep them for good, run go test ./internal/cli -run Surface -update\n%s", strings.Join(added, "\n"))
	}
}

func (s surface) addPackage(t *testing.T, dir string) {
	paths, _ := filepath.Glob(filepath.Join(dir, "*.go"))
	for _, path := range slices.DeleteFunc(paths, func(p string) bool { return strings.HasSuffix(p, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		ast.FileExports(file)
		owner := "go " + file.Name.Name
		ast.Inspect(file, func(node ast.Node) bool {
			switch d := node.(type) {
			case *ast.FuncDecl:
				if d.Recv == nil {
					s.add(owner, "%s%s", d.Name, signature(d.Type))
				} else if of := strings.TrimPrefix(types.ExprString(d.Recv.List[0].Type), "*"); token.IsExported(of) {
					s.add(owner+"."+of, "%s%s", d.Name, signature(d.Type))
				}
			case *ast.ValueSpec:
				for _, name := range d.Names {
					s.add(owner, "%s", name)
				}
			case *ast.TypeSpec:
				s.add(owner, "type %s %s", d.Name, types.ExprString(d.Type))
			default:
				return true
			}
			return false
		})
	}
}

// signature leaves out the parameters' names, which may change.
func signature(f *ast.FuncType) string {
	list := func(fields *ast.FieldList) string {
		var all []string
		for _, field := range cmp.Or(fields, new(ast.FieldList)).List {
			all = append(all, slices.Repeat([]string{types.ExprString(field.Type)}, max(1, len(field.Names)))...)
		}
		return strings.Join(all, ", ")
	}
	return strings.TrimSpace("(" + list(f.Params) + ") " + list(f.Results))
}

// addAliased adds the fields and methods that an alias makes public.
func (s surface) addAliased(aliased reflect.Type) {
	owner := "go quoin." + aliased.Name()
	for field := range aliased.Fields() {
		if field.IsExported() {
			s.add(owner, "%s %s", field.Name, field.Type)
		}
		if field.IsExported() && field.Type.PkgPath() == aliased.PkgPath() {
			s.addAliased(field.Type)
		}
	}
	for method := range reflect.PointerTo(aliased).Methods() {
		s.add(owner, "%s %s", method.Name, method.Type)
	}
}

func (s surface) addCommands(t *testing.T) {
	for _, f := range config.Flags() {
		s.add("flags of the server", "--%s", f.Name)
	}
	app := newApp(nil, nil, nil, nil)
	connection := app.connectionFlags(new(cobra.Command)).flags
	connection.VisitAll(func(f *pflag.Flag) { s.addFlag("flags of a connection", f) })

	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
		if cmd.HasSubCommands() {
			return
		}
		name := strings.TrimPrefix(cmd.CommandPath(), "quoin ")
		s.add("commands", "%s", name)
		cmd.Flags().AddFlagSet(cmd.InheritedFlags())
		connects := cmd.Flags().Lookup("endpoints") != nil
		if connects {
			s.add("commands that connect", "%s", name)
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if !connects || connection.Lookup(f.Name) == nil {
				s.addFlag("flags of "+name, f)
			}
		})
		printed, listed := results[name]
		if !listed {
			t.Errorf("the table of results lacks %s", name)
		}
		for _, result := range printed {
			s.addJSON("json of "+name, "", reflect.TypeOf(result))
		}
	}
	visit(newRootCommand(app))
}

func (s surface) addFlag(owner string, f *pflag.Flag) {
	if s.add(owner, "--%s", f.Name); f.Shorthand != "" {
		s.add(owner, "-%s", f.Shorthand)
	}
}

// addJSON adds the keys at and below a path, each with its kind.
func (s surface) addJSON(owner, path string, of reflect.Type) {
	switch kind := of.Kind(); {
	case of == reflect.TypeFor[time.Time]():
		s.add(owner, "%s time", path)
	case kind == reflect.Pointer:
		s.addJSON(owner, path, of.Elem())
	case kind == reflect.String || of == reflect.TypeFor[[]byte]():
		s.add(owner, "%s string", path)
	case kind == reflect.Slice:
		s.addJSON(owner, path+"[]", of.Elem())
	case kind == reflect.Struct:
		for field := range of.Fields() {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key == "" && field.Anonymous {
				s.addJSON(owner, path, field.Type)
			} else if field.IsExported() && key != "-" {
				s.addJSON(owner, path+"."+cmp.Or(key, field.Name), field.Type)
			}
		}
	case of.ConvertibleTo(reflect.TypeFor[float64]()):
		s.add(owner, "%s number", path)
	default:
		s.add(owner, "%s %s", path, kind)
	}
}

// addServices adds Quoin's own RPCs. etcd's are fixed by its module, and the console's come with its pages.
func (s surface) addServices() {
	for file := range protoregistry.GlobalFiles.RangeFiles {
		for i := 0; file.Package().Parent() == "quoin" && file.Package() != "quoin.console" && i < file.Services().Len(); i++ {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				m := service.Methods().Get(j)
				stream := map[bool]string{true: "stream "}
				s.add("rpc "+string(service.FullName()), "%s(%s%s) %s%s", m.Name(),
					stream[m.IsStreamingClient()], s.addMessage(m.Input()), stream[m.IsStreamingServer()], s.addMessage(m.Output()))
			}
		}
	}
}

func (s surface) addMessage(m protoreflect.MessageDescriptor) protoreflect.Name {
	for i := range m.Fields().Len() {
		field := m.Fields().Get(i)
		kind := field.Kind().String()
		if field.Message() != nil {
			kind = string(s.addMessage(field.Message()))
		}
		for j := 0; field.Enum() != nil && j < field.Enum().Values().Len(); j++ {
			value := field.Enum().Values().Get(j)
			s.add("enum "+string(field.Enum().FullName()), "%s %d", value.Name(), value.Number())
		}
		if field.IsList() {
			kind = "[]" + kind
		}
		s.add("message "+string(m.FullName()), "%s %d %s", field.Name(), field.Number(), kind)
	}
	return m.Name()
}

// addRoutes adds the paths that a member answers, of those that etcd's .proto files do not give.
func (s surface) addRoutes(t *testing.T) {
	endpoint := quointest.New(t).Endpoints()[0]
	for _, route := range []string{
		"GET /health", "GET /livez", "GET /readyz", "GET /metrics", "GET /version", "GET /ui/", "POST /v3/quoin/status", "POST /v3/quoin/top",
		"POST /v3/quoin/quota/list", "POST /v3/quoin/quota/set", "POST /v3/quoin/quota/remove",
	} {
		method, path, _ := strings.Cut(route, " ")
		body := map[string]string{"/v3/quoin/top": `{"interval_ms":1}`, "/v3/quoin/quota/set": `{"prefix":"YQ==","limit_keys":0}`, "/v3/quoin/quota/remove": `{"prefix":"YQ=="}`}[path]
		request, _ := http.NewRequestWithContext(t.Context(), method, endpoint+path, strings.NewReader(body))
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		if response.Body.Close(); response.StatusCode == http.StatusOK {
			s.add("routes", "%s", route)
		}
	}
}

func TestTheDocNamesEveryJSONKey(t *testing.T) {
	doc, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(doc), "\n## JSON\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for name, printed := range results {
		keys := surface{}
		for _, result := range printed {
			keys.addJSON(name, "", reflect.TypeOf(result))
		}
		for _, item := range keys[name] {
			path, _, _ := strings.Cut(item, " ")
			for key := range strings.SplitSeq(strings.ReplaceAll(path[1:], "[]", ""), ".") {
				if !strings.Contains(section, "`"+key+"`") {
					t.Errorf("docs/cli.md lacks %s, of quoin %s", key, name)
				}
			}
		}
	}
}
