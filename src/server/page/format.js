// Figures and times as text. Times are cut from the server's strings, because a Date would show
// them in the browser's zone.

/** Stands for a figure that is not known, which must never read as 0. */
export const UNKNOWN = "—";

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const calendar = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });

/** @type {(value: number | null) => string} */
export const number = (value) => (value == null ? UNKNOWN : whole.format(value));

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(ratio: number) => string} */
export const percent = (ratio) => `${(ratio * 100).toFixed(1)}%`;

/** @type {(ms: number | null) => string} */
export function duration(ms) {
  if (ms == null) return UNKNOWN;
  return ms < 999.5 ? `${short.format(ms)} ms` : `${short.format(ms / 1000)} s`;
}

/** @type {(date: string) => string} "2026-08-26" as "26 Aug 2026". */
export function day(date) {
  const midnight = Date.parse(`${date}T00:00:00Z`);
  return Number.isNaN(midnight) ? date : calendar.format(midnight);
}

/** @type {(time: string | null) => string} The wall-clock part of an RFC 3339 time. */
export const moment = (time) => (time ? `${day(time.slice(0, 10))}, ${time.slice(11, 19)}` : UNKNOWN);
