// Reads what people type. Each function that can fail throws a sentence for them.

import {type Bytes, fromText, show} from './bytes';
import type {Int64} from './format';

const escapes = /(\\x[0-9a-f]{2}|\\u\{(?:10|[0-9a-f])?[0-9a-f]{1,4}\})/i;

/** parseKey reads a key as show spells it. Any other backslash is itself. */
export function parseKey(text: string): Bytes {
  const escaped = (part: string) => {
    const n = Number.parseInt(part.replace(/[^0-9a-f]/gi, ''), 16);
    return part.includes('{') ? fromText(String.fromCodePoint(n)) : String.fromCharCode(n);
  };
  return text
    .split(escapes)
    .map((part, i) => (i % 2 ? escaped(part) : fromText(part)))
    .join('');
}

/** spellKey returns the text that parseKey reads as these bytes. */
export const spellKey = (key: Bytes) =>
  key
    .split(/\\(?=[xu])/i)
    .map(show)
    .join('\\x5c');

/** A Moment is the present if it is empty. */
export interface Moment {
  revision?: Int64;
  time_ms?: Int64;
  ago_ms?: Int64;
}

const seconds: Record<string, number> = {s: 1, m: 60, h: 3600, d: 86400};

/** parseMoment reads a revision, a time ago, or a time. One with no zone is in the browser's, as the pages show it. */
export function parseMoment(typed: string): Moment {
  const text = typed.trim();
  if (text === '') return {};
  if (/^(\d{1,18}|\d{1,3}(,\d{3}){1,5})$/.test(text)) return {revision: BigInt(text.replaceAll(',', '')).toString()};
  if (/^-?(\d{1,6} ?([shd]|m|min) ?)+(ago)?$/.test(text)) {
    const parts = [...text.matchAll(/(\d+) ?([smhd])/g)];
    return {ago_ms: String(parts.reduce((sum, [, n, unit = '']) => sum + 1000 * Number(n) * (seconds[unit] ?? 0), 0))};
  }
  const [, day, clock] = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)$/.exec(text) ?? [];
  const time = Date.parse(`${day}T${clock}`);
  // Date takes 30 February for a day in March.
  if (day && time > 0 && new Date(day).toISOString().startsWith(day)) return {time_ms: String(time)};
  throw new Error(`“${text}” is neither a revision nor a time. Write it as 1041, -10m or 2030-01-31 09:14:00.`);
}

const fits = (n: bigint) => n >= -(2n ** 63n) && n < 2n ** 64n;

/** leaseIDs returns the IDs that a text may stand for: in hex as etcdctl prints them, and then in decimal as JSON does. */
export function leaseIDs(typed: string): Int64[] {
  const [, minus, marked, digits] = /^["']?(-?)(0x)?([0-9a-f]{1,32})["']?$/i.exec(typed.trim()) ?? [];
  if (!digits) return [];
  const readings = [BigInt(`0x${digits}`), ...(!marked && /^\d+$/.test(digits) ? [BigInt(digits)] : [])];
  const ids = readings.map(n => (minus ? -n : n)).filter(n => n !== 0n && fits(n));
  return [...new Set(ids.map(n => BigInt.asIntN(64, n).toString()))];
}

const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];

function limit(n: number, text: string, example: string): Int64 {
  if (!Number.isSafeInteger(n))
    throw new Error(`“${text}” cannot be read as a limit. Write it as ${example}, or leave it empty for none.`);
  return String(n);
}

/** parseSize reads 1.5 GiB, 500MB or 4096. Nothing is zero. */
export function parseSize(typed: string): Int64 {
  const text = typed.trim();
  // As on the command line, 500M and 1.000 GB are refused: each has two readings.
  const [, amount, unit = '', binary] = /^(\d+(?:\.\d\d?)?) ?(?:b|([kmgt])(?:(i)b?|b))?$/i.exec(text || '0') ?? [];
  const power = unit ? 'kmgt'.indexOf(unit.toLowerCase()) + 1 : 0;
  return limit(Math.ceil(Number(amount) * (binary ? 1024 : 1000) ** power), text, '500 MiB or 2 GB');
}

/** spellSize returns the text that parseSize reads as exactly this size. */
export function spellSize(bytes: Int64): string {
  const power = units.findLastIndex((_, i) => BigInt(bytes) % 1024n ** BigInt(i) === 0n);
  return `${BigInt(bytes) / 1024n ** BigInt(power)} ${units[power]}`;
}

/** parseCount reads 100000 or 100,000. Nothing is zero. */
export function parseCount(typed: string): Int64 {
  const text = typed.trim();
  return limit(/^(\d*|\d{1,3}(,\d{3})+)$/.test(text) ? Number(text.replaceAll(',', '')) : Number.NaN, text, '100000');
}
