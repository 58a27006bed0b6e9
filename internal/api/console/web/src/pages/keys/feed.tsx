// The changes under a prefix, as they happen. Whatever is not listed is owned up to.

import {useRef} from 'preact/hooks';
import {read} from '../../api/client';
import {mayBeObject} from '../../api/describe';
import {denied} from '../../api/failure';
import type {Rights} from '../../api/rights';
import type {WatchEvent} from '../../api/routes';
import {Compacted, type Cursor, watch} from '../../api/watch';
import {timelineLink} from '../../app/router';
import {type Bytes, fromWire, plain, prefixRange, type Range, show, toText, toWire} from '../../lib/bytes';
import {big, count, type Int64, plural, size} from '../../lib/format';
import {useLive} from '../../lib/load';
import {Badge, Empty, KeyLink} from '../../ui/controls';
import {Notice, Shown} from '../../ui/notice';

const keptRows = 200;
const keptNotes = 5;
const previewCharacters = 200;

interface Row {
  id: number;
  revision: Int64;
  key: Bytes;
  deleted: boolean;
  preview: string;
}

/** A Journal outlives each connection, so that the next goes on where the last ended. */
class Journal {
  /** Newest first. */
  rows: Row[] = [];
  total = 0;
  missed: string[] = [];
  #cursors: Cursor[] = [];

  constructor(readonly ranges: Range[]) {}

  async *follow(signal: AbortSignal): AsyncGenerator<Journal> {
    const [first] = this.ranges;
    if (!first) throw denied();
    const now = big((await read('kv/range', {key: toWire(first[0] || '\0'), count_only: true}, {signal})).header.revision);
    if (this.#cursors.some(({seen}) => seen > now)) {
      this.#miss(
        `The cluster has gone back to revision ${count(now)}, as after a restore. The rows from before that may no longer hold.`,
      );
      this.#cursors = [];
    }
    if (this.#cursors.length === 0) this.#cursors = this.ranges.map(range => ({range, seen: now}));
    for (;;) {
      try {
        for await (const events of watch(this.#cursors, signal)) yield this.#add(events);
      } catch (error) {
        if (!(error instanceof Compacted)) throw error;
        this.#skipTo(error.revision);
      }
    }
  }

  #miss(note: string) {
    this.missed = [note, ...this.missed].slice(0, keptNotes);
  }

  #skipTo(compacted: bigint) {
    const behind = this.#cursors.filter(({seen}) => seen < compacted);
    const first = (behind.toSorted((a, b) => Number(a.seen - b.seen))[0]?.seen ?? compacted) + 1n;
    this.#miss(
      `Any changes in revisions ${count(first)} to ${count(compacted)} were missed: they were compacted before they could be read.`,
    );
    for (const cursor of behind) cursor.seen = compacted;
  }

  #add(events: WatchEvent[]): Journal {
    this.total += events.length;
    const rows = events
      .slice(-keptRows)
      .reverse()
      .map((event, i) => rowOf(event, this.total - i));
    // Each range catches up by itself.
    this.rows = [...rows, ...this.rows].sort((a, b) => Number(big(b.revision) - big(a.revision))).slice(0, keptRows);
    return this;
  }
}

function rowOf({type, kv}: WatchEvent, id: number): Row {
  const deleted = type === 'DELETE';
  const value = fromWire(kv.value);
  const text = mayBeObject(kv) ? null : toText(value);
  const start = [...(text ?? '').slice(0, 2 * previewCharacters)].slice(0, previewCharacters).join('');
  const preview = text === null ? `(${size(value.length)})` : start + (start.length < text.length ? '…' : '');
  return {id, revision: kv.mod_revision, key: fromWire(kv.key), deleted, preview: deleted ? '' : plain(preview)};
}

export function Feed({prefix, rights}: {prefix: Bytes; rights: Rights}) {
  const journal = useRef(new Journal(rights.readable(prefixRange(prefix)))).current;
  const live = useLive(signal => journal.follow(signal));
  const timeline = <a href={timelineLink({prefix})}>See the timeline.</a>;
  return (
    <>
      <h2 class="title">Watching {prefix ? <code>{show(prefix)}</code> : 'every key that you may read'}</h2>
      <Shown of={live}>
        {({rows, total, missed}) => (
          <>
            {missed.map(note => (
              <Notice key={note} kind="warn">
                {note} {timeline}
              </Notice>
            ))}
            {total > rows.length && (
              <p class="notice plain">
                These are the last {count(rows.length)} of {plural(total, 'change')}. {timeline}
              </p>
            )}
            {total + missed.length === 0 && <Empty>No change so far.</Empty>}
            <ol class="feed">
              {rows.map(({id, revision, key, deleted, preview}) => (
                <li key={id}>
                  <span class="muted">{revision}</span>
                  <Badge kind={deleted ? 'bad' : 'good'}>{deleted ? 'delete' : 'put'}</Badge>
                  <KeyLink name={key} />
                  <span class="muted preview">{preview}</span>
                </li>
              ))}
            </ol>
          </>
        )}
      </Shown>
    </>
  );
}
