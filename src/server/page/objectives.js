// The objectives, and what is left of their error budgets.

import { about, estimateNotice } from "./caveats.js";
import { today } from "./clock.js";
import { link } from "./controls.js";
import { html } from "./dom.js";
import { csvButton } from "./downloads.js";
import { UNKNOWN, counted, decimal, finePercent, minute, number, percent } from "./format.js";
import { content, empty, panel } from "./panel.js";
import { measured, readLatency } from "./timings.js";
import { badge, bar, figures, footnote, name, notice } from "./widgets.js";

/**
 * @typedef {{name: string, target: number, total: number, good: number, complete: boolean, estimated: boolean, since: string | null} &
 *   {service: string | null, route: string | null, underMs: number, windowDays: number} &
 *   Record<"ratio" | "budgetLeft" | "burnRate1h", number | null>} Objective
 */

/** @type {() => Element} */
export function objectivesPanel() {
  /** @type {import("./readings.js").Reading<{state: string, stale: boolean, objectives: Objective[]}>} */
  const reading = readLatency("objectives");
  const tools = [Boolean(reading.data?.objectives.length) && csvButton(reading.path, ["objectives", today()])];
  return panel({ id: "objectives", title: "Objectives", tools }, content(reading, ({ state, stale, objectives }) => {
    if (state !== "unavailable" && !objectives.length) return empty("None is declared", "Add one under [latency.objectives] in the settings.");
    const reasons = stale ? ["counting-stopped"] : [];
    return measured(reading, { state: state === "unavailable" ? state : "ok", stale, reasons }, () => objectives.map(objectiveEntry));
  }));
}

/** @type {(objective: Objective) => Element} What the objective asks, and of which requests. */
function promise({ service, route, underMs, target, windowDays }) {
  const routes = route == null ? "all routes" : html("bdi", {}, route);
  const services = service == null ? "all services" : html("bdi", {}, service);
  const share = decimal(target * 100, 6).replace(/\.?0+$/, "");
  return html("p", { class: "promise" },
    `${share}% of the requests to `,
    link({ service, route, routes: null }, [routes, " in ", services], { "data-reveal": "overview" }),
    ` are to succeed within ${number(underMs)} ms, over ${counted(windowDays, "day")}.`);
}

/** @type {(objective: Objective) => Element} */
function objectiveEntry(objective) {
  const { name: title, total, good, ratio, budgetLeft, burnRate1h, complete, estimated, since } = objective;
  const isMissed = (budgetLeft ?? 0) < 0;
  const isBurning = (burnRate1h ?? 0) > 1;
  const verdict = budgetLeft == null ? badge("", "No requests") : isMissed ? badge("bad", "Missed") : isBurning ? badge("warn", "Burning") : badge("good", "Met");
  return html("article", { class: "entry", "data-key": title },
    html("header", {}, html("h3", {}, name(title)), verdict),
    promise(objective),
    figures([
      ["Good", about(estimated, finePercent(ratio))],
      ["Budget left", budgetLeft == null ? UNKNOWN : about(estimated, percent(budgetLeft)), isMissed ? "bad" : ""],
      ["Burn, 1 h", burnRate1h == null ? UNKNOWN : about(estimated, `${decimal(burnRate1h, 1)}×`), isBurning ? "warn" : ""],
    ]),
    budgetLeft != null && bar(budgetLeft),
    footnote(`${about(estimated, number(good))} of ${about(estimated, number(total))} were good${since ? ` since ${minute(since)}` : ""}.`),
    estimated && estimateNotice(),
    !complete && notice("warn", "Partial.", "Some of its window’s requests were counted before it was declared, or are missing."));
}
