// Package lockpb holds the messages of etcd's Lock and Election services.
//
// etcd defines them in its server module, which Quoin never imports. The messages here are the same on the wire but
// are registered under Quoin's own names, so that a program may link both. Only the services carry etcd's names.
package lockpb

//go:generate go run ../../tools/protogen lock.proto

// The services' names on the wire.
const (
	LockService     = "v3lockpb.Lock"
	ElectionService = "v3electionpb.Election"
)
