// Package token turns a login into a token, and a token back into a caller. Neither writes to the Raft log.
//
// A token proves a user's name and credential ID and nothing else: what that user may do is decided later, by
// package auth, at the request's own place in the order. There are two kinds.
//
// A simple token is signed with a key in the replicated state, so every member can check it. It lasts while it is
// used. It carries its first deadline; later ones are kept in a table, which members exchange and save. Deadlines
// are times of day, so the members' clocks must agree to well within the TTL.
//
// A JWT is signed with a key from a file, and ends at its "exp".
//
// A logout is a change of the replicated state, which package auth checks with each permission. For a cluster whose
// level cannot log one, [Authority.End] passes it between the members in the table.
package token

//go:generate go run ../../../tools/protogen table.proto
