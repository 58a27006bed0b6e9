import type {ComponentChildren} from 'preact';
import {useLayoutEffect, useRef} from 'preact/hooks';
import {session} from '../api/session';
import {useAction} from '../lib/load';
import {useStore} from '../lib/store';
import {useUnsettled} from '../lib/unsaved';
import {Button} from './controls';
import {Problem} from './notice';

interface Props {
  title: string;
  /** The label of the button that submits. Without it, the dialog can only be closed. */
  action?: string;
  cancel?: string;
  danger?: boolean;
  /** Submitting writes nothing, so the page may be left meanwhile with no question. */
  readOnly?: boolean;
  /** What it throws is shown, and the dialog stays. Otherwise onClose follows. The signal is aborted when the dialog goes. */
  onSubmit?(signal: AbortSignal): Promise<unknown>;
  /** It must stop rendering the dialog. */
  onClose(): void;
  /** It comes in place of onClose when the user cancels. */
  onCancel?(): void;
  children: ComponentChildren;
}

/** Dialog is a modal form, open for as long as it is rendered. The focus then goes back to where it was. */
export function Dialog({
  title,
  action,
  cancel = 'Cancel',
  danger,
  readOnly,
  onSubmit,
  onClose,
  onCancel = onClose,
  children,
}: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const submission = useAction();
  const {busy, failure, doubt, run} = submission;
  useUnsettled(readOnly ? undefined : submission);
  const {needed} = useStore(session);
  useLayoutEffect(() => {
    if (needed) return; // it would make the login form inert
    const element = dialog.current;
    element?.showModal();
    return () => element?.close();
  }, [needed]);

  const submit = (event: Event) => {
    event.preventDefault();
    event.stopPropagation();
    run(async signal => {
      await onSubmit?.(signal);
      onClose();
    });
  };
  // What has been sent cannot be cancelled, so the dialog stays to tell the outcome.
  const dismiss = (event: Event) => {
    event.preventDefault();
    if (!busy) onCancel();
  };
  return (
    <dialog
      ref={dialog}
      aria-label={title}
      onKeyDown={event => event.key === 'Escape' && !event.defaultPrevented && dismiss(event)}
      closedby="none"
    >
      <form onSubmit={submit}>
        <h2>{title}</h2>
        {children}
        <Problem failure={failure} />
        <div class="row end">
          {busy && <output class="muted">Waiting for the cluster…</output>}
          <Button onClick={dismiss} aria-disabled={busy}>
            {action && !doubt ? cancel : 'Close'}
          </Button>
          {action && (
            <button type="submit" class={danger ? 'danger' : 'primary'} aria-disabled={busy}>
              {action}
            </button>
          )}
        </div>
      </form>
    </dialog>
  );
}
