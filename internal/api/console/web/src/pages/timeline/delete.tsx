import {useState} from 'preact/hooks';
import {read, write} from '../../api/client';
import {type Bytes, prefixRange, wireRange} from '../../lib/bytes';
import {big, number, plural} from '../../lib/format';
import {useLoad} from '../../lib/load';
import {Dialog} from '../../ui/dialog';
import {Check} from '../../ui/fields';
import {Shown} from '../../ui/notice';
import {Span} from '../../ui/span';
import {UndoRoom} from '../usage/quotas';
import {locate} from './api';
import type {Outcome} from './job';

export function DeleteDialog({prefix, onDone, onClose}: {prefix: Bytes; onDone(outcome: Outcome): void; onClose(): void}) {
  const range = prefixRange(prefix);
  const keys = wireRange(range);
  const [round, setRound] = useState(0);
  const [meant, setMeant] = useState(prefix !== '');
  const countKeys = (signal: AbortSignal) => read('kv/range', {...keys, count_only: true}, {signal});
  const counted = useLoad(countKeys, [prefix, round]);

  async function submit(signal: AbortSignal) {
    const shown = counted.data;
    if (!shown) throw new Error('The keys have not been counted yet.');
    if (!meant) throw new Error('This is every key of the cluster. Tick the box if that is meant.');
    const origin = await locate({}, signal);
    // The compare sees a key that was created since the count, and only a second count sees one that was deleted.
    const noneNew = {...keys, target: 'CREATE', result: 'LESS', create_revision: `${big(shown.header.revision) + 1n}`} as const;
    const reply =
      (await countKeys(signal)).count === shown.count
        ? await write('kv/txn', {compare: [noneNew], success: [{request_delete_range: keys}]}, signal)
        : undefined;
    if (!reply?.succeeded) {
      setRound(round + 1);
      throw new Error('Keys have come or gone since they were counted, so this try deleted nothing. Look at the new count.');
    }
    const {revision} = reply.header;
    const deleted = reply.responses?.[0]?.response_delete_range?.deleted;
    const back = deleted ? {to_revision: `${big(revision) - 1n}`, until_revision: revision} : undefined;
    onDone({range, origin, done: {deleted}, leftAlone: [], back});
  }

  const total = number(counted.data?.count);
  return (
    <Dialog
      title="Delete keys"
      action={total ? `Delete ${plural(total, 'key')}` : undefined}
      danger
      onSubmit={submit}
      onClose={onClose}
    >
      <Shown of={counted}>
        {() => (
          <p class="name">
            Deletes <Span range={range} />: <strong>{plural(total, 'key')}</strong>. That can be undone for as long as the store
            or its backups have them.
          </p>
        )}
      </Shown>
      {total > 0 && <UndoRoom range={range} keys={total} />}
      {prefix === '' && (
        <Check name="all" checked={meant} onChange={setMeant}>
          I mean every key of the cluster.
        </Check>
      )}
    </Dialog>
  );
}
