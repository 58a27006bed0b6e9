// Values in CodeMirror, which draws only the part that is in view, and so takes them whole.

import {defaultKeymap, history, historyKeymap} from '@codemirror/commands';
import {jsonLanguage} from '@codemirror/lang-json';
import {yamlLanguage} from '@codemirror/lang-yaml';
import {syntaxHighlighting} from '@codemirror/language';
import {searchKeymap} from '@codemirror/search';
import {Compartment, EditorState, type Extension} from '@codemirror/state';
import {type Command, EditorView, highlightSpecialChars, keymap} from '@codemirror/view';
import {classHighlighter} from '@lezer/highlight';
import {useLayoutEffect, useRef} from 'preact/hooks';
import {plain} from '../lib/bytes';
import './code.css';

const languages = {json: jsonLanguage, yaml: yamlLanguage};
export type Language = keyof typeof languages;

const nonce = document.querySelector<HTMLElement>('meta[property=csp-nonce]')?.nonce ?? '';

// Few fonts have the pictures of control characters that CodeMirror would draw.
function spelled(code: number): HTMLElement {
  const text = String.fromCodePoint(code);
  const textContent = text === '\r' ? 'CR' : plain(text);
  return Object.assign(document.createElement('span'), {className: 'cm-specialChar', textContent});
}

export const basics: Extension = [
  EditorView.cspNonce.of(nonce),
  // By default CR and CRLF become LF. This way a CR is a character like any other, and is shown.
  EditorState.lineSeparator.of('\n'),
  highlightSpecialChars({render: spelled, addSpecialChars: /[\u202a-\u202e\u2060-\u2069]/}),
  EditorView.lineWrapping,
  syntaxHighlighting(classHighlighter),
  keymap.of(searchKeymap),
];

export const labelled = (label: string) => EditorView.contentAttributes.of({'aria-label': label, tabindex: '0'});
export const readOnly: Extension = [EditorState.readOnly.of(true), EditorView.contentAttributes.of({inputmode: 'none'})];

/** newLine ends a line as the one that it splits is ended, or the last as the one before. It adds or removes no indentation. */
const newLine: Command = view => {
  const {from, to} = view.state.selection.main;
  const {doc} = view.state;
  const line = doc.lineAt(to);
  const ended = line.number > 1 && line.number === doc.lines ? doc.line(line.number - 1) : line;
  const crlf = ended.text.endsWith('\r');
  const afterCR = line.text.endsWith('\r') && from === line.to;
  const insert = afterCR ? '\n\r' : crlf ? '\r\n' : '\n';
  view.dispatch({
    changes: {from, to, insert},
    selection: {anchor: from + (afterCR ? 1 : insert.length)},
    scrollIntoView: true,
    userEvent: 'input',
  });
  return true;
};

const editing: Extension = [
  history(),
  keymap.of([{key: 'Enter', run: newLine, shift: newLine}, ...defaultKeymap, ...historyKeymap]),
  // CodeMirror would read a dropped file as text. The form around it takes the bytes.
  EditorView.domEventHandlers({drop: event => Boolean(event.dataTransfer?.files.length)}),
];

interface Props {
  label: string;
  text: string;
  language?: Language;
  /** Without it, the text is only shown. */
  onChange?(text: string): void;
  takeFocus?: boolean;
}

export function Code({label, text, language, onChange, takeFocus}: Props) {
  const parent = useRef<HTMLDivElement>(null);
  const own = useRef({view: null as EditorView | null, text, onChange, syntax: new Compartment()}).current;
  own.onChange = onChange;

  useLayoutEffect(() => {
    const report = EditorView.updateListener.of(({docChanged, state}) => {
      if (!docChanged || state.doc.toString() === own.text) return;
      own.text = state.doc.toString();
      own.onChange?.(own.text);
    });
    const extensions = [basics, labelled(label), own.syntax.of([]), onChange ? [editing, report] : readOnly];
    const view = new EditorView({parent: parent.current ?? undefined, doc: text, extensions});
    own.view = view;
    if (takeFocus) view.focus();
    return () => view.destroy();
  }, []);
  useLayoutEffect(() => {
    if (text === own.text) return;
    own.text = text;
    own.view?.dispatch({changes: {from: 0, to: own.view.state.doc.length, insert: text}});
  }, [text]);
  useLayoutEffect(() => own.view?.dispatch({effects: own.syntax.reconfigure(language ? languages[language] : [])}), [language]);

  return <div ref={parent} class={onChange ? 'code editor' : 'code value'} />;
}
