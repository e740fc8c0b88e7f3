// Figures and times as text. Times are cut from the server's strings, because a Date would show
// them in the browser's zone.

/** Stands for a figure that is not known, which must never read as 0. */
export const UNKNOWN = "—";

const whole = new Intl.NumberFormat("en");
const share = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 3, roundingMode: "floor" });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const calendar = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });

/** @type {(value: number | null) => string} */
export const number = (value) => (value == null ? UNKNOWN : whole.format(value));

/** @typedef {number | `${number}`} Amount Text if a number would lose digits. */

/** @type {(value: Amount | null, decimals: number) => string} */
export function decimal(value, decimals) {
  if (value == null) return UNKNOWN;
  return new Intl.NumberFormat("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals }).format(value);
}

/** @type {(text: string) => string} */
export const capitalised = (text) => text.replace(/^./, (first) => first.toUpperCase());

/** @type {(message: string) => string} The server's messages are clauses. A leading name such as `http.listen` keeps its case. */
export const sentence = (message) => (/^[a-z]+[ ,]/.test(message) ? capitalised(message) : message).replace(/(?<![.?!])$/, ".");

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(ratio: number) => string} */
export const percent = (ratio) => `${(ratio * 100).toFixed(1)}%`;

/** @type {(ratio: number | null) => string} Rounded down, so that a missed target never reads as met. */
export const finePercent = (ratio) => (ratio == null ? UNKNOWN : share.format(ratio));

/** @type {(ms: number | null) => string} */
export function duration(ms) {
  if (ms == null) return UNKNOWN;
  if (Math.abs(ms) < 999.5) return `${short.format(ms)} ms`;
  return Math.abs(ms) < 120_000 ? `${short.format(ms / 1000)} s` : `${short.format(ms / 60_000)} min`;
}

/** @type {(date: string) => string} "2026-08-26" as "26 Aug 2026". */
export function day(date) {
  const midnight = Date.parse(`${date}T00:00:00Z`);
  return Number.isNaN(midnight) ? date : calendar.format(midnight);
}

/** @type {(time: string | null) => string} The wall-clock part of an RFC 3339 time. */
export const moment = (time) => (time ? `${day(time.slice(0, 10))}, ${time.slice(11, 19)}` : UNKNOWN);

/** @type {(time: string) => string} */
export const minute = (time) => `${day(time.slice(0, 10))}, ${time.slice(11, 16)}`;

/** @type {(from: string, to: string) => boolean} */
const areWholeDays = (from, to) => from.slice(11, 16) === "00:00" && to.slice(11, 16) === "00:00";

/** @type {(time: string) => string} */
const dayBefore = (time) => new Date(Date.parse(time.slice(0, 10)) - 1).toISOString().slice(0, 10);

/** @type {(from: string, to: string) => string} Two times, `to` excluded; whole days read as days. */
export function span(from, to) {
  if (areWholeDays(from, to)) return days(from.slice(0, 10), dayBefore(to));
  const isWithinDay = from.slice(0, 10) === to.slice(0, 10);
  return `${minute(from)} – ${isWithinDay ? to.slice(11, 16) : minute(to)}`;
}

/** @type {(range: {from: string, to: string}) => string} A span in a form that sorts, for a file's name. */
export function sortableSpan({ from, to }) {
  if (!areWholeDays(from, to)) return `${from.slice(0, 16)} to ${to.slice(0, 16)}`;
  const first = from.slice(0, 10);
  const last = dayBefore(to);
  return first === last ? first : `${first} to ${last}`;
}

/** @type {(first: string, last: string) => string} Two dates, both included. */
export const days = (first, last) => (first === last ? day(first) : `${day(first)} – ${day(last)}`);

/** @type {(option: string, value: string) => string} An option that a shell passes on unchanged, whatever its value. */
export function shellOption(option, value) {
  const word = /^[\w.:/-]+$/.test(value) ? value : `'${value.replaceAll("'", "'\\''")}'`;
  return `${option}${value.startsWith("-") ? "=" : " "}${word}`;
}
