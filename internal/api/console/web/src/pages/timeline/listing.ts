// The newest changes of a range. The server lists oldest first, so this asks for ever longer windows that lead back.

import {read, stream} from '../../api/client';
import type {Stamp} from '../../api/routes';
import {type Range, wireRange} from '../../lib/bytes';
import {big, number} from '../../lib/format';
import type {Moment} from '../../lib/typed';
import {type Change, locate, type Point, sameOrigin} from './api';

const pageRevisions = 50;
const keptChanges = 200;
const firstWindow = 64n;
const growth = 8n;

export interface Query {
  range: Range;
  /** Empty for the present. */
  until: Moment;
  user: string;
  onlyDeletions: boolean;
}

/** An Entry is what one revision did. */
export interface Entry {
  revision: bigint;
  stamp: Stamp;
  /** Only the first are kept. */
  changes: Change[];
  counts: Record<Kind, number>;
}

export type Kind = 'create' | 'update' | 'delete';
export const kindOf = ({version}: Change): Kind => (version === undefined ? 'delete' : version === '1' ? 'create' : 'update');

interface Found {
  /** Newest first. */
  entries: Entry[];
  /** Why some changes are not there. */
  missing: string[];
  /** The revisions up to this one are left for the next page. */
  after: bigint;
  /** How many changes the filter by user could not judge, in the revisions after searched. */
  unknownUser: number;
  searched: bigint;
}

export interface Listing extends Found {
  point: Point;
  /** The next page would come from the backups. */
  atCompaction: boolean;
}

const max = (a: bigint, b: bigint) => (a > b ? a : b);

/** join puts an older part after a newer one, and cuts what is more than a page. */
function join(newer: Found, older: Found): Found {
  const entries = [...newer.entries, ...older.entries];
  return {
    entries: entries.slice(0, pageRevisions),
    missing: [...newer.missing, ...older.missing],
    after: entries[pageRevisions]?.revision ?? older.after,
    unknownUser: newer.unknownUser + older.unknownUser,
    searched: older.searched,
  };
}

async function scan(query: Query, after: bigint, until: bigint, signal: AbortSignal): Promise<Found> {
  const found: Found = {entries: [], missing: [], after, unknownUser: 0, searched: after};
  const request = {
    ...wireRange(query.range),
    since: {revision: `${after}`},
    until: {revision: `${until}`},
    user: query.user,
    only_deletions: query.onlyDeletions,
  };
  for await (const {changes = [], missing, unknown_user} of stream('quoin/timeline/changes', [request], {signal})) {
    for (const change of changes) {
      let [entry] = found.entries;
      if (entry?.changes[0]?.revision !== change.revision) {
        entry = {
          revision: big(change.revision),
          stamp: change.stamp ?? {},
          changes: [],
          counts: {create: 0, update: 0, delete: 0},
        };
        if (found.entries.unshift(entry) > pageRevisions) found.after = found.entries.pop()?.revision ?? after;
      }
      entry.counts[kindOf(change)]++;
      if (entry.changes.length < keptChanges) entry.changes.push(change);
    }
    if (missing) found.missing.push(missing);
    found.unknownUser += number(unknown_user);
  }
  return found;
}

async function scanBack(query: Query, floor: bigint, until: bigint, signal: AbortSignal): Promise<Found> {
  let found: Found = {entries: [], missing: [], after: until, unknownUser: 0, searched: until};
  for (let span = firstWindow; found.after > floor && found.entries.length < pageRevisions; span *= growth) {
    const after = max(floor, found.after - span);
    const older = await scan(query, after, found.after, signal);
    // A gap that reaches further back is told once, by the longer window.
    if (older.missing.length === 0 || older.entries.length > 0 || after === floor) found = join(found, older);
  }
  return found;
}

/** list returns a page. Given the last one of the same query, it asks only for what is new. */
export async function list(query: Query, last: Listing | undefined, signal: AbortSignal): Promise<Listing> {
  const present = Object.keys(query.until).length === 0;
  const point = await (present ? read('quoin/timeline/locate', {}, {signal}) : locate(query.until, signal));
  const until = big(point.revision);
  // The store still has the changes of the revision that it was compacted at.
  const compacted = max(1n, big(point.compacted) - 1n);
  const same = last && sameOrigin(last.point, point);
  const known = same && big(last.point.revision) <= until ? last : undefined;
  const floor = known ? big(known.point.revision) : until > compacted ? compacted : 1n;
  let found = await scanBack(query, floor, until, signal);
  if (known && found.after === floor) found = join(found, known);
  return {...found, point, atCompaction: found.after > 1n && found.after <= compacted};
}
