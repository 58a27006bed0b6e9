import {diff, MergeView, unifiedMergeView} from '@codemirror/merge';
import {Text} from '@codemirror/state';
import {EditorView, lineNumbers} from '@codemirror/view';
import {useLayoutEffect, useRef} from 'preact/hooks';
import {type Bytes, toText} from '../lib/bytes';
import {escaped, spreadJSON} from '../lib/encodings';
import {count} from '../lib/format';
import {basics, labelled, readOnly} from './code';
import {Empty} from './controls';

// Past these the diff is coarser: it marks more than has changed, and never less.
const diffConfig = {scanLimit: 5000, timeout: 500};
const context = 80;

// One column has to draw all that was deleted at once. Two columns draw only what is in view.
const oneColumnCharacters = 20_000;
const oneColumnLines = 1000;

type Pair = [before: string, after: string];

/** asTexts gives texts that differ if the bytes do. */
function asTexts(before: Bytes, after: Bytes): Pair {
  const [a, b] = [toText(before), toText(after)];
  if (a === null || b === null) return [escaped(before), escaped(after)];
  const [spreadA, spreadB] = [a && spreadJSON(a), b && spreadJSON(b)];
  return spreadA !== null && spreadB !== null && spreadA !== spreadB ? [spreadA, spreadB] : [a, b];
}

function withoutMiddle(line: string): string {
  if (line.length < 4 * context) return line;
  const all = [...line];
  const between = ` ⋯ ${count(all.length - 2 * context)} unchanged characters ⋯ `;
  return all.slice(0, context).join('') + between + all.slice(-context).join('');
}

/** shorten leaves out the unchanged stretches of long lines, in which a change could not be found. */
function shorten([a, b]: Pair): Pair {
  const short: Pair = ['', ''];
  let at = 0;
  for (const {fromA, toA, fromB, toB} of [...diff(a, b, diffConfig), {fromA: a.length, toA: a.length, fromB: 0, toB: 0}]) {
    const same = a.slice(at, fromA).split('\n').map(withoutMiddle).join('\n');
    short[0] += same + a.slice(fromA, toA);
    short[1] += same + b.slice(fromB, toB);
    at = toA;
  }
  return short;
}

function draw(parent: Element, [before, after]: Pair): {destroy(): void} {
  const original = Text.of(before.split('\n'));
  const shared = [basics, readOnly, lineNumbers()];
  const options = {diffConfig, collapseUnchanged: {margin: 3, minSize: 6}};
  if (original.length > oneColumnCharacters || original.lines > oneColumnLines) {
    const side = (doc: string, label: string) => ({doc, extensions: [shared, labelled(label)]});
    return new MergeView({parent, a: side(before, 'Before'), b: side(after, 'After'), ...options});
  }
  const merge = unifiedMergeView({original, mergeControls: false, ...options});
  return new EditorView({parent, doc: after, extensions: [shared, labelled('Changes'), merge]});
}

/** Diff compares two values whole. */
export function Diff({before, after}: {before: Bytes; after: Bytes}) {
  const parent = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (!parent.current) return;
    const view = draw(parent.current, shorten(asTexts(before, after)));
    return () => view.destroy();
  }, [before, after]);
  return before === after ? (
    <Empty>{after ? 'The value is the same.' : 'The value is empty.'}</Empty>
  ) : (
    <div ref={parent} class={before ? 'code diff' : 'code diff added'} />
  );
}
