// The last hour, as the members have kept it.

import {useMemo, useRef} from 'preact/hooks';
import {read} from '../../api/client';
import type {ChartPoint} from '../../api/routes';
import {dateTime, number, size} from '../../lib/format';
import {usePoll} from '../../lib/load';
import {Chart, type Span} from '../../ui/chart';
import {Shown} from '../../ui/notice';

const pause = 2500;
const hour = 3600;
const shortestSpan = 120;
// A member that was slow to answer adds to points that have been seen already.
const askedAgain = 60;
const namedGaps = 3;
const binarySteps = Array.from({length: 50}, (_, power) => 2 ** power);

/** Times are in Unix seconds. */
interface Past {
  now: number;
  interval: number;
  points: ChartPoint[];
}

const timeOf = (point: ChartPoint) => number(point.time_ms) / 1000;
const rounded = (n: number) => n.toLocaleString('en', n < 100 ? {maximumSignificantDigits: 2} : {maximumFractionDigits: 0});

export function Charts({members}: {members: number}) {
  const kept = useRef<Past>(null);
  const past = usePoll(
    async signal => {
      const after = kept.current ? Math.floor(kept.current.now - askedAgain) : 0;
      const reply = await read('quoin/console/charts', {after_ms: String(1000 * after)}, {signal});
      const now = number(reply.now_ms) / 1000;
      const older = kept.current?.points.filter(point => now - hour < timeOf(point) && timeOf(point) <= after) ?? [];
      kept.current = {now, interval: number(reply.interval_ms) / 1000, points: [...older, ...(reply.points ?? [])]};
      return kept.current;
    },
    pause,
    [],
  );
  return <Shown of={past}>{data => <Plots past={data} members={members} />}</Shown>;
}

function arrange({now, interval, points}: Past, members: number) {
  const rows: {time: number; point?: ChartPoint}[] = [];
  const gaps: Span[] = [];
  const shaded: Span[] = [];
  for (const point of points) {
    const [time, last] = [timeOf(point), rows.at(-1)?.time];
    if (last && time - last > 1.5 * interval) {
      rows.push({time: last + interval});
      gaps.push([last, time - interval]);
    }
    rows.push({time, point});
    if (point.had_leader && (point.members ?? 0) >= members) continue;
    const open = shaded.at(-1);
    if (open && open[1] === time - interval) open[1] = time;
    else shaded.push([time - interval, time]);
  }
  type Value = (point: ChartPoint) => number | null;
  const data = (...values: Value[]): [number[], ...(number | null)[][]] => [
    rows.map(row => row.time),
    ...values.map(value => rows.map(({point}) => (point ? value(point) : null))),
  ];
  const span: Span = [Math.min(rows[0]?.time ?? now, now - shortestSpan), now];
  return {
    gaps,
    frame: {span, shaded},
    rates: data(
      p => p.reads_per_second ?? 0,
      p => p.writes_per_second ?? 0,
    ),
    latencies: data(
      p => p.read_ms ?? null,
      p => p.write_ms ?? null,
    ),
    sizes: data(
      p => number(p.size_bytes),
      p => number(p.disk_bytes),
    ),
  };
}

function Plots({past, members}: {past: Past; members: number}) {
  const {gaps, frame, rates, latencies, sizes} = useMemo(() => arrange(past, members), [past, members]);
  const named = gaps.slice(-namedGaps).map(gap => `from ${gap.map(time => dateTime(1000 * time).slice(11)).join(' to ')}`);
  return (
    <>
      <div class="charts">
        <Chart title="Requests per second" names={['reads', 'writes']} data={rates} format={rounded} {...frame} />
        <Chart title="Mean latency" names={['reads', 'writes']} data={latencies} format={n => `${rounded(n)} ms`} {...frame} />
        <Chart title="Size" names={['data', 'disk']} data={sizes} format={size} steps={binarySteps} {...frame} />
      </div>
      {gaps.length + frame.shaded.length > 0 && (
        <p class="muted caption">
          {gaps.length > 0 &&
            `No member has data ${named.join(', ')}${gaps.length > namedGaps ? ', and at earlier times' : ''}. `}
          {frame.shaded.length > 0 && 'Where it is shaded, there was no leader, or not every member is counted.'}
        </p>
      )}
    </>
  );
}
