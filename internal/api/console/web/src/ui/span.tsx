import {type Bytes, END, keyRange, prefixEnd, type Range, show} from '../lib/bytes';

export const isKey = ([start, end]: Range) => start !== '' && end === keyRange(start)[1];

/** prefixOf returns the prefix whose keys a range has, if there is one. */
export const prefixOf = ([start, end]: Range): Bytes | undefined => (end === prefixEnd(start) ? start : undefined);

export const Key = ({name}: {name: Bytes}) => <code class="exact">{show(name)}</code>;

/** Span names the keys of a range, in the middle of a sentence. */
export function Span({range}: {range: Range}) {
  const [start, end] = range;
  const first = <Key name={start} />;
  if (start === '' && end === END) return <>every key</>;
  if (isKey(range)) return <>the key {first}</>;
  if (prefixOf(range)) return <>the keys that begin with {first}</>;
  if (end === END) return <>the keys from {first} on</>;
  return (
    <>
      the keys {start && <>from {first} to just </>}before <Key name={end} />
    </>
  );
}
