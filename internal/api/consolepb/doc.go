// Package consolepb is the service that only the console calls.
package consolepb

//go:generate go run ../../tools/protogen console.proto
