// See inspect.proto and quota.proto.

import type {Empty} from '../../api/routes';
import type {Wire} from '../../lib/bytes';
import type {Int64} from '../../lib/format';

export interface Row {
  name?: Wire;
  reads?: Int64;
  writes?: Int64;
  events?: Int64;
  traffic_bytes?: Int64;
  keys?: Int64;
  size_bytes?: Int64;
  history_bytes?: Int64;
  history_revisions?: Int64;
}

export interface Top {
  seconds: number;
  total?: Row;
  prefixes?: Row[];
  clients?: Row[];
  missing?: string[];
  quotas?: Quota[];
}

/** A limit that is absent is none. */
export interface Quota {
  prefix?: Wire;
  used_bytes?: Int64;
  limit_bytes?: Int64;
  used_keys?: Int64;
  limit_keys?: Int64;
  used_revisions?: Int64;
  limit_revisions?: Int64;
}

declare module '../../api/routes' {
  interface Calls {
    'quoin/top': [{prefix: Wire; depth: number; interval_ms: number; limit: number}, Top];
    'quoin/quota/list': [Empty, {quotas?: Quota[]}];
    'quoin/quota/set': [
      {prefix: Wire; limit_bytes: Int64; limit_keys: Int64; dry_run?: boolean},
      {before?: Quota; after?: Quota},
    ];
    'quoin/quota/remove': [{prefix: Wire}, {before?: Quota}];
  }
}
