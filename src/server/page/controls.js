// Links, fields and buttons. A field's name is the part of the address that it sets.

import { go, href } from "./address.js";
import { byId, html, within } from "./dom.js";

/** @typedef {import("./address.js").Parameters} Parameters */
/** @typedef {import("./dom.js").Child} Child */

/**
 * @param {Parameters} changes
 * @param {Child | Child[]} content
 * @param {import("./dom.js").Attributes} attributes `data-reveal` names the panel in which the answer appears.
 * @returns {Element}
 */
export const link = (changes, content, attributes = {}) => html("a", { href: href(changes), ...attributes }, content);

/** @type {(key: string, offset: number, pageRows: number, rowsRead: number) => Child[]} One row more than a page has was asked for. */
export function pagerLinks(key, offset, pageRows, rowsRead) {
  const previous = rowsRead > 0 ? Math.max(0, offset - pageRows) : 0;
  return [
    offset > 0 && link({ [key]: previous || null }, rowsRead > 0 ? "Previous" : "To the top", { class: "button", "data-key": "previous" }),
    rowsRead > pageRows && link({ [key]: offset + pageRows }, "Next", { class: "button", "data-key": "next" }),
  ];
}

/** @type {(label: string, options: {text: string, changes: Parameters, isChosen: boolean}[]) => Element} */
export const tabs = (label, options) =>
  html("div", { class: "tabs", role: "group", "aria-label": label, "data-key": label },
    options.map(({ text, changes, isChosen }) => link(changes, text, { "aria-current": isChosen ? "true" : null })));

/**
 * Fields that are applied together: by their button if there is one, or else on every change.
 * @param {{button?: string, clears?: string[], finds?: string}} options `clears` lists state that means nothing after
 *   the change. `finds` names state that a new search clears, and an emptied one keeps.
 * @param {...Child} fields
 * @returns {Element}
 */
export const form = ({ button, clears = [], finds }, ...fields) =>
  html("form", { class: "fields", "data-clears": clears.join(" "), "data-finds": finds, "data-key": namesOf(fields) },
    fields, button && html("button", {}, button));

/** @type {(fields: Child[]) => string} */
const namesOf = (fields) => fields.map((each) => each instanceof Element && each.querySelector("[name]")?.getAttribute("name")).join();

/** @type {(label: string, name: string, value?: string, attributes?: import("./dom.js").Attributes) => Element} */
export const field = (label, name, value = "", attributes = {}) =>
  html("label", {}, html("span", {}, label),
    html("input", { name, value, type: "search", autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes }));

/** @type {(label: string, name: string, value: string) => Element} A half-typed year is below `min`, and so not applied. */
export const dateField = (label, name, value) => field(label, name, value, { type: "date", min: "1970-01-01", max: "9999-12-31" });

/** @type {(label: string, name: string, value?: string, stepSeconds?: number) => Element} */
export const timeField = (label, name, value = "", stepSeconds = 60) =>
  field(label, name, value.slice(0, 16), { type: "datetime-local", step: stepSeconds, min: "1970-01-01T00:00", max: "9999-12-31T00:00" });

/** @type {(label: string, name: string, value: string | undefined, options: [value: string, text: string][]) => Element} */
export function menu(label, name, value = "", options) {
  // A value from a link is shown even if the menu does not offer it.
  const all = options.some(([each]) => each === value) ? options : [...options, [value, value]];
  return html("label", {}, html("span", {}, label),
    html("select", { name, value },
      all.map(([each, text]) => html("option", { value: each, selected: each === value ? "" : null, "data-key": each }, text))));
}

/** @type {(id: string) => void} Brings a panel into sight, once the new address has been drawn. */
export function reveal(id) {
  addEventListener("hashchange", () => {
    byId(id)?.focus({ preventScroll: true });
    byId(id)?.scrollIntoView({ block: "nearest" });
  }, { once: true });
}

/** @type {(fields: HTMLFormElement) => void} */
function apply(fields) {
  const { clears = "", finds = "" } = fields.dataset;
  const entered = [...new FormData(fields)].map(([name, value]) => [name, String(value).trim()]);
  const cleared = [...clears.split(" "), entered.some(([, value]) => value) ? finds : ""].map((name) => [name, ""]);
  go(Object.fromEntries([...cleared, ...entered]));
}

/** @type {() => void} */
export function startControls() {
  document.addEventListener("submit", (event) => {
    event.preventDefault();
    if (event.target instanceof HTMLFormElement && event.target.matches(".fields")) apply(event.target);
  });
  document.addEventListener("change", (event) => {
    const fields = within(event, ".fields:not(:has(button))");
    if (fields instanceof HTMLFormElement && fields.checkValidity()) apply(fields);
  });
  document.addEventListener("input", ({ target }) => {
    // Emptying a search field ends the search at once.
    if (target instanceof HTMLInputElement && target.type === "search" && !target.value && target.form) apply(target.form);
  });
  document.addEventListener("click", (event) => {
    const anchor = within(event, "a[data-reveal]");
    const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey;
    if (anchor && !opensElsewhere && anchor.getAttribute("href") !== location.hash) reveal(anchor.dataset.reveal ?? "");
  });
}
