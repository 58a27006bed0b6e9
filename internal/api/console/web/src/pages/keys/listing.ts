// A folder is read a page at a time, and the keys below its subfolders are skipped, so the cost follows what is shown
// and not what is stored.

import {read} from '../../api/client';
import type {Rights} from '../../api/rights';
import {type Bytes, fromWire, prefixEnd, prefixRange, wireRange} from '../../lib/bytes';
import {number} from '../../lib/format';

const pageEntries = 100;

export interface Entry {
  key: Bytes;
  folder: boolean;
}

export interface Listing {
  entries: Entry[];
  /** Where the next page begins, if there is one. */
  next?: Bytes;
}

export async function readPage(rights: Rights, prefix: Bytes, first: Bytes, signal: AbortSignal): Promise<Listing> {
  const entries: Entry[] = [];
  let from = first;
  for (const [start, end] of rights.readable([from, prefixEnd(prefix)])) {
    if (from < start) from = start;
    for (let more = true; more && from < end; ) {
      const reply = await read('kv/range', {...wireRange([from, end]), limit: pageEntries + 1, keys_only: true}, {signal});
      for (const key of (reply.kvs ?? []).map(kv => fromWire(kv.key))) {
        if (key < from) continue;
        if (entries.length === pageEntries) return {entries, next: from};
        const slash = key.indexOf('/', prefix.length);
        const entry = {key: slash < 0 ? key : key.slice(0, slash + 1), folder: slash >= 0};
        entries.push(entry);
        from = entry.folder ? prefixEnd(entry.key) : `${key}\0`;
      }
      more = reply.more ?? false;
    }
  }
  return {entries};
}

/** countKeys counts the keys of each folder, in one request. */
export async function countKeys(rights: Rights, entries: Entry[], signal: AbortSignal): Promise<Map<Bytes, number>> {
  const parts = entries.flatMap(({key, folder}) =>
    folder ? rights.readable(prefixRange(key)).map(range => ({key, range})) : [],
  );
  const totals = new Map<Bytes, number>();
  if (parts.length === 0) return totals;
  const success = parts.map(({range}) => ({request_range: {...wireRange(range), count_only: true}}));
  const {responses = []} = await read('kv/txn', {success}, {signal});
  for (const [i, {key}] of parts.entries()) totals.set(key, (totals.get(key) ?? 0) + number(responses[i]?.response_range?.count));
  return totals;
}
