// What one change did to its key.

import {useState} from 'preact/hooks';
import {slowRead, stream} from '../../api/client';
import {asFailure, type Failure} from '../../api/failure';
import type {Description} from '../../api/routes';
import {type Bytes, fromText, fromWire, keyRange, plain, type Wire} from '../../lib/bytes';
import {big, count, dateTime, type Int64} from '../../lib/format';
import {useLoad} from '../../lib/load';
import {Badge, Choice, Facts, KeyLink} from '../../ui/controls';
import {Dialog} from '../../ui/dialog';
import {Diff} from '../../ui/diff';
import {Check} from '../../ui/fields';
import {Notice, Shown} from '../../ui/notice';
import {Table} from '../../ui/table';
import {type Change, locate} from './api';
import {author, tones} from './changes';
import {type Plan, planUndo, stopped} from './job';
import {kindOf} from './listing';
import {useStoppable} from './stoppable';

interface Version extends Description {
  /** The YAML, if it is a Kubernetes object. */
  shown: Bytes;
}

async function version(key: Wire, revision: Int64, earlier: Int64 | undefined, secrets: boolean, signal: AbortSignal) {
  const request = {key, revision, compare_revision: earlier, show_secrets: secrets};
  const description = await slowRead('quoin/console/describe', request, {signal});
  const found: Version = {...description, shown: fromText(description.yaml ?? '')};
  if (description.yaml) return found;
  for await (const {kvs = []} of stream('quoin/timeline/read', [{key, revision}], {signal}))
    found.shown = fromWire(kvs[0]?.value);
  return found;
}

interface Sides {
  before?: Version;
  after?: Version;
  /** Why the value before is unknown. */
  lost?: Failure;
}

const previous = (change: Change) => `${big(change.revision) - 1n}`;

async function load(change: Change, secrets: boolean, signal: AbortSignal): Promise<Sides> {
  const sides: Sides = {};
  try {
    if (kindOf(change) !== 'create') sides.before = await version(change.key, previous(change), undefined, secrets, signal);
  } catch (error) {
    sides.lost = asFailure(error);
    if (sides.lost.kind !== 'refused') throw error;
  }
  if (kindOf(change) !== 'delete')
    sides.after = await version(change.key, change.revision, sides.before && previous(change), secrets, signal);
  return sides;
}

const sides = ['As it was before', 'As it was after'] as const;

export function ChangeDialog({change, onPlan, onClose}: {change: Change; onPlan?(plan: Plan): void; onClose(): void}) {
  const key = fromWire(change.key);
  const kind = kindOf(change);
  const [secrets, setSecrets] = useState(false);
  const [side, setSide] = useState<(typeof sides)[number]>(sides[kind === 'create' ? 1 : 0]);
  const loaded = useLoad(signal => load(change, secrets, signal), [change, secrets]);
  const {run, control} = useStoppable(stopped);
  async function plan(signal: AbortSignal) {
    const to = await locate({revision: side === sides[0] ? previous(change) : change.revision}, signal);
    return planUndo('restore', keyRange(key), to, await locate({}, signal), false, signal);
  }
  const stamp = change.stamp ?? {};
  return (
    <Dialog
      title={`Revision ${count(change.revision)}`}
      action={onPlan && 'Restore…'}
      cancel="Close"
      onSubmit={async () => onPlan?.(await run(plan))}
      onClose={onClose}
    >
      <div class="change-detail">
        <Badge kind={tones[kind]}>{kind}</Badge> <KeyLink name={key} />
        <Facts facts={{Time: stamp.time_ms ? dateTime(stamp.time_ms) : 'unknown', By: author(stamp) ?? 'unknown'}} />
        {(secrets || loaded.data?.before?.masked || loaded.data?.after?.masked) && (
          <Check name="secrets" checked={secrets} onChange={setSecrets}>
            Show the Secret’s data
          </Check>
        )}
        <Shown of={loaded}>{found => <Comparison {...found} />}</Shown>
      </div>
      {onPlan && kind === 'update' && (
        <Choice label="The version to restore" options={sides} chosen={side} onChange={side => setSide(side)} />
      )}
      {control}
    </Dialog>
  );
}

function Comparison({before, after, lost}: Sides) {
  const value = (text = '') => (text ? <code>{plain(text)}</code> : <span class="muted">none</span>);
  return (
    <>
      {lost && <Notice kind="warn">The value before this change is unknown. {plain(lost.message)}</Notice>}
      {after?.fields && (
        <Table
          rows={after.fields}
          rowKey={({path}) => path}
          columns={[
            {title: 'Field', cell: ({path}) => value(path)},
            {title: 'Before', cell: ({from}) => value(from)},
            {title: 'After', cell: ({to}) => value(to)},
          ]}
        />
      )}
      {(before || after) && <Diff before={before?.shown ?? ''} after={after?.shown ?? ''} />}
    </>
  );
}
