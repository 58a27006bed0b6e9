// What would be lost by leaving: an edit, or the outcome of a write.

import {useLayoutEffect} from 'preact/hooks';
import type {Action} from './load';
import {Store} from './store';

type Stake = 'edit' | 'write';

const held = new Set<{stake: Stake}>();
const holds = (wanted: Stake) => [...held].some(({stake}) => stake === wanted);

export const question = new Store<{edit: boolean; write: boolean; answer(leave: boolean): void} | null>(null);

export const hasUnsaved = () => held.size > 0;

function useStake(stake: Stake, atStake: boolean) {
  useLayoutEffect(() => {
    if (!atStake) return;
    const entry = {stake};
    held.add(entry);
    return () => void held.delete(entry);
  }, [atStake]);
}

/** useUnsaved has the user asked before leaving, for as long as unsaved is true. */
export const useUnsaved = (unsaved: boolean) => useStake('edit', unsaved);

/** useUnsettled has the user asked before leaving, while an action that writes is under way or in doubt. */
export const useUnsettled = (action: Action | undefined) => useStake('write', Boolean(action?.busy || action?.doubt));

/** mayDiscard asks, if there is anything to lose. */
export function mayDiscard(): Promise<boolean> {
  if (!hasUnsaved()) return Promise.resolve(true);
  return new Promise(resolve => {
    question.set({
      edit: holds('edit'),
      write: holds('write'),
      answer(leave) {
        question.set(null);
        resolve(leave);
      },
    });
  });
}

addEventListener('beforeunload', event => hasUnsaved() && event.preventDefault());
