// Single keys. Every write is guarded, so that it never replaces what the user has not seen, however late it arrives.

import {type Bytes, fromWire, toWire} from '../lib/bytes';
import {type Int64, number, size} from '../lib/format';
import {read, write} from './client';
import type {KeyValue, Operation} from './routes';

export const getKey = (key: Bytes, signal: AbortSignal, revision?: Int64) =>
  read('kv/range', {key: toWire(key), revision}, {signal});

/** A Conflict has the key as someone else has left it, or null if they deleted it. */
export interface Conflict {
  theirs: KeyValue | null;
}

async function ifUnchanged(
  key: Bytes,
  base: KeyValue | null,
  operation: Operation,
  signal: AbortSignal,
): Promise<Conflict | null> {
  const {succeeded, responses} = await write(
    'kv/txn',
    {
      compare: [{key: toWire(key), target: 'MOD', mod_revision: base?.mod_revision ?? '0'}],
      success: [operation],
      failure: [{request_range: {key: toWire(key)}}],
    },
    signal,
  );
  return succeeded ? null : {theirs: responses?.[0]?.response_range?.kvs?.[0] ?? null};
}

/** putOver replaces base, or with null creates the key. A key keeps its lease. */
export async function putOver(key: Bytes, base: KeyValue | null, value: Bytes, signal: AbortSignal): Promise<Conflict | null> {
  await checkSize(value.length);
  const conflict = await ifUnchanged(
    key,
    base,
    {
      request_put: {key: toWire(key), value: toWire(value), ignore_lease: base !== null},
    },
    signal,
  );
  // An earlier try, whose outcome was unknown, may be what has changed it.
  return conflict?.theirs && fromWire(conflict.theirs.value) === value ? null : conflict;
}

export async function deleteOver(key: Bytes, base: KeyValue, signal: AbortSignal): Promise<Conflict | null> {
  const conflict = await ifUnchanged(key, base, {request_delete_range: {key: toWire(key)}}, signal);
  return conflict?.theirs ? conflict : null;
}

// Below this, a refusal is as quick as asking for the limit.
const smallBytes = 64 << 10;

/** checkSize refuses a value that no request could carry. */
export async function checkSize(bytes: number) {
  if (bytes < smallBytes) return;
  const limit = number((await read('quoin/console/limits', {})).max_request_bytes);
  if (bytes > limit)
    throw new Error(`This is ${size(bytes)}, and a request may be ${size(limit)} at most (--max-request-bytes).`);
}
