// The Response times view: the figures and curve of a range, and its routes and services.

import { allows } from "./access.js";
import { countIn } from "./address.js";
import { route } from "./api.js";
import { about, joined, qualified } from "./caveats.js";
import { changesPanel } from "./changes.js";
import { today } from "./clock.js";
import { dateField, field, form, link, menu, tabs, timeField } from "./controls.js";
import { curveChart } from "./curve.js";
import { html } from "./dom.js";
import { csvButton } from "./downloads.js";
import { counted, day, duration, number, sortableSpan, span } from "./format.js";
import { objectivesPanel } from "./objectives.js";
import { content, empty, locked, panel, refused } from "./panel.js";
import { MOST_ROUTES, measured, rangeOf, rangeSubject, readCurve, readLatency } from "./timings.js";
import { caption, figures, footnote, name, table } from "./widgets.js";

/** @typedef {import("./address.js").Address} Address */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./timings.js").Figures} Figures */
/** @typedef {import("./timings.js").Heading} Heading */
/** @template T @typedef {import("./readings.js").Reading<T>} Reading */
/** @typedef {Reading<Heading & Figures & {recent: {sampleCount: number, p95Ms: number | null} | null}>} Summary */
/** @typedef {Reading<Heading & {services: (Figures & {service: string})[]}>} Services */
/** @typedef {Figures & {route: string, services: string[]}} RouteFigures */

const ROUTES_AT_A_TIME = 25;
const SERVICES_NAMED = 3;
const RANGE = ["last", "date", "from", "to", "step"];
/** The value of `last`, and its name. */
const PRESETS = [["1h", "Last hour"], ["", "Today"], ["24h", "24 hours"], ["7d", "7 days"]];

/** @type {(address: Address) => Child[]} */
export function latencyView(address) {
  const frame = { id: "overview", title: "Response times" };
  if (!allows("latency")) return [html("div", { class: "column wide" }, panel(frame, locked()))];
  /** @type {Summary} */
  const summary = readLatency("", { ...rangeOf(address), service: address.service, route: address.route });
  if (summary.error?.code === "NOT_FOUND") return [html("div", { class: "column wide" }, panel(frame, refused(summary.error)))];
  /** @type {Services} */
  const services = readLatency("services", rangeOf(address));
  const range = summary.data ?? services.data;
  return [
    rangeControls(address, range, services),
    html("div", { class: "column", "data-key": "main" }, overviewPanel(address, summary), changesPanel(address), routesPanel(address)),
    html("div", { class: "column", "data-key": "side" }, servicesPanel(address, services), objectivesPanel()),
  ];
}

/** @type {(address: Address, range: Heading | undefined, services: Services) => Element} */
function rangeControls({ last = "", date, from, to, service }, range, services) {
  const noRange = Object.fromEntries(RANGE.map((each) => [each, null]));
  const names = (services.data?.services ?? []).map((each) => each.service).sort();
  return html("div", { class: "controls wide", "data-key": "range" },
    form({ clears: ["route", "routes"] },
      menu("Service", "service", service, [["", "All services"], ...names.map(/** @returns {[string, string]} */ (each) => [each, each])])),
    tabs("Range", PRESETS.map(([each, text]) => ({ text, changes: { ...noRange, last: each }, isChosen: each === last && !date && !from && !to }))),
    form({ clears: RANGE }, dateField("Day", "date", last || from || to ? "" : (date ?? today()))),
    form({ button: "Apply", clears: RANGE }, timeField("From", "from", range?.from ?? from, 300), timeField("To", "to", range?.to ?? to, 300)));
}

/** @type {(address: Address, summary: Summary) => Element} */
function overviewPanel(address, summary) {
  const { service, route, at, step } = address;
  const curve = summary.data?.state === "ok" ? readCurve(address, summary.data, { service, route }) : null;
  const frame = {
    id: "overview",
    title: [name(route ?? service ?? "All services"), route && html("small", {}, name(service ?? "in all services"))],
    subject: [service, route, ...rangeSubject(address)],
    tools: [
      route && link({ route: null }, "All routes", { class: "button small" }),
      tabs("Step", ["", "5m", "1h", "1d"].map((each) => ({ text: each || "Auto", changes: { step: each }, isChosen: each === (step ?? "") }))),
      curve && summary.data && csvButton(curve.reading.path, ["response times", sortableSpan(summary.data), curve.step, service, route]),
    ],
  };
  const drawing = curve && content(curve.reading, (series) => ({ state: "ok", body: [overviewChart(series, curve.step, at)] }));
  if (drawing?.state === "loading") return panel(frame, drawing);

  return panel(frame, content(summary, (answer) => {
    const { from, to, count, errorCount, avgMs, maxMs, p50Ms, p95Ms, p99Ms, recent, estimated } = answer;
    const recentText = recent ? ` · p95 of the last ${number(recent.sampleCount)}: ${duration(recent.p95Ms)}` : "";
    /** @type {(ms: number | null) => string} */
    const time = (ms) => about(estimated, duration(ms));
    // The figures are of whole days, and outlast the curve's detail. The chart itself shows where that detail ends.
    const series = curve?.reading.data;
    const curveCaveats = { completeFrom: series?.completeFrom, reasons: series?.reasons?.filter((reason) => !(series.keptFrom && reason === "expired")) };
    return measured(summary, { ...answer, ...joined(answer, curveCaveats) }, () => [
      caption(span(from, to), `slowest ${time(maxMs)}${recentText}`),
      figures([
        ["Requests", about(estimated, number(count))],
        ["Errors", about(estimated, number(errorCount)), errorCount > 0 ? "bad" : ""],
        ["Average", time(avgMs)],
        ["p50", time(p50Ms)],
        ["p95", time(p95Ms)],
        ["p99", time(p99Ms)],
      ]),
      // If the summary is stale too, one notice of that is enough.
      ...(drawing?.body.slice(summary.error ? -1 : 0) ?? []),
    ]);
  }));
}

/** @type {(series: import("./curve.js").Series, step: import("./curve.js").Step, marked?: string) => Element} */
function overviewChart(series, step, marked) {
  const hasCoarserSteps = Boolean(series.keptFrom) && step !== "1d";
  const chart = series.points.length > 0
    ? curveChart("overview", series, step, marked)
    : series.keptFrom && footnote(`No request is left in this detail, which is kept from ${day(series.keptFrom.slice(0, 10))} on.`);
  return html("div", { "data-key": "curve" }, chart, hasCoarserSteps && footnote(link({ step: "1d" }, "Show the curve day by day")));
}

/** @type {(figures: Figures) => Element} */
const errors = ({ errorCount, estimated }) => html("span", { class: errorCount > 0 ? "bad" : "muted" }, about(estimated, number(errorCount)));

/** @type {(services: string[]) => string} */
function servicesText(services) {
  const others = services.length - SERVICES_NAMED;
  return `${services.slice(0, SERVICES_NAMED).join(", ")}${others > 0 ? ` and ${number(others)} more` : ""}`;
}

/** @type {(figures: RouteFigures) => Child[]} */
function routeCells(figures) {
  const { route, services, count, avgMs, p95Ms, p99Ms, maxMs, estimated } = figures;
  return [
    html("div", {},
      link({ route }, name(route), { class: "whole-row", "data-reveal": "overview" }),
      html("small", {}, name(servicesText(services)))),
    about(estimated, number(count)),
    errors(figures),
    ...[avgMs, p95Ms, p99Ms, maxMs].map((ms) => about(estimated, duration(ms))),
  ];
}

/** @type {(address: Address) => Element} The server sorts, since the slowest by one column need not be among those by another. */
function routesPanel(address) {
  const { service, q, sort = "p95" } = address;
  const limit = Math.min(MOST_ROUTES, countIn(address.routes) || ROUTES_AT_A_TIME);
  const query = { ...rangeOf(address), service, q, sort };
  /** @type {Reading<Heading & {total: number, routes: RouteFigures[]}>} */
  const reading = readLatency("routes", { ...query, limit });
  const allRoutes = route(["admin", "latency", "routes"], { ...query, limit: MOST_ROUTES });
  const onlyFirst = (reading.data?.total ?? 0) > MOST_ROUTES && MOST_ROUTES;
  const frame = {
    id: "routes",
    title: "Routes",
    subject: [service, q, ...rangeSubject(address)],
    tools: [reading.data && csvButton(allRoutes, ["routes", sortableSpan(reading.data), service, q], { onlyFirst })],
    controls: [form({ button: "Search", clears: ["routes"] }, field("Part of a route’s name", "q", q))],
  };
  const headings = Object.entries({ count: "Requests", errors: "Errors", avg: "Average", p95: "p95", p99: "p99", max: "Slowest" })
    .map(([column, text]) => html("th", { scope: "col", "aria-sort": column === sort ? "descending" : null }, link({ sort: column }, text)));

  return panel(frame, content(reading, (answer) => {
    const { routes, total, state, stale = false } = answer;
    if (q && !routes.length && state !== "unavailable") return qualified(answer, stale, empty("No route matches"));
    const more = Math.min(total, MOST_ROUTES) > routes.length;
    const rows = routes.map((each) => ({ key: each.route, isChosen: each.route === address.route, cells: routeCells(each) }));
    return measured(reading, answer, () => [
      table("Routes", "stacked routes", ["Route", ...headings], rows),
      html("div", { class: "pager", "data-key": "pager" },
        footnote(`${routes.length < total ? `${number(routes.length)} of ` : ""}${counted(total, "route")}.`, !answer.estimated && " Percentiles are within 1%."),
        routes.length > ROUTES_AT_A_TIME && link({ routes: null }, "Show fewer", { class: "button", "data-key": "fewer" }),
        more && link({ routes: Math.min(MOST_ROUTES, limit * 4) }, "Show more", { class: "button", "data-key": "more" })),
    ]);
  }));
}

/** @type {(address: Address, reading: Services) => Element} */
function servicesPanel(address, reading) {
  const tools = [reading.data && csvButton(reading.path, ["services", sortableSpan(reading.data)])];
  return panel({ id: "services", title: "Services", subject: rangeSubject(address), tools }, content(reading, (answer) => {
    const rows = answer.services.map((each) => ({
      key: each.service,
      isChosen: each.service === address.service,
      cells: [
        link({ service: each.service, route: null, routes: null }, name(each.service), { class: "whole-row", "data-reveal": "overview" }),
        about(each.estimated, number(each.count)),
        errors(each),
        about(each.estimated, duration(each.p95Ms)),
      ],
    }));
    return measured(reading, answer, () => [table("Services", "", ["Service", "Requests", "Errors", "p95"], rows)]);
  }));
}
