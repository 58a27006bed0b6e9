// Keys and values are held as strings with one byte to a character. Those sort as the store does, and atob and btoa
// carry them to and from the gateway.

export const fromWire = base64 => atob(base64 ?? '');
export const toWire = bytes => btoa(bytes);
export const fromText = text => Array.from(new TextEncoder().encode(text), byte => String.fromCharCode(byte)).join('');

// toText returns null for bytes that are not UTF-8.
export function toText(bytes) {
  try {
    return new TextDecoder('utf-8', {fatal: true, ignoreBOM: true}).decode(Uint8Array.from(bytes, c => c.charCodeAt(0)));
  } catch {
    return null;
  }
}

const hexByte = c => c.charCodeAt(0).toString(16).padStart(2, '0');
const spell = c => c < '\x80' ? `\\x${hexByte(c)}` : `\\u{${c.codePointAt(0).toString(16)}}`;

// plain spells out characters that are invisible, or that would reorder the text around them.
export const plain = text => text.replace(/[\p{C}\u2028\u2029]/gu, spell);

// show returns any bytes as one readable line.
export function show(bytes) {
  const text = toText(bytes);
  return text === null ? bytes.replace(/[^ -~]/g, c => `\\x${hexByte(c)}`) : plain(text);
}

// showLines is show for a value, whose newlines and tabs are its layout.
export const showLines = bytes => bytes.split('\n').map(line => line.split('\t').map(show).join('\t')).join('\n');

export const toHex = bytes => Array.from(bytes, hexByte).join(' ');

export function fromHex(text) {
  const digits = text.replace(/\s/g, '');
  if (/[^0-9a-f]/i.test(digits) || digits.length % 2) throw new Error('Hex is pairs of the digits 0 to 9 and a to f.');
  return digits.replace(/../g, pair => String.fromCharCode(parseInt(pair, 16)));
}

export function hexDump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += 16) {
    const line = bytes.slice(at, at + 16);
    lines.push(`${at.toString(16).padStart(8, '0')}  ${toHex(line).padEnd(47)}  ${line.replace(/[^ -~]/g, '.')}`);
  }
  return lines.join('\n');
}

const maxIndent = 40;

// spreadJSON returns a JSON object or array with one member to a line, or null for anything else. It moves only
// white space: parsing and printing would round large numbers and reorder keys.
export function spreadJSON(bytes) {
  const text = toText(bytes);
  try {
    if (typeof JSON.parse(text) !== 'object' || !/^\s*[[{]/.test(text)) return null;
  } catch {
    return null;
  }
  let depth = 0;
  const newline = () => '\n' + '  '.repeat(Math.min(depth, maxIndent));
  return fromText(text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, token => {
    switch (token) {
      case '{': case '[': depth++; return token + newline();
      case '}': case ']': depth--; return newline() + token;
      case ',': return token + newline();
      case ':': return ': ';
      default: return token[0] === '"' ? token : token.replace(/\s/g, '');
    }
  }));
}

// END sorts after every key, because no byte is this large. On the wire it is \0.
export const END = '\u0100';

// prefixEnd returns the first key after all that begin with prefix.
export function prefixEnd(prefix) {
  const stem = prefix.replace(/\xff+$/, '');
  return stem ? stem.slice(0, -1) + String.fromCharCode(stem.charCodeAt(stem.length - 1) + 1) : END;
}

export const wireRange = ([start, end]) => ({key: toWire(start || '\0'), range_end: toWire(end === END ? '\0' : end)});

export const keyLink = key => `#/keys/${encodeURIComponent(key)}`;
