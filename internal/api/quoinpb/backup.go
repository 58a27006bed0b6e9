package quoinpb

//go:generate go run ../../tools/protogen backup.proto
