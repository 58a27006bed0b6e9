import {read} from '../../api/client';
import type {KeyValue, Stamp} from '../../api/routes';
import {plain} from '../../lib/bytes';
import {dateTime, type Int64} from '../../lib/format';
import {useLoad} from '../../lib/load';

/** useStamps tells when some versions of one key were written, by their revisions. What is unknown is left out. */
export function useStamps(versions: KeyValue[]): ReadonlyMap<Int64, Stamp | undefined> {
  const changes = versions.map(kv => ({key: kv.key, revision: kv.mod_revision}));
  const {data} = useLoad(
    async signal => {
      const {stamps = []} = changes.length > 0 ? await read('quoin/timeline/stamps', {changes}, {signal}) : {};
      return new Map(changes.map(({revision}, i) => [revision, stamps[i]]));
    },
    [changes.map(change => change.revision).join()],
  );
  return data ?? new Map();
}

export const stampText = ({time_ms, user, expired}: Stamp = {}) =>
  [time_ms && dateTime(time_ms), user && `by ${plain(user)}`, expired && 'as its lease expired'].filter(Boolean).join(' ');
