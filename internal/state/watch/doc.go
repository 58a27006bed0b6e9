// Package watch turns the change log into the replies of watch streams.
//
// A watch is a cursor that only moves forward, and holds no events. Whether it is live, far behind, or on a member
// that has just taken a snapshot, it is served by the same pass over the change log of a state.View. For each watch:
//
//   - events come in order, with no gap, no repeat and nothing below its start; a revision is split only into fragments;
//   - nothing is delivered from a view in which its caller may not read its range;
//   - a progress notification lies at or above its start, and every event up to it has been handed out;
//   - if the events that it needs are gone, it is canceled as compacted.
//
// The Hub reads each change once, and tells the Streams that it concerns. Other streams cost nothing, and skip what the
// hub has found to be of no interest to them. That is also why an idle watch outlives a compaction.
//
// The package starts no goroutine and reads no clock. The caller must:
//
//  1. call Hub.Advance with a fresh view after each apply or snapshot, unless the hub is Idle, until it reports no more;
//  2. use each Stream from one goroutine at a time, and never with an older view than the last;
//  3. call Stream.Next with a fresh view when the stream is woken, and after each other call on it, until Batch.More
//     is false;
//  4. send the responses in the order in which it got them, and read each Large to its end, or Abandon it, before any
//     other call on the stream.
package watch
