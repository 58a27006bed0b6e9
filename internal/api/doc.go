// Package api serves etcd's gRPC API from one member. It is the only home of etcd's status codes and error texts.
//
// Every call takes the same way (dispatch.go):
//
//  1. Its request is decoded. Fields that this binary does not know are dropped, so none reaches the log.
//  2. The member's own condition may refuse it: stopping, fenced, a learner, or without a leader that was asked for.
//  3. Access decides who is calling, and applies the rules that need no key.
//  4. The service does the work. Writes, long reads and the bytes of replies each pass a gate that clients share
//     fairly (budget.go).
//  5. The reply is encoded into pooled buffers, which count against the budget until gRPC has written them.
//  6. An error of any layer below becomes etcd's, by one table (errors.go).
//
// Services return this module's own errors. They wait on the member through propose, linearize or withTimeout, which
// apply the server's deadline.
package api
