import {useState} from 'preact/hooks';
import type {Range} from '../../lib/bytes';
import {parseMoment} from '../../lib/typed';
import {Dialog} from '../../ui/dialog';
import {Check, Field} from '../../ui/fields';
import {Span} from '../../ui/span';
import {locate} from './api';
import {type Plan, planUndo} from './job';
import {useStoppable} from './stoppable';

export const momentHint = 'A revision, how long ago, or a time: 1041, -10m, 2030-01-31 09:14:00.';

export const DropEnded = (props: {checked: boolean; onChange(checked: boolean): void}) => (
  <Check name="drop" {...props}>
    Write keys whose lease has ended, with no lease. They will never expire.
  </Check>
);

interface Props {
  range: Range;
  /** The one revision to offer as the window. */
  revision?: bigint;
  onPlan(plan: Plan): void;
  onClose(): void;
}

export function UndoDialog({range, revision, onPlan, onClose}: Props) {
  const [to, setTo] = useState(revision ? `${revision - 1n}` : '');
  const [until, setUntil] = useState(`${revision ?? ''}`);
  const [dropEnded, setDropEnded] = useState(false);
  const {run, control} = useStoppable();
  async function plan(signal: AbortSignal) {
    const [start, end] = [parseMoment(to), parseMoment(until)];
    return planUndo('undo', range, await locate(start, signal), await locate(end, signal), dropEnded, signal);
  }
  return (
    <Dialog title="Undo" action="Show the plan" readOnly onSubmit={async () => onPlan(await run(plan))} onClose={onClose}>
      <p class="name">
        Takes back the changes to <Span range={range} />, by new writes.
      </p>
      <Field label="Go back to" name="to" value={to} onChange={setTo} required hint={momentHint} />
      <Field
        label="Undo the changes up to"
        name="up-to"
        value={until}
        onChange={setUntil}
        placeholder="now"
        hint="A key that was written after this is left alone."
      />
      <DropEnded checked={dropEnded} onChange={setDropEnded} />
      {control}
    </Dialog>
  );
}
