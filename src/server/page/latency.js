// The Response times view: the figures and curve of a range, and its routes and services.

import { allows } from "./access.js";
import { countIn } from "./address.js";
import { route } from "./api.js";
import { changesPanel } from "./changes.js";
import { chart } from "./chart.js";
import { today } from "./clock.js";
import { csvButton, dateField, field, form, link, menu, tabs, timeField } from "./controls.js";
import { html } from "./dom.js";
import { counted, duration, number, span } from "./format.js";
import { objectivesPanel } from "./objectives.js";
import { content, empty, locked, panel, partialUnless, refused } from "./panel.js";
import { MOST_ROUTES, measured, rangeOf, readCurve, readLatency } from "./timings.js";
import { caption, figures, footnote, name, table } from "./widgets.js";

/** @typedef {import("./address.js").Address} Address */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./timings.js").Figures} Figures */
/** @typedef {import("./timings.js").Heading} Heading */
/** @template T @typedef {import("./readings.js").Reading<T>} Reading */
/** @typedef {Reading<Heading & Figures & {recent: {sampleCount: number, p95Ms: number | null} | null}>} Summary */
/** @typedef {Reading<Heading & {services: (Figures & {service: string})[]}>} Services */

const ROUTES_AT_A_TIME = 25;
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
    title: [name(route ?? service ?? "All services"), route && service && html("small", {}, name(service))],
    tools: [
      route && link({ route: null }, "All routes", { class: "button small" }),
      tabs("Step", ["", "5m", "1h", "1d"].map((each) => ({ text: each || "Auto", changes: { step: each }, isChosen: each === (step ?? "") }))),
      curve && csvButton(curve.reading.path, `response times ${route ?? service ?? ""}`, "the curve"),
    ],
  };
  const drawing = curve && content(curve.reading, (series) =>
    ({ state: "ok", body: [series.points.length > 0 && chart("overview", series, curve.step, at)] }));
  if (drawing?.state === "loading") return panel(frame, drawing);
  return panel(frame, content(summary, (answer) => {
    const { from, to, count, errorCount, avgMs, maxMs, p50Ms, p95Ms, p99Ms, recent } = answer;
    const complete = answer.complete && (curve?.reading.data?.complete ?? true);
    return measured(summary, { ...answer, complete }, () => [
      caption(span(from, to), `slowest ${duration(maxMs)}${recent ? ` · p95 of the last ${number(recent.sampleCount)}: ${duration(recent.p95Ms)}` : ""}`),
      figures([
        ["Requests", number(count)], ["Errors", number(errorCount), errorCount > 0 ? "bad" : ""], ["Average", duration(avgMs)],
        ["p50", duration(p50Ms)], ["p95", duration(p95Ms)], ["p99", duration(p99Ms)],
      ]),
      // If the summary is stale too, one notice of that is enough.
      ...(drawing?.body.slice(summary.error ? -1 : 0) ?? []),
    ]);
  }));
}

/** @type {(count: number) => Element} */
const errors = (count) => html("span", { class: count > 0 ? "bad" : "muted" }, number(count));

/** @type {(address: Address) => Element} The server sorts, since the slowest by one column need not be among those by another. */
function routesPanel(address) {
  const { service, q, sort = "p95" } = address;
  const limit = Math.min(MOST_ROUTES, countIn(address.routes) || ROUTES_AT_A_TIME);
  const query = { ...rangeOf(address), service, q, sort };
  /** @type {Reading<Heading & {total: number, routes: (Figures & {route: string})[]}>} */
  const reading = readLatency("routes", { ...query, limit });
  const frame = {
    id: "routes",
    title: "Routes",
    tools: [csvButton(route(["admin", "latency", "routes"], { ...query, limit: MOST_ROUTES }), "routes", `up to ${number(MOST_ROUTES)} routes`)],
    controls: [form({ button: "Search", clears: ["routes"] }, field("Part of a route’s name", "q", q))],
  };
  const headings = Object.entries({ count: "Requests", errors: "Errors", avg: "Average", p95: "p95", p99: "p99", max: "Slowest" })
    .map(([column, text]) => html("th", { scope: "col", "aria-sort": column === sort ? "descending" : null }, link({ sort: column }, text)));
  return panel(frame, content(reading, (answer) => {
    const { routes, total, state, complete } = answer;
    if (q && !routes.length && state !== "unavailable") return partialUnless(complete, empty("No route matches"));
    const more = Math.min(total, MOST_ROUTES) > routes.length;
    return measured(reading, answer, () => [
      table("Routes", "stacked routes", ["Route", ...headings], routes.map((each) => ({
        key: each.route,
        isChosen: each.route === address.route,
        cells: [link({ route: each.route }, name(each.route), { class: "whole-row", "data-reveal": "overview" }), number(each.count),
          errors(each.errorCount), ...[each.avgMs, each.p95Ms, each.p99Ms, each.maxMs].map(duration)],
      }))),
      html("div", { class: "pager", "data-key": "pager" },
        footnote(`${routes.length < total ? `${number(routes.length)} of ` : ""}${counted(total, "route")}. Percentiles are within 1%.`),
        routes.length > ROUTES_AT_A_TIME && link({ routes: null }, "Show fewer", { class: "button", "data-key": "fewer" }),
        more && link({ routes: Math.min(MOST_ROUTES, limit * 4) }, "Show more", { class: "button", "data-key": "more" })),
    ]);
  }));
}

/** @type {(address: Address, reading: Services) => Element} */
const servicesPanel = (address, reading) =>
  panel({ id: "services", title: "Services", tools: [csvButton(reading.path, "services")] }, content(reading, (answer) =>
    measured(reading, answer, () => [
      table("Services", "", ["Service", "Requests", "Errors", "p95"], answer.services.map(({ service, count, errorCount, p95Ms }) => ({
        key: service,
        isChosen: service === address.service,
        cells: [link({ service, route: null, routes: null }, name(service), { class: "whole-row", "data-reveal": "overview" }),
          number(count), errors(errorCount), duration(p95Ms)],
      }))),
    ])));
