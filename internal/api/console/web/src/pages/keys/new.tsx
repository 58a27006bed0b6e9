import {useLayoutEffect, useRef, useState} from 'preact/hooks';
import {putOver} from '../../api/kv';
import {go, keyLink} from '../../app/router';
import {type Bytes, fromText, plain, toText} from '../../lib/bytes';
import {mayDiscard, useUnsaved} from '../../lib/unsaved';
import {Dialog} from '../../ui/dialog';
import {bytesOf, DraftEditor, useDraft} from './draft';

export function NewKey({prefix, onCreate, onClose}: {prefix: Bytes; onCreate(): void; onClose(): void}) {
  // A text field would drop line ends from the prefix.
  const [name, setName] = useState(() => {
    const text = toText(prefix) ?? '';
    return plain(text) === text ? text : '';
  });
  const draft = useDraft('');
  const field = useRef<HTMLInputElement>(null);
  useUnsaved(draft.changed);
  useLayoutEffect(() => field.current?.setSelectionRange(name.length, name.length), []);

  const create = async (signal: AbortSignal) => {
    if (await putOver(fromText(name), null, bytesOf(draft), signal)) throw new Error('This key exists already.');
    go(keyLink(fromText(name)));
    onCreate();
  };
  const cancel = async () => (!draft.changed || (await mayDiscard())) && onClose();
  return (
    <Dialog title="New key" action="Create" onSubmit={create} onClose={onClose} onCancel={cancel}>
      <label>
        Key
        <input
          ref={field}
          name="key"
          required
          spellcheck={false}
          autocapitalize="none"
          autocomplete="off"
          value={name}
          onInput={event => setName(event.currentTarget.value)}
        />
      </label>
      <DraftEditor draft={draft} />
    </Dialog>
  );
}
