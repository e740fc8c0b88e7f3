// The chart of a day's percentiles. It is drawn at its real size, so its text never scales.

import { html, svg } from "./dom.js";
import { counted, duration } from "./format.js";

/** @typedef {import("./latency.js").Point} Point */

const MINUTE = 60_000;
const STEP = 5 * MINUTE;
const HOUR = 60 * MINUTE;
const HEIGHT = 250;
const MARGIN = { top: 10, right: 18, bottom: 24, left: 52 };
const SERIES = /** @type {const} */ (["p50", "p95", "p99"]);

/** @type {(point: Point) => number} */
const instant = ({ start }) => Date.parse(start);

/** @type {(point: Point) => number} The server's offset from UTC at this point, in milliseconds. */
const offset = (point) => Date.parse(`${point.start.slice(0, 19)}Z`) - instant(point);

/**
 * Elapsed time from midnight to midnight. Each end takes the offset of the point nearest to it,
 * which gives a day of 23 or 25 hours its true length.
 * @param {Point[]} points
 * @param {number} width
 */
function timeScale(points, width) {
  const midnight = Date.parse(`${points[0].start.slice(0, 10)}T00:00:00Z`);
  const from = midnight - offset(points[0]);
  const to = midnight + 24 * HOUR - offset(points[points.length - 1]);
  const pixels = Math.max(1, width - MARGIN.left - MARGIN.right);
  /** @type {(time: number) => number} */
  const x = (time) => MARGIN.left + ((time - from) / (to - from)) * pixels;
  return { midnight, from, to, x };
}

/**
 * Logarithmic, because one spike of p99 would otherwise press p50 flat against the axis.
 * @param {Point[]} points
 */
function durationScale(points) {
  const values = points.flatMap(({ p50Ms, p99Ms }) => [p50Ms, p99Ms]).filter((ms) => ms > 0);
  if (!values.length) values.push(1);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const multiples = most / least > 1000 ? [1] : [1, 3];
  const ladder = Array.from({ length: 13 }, (_, power) => multiples.map((m) => m * 10 ** (power - 4))).flat();
  const low = ladder.findLast((ms) => ms < least) ?? ladder[0];
  const high = ladder.find((ms) => ms >= most && ms > low) ?? most;
  const pixels = HEIGHT - MARGIN.top - MARGIN.bottom;
  /** @type {(ms: number) => number} 0 ms has no logarithm and lies on the axis. */
  const y = (ms) => MARGIN.top + (Math.log(high / Math.max(ms, low)) / Math.log(high / low)) * pixels;
  return { ticks: ladder.filter((ms) => ms >= low && ms <= high), y };
}

/** @type {(points: Point[], width: number) => Element[]} */
function hourLabels(points, width) {
  const { midnight, from, to, x } = timeScale(points, width);
  const every = width < 520 ? 6 : 3;
  const labels = [];
  for (let hour = 0; hour <= 24; hour += every) {
    const wall = midnight + hour * HOUR;
    const before = points.findLast((point) => instant(point) + offset(point) <= wall) ?? points[0];
    const time = Math.max(from, Math.min(to, wall - offset(before)));
    labels.push(svg("text", { x: x(time), y: HEIGHT - 5, "text-anchor": "middle" }, `${String(hour).padStart(2, "0")}:00`));
  }
  return labels;
}

/**
 * The point nearest to a horizontal position in the chart.
 * @type {(points: Point[], width: number, position: number) => Point}
 */
export function pointAt(points, width, position) {
  const { x } = timeScale(points, width);
  const distances = points.map((point) => Math.abs(x(instant(point)) - position));
  return points[distances.indexOf(Math.min(...distances))];
}

/**
 * @param {Point[]} points In order, at least one.
 * @param {number} width In CSS pixels.
 * @param {string} cursor The start of the point to mark and read out; without one, the last is read.
 * @returns {Element}
 */
export function timeChart(points, width, cursor) {
  const { x } = timeScale(points, width);
  const { y, ticks } = durationScale(points);
  const times = points.map(instant);
  const marked = points.find(({ start }) => start === cursor);
  const shown = marked ?? points[points.length - 1];

  const lines = SERIES.map((name) => {
    let line = "";
    let dots = "";
    points.forEach((point, i) => {
      const at = `${x(times[i]).toFixed(1)} ${y(point[`${name}Ms`]).toFixed(1)}`;
      // A line across five minutes without requests would invent measurements.
      const joined = times[i] - times[i - 1] <= STEP;
      line += `${joined ? "L" : "M"}${at}`;
      if (!joined && !(times[i + 1] - times[i] <= STEP)) dots += `M${at}h0`;
    });
    return svg("g", { class: name },
      svg("path", { class: "line", d: line }),
      svg("path", { class: "dots", d: dots }),
      svg("circle", { cx: x(instant(shown)), cy: y(shown[`${name}Ms`]), r: 3 }));
  });
  const grid = ticks.map((ms) =>
    svg("g", {},
      svg("line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y(ms), y2: y(ms) }),
      svg("text", { x: MARGIN.left - 8, y: y(ms) + 4, "text-anchor": "end" }, duration(ms))));

  // Where the clocks change, a wall-clock time alone may name two points.
  const zone = offset(points[0]) === offset(points[points.length - 1]) ? "" : ` (${shown.start.slice(19)})`;
  const when = `${shown.start.slice(11, 16)}${zone}, ${counted(shown.count, "request")}`;
  const readings = SERIES.map((name) => `${name} ${duration(shown[`${name}Ms`])}`);
  const cursorX = x(instant(shown));

  return html("figure", {},
    html("figcaption", {},
      html("h3", {}, "Every five minutes ", html("span", { class: "muted" }, "log scale")),
      html("span", { class: "legend" },
        html("span", { class: "muted" }, when),
        SERIES.map((name, i) => html("span", { class: `key ${name}` }, readings[i])))),
    html("div", {
      class: "plot",
      tabindex: 0,
      role: "slider",
      "aria-label": "Response times over the day",
      "aria-valuemin": 0,
      "aria-valuemax": points.length - 1,
      "aria-valuenow": points.indexOf(shown),
      "aria-valuetext": `${when}: ${readings.join(", ")}`,
    },
    svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, height: HEIGHT, "aria-hidden": "true" },
      svg("g", {}, grid),
      svg("g", {}, hourLabels(points, width)),
      marked && svg("line", { class: "cursor", x1: cursorX, x2: cursorX, y1: MARGIN.top, y2: HEIGHT - MARGIN.bottom }),
      lines)));
}
