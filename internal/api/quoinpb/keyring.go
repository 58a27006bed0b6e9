package quoinpb

//go:generate go run ../../tools/protogen keyring.proto
