import {useMemo, useState} from 'preact/hooks';
import type {Stamp} from '../../api/routes';
import {fromWire, plain, show} from '../../lib/bytes';
import {count, dateTime, plural} from '../../lib/format';
import {type Loaded, usePoll} from '../../lib/load';
import {useNow} from '../../lib/time';
import {Badge, Button, Empty, type Tone} from '../../ui/controls';
import {Age, Notice} from '../../ui/notice';
import {Table} from '../../ui/table';
import type {Change} from './api';
import {type Entry, type Kind, kindOf, type Listing, list, type Query} from './listing';

const pause = 1500;
const lateMilliseconds = 5000;
const shownChanges = 4;

export const tones: Record<Kind, Tone> = {create: 'good', update: 'accent', delete: 'bad'};
export const author = ({user, expired}: Stamp) => (expired ? 'lease expiry' : user && plain(user));

export function useListing(query: Query, live: boolean): Loaded<Listing> {
  const inputs = [JSON.stringify(query)];
  const kept = useMemo((): {listing?: Listing} => ({}), inputs);
  const load = async (signal: AbortSignal) => {
    kept.listing = await list(query, kept.listing, signal);
    return kept.listing;
  };
  return usePoll(load, live ? pause : null, inputs);
}

/** ReadAt gives the age of a listing, unless polls keep that small. */
export function ReadAt({listing: {data, at}, polled}: {listing: Loaded<Listing>; polled: boolean}) {
  const now = useNow();
  if (!data || !at || (polled && now - at < lateMilliseconds)) return null;
  return (
    <span class={polled ? 'warn' : 'muted'}>
      Up to revision {count(data.point.revision)}, as read <Age since={at} /> ago
    </span>
  );
}

interface Props {
  listing: Listing;
  /** The address of the page that ends at a revision. */
  pageLink(until: bigint): string;
  onOpen(change: Change): void;
  onUndo?(revision: bigint): void;
}

export function Changes({listing, pageLink, onOpen, onUndo}: Props) {
  const {entries, missing, unknownUser, searched, after, atCompaction, point} = listing;
  const unknown = <span class="muted">unknown</span>;
  const undo = ({revision}: Entry) => (
    <Button class="small" aria-label={`Undo revision ${revision}`} onClick={() => onUndo?.(revision)}>
      Undo…
    </Button>
  );
  return (
    <>
      {missing.map(why => (
        <Notice key={why} kind="warn">
          Not all could be listed: {plain(why)}.
        </Notice>
      ))}
      {unknownUser > 0 && (
        <Notice kind="warn">
          “By” leaves out {plural(unknownUser, 'change')} whose user is unknown
          {searched > 1n && `, after revision ${count(searched)}`}.
        </Notice>
      )}
      {entries.length === 0 ? (
        <Empty>
          No change was found{after > 1n && ` after revision ${count(after)}`}, up to revision {count(point.revision)}.
        </Empty>
      ) : (
        <Table
          rows={entries}
          rowKey={({revision}) => `${revision}`}
          columns={[
            {title: 'Revision', cell: ({revision}) => count(revision)},
            {title: 'Time', cell: ({stamp}) => (stamp.time_ms ? <span class="nowrap">{dateTime(stamp.time_ms)}</span> : unknown)},
            {title: 'By', cell: ({stamp}) => <span class="name">{author(stamp) ?? unknown}</span>},
            {title: 'Changes', cell: entry => <Keys entry={entry} onOpen={onOpen} />},
            ...(onUndo ? [{title: 'Action', number: true, cell: undo}] : []),
          ]}
        />
      )}
      {after > 1n && (
        <p class="row end">
          {atCompaction && <span class="muted">What came before has been compacted.</span>}
          <a href={pageLink(after)}>{atCompaction ? 'Look in the backups' : 'Older changes'}</a>
        </p>
      )}
    </>
  );
}

function Keys({entry: {changes, counts}, onOpen}: {entry: Entry; onOpen(change: Change): void}) {
  const [open, setOpen] = useState(false);
  const total = counts.create + counts.update + counts.delete;
  const sums = Object.entries(counts).flatMap(([kind, n]) => (n ? `${count(n)} ${kind}d` : []));
  return (
    <div class="stack">
      {total > shownChanges && (
        <div class="row">
          <strong>
            {plural(total, 'key')}: {sums.join(', ')}
          </strong>
          <Button class="small" aria-expanded={open} onClick={() => setOpen(!open)}>
            {open ? 'Show fewer' : total > changes.length ? `Show the first ${changes.length}` : 'Show all'}
          </Button>
        </div>
      )}
      {changes.slice(0, open ? undefined : shownChanges).map(change => (
        <Button key={change.key} class="change" onClick={() => onOpen(change)}>
          <Badge kind={tones[kindOf(change)]}>{kindOf(change)}</Badge> <span class="key">{show(fromWire(change.key))}</span>
        </Button>
      ))}
    </div>
  );
}
