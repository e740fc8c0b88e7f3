// A card that shows one reading, and says when it is loading, refused, partial, stale or unavailable.
// Its `data-state` gives each of those its own look.

import { access } from "./access.js";
import { today, wallClock } from "./clock.js";
import { html } from "./dom.js";
import { moment, sentence } from "./format.js";
import { hasFailed } from "./readings.js";
import { notice, placeholder } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"loading" | "ok" | "empty" | "partial" | "masked" | "stale" | "unavailable" | "locked" | "error"} State */
/** @typedef {{state: State, body: Child[]}} Content */
/**
 * @typedef {object} Frame
 * @property {string} id
 * @property {Child | Child[]} title
 * @property {Child[]} [tools]
 * @property {Child[]} [controls]
 * @property {unknown[]} [subject] What the figures are of. While another page or order of the same subject is loaded, the
 *   old figures stay. Otherwise they go at once, since the title and the controls are no longer theirs.
 */

/** @type {Record<string, string | undefined>} Refusals that are answers rather than failures, with their headings. */
const NOTHING_THERE = {
  OUT_OF_RETENTION: "No longer kept",
  FORM_NOT_FOUND: "No such form",
  RANKING_NOT_FOUND: "No such ranking",
};

/** @type {(frame: Frame, content: Content) => Element} */
export const panel = ({ id, title, tools = [], controls = [], subject }, { state, body }) =>
  html("section", { id, class: "card", tabindex: -1, "data-key": id, "data-state": state, "aria-labelledby": `${id}-title` },
    html("header", {}, html("h2", { id: `${id}-title` }, title), html("div", { class: "tools" }, tools)),
    controls.some(Boolean) && html("div", { class: "controls", "data-key": "controls" }, controls),
    html("div", { class: "body", "data-key": "body", "data-subject": subject && JSON.stringify(subject), "aria-busy": String(state === "loading") }, body));

/**
 * What a panel shows of a reading.
 * @template T
 * @param {import("./readings.js").Reading<T>} reading
 * @param {(answer: T) => Content} show
 * @returns {Content}
 */
export function content(reading, show) {
  const { data, error, loadedAt } = reading;
  if (data && error) {
    const stale = notice("bad", `Stale: last updated ${timeOf(loadedAt)}.`, `${sentence(error.message)} The page keeps trying.`);
    return { state: "stale", body: [stale, ...show(data).body] };
  }
  if (data) return show(data);
  if (!error) return loading();
  return hasFailed(reading) ? unavailable(reading, sentence(error.message)) : refused(error);
}

/** @type {(error: import("./api.js").ApiError) => Content} */
export function refused({ code, message }) {
  if (code === "UNAUTHORIZED" || code === "FORBIDDEN" || code === "ADMIN_DISABLED") return locked();
  if (code === "NOT_FOUND") return empty("This feature is switched off");
  const [heading, why] = [NOTHING_THERE[code], sentence(message)];
  return heading ? empty(heading, why) : { state: "error", body: [placeholder("warn", "Cannot be shown", why)] };
}

/** @type {() => Content} */
export const loading = () => ({ state: "loading", body: [placeholder("", "Loading…")] });

/** @type {(heading: string, text?: Child | Child[], action?: Child) => Content} Known to be nothing, as against not known. */
export const empty = (heading, text, action) => ({ state: "empty", body: [placeholder("", heading, text, action)] });

/** @type {(reading: import("./readings.js").Reading<unknown>, why: string) => Content} */
export const unavailable = ({ outage }, why) =>
  ({ state: "unavailable", body: [placeholder("bad", unavailableSince(outage), why)] });

/** @type {() => Content} */
export const locked = () => ({
  state: "locked",
  body: [access.token
    ? placeholder("locked", "Outside your token’s scope")
    : placeholder("locked", "Needs a token", "", html("button", { type: "button", "data-enter-token": "" }, "Enter token"))],
});

/** @type {(outage: import("./readings.js").Outage | undefined) => string} */
export const unavailableSince = (outage) =>
  outage ? `Unavailable since ${timeOf(outage.since)}${outage.sawStart ? "" : " or earlier"}` : "Unavailable";

/** @type {(instant: number) => string} With its date, unless that is today. */
function timeOf(instant) {
  const time = wallClock(instant);
  return time.startsWith(today()) ? time.slice(11) : moment(time);
}
