package quoin_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/quoinkv/quoin"

// layers lists the top folders, with "." for the root. Imports point down this list. Tests may reach up.
var layers = []string{
	"sim", "tools", "cmd", "cli", "quointest", ".",
	"api", "inspect", "boot", "transfer", "member", "net", "core", "state", "disk",
	"logging", "config", "version",
}

// In these folders a seed decides everything, which is what lets the simulator run them.
var deterministic = []string{"internal/core/", "internal/state/", "internal/disk/raftlog/"}

func importProblem(file, imported string) string {
	own, isOwn := strings.CutPrefix(imported, module)
	switch {
	case strings.HasPrefix(imported, "go.etcd.io/etcd/server"):
		return "the product never imports etcd's server"
	case strings.HasSuffix(file, "_test.go"):
	case isOwn && layerOf(strings.TrimPrefix(own, "/")) < layerOf(filepath.ToSlash(filepath.Dir(file))):
		return "imports point down the layers"
	case isDeterministic(file) && (strings.Contains(imported, "/rand") || imported == "net" || strings.Contains(imported, "grpc")):
		return "random numbers and the network come from above"
	}
	return ""
}

func layerOf(dir string) int {
	top, _, _ := strings.Cut(strings.TrimPrefix(dir, "internal/"), "/")
	return slices.Index(layers, filepath.Clean(top))
}

func isDeterministic(file string) bool {
	return !strings.HasSuffix(file, "_test.go") && slices.ContainsFunc(deterministic, func(dir string) bool { return strings.HasPrefix(file, dir) })
}

func TestTheLayersHold(t *testing.T) {
	files := token.NewFileSet()
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if path = filepath.ToSlash(path); path == "e2e" {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		if layerOf(filepath.ToSlash(filepath.Dir(path))) < 0 {
			t.Errorf("%s is in none of the layers", path)
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			if problem := importProblem(path, strings.Trim(spec.Path.Value, `"`)); problem != "" {
				t.Errorf("%s imports %s, but %s", path, spec.Path.Value, problem)
			}
		}
		for node := range ast.Preorder(file) {
			if isDeterministic(path) && usesClockOrGoroutine(node) {
				t.Errorf("%s: the time and the goroutines come from above", files.Position(node.Pos()))
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func usesClockOrGoroutine(node ast.Node) bool {
	if selector, ok := node.(*ast.SelectorExpr); ok {
		pkg, ok := selector.X.(*ast.Ident)
		return slices.Contains([]string{"Go", "WithTimeout", "WithDeadline"}, selector.Sel.Name) || ok && pkg.Name == "time" &&
			slices.Contains([]string{"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "NewTimer", "NewTicker", "Tick"}, selector.Sel.Name)
	}
	_, starts := node.(*ast.GoStmt)
	return starts
}
