// Package quoinpb holds the services that Quoin adds to etcd's.
package quoinpb

//go:generate go run ../../tools/protogen backup.proto
//go:generate go run ../../tools/protogen debug.proto
//go:generate go run ../../tools/protogen keyring.proto
//go:generate go run ../../tools/protogen quota.proto
//go:generate go run ../../tools/protogen session.proto
//go:generate go run ../../tools/protogen upgrade.proto
