import {useEffect, useRef, useState} from 'preact/hooks';
import type {Failure} from '../../api/failure';
import {contact} from '../../app/contact';
import {useStore} from '../../lib/store';
import {Button} from '../../ui/controls';
import {Problem} from '../../ui/notice';

/**
 * useStoppable runs work that has no deadline, since a plan may take minutes. While that runs, control has a button
 * that stops it with this reason. So does leaving the page.
 */
export function useStoppable(reason: Failure) {
  const latest = useRef<AbortController>(null);
  const [running, setRunning] = useState(false);
  const {failure} = useStore(contact);
  const stop = () => latest.current?.abort(reason);
  useEffect(() => stop, []);
  async function run<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    latest.current = new AbortController();
    setRunning(true);
    try {
      return await work(latest.current.signal);
    } finally {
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
