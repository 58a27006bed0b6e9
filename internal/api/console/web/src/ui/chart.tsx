import {useLayoutEffect, useRef} from 'preact/hooks';
import uPlot from 'uplot';
import 'uplot/dist/uPlot.min.css';
import {theme} from '../app/theme';
import {useStore} from '../lib/store';
import './chart.css';

const height = 130;
const colors = ['--second', '--accent'];

/** A Span is two times in Unix seconds. */
export type Span = [from: number, to: number];

interface Props {
  title: string;
  names: string[];
  /** The times, and then each series. A null breaks the line. */
  data: [number[], ...(number | null)[][]];
  span: Span;
  shaded: Span[];
  format(value: number): string;
  /** The steps that the axis may have, if not decimal ones. */
  steps?: number[];
}

/** A canvas knows no custom properties. */
function resolve(within: HTMLElement, property: string): string {
  within.style.color = `var(${property})`;
  const {color} = getComputedStyle(within);
  within.style.color = '';
  return color;
}

const clock = (seconds: number) => new Date(1000 * seconds).toLocaleTimeString('sv');

export function Chart(props: Props) {
  const parent = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const latest = useRef(props);
  latest.current = props;
  const scheme = useStore(theme);

  useLayoutEffect(() => {
    const element = parent.current;
    if (!element) return;
    const {names, format, steps, data} = props;
    const [muted, line, warn] = ['--muted', '--line', '--warn'].map(name => resolve(element, name));
    const axis: uPlot.Axis = {
      stroke: muted,
      font: '11px system-ui, sans-serif',
      grid: {stroke: line, width: 1},
      ticks: {show: false},
    };
    const shade = (u: uPlot) => {
      u.ctx.save();
      Object.assign(u.ctx, {fillStyle: warn, globalAlpha: 0.15});
      for (const span of latest.current.shaded) {
        const [left = 0, right = 0] = span.map(time => Math.max(u.bbox.left, u.valToPos(time, 'x', true)));
        u.ctx.fillRect(left, u.bbox.top, right - left, u.bbox.height);
      }
      u.ctx.restore();
    };
    // With the pointer elsewhere, the legend has the newest point.
    const legend =
      (text: (value: number) => string) => (u: uPlot, value: number | null, series: number, index: number | null) => {
        const shown = index === null ? u.data[series]?.[u.data[0].length - 1] : value;
        return shown === null || shown === undefined ? '–' : text(shown);
      };
    const options: uPlot.Options = {
      width: element.clientWidth,
      height,
      cursor: {y: false, drag: {x: false, y: false}},
      scales: {x: {range: () => latest.current.span}, y: {range: (_, __, most) => [0, 1.1 * most || 1]}},
      axes: [
        {
          ...axis,
          size: 24,
          space: 70,
          values: (_, times, __, ___, step) => times.map(time => clock(time).slice(0, step < 60 ? 8 : 5)),
        },
        {...axis, size: 60, space: 26, ...(steps && {incrs: steps}), values: (_, values) => values.map(format)},
      ],
      series: [
        {label: 'at', value: legend(clock)},
        ...names.map((label, i): uPlot.Series => {
          const stroke = resolve(element, colors[i] ?? '--text');
          // A point between two gaps has no line to be seen by.
          const alone = (u: uPlot) =>
            [...u.data[0].keys()].filter(at => [at - 1, at + 1].every(n => (u.data[i + 1]?.[n] ?? null) === null));
          return {label, stroke, width: 2, value: legend(format), points: {show: false, filter: alone, size: 4, fill: stroke}};
        }),
      ],
      hooks: {drawClear: [shade]},
    };
    const u = new uPlot(options, data, element);
    plot.current = u;
    const resizing = new ResizeObserver(() => element.clientWidth && u.setSize({width: element.clientWidth, height}));
    resizing.observe(element);
    return () => {
      resizing.disconnect();
      u.destroy();
    };
  }, [scheme]);
  useLayoutEffect(() => plot.current?.setData(props.data), [props.data]);

  return (
    <section class="card chart">
      <h2>{props.title}</h2>
      <div ref={parent} />
    </section>
  );
}
