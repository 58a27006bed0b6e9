import {useLayoutEffect, useRef, useState} from 'preact/hooks';
import {Failure} from '../../api/failure';
import {contact, whenGone} from '../../app/contact';
import {useStore} from '../../lib/store';
import {Button} from '../../ui/controls';
import {Problem} from '../../ui/notice';

/**
 * useStoppable runs work that may rightly be silent for minutes, as a plan may. It ends when the member no longer answers
 * at all, or the page is left. While it runs, control has a button that stops it.
 */
export function useStoppable() {
  const latest = useRef<AbortController>(null);
  const [running, setRunning] = useState(false);
  const {failure} = useStore(contact);
  const stop = () => latest.current?.abort(new Failure('refused', 'It was stopped.'));
  useLayoutEffect(() => stop, []);
  async function run<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const controller = new AbortController();
    latest.current = controller;
    const forget = whenGone(why => controller.abort(why));
    setRunning(true);
    try {
      return await work(controller.signal);
    } finally {
      forget();
      setRunning(false);
    }
  }
  const control = running && (
    <div class="stack">
      <Problem failure={failure} />
      <Button onClick={stop}>Stop</Button>
    </div>
  );
  return {run, running, control};
}
