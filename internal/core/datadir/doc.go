// Package datadir owns a member's data directory, and with it every ordering of writes between the Raft log and the
// state. docs/log-format.md describes the files.
//
// It promises:
//
//  1. Create, a snapshot's installation and Repair each have one commit point. A crash before it leaves what was there,
//     and a crash after it leaves the new whole. Open deletes what either leaves over.
//  2. The log is compacted only below the index that the state has flushed, so the two together always hold every entry.
//     If damage has taken some, Loss says which, and Open refuses a member that has nobody to fetch them from.
//  3. Open checks the format, the lock, the whole log and the state's position and level before it changes any file.
//  4. A first start, a restart and a snapshot load the state through one function.
//
// It expects:
//
//  1. One Append at a time, and one Apply or Maintain at a time. The two kinds may overlap, as may all other calls.
//  2. Apply is idle while an Append carries a snapshot.
//  3. Raft has been told of each Apply before Maintain is called.
//  4. After an error from Append, Apply or Maintain, other than an unreadable entry, the member stops.
package datadir
