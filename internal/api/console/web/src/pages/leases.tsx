import type {ComponentChildren} from 'preact';
import {useState} from 'preact/hooks';
import {read} from '../api/client';
import {asFailure} from '../api/failure';
import {go, leaseLink, type PageProps} from '../app/router';
import {type Bytes, show, toWire} from '../lib/bytes';
import {count, duration, type Int64, leaseID, plural} from '../lib/format';
import {useAction, usePoll} from '../lib/load';
import {inTurns, useEach} from '../lib/turns';
import {leaseIDs, parseKey} from '../lib/typed';
import {Card, Empty, KeyLink} from '../ui/controls';
import {Field, Search} from '../ui/fields';
import {Notice, Problem, Shown} from '../ui/notice';
import {usePage} from '../ui/pager';
import {Table} from '../ui/table';
import {LeaseDetail} from './leases/detail';
import {getLease, type Lease, TimeLeft} from './leases/lease';

const listPause = 5000;
const pagePause = 2500;
const pageLeases = 20;
const shownKeys = 3;

export function LeasesPage({route: {subject}}: PageProps) {
  const [id] = leaseIDs(subject);
  return (
    <>
      <Finder />
      {subject && !id && <Notice kind="bad">“{show(subject)}” is not a lease’s ID.</Notice>}
      {id ? <LeaseDetail key={id} id={id} /> : <AllLeases />}
    </>
  );
}

const LeaseLink = ({id}: {id: Int64}) => (
  <a class="key nowrap" href={leaseLink(id)}>
    {leaseID(id)}
  </a>
);

/** find returns every lease that a text may stand for, as an ID or as a key. */
async function find(text: string): Promise<Int64[]> {
  const ids = leaseIDs(text);
  const found = (await inTurns(ids, id => getLease(id))).flatMap(lease => lease?.id ?? []);
  let why =
    ids.length > 0 ? 'There is no lease with this ID, and no such key.' : 'This is neither a lease’s ID nor a key that exists.';
  try {
    const get = async (key: Bytes) => (await read('kv/range', {key: toWire(key)})).kvs?.[0];
    const kv =
      (await get(parseKey(text))) ?? (text.trim() && text.trim() !== text ? await get(parseKey(text.trim())) : undefined);
    if (kv?.lease) found.push(kv.lease);
    if (kv) why = 'This key has no lease.';
  } catch (error) {
    if (asFailure(error).kind !== 'denied') throw error;
    why = 'There is no lease with this ID, and your user may not read such a key.';
  }
  if (found.length === 0) throw new Error(why);
  return [...new Set(found)];
}

function Finder() {
  const [text, setText] = useState('');
  const [several, setSeveral] = useState<Int64[]>([]);
  const {run, failure} = useAction();
  async function submit() {
    setSeveral([]);
    const found = await find(text);
    if (found.length > 1) setSeveral(found);
    else if (found[0]) go(leaseLink(found[0]));
  }
  return (
    <section class="card" aria-label="Find a lease">
      <Search action="Find" onSubmit={() => run(submit)}>
        <Field
          label="Find a lease"
          name="lease"
          value={text}
          onChange={setText}
          required
          placeholder="its ID, or one of its keys"
        />
      </Search>
      <Problem failure={failure} />
      {several.length > 0 && (
        <output class="row">
          This may mean:
          {several.map(id => (
            <LeaseLink key={id} id={id} />
          ))}
        </output>
      )}
    </section>
  );
}

async function listLeases(signal: AbortSignal): Promise<Int64[]> {
  const {leases = []} = await read('lease/leases', {}, {signal});
  // As unsigned numbers, they are in the order of their hex.
  const ids = BigUint64Array.from(leases, ({ID}) => BigInt(ID)).sort();
  return Array.from(new BigInt64Array(ids.buffer), String);
}

function AllLeases() {
  const list = usePoll(listLeases, listPause, []);
  if (list.failure?.kind === 'denied') {
    return (
      <Card title="Leases">
        <Empty>Leases are listed only for a user who may read the keys of them all. Find yours by its ID or by a key.</Empty>
      </Card>
    );
  }
  return (
    <Card title={list.data ? plural(list.data.length, 'lease') : 'Leases'}>
      <Shown of={list}>{ids => (ids.length === 0 ? <Empty>There are no leases.</Empty> : <LeaseTable ids={ids} />)}</Shown>
    </Card>
  );
}

function LeaseTable({ids}: {ids: Int64[]}) {
  const [page, pager] = usePage(ids, pageLeases);
  const loaded = useEach(page, getLease, pagePause);
  const cell = (draw: (lease: Lease) => ComponentChildren) => (id: Int64) => {
    const lease = loaded.data?.get(id);
    return lease ? draw(lease) : undefined;
  };
  const left = (id: Int64) => {
    const lease = loaded.data?.get(id);
    return lease ? <TimeLeft lease={lease} /> : <span class="muted">{lease === null ? 'ended' : '…'}</span>;
  };
  return (
    <>
      <Shown of={loaded}>
        {() => (
          <Table
            rows={page}
            rowKey={id => id}
            columns={[
              {title: 'ID', cell: id => <LeaseLink id={id} />},
              {title: 'Time left', cell: left},
              {title: 'Granted for', cell: cell(lease => duration(lease.grantedSeconds))},
              {title: 'Keys', cell: cell(lease => <FirstKeys keys={lease.keys} />)},
            ]}
          />
        )}
      </Shown>
      {pager}
    </>
  );
}

const FirstKeys = ({keys}: {keys?: Bytes[]}) => (
  <div class="stack">
    {keys?.slice(0, shownKeys).map(key => (
      <KeyLink key={key} name={key} />
    ))}
    {keys && keys.length > shownKeys && <span class="muted">and {count(keys.length - shownKeys)} more</span>}
    {!keys?.length && <span class="muted">{keys ? 'none' : 'not readable'}</span>}
  </div>
);
