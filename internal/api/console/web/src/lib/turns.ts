import {useEffect, useRef} from 'preact/hooks';
import {usePoll} from './load';

// A browser has six connections for all its tabs, and the page's heartbeat needs one of them.
const atOnce = 3;

/** inTurns is Promise.all over map, with only a few calls under way at a time. */
export async function inTurns<T, R>(items: readonly T[], call: (item: T) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  const queue = items.entries();
  const work = async () => {
    for (const [i, item] of queue) results[i] = await call(item);
  };
  await Promise.all(Array.from({length: atOnce}, work));
  return results;
}

/** useEach polls each of some things. When they change it asks at once, and keeps what it has, so that rows keep the focus. */
export function useEach<R>(names: readonly string[], get: (name: string, signal: AbortSignal) => Promise<R>, pause: number) {
  const load = async (signal: AbortSignal) =>
    new Map(await inTurns(names, async name => [name, await get(name, signal)] as const));
  const loaded = usePoll(load, pause, []);
  const subject = JSON.stringify(names);
  const asked = useRef(subject);
  useEffect(() => {
    if (asked.current !== subject) loaded.reload();
    asked.current = subject;
  }, [subject]);
  return loaded;
}
