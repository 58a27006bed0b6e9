// One key's value, kept current by a watch.

import {useLayoutEffect, useMemo, useRef, useState} from 'preact/hooks';
import {describe, mayBeObject, type Sample} from '../../api/describe';
import {deleteOver, getKey} from '../../api/kv';
import type {Rights} from '../../api/rights';
import type {Description, KeyValue} from '../../api/routes';
import {Compacted, watch} from '../../api/watch';
import {accessLink, leaseLink, timelineLink} from '../../app/router';
import {type Bytes, fromWire, keyRange, show, toArray, toText} from '../../lib/bytes';
import {download} from '../../lib/download';
import {hexDump, spreadJSON} from '../../lib/encodings';
import {big, count, leaseID, plural, size} from '../../lib/format';
import {useLive, useLoad} from '../../lib/load';
import {Code, type Language} from '../../ui/code';
import {Button, Choice, Empty, Facts} from '../../ui/controls';
import {Dialog} from '../../ui/dialog';
import {Problem, Shown} from '../../ui/notice';
import {Edit} from './edit';
import {stampText, useStamps} from './stamps';

export interface KeyProps {
  name: Bytes;
  rights: Rights;
  /** It is told when the key has been created or deleted from here. */
  onChange(): void;
}

async function* follow(key: Bytes, signal: AbortSignal): AsyncGenerator<{sample?: Sample}> {
  for (;;) {
    const {header, kvs} = await getKey(key, signal);
    const cursor = {range: keyRange(key), seen: big(header.revision)};
    let kv = kvs?.[0];
    const now = () => ({sample: kv && {kv, revision: String(cursor.seen)}});
    yield now();
    try {
      for await (const events of watch([cursor], signal)) {
        const last = events.at(-1);
        if (last) kv = last.type === 'DELETE' ? undefined : last.kv;
        yield now();
      }
    } catch (error) {
      if (!(error instanceof Compacted)) throw error;
    }
  }
}

export function Value({name, rights, onChange}: KeyProps) {
  const live = useLive(signal => follow(name, signal));
  const [editing, setEditing] = useState<KeyValue>();
  const [deleting, setDeleting] = useState<KeyValue>();
  const [secrets, setSecrets] = useState(false);
  const [edited, setEdited] = useState(false);
  const [replaced, setReplaced] = useState<KeyValue>();
  const finish = (old?: KeyValue) => {
    setReplaced(old);
    setEditing(undefined);
    setEdited(true);
  };
  const remove = async (kv: KeyValue, signal: AbortSignal) => {
    if (await deleteOver(name, kv, signal)) throw new Error('Nothing was deleted: this key has been changed meanwhile.');
    onChange();
  };
  const outdated = ({kv}: Sample) => kv.mod_revision === replaced?.mod_revision;
  const writable = rights.mayWrite(keyRange(name));
  return (
    <>
      <Shown of={live}>
        {({sample}) => (
          <>
            {sample && <KeyFacts kv={sample.kv} />}
            {editing && <Edit base={editing} current={sample?.kv} onClose={finish} />}
            {!editing && !sample && <Empty>This key does not exist now. Its history may show what it held.</Empty>}
            {!editing && sample && outdated(sample) && <Empty>Saved. Reading it back…</Empty>}
            {!editing && sample && !outdated(sample) && (
              <Content
                sample={sample}
                secrets={secrets}
                onSecrets={setSecrets}
                edited={edited}
                onEdit={writable ? setEditing : undefined}
                onDelete={writable ? setDeleting : undefined}
              />
            )}
            <p class="row footnote">
              <a href={timelineLink({key: name})}>Timeline of this key</a>
              {rights.root && <a href={accessLink(name)}>Who can access it</a>}
            </p>
          </>
        )}
      </Shown>
      {deleting && (
        <Dialog
          title="Delete 1 key?"
          action="Delete"
          danger
          onSubmit={signal => remove(deleting, signal)}
          onClose={() => setDeleting(undefined)}
        >
          <code>{show(name)}</code>
        </Dialog>
      )}
    </>
  );
}

function KeyFacts({kv}: {kv: KeyValue}) {
  const stamp = stampText(useStamps([kv]).get(kv.mod_revision));
  const bytes = useMemo(() => fromWire(kv.value).length, [kv]);
  return (
    <Facts
      facts={{
        Size: <span title={plural(bytes, 'byte')}>{size(bytes)}</span>,
        Version: count(kv.version),
        'Changed at': `revision ${count(kv.mod_revision)}${stamp && `, ${stamp}`}`,
        'Created at': `revision ${count(kv.create_revision)}`,
        Lease: kv.lease ? (
          <a href={leaseLink(kv.lease)}>
            <code>{leaseID(kv.lease)}</code>
          </a>
        ) : (
          'none'
        ),
      }}
    />
  );
}

interface Form {
  text(): string;
  language?: Language;
}

/** formsOf gives the ways to show a value, the best first. */
function formsOf(kv: KeyValue, {yaml, masked}: Description): Map<string, Form> {
  const forms = new Map<string, Form>();
  if (yaml) forms.set('YAML', {text: () => yaml, language: 'yaml'});
  if (masked) return forms;
  const bytes = fromWire(kv.value);
  const text = toText(bytes);
  const json = text && spreadJSON(text);
  if (json) forms.set('JSON', {text: () => json, language: 'json'});
  if (text !== null) forms.set('Text', {text: () => text});
  return forms.set('Hex', {text: () => hexDump(bytes)}).set('Base64', {text: () => kv.value ?? ''});
}

interface ContentProps {
  sample: Sample;
  secrets: boolean;
  onSecrets(shown: boolean): void;
  /** An edit has just ended, so the focus goes back to its button. */
  edited: boolean;
  onEdit?(kv: KeyValue): void;
  onDelete?(kv: KeyValue): void;
}

function Content({sample, secrets, onSecrets, edited, onEdit, onDelete}: ContentProps) {
  // One version is described at a time, so that a key which changes quickly is still shown.
  const described = useLoad(async signal => ({kv: sample.kv, secrets, description: await describe(sample, secrets, signal)}), []);
  const [undescribed, setUndescribed] = useState(false);
  const ordinary = useMemo(
    () => (undescribed || !mayBeObject(sample.kv) ? {kv: sample.kv, secrets, description: {}} : undefined),
    [sample.kv, secrets, undescribed],
  );
  const {data, failure}: Partial<typeof described> = ordinary ? {data: ordinary} : described;
  const behind = data && (data.kv.mod_revision !== sample.kv.mod_revision || data.secrets !== secrets);
  useLayoutEffect(() => void (behind && described.reload()), [data, behind]);
  const [format, setFormat] = useState('');
  const forms = useMemo(() => data && formsOf(data.kv, data.description), [data]);
  const chosen = forms?.has(format) ? format : (forms?.keys().next().value ?? '');
  const text = useMemo(() => forms?.get(chosen)?.text() ?? '', [forms, chosen]);
  const actions = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => void (edited && actions.current?.querySelector<HTMLElement>('[name=edit]')?.focus()), [Boolean(data)]);

  if (!data || !forms) {
    return failure ? (
      <>
        <Problem failure={failure} />
        <Button onClick={() => setUndescribed(true)}>Show its bytes, which may hold secrets</Button>
      </>
    ) : null;
  }
  const hiding = data.secrets && !secrets;
  const {kv, description} = data;
  const save = () => download(show(fromWire(kv.key)).split('/').at(-1) || 'value', [toArray(fromWire(kv.value))]);
  return (
    <>
      <div class="row apart">
        <Choice label="Format" options={[...forms.keys()]} chosen={chosen} onChange={setFormat} />
        <div ref={actions} class="row">
          {(description.masked || secrets || data.secrets) && (
            <Button onClick={() => onSecrets(!secrets)}>{secrets ? 'Hide secrets' : 'Show secrets'}</Button>
          )}
          {!description.masked && <Button onClick={save}>Download</Button>}
          {!description.masked && onEdit && (
            <Button name="edit" onClick={() => onEdit(kv)}>
              Edit
            </Button>
          )}
          {onDelete && (
            <Button class="danger" onClick={() => onDelete(kv)}>
              Delete
            </Button>
          )}
        </div>
      </div>
      <Problem failure={failure} />
      {hiding ? null : text ? (
        <Code key={chosen} label={`Value as ${chosen}`} text={text} language={forms.get(chosen)?.language} />
      ) : (
        <Empty>The value is empty.</Empty>
      )}
    </>
  );
}
