// A value that is being written: as text, hex or base64, or from a file.

import {useMemo, useRef, useState} from 'preact/hooks';
import {checkSize} from '../../api/kv';
import {type Bytes, fromArray} from '../../lib/bytes';
import {type EncodingName, encodings, isJSON} from '../../lib/encodings';
import {plural} from '../../lib/format';
import {useAction} from '../../lib/load';
import {Code} from '../../ui/code';
import {Button, Choice} from '../../ui/controls';
import {Problem} from '../../ui/notice';

interface Written {
  encoding: EncodingName;
  text: string;
}

export interface Draft extends Written {
  /** Null while the text is not well formed. */
  bytes: Bytes | null;
  changed: boolean;
  set(written: Written): void;
}

function written(bytes: Bytes): Written {
  const text = encodings.Text.encode(bytes);
  return text === null ? {encoding: 'Hex', text: encodings.Hex.encode(bytes)} : {encoding: 'Text', text};
}

/** bytesOf throws if the text is not well formed. */
export const bytesOf = (draft: Draft): Bytes => draft.bytes ?? encodings[draft.encoding].decode(draft.text);

export function useDraft(initial: Bytes): Draft {
  const [now, set] = useState(() => written(initial));
  const bytes = useMemo(() => {
    try {
      return encodings[now.encoding].decode(now.text);
    } catch {
      return null;
    }
  }, [now]);
  return {...now, bytes, changed: bytes !== initial, set};
}

export function DraftEditor({draft, takeFocus}: {draft: Draft; takeFocus?: boolean}) {
  const {failure, run} = useAction();
  const picker = useRef<HTMLInputElement>(null);
  const json = useMemo(() => draft.encoding === 'Text' && isJSON(draft.text), [draft.text]);
  const opened = useRef(draft.encoding);
  // Another encoding gets another editor, so that its Undo cannot bring back hex as text.
  const [generation, setGeneration] = useState(0);
  const replace = (next: Written) => {
    if (next.encoding !== opened.current) setGeneration(n => n + 1);
    opened.current = next.encoding;
    draft.set(next);
  };
  const convert = (encoding: EncodingName) =>
    run(async () => {
      const text = encodings[encoding].encode(bytesOf(draft));
      if (text === null) throw new Error('These bytes are not UTF-8, so they cannot be edited as text.');
      replace({encoding, text});
    });
  const upload = (file: File | undefined) =>
    file &&
    run(async () => {
      await checkSize(file.size);
      replace(written(fromArray(new Uint8Array(await file.arrayBuffer()))));
    });
  const drop = (event: DragEvent) => upload(event.dataTransfer?.files[0]) && event.preventDefault();

  return (
    <fieldset class="draft" aria-label="Value" onDrop={drop}>
      <div class="row">
        <Choice label="Encoding" options={['Text', 'Hex', 'Base64']} chosen={draft.encoding} onChange={convert} />
        <Button onClick={() => picker.current?.click()}>Upload</Button>
        <input
          ref={picker}
          type="file"
          hidden
          onChange={({currentTarget: input}) => {
            upload(input.files?.[0]);
            input.value = '';
          }}
        />
        <span class="muted">
          {draft.bytes === null ? `not ${draft.encoding.toLowerCase()} yet` : plural(draft.bytes.length, 'byte')}
        </span>
      </div>
      <Problem failure={failure} />
      <Code
        key={generation}
        label={`Value as ${draft.encoding.toLowerCase()}`}
        text={draft.text}
        language={json ? 'json' : undefined}
        takeFocus={takeFocus && generation === 0}
        onChange={text => draft.set({encoding: draft.encoding, text})}
      />
    </fieldset>
  );
}
