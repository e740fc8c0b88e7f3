// What a catalog says of an item. Every value is text: an address of a picture or a page is opened only by its button.

import { link } from "./controls.js";
import { html, within } from "./dom.js";
import { name } from "./widgets.js";

/** @typedef {import("./boards.js").Details} Details */

/** Starts the key of a filter in the page's address. The field's name follows. */
export const FILTER_PREFIX = "filter.";
/** A longer value is a description, which other items do not share. */
const LONGEST_FILTER_LINK = 100;

/** @type {(value: string) => boolean} */
export const isWebAddress = (value) => /^https?:\/\//i.test(value);

/** @type {(details: Details | null | undefined, field: string) => string[]} A field has one value, a list of values, or none. */
export const valuesOf = (details, field) => [details?.[field] ?? []].flat().map(String);

/** @type {(details?: Details | null) => string} Each field's name and values, but for web addresses, which would crowd a row. */
export function detailsLine(details) {
  const parts = [];
  for (const field of Object.keys(details ?? {})) {
    const values = valuesOf(details, field).filter((value) => !isWebAddress(value));
    if (values.length) parts.push(`${field}: ${values.join(", ")}`);
  }
  return parts.join(" · ");
}

/** @type {(details: Details, filterFields: string[]) => Element} All fields in full. A value of a filter's field leads to that filter. */
export function detailsList(details, filterFields) {
  const entries = Object.keys(details).flatMap((field) => {
    const values = valuesOf(details, field).map((value) => detail(field, value, filterFields.includes(field)));
    return values.length ? html("div", { "data-key": field }, html("dt", {}, field), html("dd", {}, values)) : [];
  });
  return html("dl", { class: "details", "data-key": "details" }, entries);
}

/** @type {(field: string, value: string, canFilter: boolean) => Element} */
function detail(field, value, canFilter) {
  // Browsers look up the host of a link, and even connect to it, before anyone clicks.
  if (isWebAddress(value)) return html("span", {}, name(value), html("button", { type: "button", class: "small", "data-open": value }, "Open"));
  if (!canFilter || !value.trim() || value.length > LONGEST_FILTER_LINK) return name(value);
  return link({ [FILTER_PREFIX + field]: value, offset: null, found: null }, name(value), { title: `Rank only the items with this ${field}`, "data-reveal": "board" });
}

/** @type {() => void} */
export function startDetails() {
  document.addEventListener("click", (event) => {
    const address = within(event, "[data-open]")?.dataset.open;
    if (address && URL.canParse(address)) open(address, "_blank", "noopener,noreferrer");
  });
}
