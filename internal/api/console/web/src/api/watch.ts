import {type Range, wireRange} from '../lib/bytes';
import {big} from '../lib/format';
import {sleep} from '../lib/time';
import {stream} from './client';
import {Failure, fromStatus, silent} from './failure';
import type {Streams, WatchEvent} from './routes';

const progressPause = 1000;
const mostUnanswered = 5;

export class Compacted extends Failure {
  /** The store has the changes from this revision on. */
  constructor(readonly revision: bigint) {
    super('compacted', 'The watch fell behind a compaction.');
  }
}

/** A Cursor is a range, and the revision up to which its changes have been seen. */
export interface Cursor {
  range: Range;
  seen: bigint;
}

/**
 * watch yields the events after its cursors, and moves those along. An empty list, about once a second, says that it has
 * caught up. It ends only by throwing, and can then be called again with the same cursors.
 */
export async function* watch(cursors: Cursor[], signal: AbortSignal): AsyncGenerator<WatchEvent[]> {
  let caughtUp = false;
  let unanswered = 0;
  async function* requests(): AsyncGenerator<Streams['watch'][0]> {
    // A watch that starts in the future gets no progress notifications, so it starts at what it has seen.
    for (const [i, {range, seen}] of cursors.entries()) {
      yield {create_request: {...wireRange(range), start_revision: String(seen || 1n), watch_id: String(i + 1)}};
    }
    for (; !signal.aborted; await sleep(progressPause, signal)) {
      // Reading a long past is silent too.
      if (caughtUp && ++unanswered > mostUnanswered) throw silent();
      yield {progress_request: {}};
    }
  }

  for await (const reply of stream('watch', requests(), {signal})) {
    unanswered = 0;
    if (reply.compact_revision) throw new Compacted(big(reply.compact_revision));
    if (reply.canceled) throw fromStatus({message: reply.cancel_reason ?? 'the watch was canceled'});
    if (reply.created) continue;
    const cursor = cursors[Number(reply.watch_id) - 1];
    if (cursor) {
      const events = (reply.events ?? []).filter(({kv}) => big(kv.mod_revision) > cursor.seen);
      if (events.length === 0) continue;
      cursor.seen = big(events.at(-1)?.kv.mod_revision);
      yield events;
    } else {
      for (const each of cursors) if (each.seen < big(reply.header.revision)) each.seen = big(reply.header.revision);
      caughtUp = true;
      yield [];
    }
  }
  throw new Failure('unavailable', 'The member has ended the watch.');
}
