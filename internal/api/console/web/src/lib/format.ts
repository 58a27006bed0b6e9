// Numbers as people read them.

/** Int64 is how the gateway sends a 64-bit number. It leaves zeros out. */
export type Int64 = string;

type Amount = Int64 | number | bigint | undefined;

/** number is for amounts. Revisions and IDs go through big, which loses no digit. */
export const number = (n: Amount) => Number(n ?? 0);
export const big = (n: Int64 | undefined) => BigInt(n ?? 0);
export const count = (n: Amount) => (typeof n === 'string' ? BigInt(n) : (n ?? 0)).toLocaleString('en');
export const plural = (n: Amount, noun: string) => `${count(n)} ${noun}${number(n) === 1 ? '' : 's'}`;

/** leaseID gives the 16 digits that the command line prints. */
export const leaseID = (id: Int64) => BigInt.asUintN(64, BigInt(id)).toString(16).padStart(16, '0');

export function size(bytes: Amount): string {
  let n = number(bytes);
  let unit = 0;
  for (; n >= 1024; unit++) n /= 1024;
  return `${unit && n < 100 ? n.toFixed(1) : Math.round(n)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'][unit]}`;
}

export function duration(seconds: Amount): string {
  const s = Math.max(0, Math.round(number(seconds)));
  if (s >= 86400) return `${Math.floor(s / 86400)} d ${Math.floor((s % 86400) / 3600)} h`;
  if (s >= 3600) return `${Math.floor(s / 3600)} h ${Math.floor((s % 3600) / 60)} min`;
  return s >= 60 ? `${Math.floor(s / 60)} min ${s % 60} s` : `${s} s`;
}

/** dateTime gives Unix milliseconds in the browser's zone, as 2026-01-31 14:05:09. */
export const dateTime = (ms: Amount) => new Date(number(ms)).toLocaleString('sv');
