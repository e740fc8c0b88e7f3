// Small pieces that several views share.

import { html, svg } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"" | "good" | "warn" | "bad" | "locked"} Tone */

/** @type {(tone: Tone, heading: string, text?: Child | Child[], action?: Child) => Element} In place of figures. */
export const placeholder = (tone, heading, text, action) =>
  html("div", { class: `placeholder ${tone}`, "data-key": "placeholder" },
    html("strong", {}, heading), text && html("p", {}, text), action);

/** @type {(tone: Tone, heading: string, ...text: Child[]) => Element} Beside figures. */
export const notice = (tone, heading, ...text) =>
  html("p", { class: `notice ${tone}`, "data-key": "notice" }, html("strong", {}, `${heading} `), text);

/** @type {(tone: Tone, text: string) => Element} */
export const badge = (tone, text) => html("span", { class: `badge ${tone}` }, text);

/** @type {(left: Child, right?: Child) => Element} The line that says what the figures cover. */
export const caption = (left, right) =>
  html("p", { class: "caption", "data-key": "caption" }, html("span", {}, left), html("span", {}, right));

/** @type {(...text: Child[]) => Element} */
export const footnote = (...text) => html("p", { class: "footnote", "data-key": "footnote" }, text);

/** @type {(items: (Child | Child[])[]) => Element} */
export const bullets = (items) => html("ul", { class: "bullets" }, items.filter(Boolean).map((item) => html("li", {}, item)));

/** @type {(entries: [label: string, value: string, tone?: Tone][]) => Element} */
export const figures = (entries) =>
  html("dl", { class: "figures" },
    entries.map(([label, value, tone]) => html("div", {}, html("dt", {}, label), html("dd", { class: tone }, value))));

/** @type {(share: number) => Element} Decoration for a number that is also given as text. */
export const bar = (share) =>
  svg("svg", { class: "bar", "aria-hidden": "true" },
    svg("rect", { width: `${(Math.max(0, Math.min(1, share || 0)) * 100).toFixed(2)}%`, height: "100%", rx: 3 }));

/** @type {(text: string) => Element} Text from an event. It cannot reorder its neighbours. */
export const name = (text) => html("bdi", { class: "name", title: text.length > 30 ? text : null }, text);

/** @typedef {{key: string, cells: Child[], isChosen?: boolean}} Row */

/**
 * A table in a box that scrolls, also by keyboard. A heading is its text, or a whole <th>.
 * @type {(label: string, kind: string, headings: (string | Element)[], rows: Row[]) => Element}
 */
export const table = (label, kind, headings, rows) =>
  html("div", { class: "scroller", tabindex: 0, role: "region", "aria-label": label, "data-key": label },
    html("table", { class: kind },
      html("thead", {}, html("tr", {}, headings.map((each) => (each instanceof Element ? each : html("th", { scope: "col" }, each))))),
      html("tbody", {}, rows.map(({ key, cells, isChosen }) =>
        html("tr", { "data-key": key, "aria-current": isChosen ? "true" : null }, cells.map((cell) => html("td", {}, cell)))))));
