// The question that comes before an edit or a write is left.

import {useStore} from '../lib/store';
import {question} from '../lib/unsaved';
import {Dialog} from '../ui/dialog';

const ofEdit = {title: 'Discard your edit?', action: 'Discard', cancel: 'Keep editing'};
const ofWrite = {title: 'Leave before the outcome is known?', action: 'Leave', cancel: 'Stay'};

export function DiscardQuestion() {
  const asked = useStore(question);
  if (!asked) return null;
  const {edit, write, answer} = asked;
  return (
    <Dialog {...(edit ? ofEdit : ofWrite)} danger readOnly onSubmit={async () => answer(true)} onClose={() => answer(false)}>
      <p>
        {write
          ? 'What has been sent may be saved even if you leave. Nothing more is sent once you have left.'
          : 'It has not been saved.'}
      </p>
    </Dialog>
  );
}
