// A chart of lines over time, which the pointer and the keyboard can follow. Positions are percentages, so it fits any
// width and its text never scales.

import { go } from "./address.js";
import { reveal } from "./controls.js";
import { html, redraw, svg, within } from "./dom.js";

/** @typedef {{at: number, text: string}} Tick */
/**
 * @typedef {object} Point
 * @property {number} time
 * @property {number[]} values One for each line, or none.
 * @property {boolean} [isPartial]
 * @property {boolean} [isOpen] The point's period has not ended, so the line to the point is dashed.
 */
/**
 * @typedef {object} Chart
 * @property {string} id
 * @property {string} heading
 * @property {string} label For screen readers.
 * @property {string[]} lines The style class of each line. The highest line comes last.
 * @property {Point[]} points At least one, in order of time.
 * @property {number} from
 * @property {number} to
 * @property {number} maxGap Points that are further apart are not joined, since the line would invent figures.
 * @property {Tick[]} timeTicks
 * @property {Tick[]} valueTicks At least two, ascending. They are the ends of the axis too.
 * @property {number} [marked] A time.
 * @property {Tick} [blankUntil] Shades the time for which there are no data, with these words.
 * @property {(index: number) => {when: string, figures: string[]}} describe
 * @property {(index: number) => import("./address.js").Parameters} choose Where a click or Enter leads.
 * @property {string} reveals The panel that shows the chosen point.
 */

const POINTS_PER_PAGE_KEY = 12;

/** @type {Map<string, {chart: Chart, positions: number[], shown: number}>} What each chart last drew. */
const drawn = new Map();
/** The point under the pointer or the keyboard's cursor. */
let cursor = { id: "", time: NaN };

/** @type {(least: number, most: number, text: (value: number) => string, finest?: number) => Tick[]} Round values that span both. */
export function roundTicks(least, most, text, finest = 0) {
  const rough = Math.max(finest, (most - least || Math.abs(most) || 1) / 5);
  const power = 10 ** Math.floor(Math.log10(rough));
  const interval = ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10) * power;
  const first = Math.floor(least / interval);
  const last = Math.max(first + 1, Math.ceil(most / interval));
  return Array.from({ length: last - first + 1 }, (_, i) => {
    const at = (first + i) * interval;
    return { at, text: text(at) };
  });
}

/** @type {(value: number, start: number, end: number) => number} */
const percentOf = (value, start, end) => Number(Math.max(0, Math.min(100, (100 * (value - start)) / (end - start))).toFixed(3));

/** @type {(chart: Chart, time: number) => number} */
const xOf = ({ from, to }, time) => percentOf(time, from, to);

/** @type {(chart: Chart, value: number) => number} */
const yOf = ({ valueTicks }, value) => percentOf(value, valueTicks[valueTicks.length - 1].at, valueTicks[0].at);

/** @type {(chart: Chart) => Element} */
export function figure(chart) {
  const { id, points, marked = NaN, blankUntil } = chart;
  const pointed = cursor.id === id ? points.findIndex(({ time }) => time === cursor.time) : -1;
  const markedIndex = points.findIndex(({ time }) => time === marked);
  const shown = [pointed, markedIndex].find((index) => index >= 0) ?? points.length - 1;
  drawn.set(id, { chart, positions: points.map(({ time }) => xOf(chart, time)), shown });

  const { when, figures } = chart.describe(shown);
  const plotAttributes = {
    class: "plot",
    "data-chart": id,
    tabindex: 0,
    role: "slider",
    "aria-label": chart.label,
    "aria-valuemin": 0,
    "aria-valuemax": points.length - 1,
    "aria-valuenow": shown,
    "aria-valuetext": `${when}: ${figures.join(", ")}`,
  };
  return html("figure", { "data-key": id },
    html("figcaption", {},
      html("h3", {}, chart.heading),
      html("span", { class: "legend" }, html("span", { class: "muted" }, when),
        figures.map((text, i) => html("span", { class: `key ${chart.lines[i]}` }, text)))),
    blankUntil && html("p", { class: "blank-key", "data-key": "blank" }, blankUntil.text),
    html("div", plotAttributes,
      svg("svg", { "aria-hidden": "true" },
        blankUntil && svg("rect", { class: "blank", width: `${xOf(chart, blankUntil.at)}%`, height: "100%" }),
        axes(chart),
        marked >= chart.from && marked <= chart.to && rule(chart, marked, "marked"),
        pointed >= 0 && rule(chart, points[pointed].time, "cursor"),
        chart.lines.map((_, line) => drawLine(chart, line, shown)))));
}

/** @type {(chart: Chart) => Element[]} */
function axes(chart) {
  const gridlines = chart.valueTicks.map(({ at, text }) => {
    const y = `${yOf(chart, at)}%`;
    return svg("g", {}, svg("line", { x1: 0, x2: "100%", y1: y, y2: y }), svg("text", { x: -8, y, dy: 4 }, text));
  });
  const times = chart.timeTicks.map(({ at, text }) => svg("text", { x: `${xOf(chart, at)}%`, y: "100%", dy: 18 }, text));
  return [svg("g", { class: "values" }, gridlines), svg("g", { class: "times" }, times)];
}

/** @type {(chart: Chart, time: number, kind: string) => Element} */
function rule(chart, time, kind) {
  const x = `${xOf(chart, time)}%`;
  return svg("line", { class: kind, x1: x, x2: x, y1: 0, y2: "100%", "data-key": kind });
}

/** @type {(chart: Chart, index: number) => boolean} */
function joinsPrevious({ points, maxGap }, index) {
  const previous = points[index - 1];
  const point = points[index];
  return previous?.values.length > 0 && point?.values.length > 0 && point.time - previous.time < maxGap;
}

/** @type {(chart: Chart, line: number, shown: number) => Element} A point that no line touches, or that is partial, is a dot. */
function drawLine(chart, line, shown) {
  const places = chart.points.map(({ time, values }) => ({ x: xOf(chart, time), y: yOf(chart, values[line]) }));
  let solid = "";
  let dashed = "";
  const dots = [];
  for (const [index, { values, isPartial, isOpen }] of chart.points.entries()) {
    if (!values.length) continue;
    const { x, y } = places[index];
    const isJoined = joinsPrevious(chart, index);
    if (isJoined && isOpen) dashed += `M${places[index - 1].x} ${places[index - 1].y}L${x} ${y}`;
    else solid += `${isJoined ? "L" : "M"}${x} ${y}`;

    const isAlone = !isJoined && !joinsPrevious(chart, index + 1);
    const isLarge = index === shown || isPartial;
    if (isLarge || isAlone) dots.push(svg("circle", { class: isPartial ? "hollow" : null, cx: `${x}%`, cy: `${y}%`, r: isLarge ? 3.5 : 2 }));
  }
  return svg("g", { class: chart.lines[line] },
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, svg("path", { d: solid }), dashed && svg("path", { class: "open", d: dashed })),
    dots);
}

/** @type {(event: KeyboardEvent, shown: number, last: number) => number | undefined} Undefined for a key that means nothing here. */
function indexForKey(event, shown, last) {
  if (event.altKey || event.ctrlKey || event.metaKey) return undefined;
  const index = {
    ArrowLeft: shown - 1,
    ArrowRight: shown + 1,
    PageDown: shown - POINTS_PER_PAGE_KEY,
    PageUp: shown + POINTS_PER_PAGE_KEY,
    Home: 0,
    End: last,
    Enter: shown,
  }[event.key];
  return index && Math.max(0, Math.min(last, index));
}

/** @type {(event: MouseEvent, plot: Element, points: Point[], positions: number[]) => number} */
function indexForPointer({ clientX }, plot, points, positions) {
  const box = plot.getBoundingClientRect();
  const distances = positions.map((position) => Math.abs(box.left + (position / 100) * box.width - clientX));
  const nearest = distances.indexOf(Math.min(...distances));

  // A spike is narrower than a finger, so a far higher point within a few pixels wins.
  const heights = points.map(({ values }) => values.at(-1) ?? 0);
  const highest = heights.reduce((best, height, i) => (distances[i] < 6 && height > heights[best] ? i : best), nearest);
  return heights[highest] > 2 * heights[nearest] ? highest : nearest;
}

/** @type {(event: Event) => void} */
function follow(event) {
  const plot = within(event, ".plot");
  const drawing = drawn.get(plot?.dataset.chart ?? "");
  if (!plot || !drawing) return;
  const { chart, positions, shown } = drawing;
  const index = event instanceof KeyboardEvent
    ? indexForKey(event, shown, chart.points.length - 1)
    : indexForPointer(/** @type {MouseEvent} */ (event), plot, chart.points, positions);
  if (index === undefined) return;

  event.preventDefault();
  const { time } = chart.points[index];
  drawing.shown = index;
  if (cursor.id !== chart.id || cursor.time !== time) redraw();
  cursor = { id: chart.id, time };

  if (event.type === "click" || (event instanceof KeyboardEvent && event.key === "Enter")) {
    const before = location.hash;
    go(chart.choose(index));
    if (location.hash !== before) reveal(chart.reveals);
  }
}

/** @type {() => void} */
export function startCharts() {
  for (const type of ["pointermove", "click", "keydown"]) document.addEventListener(type, follow);
  for (const type of ["pointerout", "focusout"]) {
    document.addEventListener(type, (event) => {
      if (!within(event, ".plot")) return;
      cursor = { id: "", time: NaN };
      redraw();
    });
  }
}
