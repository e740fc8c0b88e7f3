// "What changed at this time?": the routes before and after it, and the curve of the one that lost most.

import { route } from "./api.js";
import { about, joined } from "./caveats.js";
import { form, link, menu, timeField } from "./controls.js";
import { curveChart } from "./curve.js";
import { html } from "./dom.js";
import { csvButton } from "./downloads.js";
import { UNKNOWN, duration, number, span } from "./format.js";
import { content, panel } from "./panel.js";
import { MOST_ROUTES, measured, readCurve, readLatency } from "./timings.js";
import { caption, footnote, name, notice, table } from "./widgets.js";

/** @typedef {import("./timings.js").Figures} Figures */
/** @typedef {import("./timings.js").Heading} Heading */
/** @typedef {{service: string, route: string, change: string, lostMs: number | null, before: Figures, after: Figures}} Change */
/** @typedef {Omit<import("./timings.js").Measured, "state"> & {state: Heading["state"] | "no-baseline", before: Heading, after: Heading, total: number, routes: Change[]}} Changes */

const ROUTES_SHOWN = 50;

/** @type {(change: Change, text: (figures: Figures) => string) => Element} */
const fromTo = ({ before, after }, text) =>
  html("span", { class: "from-to" },
    html("span", { class: "muted" }, about(before.estimated, text(before))),
    " ",
    html("span", {}, `→ ${about(after.estimated, text(after))}`));

/** @type {(address: import("./address.js").Address) => Element} */
export function changesPanel(address) {
  const { at, window = "1h", baseline, service } = address;
  const frame = {
    id: "changes",
    title: "What changed at this time?",
    controls: [
      form({}, timeField("Time", "at", at)),
      form({}, menu("Window", "window", window, [["5m", "5 minutes"], ["15m", "15 minutes"], ["1h", "1 hour"], ["6h", "6 hours"], ["1d", "1 day"]])),
      form({}, menu("Compared with", "baseline", baseline, [["", "Just before"], ["1d", "A day earlier"], ["7d", "A week earlier"]])),
    ],
  };
  if (!at) return panel(frame, { state: "empty", body: [footnote("Click a spike in the chart, or enter the time of a deploy.")] });
  const query = { at, window, baseline, service };
  /** @type {import("./readings.js").Reading<Changes>} */
  const reading = readLatency("changes", { ...query, limit: ROUTES_SHOWN });
  const allChanges = route(["admin", "latency", "changes"], { ...query, limit: MOST_ROUTES });
  const fileName = ["changes", at.slice(0, 16), window, baseline && `against ${baseline} earlier`, service];
  const tools = [
    link({ at: null, window: null, baseline: null }, "Clear", { class: "button small" }),
    csvButton(allChanges, fileName, { onlyFirst: (reading.data?.total ?? 0) > MOST_ROUTES && MOST_ROUTES }),
  ];

  return panel({ ...frame, tools }, content(reading, (answer) => {
    const [worst] = answer.routes.filter(({ lostMs }) => (lostMs ?? 0) > 0).sort((a, b) => (b.lostMs ?? 0) - (a.lostMs ?? 0));
    // If the chart above is a route's, it needs no second one.
    const curve = worst && !address.route ? readCurveAround(answer, worst, Boolean(baseline)) : null;
    const drawing = curve && content(curve.reading, (series) =>
      measured(curve.reading, { state: series.state }, () => [curveChart("changes", series, curve.step, at)]));
    const caveats = joined(answer.before, answer.after, curve?.reading.data ?? {});
    const state = answer.state === "no-baseline" ? "ok" : answer.state;
    return measured(reading, { ...answer, ...caveats, state }, () => [
      answer.state === "no-baseline" && notice("warn", "Nothing to compare with.", "The baseline is empty: no request was counted in the earlier window."),
      caption(`Before: ${span(answer.before.from, answer.before.to)}`, `After: ${span(answer.after.from, answer.after.to)}`),
      curve && html("h3", { class: "culprit" }, "Users lost most time on ", name(worst.route)),
      // If the routes are stale too, one notice of that is enough.
      ...(drawing?.body.slice(reading.error ? -1 : 0) ?? []),
      changesTable(answer.routes, address.route),
      footnote("Time lost is the rise of the average, times the requests after.",
        answer.total > ROUTES_SHOWN && ` Only the ${ROUTES_SHOWN} routes that changed most are shown, of ${number(answer.total)}.`),
    ]);
  }));
}

/** @type {(changes: Changes, change: Change, hasBaseline: boolean) => ReturnType<typeof readCurve>} A window on each side of the time. */
function readCurveAround({ before, after }, { service, route }, hasBaseline) {
  // A baseline lies days away, and a curve that reached it would be too coarse to show the change.
  const from = hasBaseline ? new Date(2 * Date.parse(after.from) - Date.parse(after.to)).toISOString() : before.from;
  const range = { from, to: after.to };
  return readCurve(range, range, { service, route });
}

/** @type {(change: Change) => Element | string} */
function lostTime({ change, lostMs, before, after }) {
  if (change === "failing" || change === "silent") return html("span", { class: "bad" }, change);
  if (lostMs == null) return change === "new" ? change : UNKNOWN;
  return html("span", { class: lostMs > 0 ? "bad" : "muted" }, about(before.estimated || after.estimated, duration(lostMs)));
}

/** @type {(changes: Change[], chosenRoute?: string) => Element} */
const changesTable = (changes, chosenRoute) =>
  table("Changes", "stacked routes", ["Route", "Time lost", "Average", "p95", "Errors"], changes.map((change) => ({
    key: JSON.stringify([change.service, change.route]),
    isChosen: change.route === chosenRoute,
    cells: [
      html("div", {},
        link({ service: change.service, route: change.route }, name(change.route), { class: "whole-row", "data-reveal": "overview" }),
        html("small", {}, name(change.service))),
      lostTime(change),
      fromTo(change, ({ avgMs }) => duration(avgMs)),
      fromTo(change, ({ p95Ms }) => duration(p95Ms)),
      fromTo(change, ({ errorCount }) => number(errorCount)),
    ],
  })));
