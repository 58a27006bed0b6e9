// The changes of some keys, and all that takes them back or moves them in bulk.

import {useLayoutEffect, useState} from 'preact/hooks';
import {type Rights, useRights} from '../api/rights';
import {go, link, type PageProps, prefixLink, type Route} from '../app/router';
import {type Bytes, END, fromText, fromWire, keyRange, prefixRange, type Range, toText} from '../lib/bytes';
import {useAction} from '../lib/load';
import {useStore} from '../lib/store';
import {type Moment, parseKey, parseMoment, spellKey} from '../lib/typed';
import {Button, Card} from '../ui/controls';
import {Check, Field, Search} from '../ui/fields';
import {Notice, Problem, Shown} from '../ui/notice';
import {isKey, prefixOf, Span} from '../ui/span';
import {type Change, locate} from './timeline/api';
import {ChangeDialog} from './timeline/change';
import {Changes, ReadAt, useListing} from './timeline/changes';
import {DeleteDialog} from './timeline/delete';
import {ExportDialog, ImportDialog} from './timeline/files';
import {type Outcome, type Plan, unfinished} from './timeline/job';
import type {Query} from './timeline/listing';
import {Finished, Interrupted} from './timeline/outcome';
import {PlanDialog} from './timeline/plan';
import {UndoDialog} from './timeline/undo';
import './timeline/timeline.css';

// Besides key and prefix, the address may have from and to for any range, until for a revision, by and deletions.
function queryOf({params}: Route): Query {
  const [key, from, to, until] = ['key', 'from', 'to', 'until'].map(name => params.get(name));
  const revision: Moment = until && /^\d+$/.test(until) ? {revision: until} : {};
  return {
    range: key ? keyRange(key) : from || to ? [from ?? '', to || END] : prefixRange(params.get('prefix') ?? ''),
    until: revision,
    user: toText(params.get('by') ?? '') ?? '',
    onlyDeletions: params.has('deletions'),
  };
}

function addressOf({range, until, user, onlyDeletions}: Query): string {
  const [from, end] = range;
  const keys = isKey(range) ? {key: from} : prefixOf(range) !== undefined ? {prefix: from} : {from, to: end === END ? '' : end};
  return link('timeline', '', {...keys, until: until.revision, by: fromText(user), deletions: onlyDeletions ? 'only' : ''});
}

export function TimelinePage({route}: PageProps) {
  const query = queryOf(route);
  const rights = useRights();
  return (
    <>
      <Filter query={query} />
      <Shown of={rights}>
        {rights =>
          rights.read.some(([start, end]) => start <= query.range[0] && query.range[1] <= end) ? (
            <Timeline key={query.range.join(END)} query={query} rights={rights} />
          ) : (
            <Readable query={query} rights={rights} />
          )
        }
      </Shown>
    </>
  );
}

function Filter({query}: {query: Query}) {
  const initial = {
    start: spellKey(query.range[0]),
    until: query.until.revision ?? '',
    user: query.user,
    only: query.onlyDeletions,
  };
  const [form, setForm] = useState(initial);
  useLayoutEffect(() => setForm(initial), [addressOf(query)]);
  const {run, failure} = useAction();
  const set = (name: keyof typeof form) => (value: string | boolean) => setForm(old => ({...old, [name]: value}));
  async function show() {
    const range =
      form.start === initial.start && prefixOf(query.range) === undefined ? query.range : prefixRange(parseKey(form.start));
    const until = form.until.trim() ? {revision: (await locate(parseMoment(form.until))).revision} : {};
    go(addressOf({range, until, user: form.user.trim(), onlyDeletions: form.only}));
  }
  const label = isKey(query.range) && form.start === initial.start ? 'Key' : 'Prefix';
  return (
    <section class="card" aria-label="Filter">
      <Search action="Show" onSubmit={() => run(show)}>
        <Field label={label} name="prefix" value={form.start} onChange={set('start')} placeholder="every key" />
        <Field label="Up to" name="until" value={form.until} onChange={set('until')} placeholder="now, -10m or a revision" />
        <Field label="By" name="by" value={form.user} onChange={set('user')} placeholder="any user" />
        <Check name="deletions" checked={form.only} onChange={set('only')}>
          Only deletions
        </Check>
      </Search>
      <Problem failure={failure} />
    </section>
  );
}

function Readable({query, rights}: {query: Query; rights: Rights}) {
  return (
    <Card title="Changes">
      <div class="prose">
        <p>
          Your user may not read {query.range[0] && !isKey(query.range) && 'all of '}
          <Span range={query.range} />. {rights.read.length > 0 ? 'You can see the changes to:' : 'It may read no key.'}
        </p>
        {rights.read.map(range => (
          <a key={range[0]} href={addressOf({...query, range})}>
            <Span range={range} />
          </a>
        ))}
      </div>
    </Card>
  );
}

type Question =
  {of: 'undo'; revision?: bigint} | {of: 'change'; change: Change} | {of: 'export' | 'import' | 'delete'; prefix: Bytes};

function Timeline({query, rights}: {query: Query; rights: Rights}) {
  const {range} = query;
  const prefix = prefixOf(range);
  const past = query.until.revision !== undefined;
  const [live, setLive] = useState(true);
  const listing = useListing(query, live && !past);
  const [question, ask] = useState<Question>();
  const [plan, setPlan] = useState<Plan>();
  const [outcome, setOutcome] = useState<Outcome>();
  const [saved, setSaved] = useState('');
  const interrupted = useStore(unfinished);

  const onClose = () => ask(undefined);
  const onDone = (outcome: Outcome) => {
    setOutcome(outcome);
    setSaved('');
    listing.reload();
  };
  // A plan is refused only if it has a key that may not be written.
  const mayWriteSome = rights.write.some(([start, end]) => start < range[1] && range[0] < end);
  const mayRestore = (change: Change) => rights.mayWrite(keyRange(fromWire(change.key)));
  return (
    <>
      {interrupted && !(plan?.job.began && plan.job.began === interrupted.began) && (
        <Interrupted job={interrupted} onPlan={setPlan} />
      )}
      {outcome && !plan?.job.began && <Finished outcome={outcome} onPlan={setPlan} />}
      {saved && <Notice kind="good">{saved}</Notice>}
      <section class="card" aria-label="Changes">
        <div class="row apart">
          <h2 class="title name">
            Changes to <Span range={range} />
          </h2>
          <div class="row">
            {prefix !== undefined && <a href={prefixLink(prefix)}>Browse</a>}
            {mayWriteSome && <Button onClick={() => ask({of: 'undo'})}>Undo…</Button>}
            {prefix !== undefined && (
              <Bulk range={range} rights={rights} mayImport={mayWriteSome} ask={of => ask({of, prefix})} />
            )}
          </div>
        </div>
        <div class="row liveness">
          {past ? (
            <a href={addressOf({...query, until: {}})}>Newest changes</a>
          ) : (
            <Check name="live" checked={live} onChange={setLive}>
              Live
            </Check>
          )}
          <ReadAt listing={listing} polled={live && !past} />
          {!past && !live && (
            <Button class="small" onClick={listing.reload}>
              Refresh
            </Button>
          )}
        </div>
        <Shown of={listing}>
          {listing => (
            <Changes
              listing={listing}
              pageLink={until => addressOf({...query, until: {revision: `${until}`}})}
              onOpen={change => ask({of: 'change', change})}
              onUndo={mayWriteSome ? revision => ask({of: 'undo', revision}) : undefined}
            />
          )}
        </Shown>
      </section>
      {question?.of === 'undo' && <UndoDialog range={range} revision={question.revision} onPlan={setPlan} onClose={onClose} />}
      {question?.of === 'change' && (
        <ChangeDialog change={question.change} onPlan={mayRestore(question.change) ? setPlan : undefined} onClose={onClose} />
      )}
      {question?.of === 'export' && <ExportDialog prefix={question.prefix} onSaved={setSaved} onClose={onClose} />}
      {question?.of === 'import' && <ImportDialog prefix={question.prefix} onPlan={setPlan} onClose={onClose} />}
      {question?.of === 'delete' && <DeleteDialog prefix={question.prefix} onDone={onDone} onClose={onClose} />}
      {plan && !question && <PlanDialog plan={plan} onDone={onDone} onClose={() => setPlan(undefined)} />}
    </>
  );
}

interface BulkProps {
  range: Range;
  rights: Rights;
  mayImport: boolean;
  ask(of: 'export' | 'import' | 'delete'): void;
}

const Bulk = ({range, rights, mayImport, ask}: BulkProps) => (
  <>
    <Button onClick={() => ask('export')}>Export…</Button>
    {mayImport && <Button onClick={() => ask('import')}>Import…</Button>}
    {rights.mayWrite(range) && (
      <Button class="danger" onClick={() => ask('delete')}>
        Delete…
      </Button>
    )}
  </>
);
