// One request to tallyd.

import { encode } from "./address.js";
import { setClock } from "./clock.js";

const TIMEOUT_MS = 10_000;
/** The settings that the page needs. It is no route of the API. */
export const SETUP = "setup.json";

/** A failed request. `code` is the API's own, or "" if no answer came from tallyd. */
export class ApiError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * A route below `api/v1/`, with its query.
 * @type {(segments: string[], query?: import("./address.js").Parameters) => string}
 */
export const route = (segments, query = {}) =>
  [segments.map(encodeURIComponent).join("/"), encode(query)].filter(Boolean).join("?");

/**
 * @template T
 * @param {string} path From `route`, or `SETUP`.
 * @param {string} token "" sends none.
 * @param {(response: Response) => Promise<T>} readBody
 * @returns {Promise<T>} Rejects with an ApiError.
 */
export async function request(path, token, readBody) {
  // Browsers resolve "." and ".." as directories, however they are encoded.
  if (/\/\.\.?(\/|\?|$)/.test(path)) throw new ApiError("INVALID_PARAMETER", "A browser cannot put this id in a URL.");
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  try {
    const headers = new Headers(token ? { Authorization: `Bearer ${token}` } : {});
    const response = await fetch(path === SETUP ? path : `api/v1/${path}`, { headers, signal, cache: "no-store" });
    setClock(response.headers.get("Date"));
    if (response.ok) return await readBody(response);
    const problem = await response.json().catch(() => null);
    throw new ApiError(problem?.code ?? "", problem?.detail ?? `The server answered HTTP ${response.status}.`);
  } catch (error) {
    if (error instanceof ApiError) throw error;
    throw new ApiError("", signal.aborted ? "The server took too long to answer." : "The server cannot be reached.");
  }
}

/**
 * A score or a catalog's number can have more digits than a JavaScript number holds, and a filter must repeat a number as
 * it is written. In a ranking's answers, such a number therefore stays text.
 * @type {(path: string, json: string) => any}
 */
export function parse(path, json) {
  if (!/^(admin\/)?rankings\//.test(path)) return JSON.parse(json);
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const keepDigits = (_key, value, context) =>
    (typeof value === "number" && context?.source && context.source !== String(value) ? context.source : value);
  return JSON.parse(json, keepDigits);
}
