// Small pieces that several sections share.

import { html, svg } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"" | "good" | "warn" | "bad" | "locked" | "unknown"} Tone */

/** @type {(tone: Tone, heading: string, text?: string, action?: Child) => Element} In place of figures. */
export const placeholder = (tone, heading, text, action) =>
  html("div", { class: `placeholder ${tone}`, "data-key": "placeholder" },
    html("strong", {}, heading), text && html("p", {}, text), action);

/** @type {(tone: Tone, heading: string, text: string) => Element} Beside figures. */
export const notice = (tone, heading, text) =>
  html("p", { class: `notice ${tone}`, "data-key": "notice" }, html("strong", {}, `${heading} `), text);

/** @type {(tone: Tone, text: string) => Element} */
export const badge = (tone, text) => html("span", { class: `badge ${tone}` }, text);

/** @type {(left: Child, right?: Child) => Element} The line that says what the figures cover. */
export const caption = (left, right) =>
  html("p", { class: "caption" }, html("span", {}, left), html("span", {}, right));

/** @type {(label: string, value: string, tone?: Tone) => Element} One entry of a <dl>. */
export const figure = (label, value, tone = "") =>
  html("div", {}, html("dt", {}, label), html("dd", { class: tone }, value));

/** @type {(share: number) => Element} Decoration for a number that is also given as text. */
export const bar = (share) =>
  svg("svg", { class: "bar", "aria-hidden": "true" },
    svg("rect", { width: `${(share * 100).toFixed(2)}%`, height: "100%", rx: 3 }));

/** @type {(label: string, table: Element) => Element} A scrolling box that the keyboard can reach. */
export const scroller = (label, table) =>
  html("div", { class: "scroller", tabindex: 0, role: "region", "aria-label": label, "data-key": "scroller" }, table);

/** @type {(headings: string[], rows: Child[][]) => Element} */
export const table = (headings, rows) =>
  html("table", {},
    html("thead", {}, html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, heading)))),
    html("tbody", {}, rows.map((row) => html("tr", {}, row.map((cell) => html("td", {}, cell))))));

/** @type {() => Element} */
export const incomplete = () => notice("warn", "Incomplete.", "Some of this period’s events may be missing.");
