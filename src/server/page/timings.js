// What the panels of the Response times view share: the chosen range, its curve, and an answer's state.

import { route } from "./api.js";
import { estimateNotice, qualified } from "./caveats.js";
import { DAY, HOUR, MINUTE, now, wallClock } from "./clock.js";
import { empty, unavailable } from "./panel.js";
import { read } from "./readings.js";
import { notice } from "./widgets.js";

/** @typedef {import("./address.js").Address} Address */
/** @typedef {import("./curve.js").Step} Step */
/** @typedef {import("./panel.js").Content} Content */
/** @template T @typedef {import("./readings.js").Reading<T>} Reading */
/**
 * @typedef {import("./caveats.js").Caveats &
 *   {state: "ok" | "empty" | "unavailable", truncated?: boolean, stale?: boolean, estimated?: boolean}} Measured
 * @typedef {Measured & {from: string, to: string}} Heading
 * @typedef {{count: number, errorCount: number, estimated: boolean} &
 *   Record<"avgMs" | "minMs" | "maxMs" | "p50Ms" | "p95Ms" | "p99Ms", number | null>} Figures
 */

/** The most that one answer can have. */
export const MOST_ROUTES = 2000;

/** @type {(part: string, query?: import("./address.js").Parameters) => Reading<any>} */
export const readLatency = (part, query) => read(route(["admin", "latency", part].filter(Boolean), query));

/** @type {(address: Address) => import("./address.js").Parameters} The range as the API takes it; nothing means today. */
export function rangeOf({ last, date, from, to }) {
  const [, count, unit] = /^([1-9]\d{0,3})([hd])$/.exec(last ?? "") ?? [];
  if (unit === "d") return { from: wallClock(now() - (Number(count) - 1) * DAY).slice(0, 10) };
  if (unit === "h") {
    const end = (Math.floor(now() / (5 * MINUTE)) + 1) * 5 * MINUTE;
    return { from: new Date(end - Number(count) * HOUR).toISOString(), to: new Date(end).toISOString() };
  }
  return from || to ? { from, to } : { date };
}

/**
 * A curve over the chosen range, in the chosen step or else one that suits the range's length.
 * @param {Address} address
 * @param {{from: string, to: string}} range
 * @param {{service?: string, route?: string}} subject
 * @returns {{reading: Reading<Heading & import("./curve.js").Series>, step: Step}}
 */
export function readCurve(address, { from, to }, subject) {
  const days = (Date.parse(to) - Date.parse(from)) / DAY;
  const chosen = /** @type {const} */ (["5m", "1h", "1d"]).find((each) => each === address.step);
  const step = chosen ?? (days < 3 ? "5m" : days < 40 ? "1h" : "1d");
  const query = { ...rangeOf(address), ...subject };
  const reading = readLatency("series", { ...query, step });
  // A route's daily figures outlast its finer ones.
  if (!chosen && reading.error?.code === "OUT_OF_RETENTION") return { reading: readLatency("series", { ...query, step: "1d" }), step: "1d" };
  return { reading, step };
}

/** @type {(address: Address) => unknown[]} The chosen range, as a part of a panel's subject. */
export const rangeSubject = ({ last, date, from, to }) => [last, date, from, to];

/** @type {(reading: Reading<unknown>, answer: Measured, body: () => import("./dom.js").Child[]) => Content} */
export function measured(reading, answer, body) {
  const { state, truncated, stale = false, estimated } = answer;
  if (state === "unavailable") return unavailable(reading, "Redis cannot be reached, so response times cannot be read.");
  if (state === "empty") return qualified(answer, stale, empty("No requests", "No matching request has been counted for this range."));
  const tooMany = truncated && notice("warn", "Too many names.", "Routes or services past the limit count under (other).");
  return qualified(answer, stale, { state, body: [tooMany, estimated && estimateNotice(), ...body()] });
}
