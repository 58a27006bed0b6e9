// Package timelinepb is the messages of quoin changes, undo and the other commands that read the past.
package timelinepb

//go:generate go run ../../../tools/protogen timeline.proto
