// See timeline.proto and console.proto.

import {slowRead} from '../../api/client';
import type {KeyValue, Stamp} from '../../api/routes';
import type {Wire} from '../../lib/bytes';
import type {Int64} from '../../lib/format';
import type {Moment} from '../../lib/typed';

/** A revision's number means the same only where both of these are the same. */
export interface Origin {
  cluster_id?: Int64;
  history?: Int64;
}

export const sameOrigin = (a: Origin, b: Origin) => a.cluster_id === b.cluster_id && a.history === b.history;

export interface Point extends Origin {
  revision: Int64;
  written_ms?: Int64;
  current_revision: Int64;
  compacted?: Int64;
}

export interface Change {
  key: Wire;
  revision: Int64;
  version?: Int64;
  stamp?: Stamp;
}

export type Counts = Partial<
  Record<'created' | 'updated' | 'deleted' | 'unchanged' | 'written_later' | 'lease_ended' | 'raced', Int64>
>;

export interface ListedKey {
  action: string;
  key: Wire;
}

export interface Progress {
  planned?: Counts;
  done?: Counts;
  keys?: ListedKey[];
  revision?: Int64;
  first_revision?: Int64;
  last_revision?: Int64;
  finished?: boolean;
}

export interface UndoWindow {
  to_revision: Int64;
  until_revision: Int64;
  drop_ended_leases?: boolean;
}

export interface ImportRequest {
  prefix?: Wire;
  prune?: boolean;
  drop_ended_leases?: boolean;
  write?: boolean;
  revision?: Int64;
  data?: Wire;
  last?: boolean;
}

interface WireRange {
  key: Wire;
  range_end?: Wire;
}

declare module '../../api/routes' {
  interface Calls {
    'quoin/timeline/locate': [Moment, Point];
  }
  interface Streams {
    'quoin/timeline/changes': [
      WireRange & {since: Moment; until: Moment; user: string; only_deletions: boolean},
      {changes?: Change[]; missing?: string; unknown_user?: Int64},
    ];
    'quoin/timeline/read': [WireRange & {revision: Int64}, {kvs?: KeyValue[]}];
    'quoin/console/undo': [{window: WireRange & UndoWindow; write: boolean}, Progress];
    'quoin/console/import': [ImportRequest, Progress];
    'quoin/console/export': [{prefix: Wire; revision: Int64}, {data?: Wire; last?: boolean; keys?: Int64}];
  }
}

/** locate may have to read the backups. */
export const locate = (moment: Moment, signal?: AbortSignal) => slowRead('quoin/timeline/locate', moment, {signal});
