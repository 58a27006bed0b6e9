// Package raftlog keeps Raft's entries and HardState in append-only segment files. It is the member's only
// write-ahead log. docs/log-format.md gives the bytes.
//
// It promises:
//
//  1. One Append is one checksummed record, so a crash keeps all of it or none. Entries, a new term or vote, and a new
//     state generation are durable when Append returns, at the cost of one fdatasync. A newer commit index alone is
//     written and not synced.
//  2. Open tells a torn tail from damage. Each record says how much of its segment was durable when it was written, and
//     each sync leaves a marker in the log and a proof beside it. Bad bytes that any of these shows to have been
//     durable are damage. The log then keeps its term and vote, knows what it has lost, and deletes no file until it
//     has that again.
//  3. Open changes no file. Resume does, and must come before the first write.
//  4. After one failed write or sync, every later write fails. A sync is never retried: the kernel may have dropped the
//     pages and would report success.
//  5. Reads never wait for a write or a sync, and what comes from disk is checked again.
//
// It expects that Compact is given only indexes whose effects are durable elsewhere. All methods are safe for
// concurrent use.
package raftlog
