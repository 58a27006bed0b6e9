// Package command is the schema of the Raft log, and the levels that guard it.
package command

//go:generate go run ../tools/protogen command.proto
