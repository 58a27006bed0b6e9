import {useEffect, useRef} from 'preact/hooks';
import {plain} from '../../lib/bytes';
import {count, type Int64, number} from '../../lib/format';
import {useAction} from '../../lib/load';
import type {Moment} from '../../lib/typed';
import {Button} from '../../ui/controls';
import {Notice, Problem} from '../../ui/notice';
import {Span} from '../../ui/span';
import {locate} from './api';
import {type Job, type Outcome, type Plan, planUndo, planWindow, presentOf, unfinished} from './job';
import {Groups, leftAlone} from './plan';
import {useStoppable} from './stoppable';

/** usePlanner gives the handlers of buttons that lead to a plan, and what to show beside them. */
function usePlanner(onPlan: (plan: Plan) => void) {
  const action = useAction();
  const {run, control} = useStoppable();
  const plans = (make: (signal: AbortSignal) => Promise<Plan>) => () => action.run(async () => onPlan(await run(make)));
  const state = (
    <>
      {action.busy && <output>Planning…</output>}
      {control}
      <Problem failure={action.failure} />
    </>
  );
  return {plans, state};
}

const takeBack =
  ({range, origin}: Job | Outcome, to: Int64, until: Moment) =>
  async (signal: AbortSignal) => {
    await presentOf(origin, signal);
    return planUndo('undo', range, await locate({revision: to}, signal), await locate(until, signal), false, signal);
  };

export function Finished({outcome, onPlan}: {outcome: Outcome; onPlan(plan: Plan): void}) {
  const {range, done, back, resumed} = outcome;
  const {plans, state} = usePlanner(onPlan);
  const box = useRef<HTMLDivElement>(null);
  // The button that began it may be far down the list.
  useEffect(() => box.current?.focus(), [outcome]);
  return (
    <div ref={box} tabIndex={-1} class="outcome">
      <Notice kind={number(done.raced) > 0 ? 'warn' : 'good'}>
        <p>
          {resumed && 'It has finished. This run: '}Created {count(done.created)}, updated {count(done.updated)} and deleted{' '}
          {count(done.deleted)}, for <Span range={range} />.
        </p>
        <Groups groups={leftAlone} counts={done} keys={outcome.leftAlone} />
        {back && (
          <div class="row">
            <Button onClick={plans(takeBack(outcome, back.to_revision, {revision: back.until_revision}))}>Take it back…</Button>
            {state}
          </div>
        )}
      </Notice>
    </div>
  );
}

export function Interrupted({job, onPlan}: {job: Job; onPlan(plan: Plan): void}) {
  const {plans, state} = usePlanner(onPlan);
  const {window, began} = job;
  return (
    <Notice kind="warn">
      <p>
        The {job.name} of <Span range={job.range} />{' '}
        {job.refusal
          ? `was written in part, and the rest was refused. ${plain(job.refusal)}`
          : 'was interrupted, and how much of it was written is unknown.'}{' '}
        {job.aim} {!window && 'To finish it, import the file again.'}
      </p>
      <div class="row">
        {window && <Button onClick={plans(signal => planWindow(job, window, signal))}>Plan the rest…</Button>}
        {began && <Button onClick={plans(takeBack(job, began, {}))}>Undo all since it began…</Button>}
        <Button onClick={() => unfinished.set(null)}>Leave it</Button>
        {state}
      </div>
    </Notice>
  );
}
