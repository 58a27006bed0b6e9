// Kubernetes objects. The server reads them, and says what is a Secret.

import {fromWire} from '../lib/bytes';
import type {Int64} from '../lib/format';
import {read} from './client';
import type {Description, KeyValue} from './routes';

/** mayBeObject errs on the side of yes. Such a value is not shown until the server has been asked. */
export function mayBeObject(kv: KeyValue): boolean {
  const value = fromWire(kv.value);
  return value.startsWith('k8s') || value.includes('apiVersion') || fromWire(kv.key).includes('/secrets/');
}

/** A Sample is a key as it was at a revision. Its own mod_revision may have been compacted. */
export interface Sample {
  kv: KeyValue;
  revision: Int64;
}

export async function describe(
  {kv, revision}: Sample,
  secrets: boolean,
  signal: AbortSignal,
  before?: Sample,
): Promise<Description> {
  if (!mayBeObject(kv)) return {};
  return read(
    'quoin/console/describe',
    {key: kv.key, revision, show_secrets: secrets, compare_revision: before?.revision},
    {signal},
  );
}
