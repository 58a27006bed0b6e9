import type {ComponentChildren} from 'preact';
import type {Failure} from '../api/failure';
import {plain} from '../lib/bytes';
import {duration} from '../lib/format';
import type {Loaded} from '../lib/load';
import {useNow} from '../lib/time';
import {Empty, type Tone} from './controls';

export const Notice = ({kind, children}: {kind: Tone; children: ComponentChildren}) => (
  <div class={`notice ${kind}`} role={kind === 'bad' || kind === 'warn' ? 'alert' : 'status'}>
    {children}
  </div>
);

/** Problem shows a failure, if there is one. */
export const Problem = ({failure}: {failure: Failure | undefined}) =>
  failure ? <Notice kind={failure.kind === 'unknown-outcome' ? 'warn' : 'bad'}>{plain(failure.message)}</Notice> : null;

/** Age counts up from a time by Date.now. */
export const Age = ({since}: {since: number}) => <span class="age">{duration((useNow() - since) / 1000)}</span>;

/** Stale marks what was last confirmed at a time. */
export const Stale = ({failure, since}: {failure: Failure; since: number}) => (
  <p class="notice warn staleness">
    <strong>Stale</strong>: last confirmed <Age since={since} /> ago. {plain(failure.message)}
  </p>
);

/** Shown draws what useLoad or usePoll has, and says so if that is nothing yet, or is stale. */
export function Shown<T>({of: {data, at, failure}, children}: {of: Loaded<T>; children(data: T): ComponentChildren}) {
  if (data === undefined || at === undefined) return failure ? <Problem failure={failure} /> : <Empty>Loading…</Empty>;
  return (
    <>
      {failure && <Stale failure={failure} since={at} />}
      <div class={failure ? 'shown stale' : 'shown'}>{children(data)}</div>
    </>
  );
}
