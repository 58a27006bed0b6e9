// Package keyring is encryption at rest: the replicated data keys, and the encryption of commands and rows with them.
//
// Data keys travel through the log and lie in the store wrapped by a key-encryption key, which each member reads from
// a [KeyFile]. The newest data key is the active one. Its life goes like this:
//
//  1. Each member declares which key-encryption keys it holds. Once all hold the same, the first key is added.
//  2. From then on a proposer encrypts each command that holds a value or a credential, and apply encrypts what it stores.
//  3. A [Pass] re-encrypts what was stored before, in steps that go through the log. So all members know alike how far
//     it has come, and a snapshot carries that along.
//  4. Old copies still lie in the log and in the store's files. So the end of a pass begins a round of purging, in
//     which each member removes its own, and says so. After that the older keys are out of use, and can be removed.
//
// A restored cluster has its first key from the start: see [Found].
//
// Encryption is deterministic, so members that agree hold equal rows. A State never changes, so any goroutine may use it.
// A change returns the next State and writes the same change through a pebblestore.Writer. A refusal writes nothing, and
// returns the State that it was given.
package keyring

//go:generate go run ../../tools/protogen record.proto
