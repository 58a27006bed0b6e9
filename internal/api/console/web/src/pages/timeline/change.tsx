// What one change did to its key.

import {useState} from 'preact/hooks';
import {slowRead, stream} from '../../api/client';
import {asFailure} from '../../api/failure';
import {fromWire, keyRange, type Wire} from '../../lib/bytes';
import {big, count, dateTime, type Int64} from '../../lib/format';
import {Comparison, type Side, type Sides} from '../../ui/comparison';
import {Badge, Choice, Facts, KeyLink} from '../../ui/controls';
import {Dialog} from '../../ui/dialog';
import {type Change, locate} from './api';
import {author, tones} from './changes';
import {type Plan, planUndo} from './job';
import {kindOf} from './listing';
import {useStoppable} from './stoppable';

async function version(key: Wire, revision: Int64, earlier: Int64 | undefined, secrets: boolean, signal: AbortSignal) {
  const request = {key, revision, compare_revision: earlier, show_secrets: secrets};
  const found: Side = {...(await slowRead('quoin/console/describe', request, {signal})), bytes: ''};
  for await (const {kvs = []} of stream('quoin/timeline/read', [{key, revision}], {signal}))
    found.bytes = fromWire(kvs[0]?.value);
  return found;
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
  const [side, setSide] = useState<(typeof sides)[number]>(sides[kind === 'create' ? 1 : 0]);
  const {run, control} = useStoppable();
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
      readOnly
      onSubmit={async () => onPlan?.(await run(plan))}
      onClose={onClose}
    >
      <div class="change-detail">
        <Badge kind={tones[kind]}>{kind}</Badge> <KeyLink name={key} />
        <Facts facts={{Time: stamp.time_ms ? dateTime(stamp.time_ms) : 'unknown', By: author(stamp) ?? 'unknown'}} />
        <Comparison load={(secrets, signal) => load(change, secrets, signal)} inputs={[change]} />
      </div>
      {onPlan && kind === 'update' && (
        <Choice label="The version to restore" options={sides} chosen={side} onChange={side => setSide(side)} />
      )}
      {control}
    </Dialog>
  );
}
