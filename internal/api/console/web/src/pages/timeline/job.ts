// An undo or an import: the member plans it, and then writes it.

import {stream} from '../../api/client';
import {asFailure, Failure, silent, unknownOutcome} from '../../api/failure';
import {session} from '../../api/session';
import {type Range, wireRange} from '../../lib/bytes';
import {big, count, dateTime, type Int64, number} from '../../lib/format';
import {Store} from '../../lib/store';
import {type Counts, type ListedKey, locate, type Origin, type Point, type Progress, sameOrigin, type UndoWindow} from './api';

export interface Job {
  name: 'undo' | 'restore' | 'import';
  range: Range;
  origin: Origin;
  /** A sentence that says what it does. */
  aim: string;
  /** Only an import has none, and so cannot go on in a page that is loaded anew. */
  window?: UndoWindow;
  /** The cluster's revision when it first began to write. */
  began?: Int64;
  /** Why the cluster refused the rest, if no write's outcome is unknown. */
  refusal?: string;
}

/** Send makes the call. It is given the plan that was agreed to, if it is to write. */
export type Send = (agreed: Progress | undefined, signal: AbortSignal) => AsyncIterable<Progress>;

export interface Plan {
  job: Job;
  send: Send;
  planned: Progress;
}

export interface Outcome {
  range: Range;
  origin: Origin;
  done: Counts;
  leftAlone: ListedKey[];
  /** The window that takes it back, if it wrote anything. */
  back?: UndoWindow;
  /** It finished what an earlier call began. */
  resumed?: boolean;
}

export const writes = (counts: Counts = {}) => number(counts.created) + number(counts.updated) + number(counts.deleted);

/** presentOf gives the cluster's revision, unless the revisions of that origin mean something else here. */
export async function presentOf(origin: Origin, signal: AbortSignal): Promise<Int64> {
  const now = await locate({}, signal);
  if (sameOrigin(now, origin)) return now.revision;
  throw new Failure(
    'refused',
    'The cluster has been restored or replaced since, so those revisions no longer mean the same. Nothing was changed.',
  );
}

export async function makePlan(job: Job, send: Send, signal: AbortSignal): Promise<Plan> {
  for await (const planned of send(undefined, signal)) return {job, send, planned};
  throw silent();
}

export async function planWindow(job: Job, window: UndoWindow, signal: AbortSignal): Promise<Plan> {
  await presentOf(job.origin, signal);
  const send: Send = (agreed, signal) =>
    stream('quoin/console/undo', [{window: {...wireRange(job.range), ...window}, write: !!agreed}], {signal, writes: !!agreed});
  return makePlan({...job, window}, send, signal);
}

const when = ({revision, written_ms}: Point) => `revision ${count(revision)}${written_ms ? ` (${dateTime(written_ms)})` : ''}`;

export function planUndo(name: Job['name'], range: Range, to: Point, until: Point, dropEnded: boolean, signal: AbortSignal) {
  const aim = `Back to ${when(to)}, by undoing the changes up to ${when(until)}.`;
  const window = {to_revision: to.revision, until_revision: until.revision, drop_ended_leases: dropEnded};
  return planWindow({name, range, origin: to, aim}, window, signal);
}

// What has begun to write and has not finished is kept as long as the tab, for each user.
const item = () => `unfinished ${session.value.user ?? ''}`;
const recall = (): Job | null => JSON.parse(sessionStorage.getItem(item()) ?? 'null');

export const unfinished = new Store(recall());
unfinished.listen(job => sessionStorage.setItem(item(), JSON.stringify(job)));
session.listen(() => unfinished.set(recall()));

const isWrite = ({action}: ListedKey) => ['create', 'update', 'delete'].includes(action);

/** carryOut writes a plan. Called again after a failure, it goes on. */
export async function carryOut({job, send, planned}: Plan, report: (p: Progress) => void, signal: AbortSignal): Promise<Outcome> {
  const [earlier, other] = [job.began, unfinished.value];
  const present = await presentOf(job.origin, signal);
  const certain = !earlier || job.refusal !== undefined;
  job.began ??= present;
  job.refusal = undefined;
  unfinished.set({...job});
  const leftAlone: ListedKey[] = [];
  let last: Progress | undefined;
  try {
    for await (last of send(planned, signal)) {
      leftAlone.push(...(last.keys ?? []).filter(key => !isWrite(key)));
      report(last);
    }
  } catch (error) {
    // The member tells how far it got before it refuses.
    const {kind, message} = asFailure(error);
    if (certain && kind !== 'unknown-outcome') {
      if (earlier || writes(last?.done) > 0) job.refusal = message;
      else job.began = undefined;
      unfinished.set(job.began ? {...job} : other);
    }
    if (!last?.finished) throw error;
  }
  if (!last?.finished) throw unknownOutcome('The member ended the call early.');
  // An interrupted call may have written more than it told.
  const to = earlier ?? (last.first_revision && `${big(last.first_revision) - 1n}`);
  const until = last.last_revision ?? (earlier && (await locate({}, signal)).revision);
  unfinished.set(null);
  const back = to && until ? {to_revision: to, until_revision: until} : undefined;
  return {range: job.range, origin: job.origin, done: last.done ?? {}, leftAlone, back, resumed: !!earlier};
}
