import {useState} from 'preact/hooks';
import {fromWire} from '../../lib/bytes';
import {count, number, plural} from '../../lib/format';
import {Badge, type Tone} from '../../ui/controls';
import {Dialog} from '../../ui/dialog';
import {Notice} from '../../ui/notice';
import {Key, Span} from '../../ui/span';
import type {Counts, ListedKey, Progress} from './api';
import {carryOut, type Outcome, type Plan, writes} from './job';
import {useStoppable} from './stoppable';

type Group = [count: keyof Counts, action: string, tone: Tone, words: string];

const written: Group[] = [
  ['created', 'create', 'good', 'will be created'],
  ['updated', 'update', 'accent', 'will be overwritten'],
  ['deleted', 'delete', 'bad', 'will be deleted'],
];
export const leftAlone: Group[] = [
  ['written_later', 'written-later', 'warn', 'left alone: written after the window'],
  ['lease_ended', 'lease-ended', 'warn', 'left alone: the lease has ended'],
  ['raced', 'raced', 'warn', 'left alone: written by somebody else since the plan'],
];

const openUpTo = 8;

/** Groups has the number of keys of each action, and those that the member has named. */
export function Groups({groups, counts = {}, keys = []}: {groups: Group[]; counts?: Counts; keys?: ListedKey[]}) {
  return (
    <div class="groups">
      {groups.map(([name, action, tone, words]) => {
        const total = number(counts[name]);
        const listed = keys.filter(key => key.action === action);
        return (
          total > 0 && (
            <details key={name} open={total <= openUpTo}>
              <summary>
                <Badge kind={tone}>{plural(total, 'key')}</Badge> {words}
              </summary>
              <ul>
                {listed.map(({key}) => (
                  <li key={key}>
                    <Key name={fromWire(key)} />
                  </li>
                ))}
                {total > listed.length && <li class="muted">and {count(total - listed.length)} more</li>}
              </ul>
            </details>
          )
        );
      })}
    </div>
  );
}

export function PlanDialog({plan, onDone, onClose}: {plan: Plan; onDone(outcome: Outcome): void; onClose(): void}) {
  const {job, planned} = plan;
  const [progress, setProgress] = useState<Progress>();
  const {run, running, control} = useStoppable();
  const total = writes(planned.planned);
  const unchanged = number(planned.planned?.unchanged);
  const resumes = job.began !== undefined;
  const action = running ? 'Writing…' : resumes ? 'Go on' : `Change ${plural(total, 'key')}`;
  return (
    <Dialog
      title={`Plan of the ${job.name}`}
      action={total > 0 || resumes ? action : undefined}
      cancel={resumes ? 'Close' : 'Cancel'}
      danger
      onSubmit={async () => onDone(await run(signal => carryOut(plan, setProgress, signal)))}
      onClose={onClose}
    >
      <p class="name">
        For <Span range={job.range} />. {job.aim}
      </p>
      {total === 0 && <Notice kind="plain">There is nothing to write.</Notice>}
      <Groups groups={[...written, ...leftAlone]} counts={planned.planned} keys={planned.keys} />
      {unchanged > 0 && <p class="muted">Already as wanted: {plural(unchanged, 'key')}.</p>}
      {progress && (
        <p class="row">
          <progress aria-label="Written" value={writes(progress.done)} max={writes(progress.planned) || 1} />
          {!running && resumes && !job.refusal && 'At least '}
          {count(writes(progress.done))} of {count(writes(progress.planned))} written
        </p>
      )}
      {resumes && !running && (
        <Notice kind="warn">
          {job.refusal ? 'The rest was refused, and what was written stays.' : 'It was interrupted.'} Going on writes only what is
          left.
        </Notice>
      )}
      {control}
    </Dialog>
  );
}
