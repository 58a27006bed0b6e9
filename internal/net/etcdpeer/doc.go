// Package etcdpeer speaks what etcd's members say to each other, for a cluster at level 0. Between Quoin's members, Raft
// goes by package peer all the same.
//
// In etcd's protocol each member dials two streams to each other member, and only reads from them. One that has no stream
// to write to posts its messages. Snapshots, and the questions of calls.go, are plain requests.
//
// It promises:
//
//  1. Sending never blocks. What cannot be queued or delivered is dropped.
//  2. No entry that is not in etcd's format is sent, and no header that etcd would panic on.
//  3. Only a member that has been removed gets a 403 or a 410, on which etcd exits.
//  4. A 404 for a lease or a member says that it does not exist, and never that a route does not.
//
// As in etcd, nothing but peer TLS proves who a member is.
package etcdpeer
