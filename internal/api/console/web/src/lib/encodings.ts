// The ways to write a value's bytes as text.

import {type Bytes, fromText, hexByte, toText} from './bytes';

export interface Encoding {
  /** It returns null if the bytes cannot be written so. */
  encode(bytes: Bytes): string | null;
  /** It throws if the text is not well formed. */
  decode(text: string): Bytes;
}

const hexPairs = Array.from({length: 256}, (_, byte) => hexByte(String.fromCharCode(byte)));

function inRows(bytes: Bytes, row: (hex: string, part: Bytes, offset: number) => string): string {
  const rows: string[] = [];
  for (let at = 0; at < bytes.length; at += 16) {
    const part = bytes.slice(at, at + 16);
    rows.push(row(Array.from(part, c => hexPairs[c.charCodeAt(0)]).join(' '), part, at));
  }
  return rows.join('\n');
}

export const hexDump = (bytes: Bytes) =>
  inRows(bytes, (hex, part, at) => `${at.toString(16).padStart(8, '0')}  ${hex.padEnd(47)}  ${part.replace(/[^ -~]/g, '.')}`);

export const encodings = {
  Text: {encode: toText, decode: fromText},
  Hex: {
    encode: bytes => inRows(bytes, hex => hex),
    decode(text) {
      const digits = text.replace(/\s/g, '');
      if (/[^0-9a-f]/i.test(digits) || digits.length % 2) throw new Error('Hex is pairs of the digits 0 to 9 and a to f.');
      return digits.replace(/../g, pair => String.fromCharCode(Number.parseInt(pair, 16)));
    },
  },
  Base64: {
    encode: bytes => btoa(bytes),
    decode(text) {
      try {
        return atob(text.replace(/\s/g, ''));
      } catch {
        throw new Error('Base64 is groups of four of A to Z, a to z, 0 to 9, + and /, with = only at the end.');
      }
    },
  },
} satisfies Record<string, Encoding>;

export type EncodingName = keyof typeof encodings;

/** escaped writes any bytes in ASCII, and no two values alike. */
export const escaped = (bytes: Bytes) => bytes.replace(/[^\n -[\]-~]/g, c => `\\x${hexPairs[c.charCodeAt(0)]}`);

export function isJSON(text: string): boolean {
  try {
    return /^\s*[[{]/.test(text) && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

const maxIndent = 40;

/**
 * spreadJSON returns a JSON object or array with one member to a line, or null for anything else. It moves only white
 * space: parsing and printing would round large numbers and reorder keys.
 */
export function spreadJSON(text: string): string | null {
  if (!isJSON(text)) return null;
  let depth = 0;
  const newline = (change: number) => {
    depth += change;
    return `\n${'  '.repeat(Math.min(depth, maxIndent))}`;
  };
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, token => {
    if (token === '{' || token === '[') return token + newline(1);
    if (token === '}' || token === ']') return newline(-1) + token;
    if (token === ',') return token + newline(0);
    if (token === ':') return ': ';
    return token[0] === '"' ? token : token.replace(/\s/g, '');
  });
}
