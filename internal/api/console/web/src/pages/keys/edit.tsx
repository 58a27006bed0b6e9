import {useRef, useState} from 'preact/hooks';
import {type Conflict, putOver} from '../../api/kv';
import type {KeyValue} from '../../api/routes';
import {fromWire} from '../../lib/bytes';
import {useAction} from '../../lib/load';
import {mayDiscard, useUnsaved, useUnsettled} from '../../lib/unsaved';
import {Button} from '../../ui/controls';
import {Diff} from '../../ui/diff';
import {Notice, Problem} from '../../ui/notice';
import {bytesOf, DraftEditor, useDraft} from './draft';

interface Props {
  /** The version that the edit began from, and the key as it is now. */
  base: KeyValue;
  current: KeyValue | undefined;
  /** After a save, it is given the version that was replaced. */
  onClose(replaced?: KeyValue): void;
}

export function Edit({base, current, onClose}: Props) {
  const draft = useDraft(fromWire(base.value));
  const saving = useAction();
  const {busy, failure, doubt, run} = saving;
  const [conflict, setConflict] = useState<Conflict & {mine: string}>();
  const [outrun, setOutrun] = useState(false);
  useUnsaved(draft.changed);
  useUnsettled(saving);
  const latest = useRef(draft);
  latest.current = draft;
  const moved = current?.mod_revision !== base.mod_revision;

  // What is typed while a save is under way is not in it, so the editor then stays.
  const save = (over: KeyValue | null) =>
    run(async signal => {
      setOutrun(false);
      const mine = bytesOf(draft);
      if (!draft.changed && !moved && !doubt) throw new Error('The value is unchanged, so nothing was saved.');
      const refused = await putOver(fromWire(base.key), over, mine, signal);
      setConflict(refused ? {...refused, mine} : undefined);
      if (refused) throw new Error(`Nothing was saved: this key has been ${refused.theirs ? 'changed' : 'deleted'} meanwhile.`);
      if (latest.current.bytes === mine) return onClose(over ?? base);
      setOutrun(true);
    });
  const landed = moved && current !== undefined && fromWire(current.value) === draft.bytes;
  const cancel = async () => busy || ((landed || (await mayDiscard())) && onClose());
  return (
    <div class="edit">
      <DraftEditor draft={draft} takeFocus />
      <div class="row end">
        {busy && <output class="muted">Waiting for the cluster…</output>}
        <Button onClick={cancel} aria-disabled={busy}>
          {doubt ? 'Close' : 'Cancel'}
        </Button>
        <Button class="primary" onClick={() => save(base)} aria-disabled={busy}>
          Save
        </Button>
      </div>
      {landed ? !busy && <Notice kind="good">The key now holds this value.</Notice> : <Problem failure={failure} />}
      {outrun && !landed && (
        <Notice kind="warn">The value was saved as it was when you asked. What you have typed since is not saved yet.</Notice>
      )}
      {moved && !landed && !conflict && !busy && (
        <Notice kind="warn">This key has been {current ? 'changed' : 'deleted'} since you began to edit it.</Notice>
      )}
      {conflict && (
        <div class="conflict">
          <p>Yours differs from theirs like this:</p>
          <Diff before={fromWire(conflict.theirs?.value)} after={conflict.mine} />
          <div class="row">
            <Button class="danger" onClick={() => save(conflict.theirs)} aria-disabled={busy}>
              Overwrite theirs
            </Button>
            <Button onClick={() => busy || onClose()} aria-disabled={busy}>
              Discard mine
            </Button>
          </div>
        </div>
      )}
    </div>
  );
}
