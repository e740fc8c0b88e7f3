// Response times: the day's figures, its chart and its routes.

import { get } from "./api.js";
import { pointAt, timeChart } from "./charts.js";
import { byId, html, patch } from "./dom.js";
import { counted, day, duration, number } from "./format.js";
import { Panel } from "./panel.js";
import { caption, figure, incomplete, notice, placeholder, scroller } from "./widgets.js";

/**
 * @typedef {{count: number, errorCount: number} &
 *   Record<"avgMs" | "minMs" | "maxMs" | "p50Ms" | "p95Ms" | "p99Ms", number>} Figures
 * @typedef {Figures & {date: string, complete: boolean, truncated: boolean,
 *   recent: Figures & {sampleCount: number} | null}} Summary
 * @typedef {Figures & {route: string}} Route
 * @typedef {Figures & {start: string}} Point
 */

const FEW_ROUTES = 50;
const MOST_ROUTES = 2000;

/**
 * @param {() => string} chosenDate "" for today.
 * @returns {Panel}
 */
export function startLatency(chosenDate) {
  const root = byId("latency");
  const body = /** @type {HTMLElement} */ (root.querySelector(".body"));
  let sort = "p95";
  let limit = FEW_ROUTES;
  /** @type {Point[]} */
  let drawn = [];
  /** The start of the point that is being read, or "". */
  let cursor = "";

  const panel = new Panel(root, async (signal) => {
    const date = chosenDate();
    const answers = await Promise.all([
      get("admin/latency", { date }, signal),
      get("admin/latency/series", { date }, signal),
      get("admin/latency/routes", { date, sort, limit }, signal),
    ]);
    const [summary, { points }, { routes }] = answers;
    if (answers.some(({ state }) => state === "unavailable")) {
      const why = "Redis cannot be reached, so response times cannot be read.";
      return { state: "unavailable", content: () => notMeasured(summary, "warn", why) };
    }
    if (answers.some(({ state }) => state === "empty")) {
      return { state: "empty", content: () => notMeasured(summary, "", "No request was timed on this day.") };
    }
    return {
      state: "ok",
      content() {
        drawn = points;
        return [!summary.complete && incomplete(), ...headline(summary), timeChart(points, body.clientWidth, cursor),
          summary.truncated && notice("warn", "Too many routes.", "Those past latency.max_routes count under (other)."),
          ...routeTable(routes, sort, limit)];
      },
    };
  }, { admin: true });

  /** @param {Point | undefined} point */
  function read(point) {
    if (cursor === (point?.start ?? "")) return;
    cursor = point?.start ?? "";
    const chart = root.querySelector("figure");
    if (chart) patch(chart, [...timeChart(drawn, body.clientWidth, cursor).childNodes]);
  }

  /** @type {(event: Event, selector: string) => Element | null} */
  const within = ({ target }, selector) => (target instanceof Element ? target.closest(selector) : null);

  /** @param {PointerEvent} event */
  function follow(event) {
    const plot = within(event, ".plot");
    const box = plot?.getBoundingClientRect();
    if (box) read(pointAt(drawn, box.width, event.clientX - box.left));
    else if (!document.activeElement?.matches(".plot")) read(undefined);
  }
  root.addEventListener("pointermove", follow);
  root.addEventListener("pointerdown", follow);
  root.addEventListener("focusout", (event) => within(event, ".plot") && read(undefined));
  root.addEventListener("keydown", (event) => {
    if (!within(event, ".plot") || event.altKey || event.ctrlKey || event.metaKey) return;
    const last = drawn.length - 1;
    const found = drawn.findIndex(({ start }) => start === cursor);
    const at = found < 0 ? last : found;
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, PageDown: at - 12, PageUp: at + 12, Home: 0, End: last }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    read(drawn[Math.max(0, Math.min(last, to))]);
  });
  root.addEventListener("click", (event) => {
    const column = within(event, "[data-sort]")?.getAttribute("data-sort");
    if (column) sort = column;
    else if (within(event, "#more-routes")) limit = limit === FEW_ROUTES ? MOST_ROUTES : FEW_ROUTES;
    else return;
    if (column) root.querySelector(".scroller")?.scrollTo(0, 0);
    panel.reload();
  });
  addEventListener("resize", () => panel.redraw());

  panel.reload();
  return panel;
}

/** @type {(summary: Summary, tone: "" | "warn", why: string) => import("./dom.js").Child[]} */
const notMeasured = ({ date, complete }, tone, why) =>
  [caption(day(date)), !tone && !complete && incomplete(), placeholder(tone, "Not measured", why)];

/** @type {(summary: Summary) => Element[]} */
function headline({ date, count, errorCount, avgMs, minMs, maxMs, p50Ms, p95Ms, p99Ms, recent }) {
  return [
    caption(
      `${day(date)} · fastest ${duration(minMs)}, slowest ${duration(maxMs)}`,
      recent && `last ${counted(recent.sampleCount, "request")}: average ${duration(recent.avgMs)}, p95 ${duration(recent.p95Ms)}`,
    ),
    html("dl", { class: "figures" },
      figure("Requests", number(count)),
      figure("Errors (5xx)", number(errorCount), errorCount > 0 ? "bad" : ""),
      figure("Average", duration(avgMs)),
      figure("p50", duration(p50Ms)),
      figure("p95", duration(p95Ms)),
      figure("p99", duration(p99Ms))),
  ];
}

/**
 * The server sorts, since the slowest routes by one column need not be among those by another.
 * @type {(routes: Route[], sort: string, limit: number) => import("./dom.js").Child[]}
 */
function routeTable(routes, sort, limit) {
  /** @type {(column: string, label: string) => Element} */
  const sortable = (column, label) =>
    html("th", { scope: "col", "aria-sort": column === sort ? "descending" : null },
      html("button", { type: "button", "data-sort": column }, label));
  const heading = html("tr", {},
    html("th", { scope: "col" }, "Route"),
    sortable("count", "Requests"),
    html("th", { scope: "col" }, "Errors"),
    sortable("avg", "Average"),
    sortable("p95", "p95"),
    sortable("p99", "p99"));
  const rows = routes.map(({ route, count, errorCount, avgMs, p95Ms, p99Ms }) =>
    html("tr", { "data-key": route },
      html("td", {}, route),
      html("td", {}, number(count)),
      html("td", { class: errorCount > 0 ? "bad" : "muted" }, number(errorCount)),
      [avgMs, p95Ms, p99Ms].map((ms) => html("td", {}, duration(ms)))));
  return [
    scroller("Routes", html("table", { id: "routes" }, html("thead", {}, heading), html("tbody", {}, rows))),
    html("p", { class: "footnote", "data-key": "footnote" },
      `${routes.length === limit ? "The top " : ""}${counted(routes.length, "route")}. Percentiles are within 1%. `,
      routes.length >= FEW_ROUTES &&
        html("button", { id: "more-routes", type: "button" }, limit === FEW_ROUTES ? "Show more" : "Show fewer")),
  ];
}
