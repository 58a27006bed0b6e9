// Work that would be lost by leaving, and the question that comes first.

import {useLayoutEffect} from 'preact/hooks';
import {Store, useStore} from '../lib/store';
import {Dialog} from '../ui/dialog';

const edits = new Set<{sent: boolean}>();
const question = new Store<{answer(discard: boolean): void} | null>(null);

export const hasUnsaved = () => edits.size > 0;

/** useUnsaved has the user asked before leaving, for as long as unsaved is true. With sent, it may have been saved. */
export function useUnsaved(unsaved: boolean, sent = false) {
  useLayoutEffect(() => {
    if (!unsaved) return;
    const edit = {sent};
    edits.add(edit);
    return () => void edits.delete(edit);
  }, [unsaved, sent]);
}

/** mayDiscard asks, if there is anything to lose. */
export function mayDiscard(): Promise<boolean> {
  if (!hasUnsaved()) return Promise.resolve(true);
  return new Promise(resolve => {
    question.set({
      answer(discard) {
        question.set(null);
        resolve(discard);
      },
    });
  });
}

export function DiscardQuestion() {
  const asked = useStore(question);
  return (
    asked && (
      <Dialog
        title="Discard your edit?"
        action="Discard"
        cancel="Keep editing"
        danger
        onSubmit={async () => asked.answer(true)}
        onClose={() => asked.answer(false)}
      >
        <p>
          {[...edits].some(edit => edit.sent)
            ? 'It was sent, and may be saved even if you discard it here.'
            : 'It has not been saved.'}
        </p>
      </Dialog>
    )
  );
}

addEventListener('beforeunload', event => hasUnsaved() && event.preventDefault());
