// Keeps the answers that the page shows current. A view calls `read` while it is drawn, and gets
// what is known so far. A route is polled for as long as each drawing reads it.

import { requestWithToken } from "./access.js";
import { SETUP, parse } from "./api.js";
import { learnOffset, now } from "./clock.js";
import { redraw } from "./dom.js";

const REFRESH_MS = 2000;
/** A question that was refused for its size is hard on the server, and is refused again. */
const TOO_LARGE_PAUSE_MS = 5 * 60_000;
/** An outage that no answer has confirmed for this long may have ended unseen. */
const OUTAGE_MEMORY_MS = 30_000;

/**
 * @template T
 * @typedef {object} Reading
 * @property {string} path
 * @property {T} [data] The last answer. It stays while refreshes fail.
 * @property {import("./api.js").ApiError} [error] Why the last request failed.
 * @property {number} loadedAt When `data` came.
 * @property {Outage} [outage] Set while the server, or a store behind it, does not answer.
 */
/** @typedef {{cause: string, since: number, seenAt: number, sawStart: boolean}} Outage Unless the page saw it start, it began earlier. */
/** @typedef {Reading<any> & {askedAt: number, tookMs: number, isAsking: boolean, everyMs: number}} Poll */

/** @type {Map<string, Poll>} */
const polls = new Map();
/** @type {Map<string, number>} The routes that the present drawing has read, each with its refresh interval. */
const wanted = new Map();
/** @type {Map<string, Outage>} By cause. They outlast the polls, so that every panel and view names the same time. */
const outages = new Map();

/** @type {(path: string, everyMs?: number) => Reading<any>} */
export function read(path, everyMs = REFRESH_MS) {
  wanted.set(path, Math.min(everyMs, wanted.get(path) ?? Infinity));
  const poll = polls.get(path) ?? { path, loadedAt: 0, askedAt: -Infinity, tookMs: 0, isAsking: false, everyMs };
  polls.set(path, poll);
  return poll;
}

/** @type {() => Reading<{timeZone: string, features: string[], rankingPeriods: string[]}>} */
export const readSetup = () => read(SETUP, 30_000);

/** @type {(reading: Reading<unknown>) => boolean} Whether no answer and no failure has come yet. */
export const isLoading = ({ data, error }) => !data && !error;

/** @type {() => void} Ends a drawing: stops polling what it did not read, and asks for what is new. */
export function settle() {
  for (const [path, poll] of polls) {
    const everyMs = wanted.get(path);
    if (everyMs) poll.everyMs = everyMs;
    else polls.delete(path);
  }
  wanted.clear();
  askWhatIsDue();
}

/** @type {() => void} */
export const dropAll = () => polls.clear();

/** @type {() => Reading<unknown>[]} Those of figures. */
export const allReadings = () => [...polls.values()].filter(({ path }) => path !== SETUP);

/** @type {(reading: Reading<any>) => boolean} Whether the last request got no answer, as against a refusal. */
export const hasFailed = ({ error }) => error?.code === "" || error?.code === "UNAVAILABLE";

/** @type {(poll: Poll) => string} What is down, or "". An answer of 200 can say so too. */
function whatIsDown(poll) {
  const { data, error } = poll;
  if (hasFailed(poll)) return error?.code ? "a store" : "tallyd";
  if (data?.reasons?.includes("database-down")) return "database";
  if (data?.state === "unavailable") return "redis";
  return Object.keys(data?.stores ?? {}).filter((store) => data.stores[store].state === "unavailable").join();
}

/** @type {(poll: Poll, wasJustUp: boolean) => void} */
function trackOutage(poll, wasJustUp) {
  const cause = whatIsDown(poll);
  if (!cause) {
    if (poll.outage) outages.delete(poll.outage.cause);
    poll.outage = undefined;
    return;
  }
  const known = outages.get(cause);
  poll.outage ??= known && now() - known.seenAt < OUTAGE_MEMORY_MS ? known : { cause, since: now() - poll.tookMs, seenAt: 0, sawStart: false };
  poll.outage.seenAt = now();
  poll.outage.sawStart ||= wasJustUp;
  outages.set(poll.outage.cause, poll.outage);
}

/** @type {() => void} */
function askWhatIsDue() {
  for (const poll of polls.values()) {
    if (poll.isAsking || (document.hidden && poll.askedAt > -Infinity)) continue;
    if (performance.now() - poll.askedAt >= pauseOf(poll)) ask(poll);
  }
}

/** @type {(poll: Poll) => number} */
function pauseOf({ error, outage, everyMs, tookMs }) {
  if (error?.code === "BOARDS_TOO_LARGE") return TOO_LARGE_PAUSE_MS;
  // A question that is hard on the server is asked less often.
  return outage ? REFRESH_MS : Math.max(everyMs, 4 * tookMs);
}

/** @type {(poll: Poll) => Promise<void>} */
async function ask(poll) {
  Object.assign(poll, { isAsking: true, askedAt: performance.now() });
  const wasJustUp = Boolean(poll.data) && !poll.outage && now() - poll.loadedAt < 5 * REFRESH_MS;
  try {
    const data = await requestWithToken(poll.path, async (response) => parse(poll.path, await response.text()));
    learnOffset(data);
    Object.assign(poll, { data, error: undefined, loadedAt: now() });
  } catch (error) {
    poll.error = /** @type {import("./api.js").ApiError} */ (error);
    if (!hasFailed(poll)) poll.data = undefined;
  }
  Object.assign(poll, { isAsking: false, tookMs: performance.now() - poll.askedAt });
  trackOutage(poll, wasJustUp);
  redraw();
}

setInterval(askWhatIsDue, 250);
