// Hooks that fetch what a page shows, and know how far it can be trusted.

import {type Inputs, useEffect, useLayoutEffect, useMemo, useRef, useState} from 'preact/hooks';
import {afterDoubt, asFailure, type Failure} from '../api/failure';
import {sleep, visible} from './time';

const retryMilliseconds = 1000;
const redrawMilliseconds = 50;

/** useTask runs work until the inputs change or the component goes, which aborts its signal. */
export function useTask(work: (signal: AbortSignal) => unknown, inputs: Inputs) {
  useEffect(() => {
    const controller = new AbortController();
    work(controller.signal);
    return () => controller.abort();
  }, inputs);
}

export interface Loaded<T> {
  /** The last answer for these inputs. If there is a failure too, it is stale. */
  data?: T;
  /** When it came, by Date.now. */
  at?: number;
  /** Why the last try gave no answer. */
  failure?: Failure;
  /** reload asks again at once, and keeps the data meanwhile. */
  reload(): void;
}

/** usePoll calls load again after each pause, while the tab can be seen. */
export function usePoll<T>(load: (signal: AbortSignal) => Promise<T>, pause: number | null, inputs: Inputs): Loaded<T> {
  const subject = useMemo(() => ({}), inputs);
  const [state, setState] = useState<Omit<Loaded<T>, 'reload'> & {subject: object}>({subject});
  const [round, setRound] = useState(0);
  const latest = useRef(load);
  latest.current = load;
  useTask(
    async signal => {
      while (!signal.aborted) {
        let wait = pause;
        try {
          const data = await latest.current(signal);
          if (!signal.aborted) setState({subject, data, at: Date.now()});
        } catch (error) {
          if (signal.aborted) return;
          const failure = asFailure(error);
          setState(old => ({...(old.subject === subject && old), subject, failure}));
          if (failure.passing) wait = retryMilliseconds;
        }
        if (wait === null) return;
        await sleep(wait, signal);
        await visible(signal);
      }
    },
    [subject, round, pause],
  );
  return {...(state.subject === subject && state), reload: () => setRound(n => n + 1)};
}

/** useLoad calls load once for these inputs, and again only after a failure that may pass. */
export const useLoad = <T>(load: (signal: AbortSignal) => Promise<T>, inputs: Inputs) => usePoll(load, null, inputs);

/**
 * useLive gives the last thing that a source has yielded. The source is that of the first render, so give the component
 * a key. It is run again after a failure that may pass, and should yield now and then to show that it is current.
 */
export function useLive<T>(source: (signal: AbortSignal) => AsyncIterable<T>): Loaded<T> {
  const [state, setState] = useState<Omit<Loaded<T>, 'reload'>>({});
  const [round, setRound] = useState(0);
  useTask(
    async signal => {
      let latest = state;
      let timer: number | undefined;
      const publish = (change: typeof state) => {
        latest = {...latest, ...change};
        if (timer) return;
        timer = setTimeout(() => {
          timer = undefined;
          if (!signal.aborted) setState(latest);
        }, redrawMilliseconds);
      };
      for (; !signal.aborted; await sleep(retryMilliseconds, signal)) {
        try {
          for await (const data of source(signal)) publish({data, at: Date.now(), failure: undefined});
        } catch (error) {
          const failure = asFailure(error);
          publish({failure});
          if (!failure.passing) return;
        }
      }
    },
    [round],
  );
  return {...state, reload: () => setRound(n => n + 1)};
}

export interface Action {
  busy: boolean;
  failure?: Failure;
  /** The outcome of some try is unknown, and none has succeeded since. */
  doubt?: boolean;
  /**
   * run does nothing while the last work still runs. Do not disable a button for that: it would lose the focus.
   * The signal is aborted when the component goes.
   */
  run(work: (signal: AbortSignal) => Promise<unknown>): Promise<void>;
}

/** useAction keeps the state of something that the user has asked for. */
export function useAction(): Action {
  const [state, setState] = useState<Omit<Action, 'run'>>({busy: false});
  const running = useRef<AbortController>(null);
  useLayoutEffect(() => () => running.current?.abort(), []);
  const run: Action['run'] = async work => {
    if (running.current) return;
    running.current = new AbortController();
    setState(({doubt}) => ({busy: true, doubt}));
    try {
      await work(running.current.signal);
      setState({busy: false});
    } catch (error) {
      const failure = asFailure(error);
      const unknown = failure.kind === 'unknown-outcome';
      setState(({doubt}) => ({busy: false, doubt: doubt || unknown, failure: doubt && !unknown ? afterDoubt(failure) : failure}));
    } finally {
      running.current = null;
    }
  };
  return {...state, run};
}
