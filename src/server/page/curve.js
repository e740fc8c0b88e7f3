// The chart of percentiles over time. The axis is linear from 0.

import { about } from "./caveats.js";
import { figure, roundTicks } from "./chart.js";
import { DAY, HOUR, MINUTE, offsetOf } from "./clock.js";
import { counted, day, duration, minute } from "./format.js";

/** @typedef {{start: string, count: number, estimated: boolean} & Record<"p50Ms" | "p95Ms" | "p99Ms", number>} Point */
/** @typedef {{from: string, to: string, keptFrom?: string, points: Point[]}} Series */
/** @typedef {"5m" | "1h" | "1d"} Step */

const STEPS = { "5m": { ms: 5 * MINUTE, text: "Every five minutes" }, "1h": { ms: HOUR, text: "Every hour" }, "1d": { ms: DAY, text: "Every day" } };
const PERCENTILES = /** @type {const} */ (["p50", "p95", "p99"]);
const TICK_INTERVALS = [5 * MINUTE, 15 * MINUTE, 30 * MINUTE, ...[1, 3, 6, 12].map((n) => n * HOUR), ...[1, 2, 7, 14, 30, 90, 365, 730].map((n) => n * DAY)];

/** @type {(series: Series) => import("./chart.js").Tick[]} Round times of the server's clock, which may change within the range. */
function timeTicks({ from, to, points }) {
  const start = Date.parse(from);
  const end = Date.parse(to);
  const interval = TICK_INTERVALS.find((each) => (end - start) / each <= 8) ?? end - start;
  const ticks = [];
  for (let wall = Math.ceil((start + offsetOf(from)) / interval) * interval; wall <= end + offsetOf(to); wall += interval) {
    const text = new Date(wall).toISOString();
    const nearest = points.find((point) => point.start.slice(0, 16) >= text.slice(0, 16))?.start ?? to;
    const date = day(text.slice(0, 10));
    const label = interval >= 30 * DAY ? date : wall % DAY === 0 ? date.slice(0, -5) : text.slice(11, 16);
    ticks.push({ at: wall - offsetOf(nearest), text: label });
  }
  return ticks;
}

/** @type {(series: Series, step: Step, point: Point) => {when: string, figures: string[]}} */
function describe(series, step, point) {
  const { start, count, estimated } = point;
  // Where the clocks change, a wall-clock time alone may name two points.
  const offset = offsetOf(series.from) === offsetOf(series.to) ? "" : ` (${start.slice(19)})`;
  const time = step === "1d" ? day(start.slice(0, 10)) : minute(start) + offset;
  return {
    when: `${time} · ${about(estimated, counted(count, "request"))}`,
    figures: PERCENTILES.map((name) => `${name} ${about(estimated, duration(point[`${name}Ms`]))}`),
  };
}

/** @type {(keptFrom: string, step: Step) => import("./chart.js").Tick} */
function expiredPart(keptFrom, step) {
  const what = step === "1d" ? "Figures" : "Figures in steps of less than a day";
  return { at: Date.parse(keptFrom), text: `${what} are not kept before ${day(keptFrom.slice(0, 10))}.` };
}

/**
 * @param {string} id
 * @param {Series} series With at least one point.
 * @param {Step} step
 * @param {string} [marked] A time to mark, with or without its offset.
 * @returns {Element}
 */
export function curveChart(id, series, step, marked) {
  const { points, keptFrom } = series;
  return figure({
    id,
    heading: STEPS[step].text,
    label: "Response times. Enter shows what changed at this time.",
    lines: [...PERCENTILES],
    points: points.map((point) => ({ time: Date.parse(point.start), values: PERCENTILES.map((name) => point[`${name}Ms`]) })),
    from: Date.parse(series.from),
    to: Date.parse(series.to),
    // The half allows for days of 25 hours.
    maxGap: 1.5 * STEPS[step].ms,
    timeTicks: timeTicks(series),
    valueTicks: roundTicks(0, Math.max(...points.map(({ p99Ms }) => p99Ms)), duration),
    marked: marked ? Date.parse(marked.length > 19 ? marked : marked + series.from.slice(19)) : undefined,
    blankUntil: keptFrom ? expiredPart(keptFrom, step) : undefined,
    describe: (index) => describe(series, step, points[index]),
    choose: (index) => (step === "1d" ? { at: points[index].start, window: "1d" } : { at: points[index].start }),
    reveals: "changes",
  });
}
