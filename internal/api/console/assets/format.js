// Numbers as people read them. The gateway sends 64-bit numbers as strings, and leaves zeros out.

export const number = n => Number(n ?? 0);
export const count = n => number(n).toLocaleString('en');
export const plural = (n, noun) => `${count(n)} ${noun}${number(n) === 1 ? '' : 's'}`;
export const leaseID = id => BigInt.asUintN(64, BigInt(id)).toString(16);

export function size(bytes) {
  let n = number(bytes), unit = 0;
  for (; n >= 1024; unit++) n /= 1024;
  return `${unit && n < 100 ? n.toFixed(1) : Math.round(n)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'][unit]}`;
}

export function duration(seconds) {
  const s = Math.max(0, Math.round(number(seconds)));
  if (s >= 86400) return `${Math.floor(s / 86400)} d ${Math.floor(s % 86400 / 3600)} h`;
  if (s >= 3600) return `${Math.floor(s / 3600)} h ${Math.floor(s % 3600 / 60)} min`;
  return s >= 60 ? `${Math.floor(s / 60)} min ${s % 60} s` : `${s} s`;
}
