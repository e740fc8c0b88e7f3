// Says why figures are stale, partial or estimated.

import { minute } from "./format.js";
import { notice } from "./widgets.js";

/** @typedef {import("./panel.js").Content} Content */
/** @typedef {{reasons?: string[], completeFrom?: string}} Caveats As the API gives them. */

const SEE_PIPELINE = "The Pipeline view has the cause and the mend.";

/** @type {Record<string, string | undefined>} */
const WHY_STALE = {
  "redis-down": "Redis cannot be reached.",
  "database-down": "The database cannot be reached.",
  "counting-stopped": `Counting has stopped, so the latest events are missing. ${SEE_PIPELINE}`,
  "redefined": `The ranking’s declaration has changed, and these figures follow the old one. ${SEE_PIPELINE}`,
  "catalog-behind": "The catalog is not up to date, so names, details and which items are listed may be old.",
  "catalog-lost": `The catalog has lost its entries, so the items that it lacks are left out. ${SEE_PIPELINE}`,
  "catalog-empty": "The catalog has not been filled yet, so it knows no item.",
  "catalog-outdated": `The catalog’s entries were read under other settings. ${SEE_PIPELINE}`,
  "copy-behind": "The server is still catching up with the latest changes of this board.",
};

/** @type {Record<string, string | undefined>} */
const WHY_PARTIAL = {
  "not-started": "Nothing has been counted for this kind of period yet.",
  "replacing": "A rebuild or a migration is replacing the stored figures.",
  "expired": "The earlier part of this time is no longer kept.",
  "evicted": "Redis has evicted keys, so any figure may be too low until a rebuild.",
  "overlap": "A file and Kafka both cover a part of this time, so some records may count twice.",
  "capped": "A score has reached the greatest value that can be stored.",
  "segment-left-out": "There are more segments than max_segments allows, and this one may have been left out.",
};

/** @type {(caveats: Caveats) => string} "" if no reason says so. */
export const whyStale = ({ reasons = [] }) => reasons.flatMap((reason) => WHY_STALE[reason] ?? []).join(" ");

/** @type {(caveats: Caveats) => string} "" if no reason says so. */
export function whyPartial({ reasons = [], completeFrom }) {
  const sentences = reasons.flatMap((reason) => WHY_PARTIAL[reason] ?? []);
  if (completeFrom) sentences.push(`Events from before ${minute(completeFrom)} may be missing: they were lost, or came before counting began.`);
  return sentences.join(" ");
}

/** @type {(...all: Caveats[]) => Caveats} */
export function joined(...all) {
  const reasons = [...new Set(all.flatMap((each) => each.reasons ?? []))];
  const completeFrom = all.flatMap((each) => each.completeFrom ?? []).sort().at(-1);
  return { reasons, completeFrom };
}

/** @type {(caveats: Caveats) => Element} */
export const staleNotice = (caveats) => notice("bad", "Stale.", whyStale(caveats) || "These are the last figures that were read.");

/** @type {(caveats: Caveats, isStale: boolean, content: Content) => Content} Puts the notices that apply above the content. */
export function qualified(caveats, isStale, { state, body }) {
  const why = whyPartial(caveats);
  const partialNotice = why && notice("warn", "Partial.", why);
  if (isStale) return { state: "stale", body: [staleNotice(caveats), partialNotice, ...body] };
  return { state: why ? "partial" : state, body: [partialNotice, ...body] };
}

/** @type {() => Element} */
export const estimateNotice = () => notice("warn", "Estimated.", "Figures with ≈ were counted from sampled spans, each of which stands for several requests.");

/** @type {(isEstimated: boolean, figure: string) => string} */
export const about = (isEstimated, figure) => (isEstimated && /\d/.test(figure) ? `≈${figure}` : figure);
