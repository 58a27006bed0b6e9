package quoinpb

//go:generate go run ../../tools/protogen upgrade.proto
