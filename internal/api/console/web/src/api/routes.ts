// The gateway's messages, as far as the pages use them. A reply leaves out whatever is zero or empty.
// A page adds the routes that only it calls with `declare module '../api/routes'`.

import type {Wire} from '../lib/bytes';
import type {Int64} from '../lib/format';
import type {Cluster} from './inspect';

export type Empty = Record<string, never>;

export interface Header {
  member_id?: Int64;
  revision: Int64;
}

export interface KeyValue {
  key: Wire;
  value?: Wire;
  create_revision?: Int64;
  mod_revision: Int64;
  version?: Int64;
  lease?: Int64;
}

export interface RangeRequest {
  key: Wire;
  range_end?: Wire;
  limit?: number;
  revision?: Int64;
  keys_only?: boolean;
  count_only?: boolean;
}

export interface RangeResponse {
  header: Header;
  kvs?: KeyValue[];
  more?: boolean;
  count?: Int64;
}

export type Operation =
  | {request_range: RangeRequest}
  | {request_put: {key: Wire; value: Wire; lease?: Int64; ignore_lease?: boolean}}
  | {request_delete_range: {key: Wire; range_end?: Wire}};

type Target = {target: 'MOD'; mod_revision: Int64} | {target: 'CREATE'; create_revision: Int64};

export interface TxnRequest {
  compare?: ({key: Wire; range_end?: Wire; result?: 'EQUAL' | 'LESS'} & Target)[];
  success?: Operation[];
  failure?: Operation[];
}

export interface TxnResponse {
  header: Header;
  succeeded?: boolean;
  responses?: {response_range?: RangeResponse; response_delete_range?: {deleted?: Int64}}[];
}

export interface Permission {
  permType?: 'READ' | 'WRITE' | 'READWRITE';
  key?: Wire;
  range_end?: Wire;
}

export interface WatchEvent {
  type?: 'PUT' | 'DELETE';
  kv: KeyValue;
}

export interface WatchResponse {
  header: Header;
  watch_id?: Int64;
  created?: boolean;
  canceled?: boolean;
  cancel_reason?: string;
  compact_revision?: Int64;
  events?: WatchEvent[];
}

export interface Stamp {
  time_ms?: Int64;
  user?: string;
  expired?: boolean;
}

export interface Description {
  yaml?: string;
  masked?: boolean;
  fields?: {path: string; from?: string; to?: string}[];
}

export interface ChartPoint {
  time_ms: Int64;
  reads_per_second?: number;
  writes_per_second?: number;
  read_ms?: number;
  write_ms?: number;
  size_bytes?: Int64;
  disk_bytes?: Int64;
  members?: number;
  had_leader?: boolean;
}

/** Calls has the request and the reply of each unary route. */
export interface Calls {
  'kv/range': [RangeRequest, RangeResponse];
  'kv/txn': [TxnRequest, TxnResponse];
  'auth/authenticate': [{name: string; password: string}, {token: string}];
  'auth/status': [Empty, {enabled?: boolean}];
  'auth/user/get': [{name: string}, {roles?: string[]}];
  'auth/role/get': [{role: string}, {perm?: Permission[]}];
  'cluster/member/list': [Empty, {members?: {ID: Int64; name?: string; clientURLs?: string[]}[]}];
  'maintenance/status': [Empty, {header: Header; leader?: Int64}];
  'quoin/logout': [Empty, {replicated?: boolean}];
  'quoin/status': [Empty, Cluster];
  'quoin/console/charts': [{after_ms?: Int64}, {interval_ms: Int64; now_ms: Int64; points?: ChartPoint[]}];
  'quoin/console/describe': [{key: Wire; revision?: Int64; show_secrets?: boolean; compare_revision?: Int64}, Description];
  'quoin/console/limits': [Empty, {max_request_bytes: Int64}];
  'quoin/timeline/stamps': [{changes: {key: Wire; revision: Int64}[]}, {stamps?: Stamp[]}];
}

/** Streams has the same for routes with many replies. */
export interface Streams {
  watch: [
    {create_request: {key: Wire; range_end?: Wire; start_revision?: Int64; watch_id?: Int64}} | {progress_request: Empty},
    WatchResponse,
  ];
}
