/** Bytes has one byte to a character. Such strings sort as the store does, and compare with ===. */
export type Bytes = string;

/** Wire is bytes as the gateway has them, in base64. */
export type Wire = string & {readonly wire: unique symbol};

export const fromWire = (wire: Wire | undefined): Bytes => atob(wire ?? '');
export const toWire = (bytes: Bytes) => btoa(bytes) as Wire;

export function fromArray(array: Uint8Array): Bytes {
  const step = 8192; // a call takes only so many arguments
  let bytes = '';
  for (let at = 0; at < array.length; at += step) bytes += String.fromCharCode(...array.subarray(at, at + step));
  return bytes;
}

export function toArray(bytes: Bytes): Uint8Array<ArrayBuffer> {
  const array = new Uint8Array(bytes.length);
  for (let at = 0; at < bytes.length; at++) array[at] = bytes.charCodeAt(at);
  return array;
}

export const fromText = (text: string): Bytes => fromArray(new TextEncoder().encode(text));

const utf8 = new TextDecoder('utf-8', {fatal: true, ignoreBOM: true});

/** toText returns null for bytes that are not UTF-8. */
export function toText(bytes: Bytes): string | null {
  try {
    return utf8.decode(toArray(bytes));
  } catch {
    return null;
  }
}

export const hexByte = (c: string) => c.charCodeAt(0).toString(16).padStart(2, '0');
const spell = (c: string) => (c < '\x80' ? `\\x${hexByte(c)}` : `\\u{${c.codePointAt(0)?.toString(16)}}`);

/** plain spells out characters that are invisible, or that would reorder the text around them. */
export const plain = (text: string) => text.replace(/[\p{C}\u2028\u2029]/gu, spell);

/** show returns any bytes as one readable line. */
export function show(bytes: Bytes): string {
  const text = toText(bytes);
  return text === null ? bytes.replace(/[^ -~]/g, c => `\\x${hexByte(c)}`) : plain(text);
}

/** END sorts after every key, because no byte is this large. On the wire it is \0. */
export const END = '\u0100';

/** A Range has its start and not its end. */
export type Range = readonly [start: Bytes, end: Bytes];

/** prefixEnd returns the first key after all that begin with prefix. */
export function prefixEnd(prefix: Bytes): Bytes {
  const stem = prefix.replace(/\xff+$/, '');
  return stem ? stem.slice(0, -1) + String.fromCharCode(stem.charCodeAt(stem.length - 1) + 1) : END;
}

export const prefixRange = (prefix: Bytes): Range => [prefix, prefixEnd(prefix)];
export const keyRange = (key: Bytes): Range => [key, `${key}\0`];
export const wireRange = ([start, end]: Range) => ({key: toWire(start || '\0'), range_end: toWire(end === END ? '\0' : end)});
