// Package command is the schema of the Raft log, and the levels that guard it.
//
// Protobuf passes over what it does not know in silence, which would let an old member apply a new command as
// something else. So every field and enum value that an Entry can hold is listed with its level in schema.go, and:
//
//  1. A proposer asks [LevelOf], and proposes only if the cluster has reached that level.
//  2. [Encode] writes nothing that is not listed.
//  3. [DecodeEntry] reads nothing that is not listed, or that is above the reader's level. The member must then stop
//     applying, and must not skip the entry.
package command

//go:generate go run ../../tools/protogen command.proto
