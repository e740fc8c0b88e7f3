// The chart of percentiles over time. Positions are percentages, so it fits any width and its text
// never scales. The axis is linear from 0.

import { go } from "./address.js";
import { DAY, HOUR, MINUTE, offsetOf } from "./clock.js";
import { reveal } from "./controls.js";
import { html, redraw, svg, within } from "./dom.js";
import { counted, day, duration, minute } from "./format.js";

/** @typedef {{start: string, count: number} & Record<"p50Ms" | "p95Ms" | "p99Ms", number>} Point */
/** @typedef {{from: string, to: string, points: Point[]}} Series */
/** @typedef {"5m" | "1h" | "1d"} Step */

const STEPS = { "5m": { ms: 5 * MINUTE, text: "Every five minutes" }, "1h": { ms: HOUR, text: "Every hour" }, "1d": { ms: DAY, text: "Every day" } };
const PERCENTILES = /** @type {const} */ (["p50", "p95", "p99"]);
const TICK_INTERVALS = [5 * MINUTE, 15 * MINUTE, 30 * MINUTE, ...[1, 3, 6, 12].map((n) => n * HOUR), ...[1, 2, 7, 14, 30, 90, 365, 730].map((n) => n * DAY)];

/** @type {Map<string, {points: Point[], positions: number[], step: Step, shown: number}>} What each chart last drew. */
const drawn = new Map();
/** The point under the pointer or the keyboard's cursor. */
let cursor = { chart: "", start: "" };

/** @type {(most: number) => number[]} Round values from 0 to at least `most`. */
function durationTicks(most) {
  const rough = (most || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const interval = ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10) * power;
  return Array.from({ length: Math.ceil((most || 1) / interval) + 1 }, (_, i) => i * interval);
}

/** @type {(series: Series) => {time: number, text: string}[]} Round times of the server's clock, which may change within the range. */
function timeTicks({ from, to, points }) {
  const [start, end] = [Date.parse(from), Date.parse(to)];
  const interval = TICK_INTERVALS.find((each) => (end - start) / each <= 8) ?? end - start;
  const ticks = [];
  for (let wall = Math.ceil((start + offsetOf(from)) / interval) * interval; wall <= end + offsetOf(to); wall += interval) {
    const text = new Date(wall).toISOString();
    const nearest = points.find((point) => point.start.slice(0, 16) >= text.slice(0, 16))?.start ?? to;
    const date = day(text.slice(0, 10));
    const label = interval >= 30 * DAY ? date : wall % DAY === 0 ? date.slice(0, -5) : text.slice(11, 16);
    ticks.push({ time: Math.max(start, Math.min(end, wall - offsetOf(nearest))), text: label });
  }
  return ticks;
}

/**
 * @param {string} id
 * @param {Series} series With at least one point.
 * @param {Step} step
 * @param {string} [marked] A time to mark, with or without its offset.
 * @returns {Element}
 */
export function chart(id, series, step, marked) {
  const { points } = series;
  const [from, to] = [Date.parse(series.from), Date.parse(series.to)];
  const times = points.map(({ start }) => Date.parse(start));
  const ticks = durationTicks(Math.max(...points.map(({ p99Ms }) => p99Ms)));
  /** @type {(time: number) => number} */
  const x = (time) => Number(Math.max(0, (100 * (time - from)) / (to - from)).toFixed(3));
  /** @type {(ms: number) => number} */
  const y = (ms) => Number((100 - (100 * ms) / ticks[ticks.length - 1]).toFixed(3));
  // A line across a step without requests would invent measurements. The half allows for days of 25 hours.
  /** @type {(i: number) => boolean} */
  const joinsPrevious = (i) => times[i] - times[i - 1] < 1.5 * STEPS[step].ms;

  const markedTime = marked ? Date.parse(marked.length > 19 ? marked : marked + series.from.slice(19)) : NaN;
  const pointed = cursor.chart === id ? points.findIndex(({ start }) => start === cursor.start) : -1;
  const shown = [pointed, times.indexOf(markedTime), points.length - 1].find((i) => i >= 0) ?? 0;
  drawn.set(id, { points, positions: times.map(x), step, shown });

  const { start, count } = points[shown];
  // Where the clocks change, a wall-clock time alone may name two points.
  const offset = offsetOf(series.from) === offsetOf(series.to) ? "" : ` (${start.slice(19)})`;
  const when = `${step === "1d" ? day(start.slice(0, 10)) : minute(start) + offset} · ${counted(count, "request")}`;
  const values = PERCENTILES.map((name) => `${name} ${duration(points[shown][`${name}Ms`])}`);
  /** @type {(time: number, kind: string) => Element} */
  const rule = (time, kind) => svg("line", { class: kind, x1: `${x(time)}%`, x2: `${x(time)}%`, y1: 0, y2: "100%", "data-key": kind });

  return html("figure", { "data-key": id },
    html("figcaption", {},
      html("h3", {}, STEPS[step].text),
      html("span", { class: "legend" }, html("span", { class: "muted" }, when),
        PERCENTILES.map((name, i) => html("span", { class: `key ${name}` }, values[i])))),
    html("div", {
      class: "plot",
      "data-chart": id,
      tabindex: 0,
      role: "slider",
      "aria-label": "Response times. Enter shows what changed at this time.",
      "aria-valuemin": 0,
      "aria-valuemax": points.length - 1,
      "aria-valuenow": shown,
      "aria-valuetext": `${when}: ${values.join(", ")}`,
    },
    svg("svg", { "aria-hidden": "true" },
      svg("g", { class: "durations" }, ticks.map((ms) => svg("g", {},
        svg("line", { x1: 0, x2: "100%", y1: `${y(ms)}%`, y2: `${y(ms)}%` }),
        svg("text", { x: -8, y: `${y(ms)}%`, dy: 4 }, duration(ms))))),
      svg("g", { class: "times" }, timeTicks(series).map(({ time, text }) => svg("text", { x: `${x(time)}%`, y: "100%", dy: 18 }, text))),
      markedTime >= from && markedTime <= to && rule(markedTime, "marked"),
      pointed >= 0 && rule(times[pointed], "cursor"),
      PERCENTILES.map((name) => svg("g", { class: name },
        svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
          svg("path", { d: points.map((point, i) => `${joinsPrevious(i) ? "L" : "M"}${x(times[i])} ${y(point[`${name}Ms`])}`).join("") })),
        points.map((point, i) => (i === shown || !(joinsPrevious(i) || joinsPrevious(i + 1))) &&
          svg("circle", { cx: `${x(times[i])}%`, cy: `${y(point[`${name}Ms`])}%`, r: i === shown ? 3.5 : 2 })))))));
}

/** @type {(event: Event) => number | undefined} The index of the point that a pointer or a key means; undefined for other keys. */
function indexFor(event) {
  const plot = within(event, ".plot");
  const chart = drawn.get(plot?.dataset.chart ?? "");
  if (!plot || !chart) return undefined;
  const { points, positions, shown } = chart;
  if (event instanceof KeyboardEvent) {
    if (event.altKey || event.ctrlKey || event.metaKey) return undefined;
    const last = points.length - 1;
    const index = { ArrowLeft: shown - 1, ArrowRight: shown + 1, PageDown: shown - 12, PageUp: shown + 12, Home: 0, End: last, Enter: shown }[event.key];
    return index && Math.max(0, Math.min(last, index));
  }
  const box = plot.getBoundingClientRect();
  const distances = positions.map((position) => Math.abs(box.left + (position / 100) * box.width - /** @type {MouseEvent} */ (event).clientX));
  const nearest = distances.indexOf(Math.min(...distances));
  // A spike is narrower than a finger, so a far higher point within a few pixels wins.
  const highest = points.reduce((best, { p99Ms }, i) => (distances[i] < 6 && p99Ms > points[best].p99Ms ? i : best), nearest);
  return points[highest].p99Ms > 2 * points[nearest].p99Ms ? highest : nearest;
}

/** @type {(event: Event) => void} */
function follow(event) {
  const id = within(event, ".plot")?.dataset.chart ?? "";
  const [chart, index] = [drawn.get(id), indexFor(event)];
  if (!chart || index === undefined) return;
  event.preventDefault();
  const { start } = chart.points[index];
  chart.shown = index;
  if (cursor.chart !== id || cursor.start !== start) redraw();
  cursor = { chart: id, start };
  if (event.type === "click" || (event instanceof KeyboardEvent && event.key === "Enter")) {
    const before = location.hash;
    go(chart.step === "1d" ? { at: start, window: "1d" } : { at: start });
    if (location.hash !== before) reveal("changes");
  }
}

/** @type {() => void} */
export function startCharts() {
  for (const type of ["pointermove", "click", "keydown"]) document.addEventListener(type, follow);
  for (const type of ["pointerout", "focusout"]) {
    document.addEventListener(type, (event) => {
      if (!within(event, ".plot")) return;
      cursor = { chart: "", start: "" };
      redraw();
    });
  }
}
