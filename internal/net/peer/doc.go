// Package peer carries what members say to each other: Raft messages, control messages, snapshots and calls.
//
// Every connection starts as an HTTP request to a peer URL, in which both ends say who they are and may refuse
// each other, and is then upgraded to checksummed frames. Each member dials one stream to each other member and
// sends only on that. A stream has a second connection for what replica.Bulk picks out, and a snapshot or a call has
// one of its own. So nothing large is ever ahead of a heartbeat, in a queue or in a socket.
//
// The transport promises that:
//
//  1. Sending never blocks. What cannot be queued or delivered is dropped, and counted.
//  2. Messages arrive at most once. One member's bulk messages keep their order, and so do its others.
//  3. Nothing is delivered from, or sent to, a member of another cluster or one that Admit refuses.
//  4. A connection that stays silent for the timeout is closed, and a stream is dialled again.
//  5. A body that is incomplete ends in an error, never in io.EOF.
//  6. A dialler is served only once it has proved that it is the member that it names: see Prover.
//
// Through a proxy that passes no Upgrade, the same bytes travel in a tunnel of plain requests.
package peer
