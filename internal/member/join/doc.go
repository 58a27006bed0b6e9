// Package join decides what a server with an empty data directory becomes: a founder of a new cluster, or a new
// member of one that runs. It also answers the servers that are deciding the same.
//
// There are three ways in:
//
//   - A fixed list of founders, from --initial-cluster or SRV records (static.go).
//   - An entry that an operator has made with MemberAdd (static.go).
//   - --join: the server founds a cluster with others (founding.go), or has the leader add it (enter.go, admit.go).
//
// The caller must:
//
//  1. Serve the Service at Path from the moment that the peer port is open, with or without data, and ServeStarting at
//     peer.Path until the member runs.
//  2. If there is no data, call Form, and create the data directory from its Plan. Otherwise call HasData.
//  3. Call RemoveScratch, at every start, before the member sends its first message.
//  4. Call Serve with the running member, and run FindPeers beside it.
//
// The package promises that a server never takes the identity of a member that is known to have started, and that
// servers with the same --join and --bootstrap-expect found one cluster at most.
package join
