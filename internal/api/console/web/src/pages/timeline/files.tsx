// Export and import.

import {useState} from 'preact/hooks';
import {stream} from '../../api/client';
import {asFailure, Failure} from '../../api/failure';
import {type Bytes, fromArray, fromWire, plain, prefixRange, toArray, toWire} from '../../lib/bytes';
import {download} from '../../lib/download';
import {count, plural, size} from '../../lib/format';
import {parseMoment} from '../../lib/typed';
import {Dialog} from '../../ui/dialog';
import {Check, Field} from '../../ui/fields';
import {Span} from '../../ui/span';
import {type ImportRequest, locate} from './api';
import {makePlan, type Plan, type Send} from './job';
import {useStoppable} from './stoppable';
import {DropEnded, momentHint} from './undo';

// The browser holds a whole file in either direction.
const maxFileBytes = 256 << 20;
const partBytes = 64 << 10;

const tooLarge = (command: string) => new Error(`The console takes files of up to ${size(maxFileBytes)}. Use quoin ${command}.`);

export function ExportDialog({prefix, onSaved, onClose}: {prefix: Bytes; onSaved(words: string): void; onClose(): void}) {
  const [at, setAt] = useState('');
  const [received, setReceived] = useState(0);
  const {run, running, control} = useStoppable();

  async function save(signal: AbortSignal) {
    const {revision} = await locate(parseMoment(at), signal);
    const parts: BlobPart[] = [];
    let bytes = 0;
    for await (const {data, last, keys} of stream('quoin/console/export', [{prefix: toWire(prefix), revision}], {signal})) {
      const part = toArray(fromWire(data));
      parts.push(part);
      bytes += part.length;
      if (bytes > maxFileBytes) throw tooLarge('export');
      setReceived(bytes);
      if (!last) continue;
      const name = `${(prefix.match(/\w+/g) ?? ['all']).join('-').slice(0, 100)}-${revision}.jsonl`;
      download(name, parts);
      return onSaved(`Exported ${plural(keys, 'key')} as of revision ${count(revision)} to ${name} (${size(bytes)}).`);
    }
    throw new Error('The member ended the export early.');
  }
  const submit = () =>
    run(save).catch(error => {
      const {kind, message} = asFailure(error);
      throw new Failure(kind, `No file was saved. ${message}`);
    });
  return (
    <Dialog title="Export" action="Download" readOnly onSubmit={submit} onClose={onClose}>
      <p class="name">
        Saves <Span range={prefixRange(prefix)} />, as of one revision. The file is not encrypted, and masks nothing.
      </p>
      <Field label="As of" name="at" value={at} onChange={setAt} placeholder="now" hint={momentHint} />
      {running && <p>{size(received)} received</p>}
      {control}
    </Dialog>
  );
}

async function* upload(first: ImportRequest, file: File): AsyncGenerator<ImportRequest> {
  yield first;
  for (let at = 0; at < file.size; at += partBytes) {
    // A browser refuses to read a file that has changed, so what is written is what was planned.
    const part = await file
      .slice(at, at + partBytes)
      .arrayBuffer()
      .catch(() => Promise.reject(new Failure('refused', 'The file has changed, or cannot be read. Choose it again.')));
    yield {data: toWire(fromArray(new Uint8Array(part)))};
  }
  yield {last: true};
}

export function ImportDialog({prefix, onPlan, onClose}: {prefix: Bytes; onPlan(plan: Plan): void; onClose(): void}) {
  const [file, setFile] = useState<File>();
  const [prune, setPrune] = useState(false);
  const [dropEnded, setDropEnded] = useState(false);
  const {run, control} = useStoppable();
  const range = prefixRange(prefix);

  async function plan(signal: AbortSignal) {
    if (!file) throw new Error('Choose a file.');
    if (file.size > maxFileBytes) throw tooLarge('import');
    const send: Send = (agreed, signal) => {
      const first = {prefix: toWire(prefix), prune, drop_ended_leases: dropEnded, write: !!agreed, revision: agreed?.revision};
      return stream('quoin/console/import', upload(first, file), {signal, writes: !!agreed});
    };
    return makePlan(
      {name: 'import', range, origin: await locate({}, signal), aim: `From the file ${plain(file.name)}.`},
      send,
      signal,
    );
  }
  return (
    <Dialog title="Import" action="Show the plan" readOnly onSubmit={async () => onPlan(await run(plan))} onClose={onClose}>
      <p class="name">
        Takes <Span range={range} /> from an export{prefix && ', and passes over its other keys'}.
      </p>
      <label>
        File
        <input type="file" name="file" required onChange={event => setFile(event.currentTarget.files?.[0])} />
      </label>
      <Check name="prune" checked={prune} onChange={setPrune}>
        Delete the keys that the file lacks.
      </Check>
      <DropEnded checked={dropEnded} onChange={setDropEnded} />
      {control}
    </Dialog>
  );
}
