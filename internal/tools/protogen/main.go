// Command protogen compiles .proto files with Go tools alone, so that go generate needs no protoc.
//
// It takes files in the working directory and writes the Go code beside them. A file is registered under
// "quoin/" plus its path in the module, which keeps it apart from an embedding program's own files.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"github.com/bufbuild/protocompile"
	_ "go.etcd.io/etcd/api/v3/etcdserverpb" // registers etcd's files, which ours import
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/pluginpb"
)

const filePrefix = "quoin/"

func main() {
	if err := generate(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "protogen:", err)
		os.Exit(1)
	}
}

func generate(ctx context.Context, files []string) error {
	root, pkg, err := locate(ctx)
	if err != nil {
		return err
	}
	request := &pluginpb.CodeGeneratorRequest{Parameter: new("paths=source_relative")}
	for _, file := range files {
		request.FileToGenerate = append(request.FileToGenerate, filePrefix+path.Join(pkg, file))
	}
	compiler := protocompile.Compiler{Resolver: resolver(root), SourceInfoMode: protocompile.SourceInfoStandard}
	compiled, err := compiler.Compile(ctx, request.FileToGenerate...)
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, file := range compiled {
		addAfterImports(request, file, seen)
	}
	for _, plugin := range []string{"protoc-gen-go", "protoc-gen-go-grpc"} {
		if err := runPlugin(ctx, plugin, request); err != nil {
			return fmt.Errorf("%s: %w", plugin, err)
		}
	}
	return nil
}

// locate returns the module's root, and the working directory relative to it.
func locate(ctx context.Context) (root, pkg string, err error) {
	goMod, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return "", "", err
	}
	root = filepath.Dir(strings.TrimSpace(string(goMod)))
	wd, err := os.Getwd()
	if err != nil {
		return "", "", err
	}
	pkg, err = filepath.Rel(root, wd)
	return root, filepath.ToSlash(pkg), err
}

func resolver(root string) protocompile.Resolver {
	return protocompile.WithStandardImports(protocompile.ResolverFunc(func(name string) (protocompile.SearchResult, error) {
		if own, ok := strings.CutPrefix(name, filePrefix); ok {
			source, err := os.ReadFile(filepath.Join(root, own))
			return protocompile.SearchResult{Source: bytes.NewReader(source)}, err
		}
		file, err := protoregistry.GlobalFiles.FindFileByPath(name)
		return protocompile.SearchResult{Desc: file}, err
	}))
}

// addAfterImports adds the file once, behind those that it imports, and returns the name that it has in the request.
func addAfterImports(request *pluginpb.CodeGeneratorRequest, file protoreflect.FileDescriptor, seen map[string]bool) string {
	// etcd's files import each other by a long path, but are registered by their base names.
	if file.IsPlaceholder() {
		if registered, err := protoregistry.GlobalFiles.FindFileByPath(path.Base(file.Path())); err == nil {
			file = registered
		}
	}
	name := file.Path()
	if seen[name] {
		return name
	}
	seen[name] = true
	described := protodesc.ToFileDescriptorProto(file)
	for i := range file.Imports().Len() {
		described.Dependency[i] = addAfterImports(request, file.Imports().Get(i).FileDescriptor, seen)
	}
	request.ProtoFile = append(request.ProtoFile, described)
	return name
}

func runPlugin(ctx context.Context, plugin string, request *pluginpb.CodeGeneratorRequest) error {
	input, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "go", "tool", plugin)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return err
	}
	var response pluginpb.CodeGeneratorResponse
	if err := proto.Unmarshal(output, &response); err != nil {
		return err
	}
	if response.Error != nil {
		return errors.New(response.GetError())
	}
	for _, file := range response.File {
		if err := os.WriteFile(path.Base(file.GetName()), []byte(file.GetContent()), 0o644); err != nil {
			return err
		}
	}
	return nil
}
