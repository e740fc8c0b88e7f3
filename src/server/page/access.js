// The token and what it opens. A new token is only an offer until the server accepts it, so a bad
// one never replaces a good one. Both last as long as the tab.

import { decode, rewrite } from "./address.js";
import { ApiError, request } from "./api.js";
import { redraw } from "./dom.js";
import { sentence } from "./format.js";

const RETRY_MS = 2000;
const READING_SCOPES = ["rankings", "latency", "forms", "status"];

export const access = {
  token: recall("token"),
  /** A token that the server has not judged yet. */
  offered: recall("offered"),
  /** @type {{heading: string, text: string, isDismissed?: boolean} | null} Why the last token was not taken, or was dropped. */
  complaint: null,
};

/** @type {(name: string) => string} */
function recall(name) {
  try {
    return sessionStorage.getItem(`tallyd.${name}`) ?? "";
  } catch {
    return "";
  }
}

/** @type {(changes: Partial<typeof access>) => void} */
function change(changes) {
  Object.assign(access, changes);
  try {
    for (const name of /** @type {const} */ (["token", "offered"])) {
      if (access[name]) sessionStorage.setItem(`tallyd.${name}`, access[name]);
      else sessionStorage.removeItem(`tallyd.${name}`);
    }
  } catch {
    // Where storage is blocked, the token lasts until the page is left.
  }
  redraw();
}

/**
 * The scopes in a JWT, or null for any other token. They only choose what is shown: the server
 * checks the signature and every request.
 * @type {(token: string) => string[] | null}
 */
function scopesOf(token) {
  try {
    const base64 = token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/");
    const bytes = Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0));
    return String(JSON.parse(new TextDecoder().decode(bytes)).scope ?? "").split(" ");
  } catch {
    return null;
  }
}

/** @type {(scope: string) => string[]} The names in the token's `SCOPE:NAME` entries. */
export const namesIn = (scope) =>
  (scopesOf(access.token) ?? []).filter((each) => each.startsWith(`${scope}:`)).map((each) => decode(each.slice(scope.length + 1)));

/** @type {(ranking: string) => string[]} The segments of a ranking that the token names. */
export const segmentsOpenIn = (ranking) =>
  namesIn("rankings").filter((each) => each.startsWith(`${ranking}/`)).map((each) => each.slice(ranking.length + 1));

/** @type {(scope: string, name?: string) => boolean} Whether the token opens all of a scope, or this name in it. */
export const allows = (scope, name) =>
  Boolean(access.token) && ((scopesOf(access.token)?.includes(scope) ?? true) || namesIn(scope).some((each) => each === name));

/**
 * Writes into the address what the page has chosen for this token, so that a copied link shows the same to anyone. A
 * token that is still being judged may lead elsewhere.
 * @type {(choices: import("./address.js").Parameters) => void}
 */
export function pinInAddress(choices) {
  if (!access.offered) rewrite(choices);
}

/** @type {() => void} */
export const forget = () => change({ token: "", offered: "", complaint: null });

/** @type {() => void} Only hides it: an offered token is still tried. */
export const dismissComplaint = () => change({ complaint: access.complaint && { ...access.complaint, isDismissed: true } });

/** @type {(token: string) => void} */
export function offer(token) {
  change({ offered: token, complaint: null });
  judge(token);
}

/** @type {(token: string) => Promise<void>} Asks the server about an offered token until it says yes or no. */
async function judge(token) {
  if (token !== access.offered) return;
  const error = await objectionTo(token);
  if (token !== access.offered) return;
  if (!error || error.code === "NOT_FOUND") {
    change({ token, offered: "", complaint: null });
  } else if (error.code === "UNAUTHORIZED" || error.code === "FORBIDDEN") {
    const why = error.code === "FORBIDDEN" ? "It opens none of the views." : sentence(error.message);
    const kept = access.token ? " The token that you had is still in use." : "";
    change({ offered: "", complaint: { heading: "That token was not accepted.", text: why + kept } });
  } else {
    const complaint = error.code === "ADMIN_DISABLED"
      ? { heading: "Admin access is switched off.", text: "Set http.admin_token on the server; this page then unlocks by itself." }
      : { heading: "The token could not be checked yet.", text: `${sentence(error.message)} The page keeps trying.` };
    if (complaint.text !== access.complaint?.text) change({ complaint });
    setTimeout(judge, RETRY_MS, token);
  }
}

/** @type {(token: string) => Promise<ApiError | null>} */
async function objectionTo(token) {
  if (!/^[!-~]+$/.test(token)) return new ApiError("UNAUTHORIZED", "a token is ASCII without spaces");
  const scopes = scopesOf(token);
  if (scopes?.every((scope) => !READING_SCOPES.includes(scope.split(":")[0]))) return new ApiError("FORBIDDEN", "");
  // Any valid token may list the rankings. Telling the admin token from the ingest token takes an admin route.
  return request(scopes ? "rankings" : "admin/latency/objectives", token, async () => null).catch((error) => error);
}

/**
 * A request that carries the token if its route looks at one, and gives the token up if it is refused.
 * @template T
 * @param {string} path
 * @param {(response: Response) => Promise<T>} readBody
 * @returns {Promise<T>}
 */
export async function requestWithToken(path, readBody) {
  const token = /^(admin|rankings)\b/.test(path) ? access.token : "";
  try {
    return await request(path, token, readBody);
  } catch (error) {
    // What the server said of an earlier token says nothing of the present one.
    if (error instanceof ApiError && token && token === access.token) {
      if (error.code === "UNAUTHORIZED") {
        change({ token: "", complaint: { heading: "Your token is no longer accepted.", text: sentence(error.message) } });
      } else if (error.code === "ADMIN_DISABLED") {
        change({ token: "" });
        offer(access.offered || token);
      }
    }
    throw error;
  }
}
