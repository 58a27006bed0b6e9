// Package inspectpb is the messages of quoin status, doctor and top, and of the console.
package inspectpb

//go:generate go run ../../tools/protogen inspect.proto
