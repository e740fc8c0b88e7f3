// Requests to tallyd, and the admin token that some of them carry.

const TOKEN_KEY = "tallyd.token";

/** A failed request. `code` is the problem's own, or "" if the answer was not tallyd's. */
export class ApiError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * Emits "token" when the token is set or dropped, and "verdict" when `verdict` may have changed.
 */
export const access = Object.assign(new EventTarget(), {
  token: storedToken(),
  /** @type {"unknown" | "accepted" | "wrong" | "disabled"} */
  verdict: "unknown",
});

/** @returns {string} */
function storedToken() {
  try {
    return sessionStorage.getItem(TOKEN_KEY) ?? "";
  } catch {
    return "";
  }
}

/**
 * @param {string} token "" forgets it.
 * @param {typeof access.verdict} verdict
 */
export function setToken(token, verdict = "unknown") {
  // A header cannot carry control characters, so such a token cannot be the right one.
  if (/\p{Cc}/u.test(token)) [token, verdict] = ["", "wrong"];
  Object.assign(access, { token, verdict });
  try {
    if (token) sessionStorage.setItem(TOKEN_KEY, token);
    else sessionStorage.removeItem(TOKEN_KEY);
  } catch {
    // Where storage is blocked, the token lasts until the page is left.
  }
  access.dispatchEvent(new Event("token"));
  access.dispatchEvent(new Event("verdict"));
}

/**
 * Reads one JSON answer. Only paths under `admin/` are sent the token.
 * @param {string} path Below `api/v1/`, already encoded.
 * @param {Record<string, string | number | null>} query Null and "" are left out.
 * @param {AbortSignal} signal
 * @returns {Promise<any>}
 */
export async function get(path, query, signal) {
  const url = new URL(`api/v1/${path}`, document.baseURI);
  for (const [name, value] of Object.entries(query)) {
    if (value != null && value !== "") url.searchParams.set(name, String(value));
  }
  const token = path.startsWith("admin/") ? access.token : "";
  const headers = new Headers();
  // Header values are bytes, one to a character.
  if (token) headers.set("Authorization", `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`);

  const response = await fetch(url, { headers, signal, cache: "no-store" }).catch(() => null);
  const body = await response?.json().catch(() => null);
  if (signal.aborted) throw new ApiError("", "The server took too long to answer.");
  if (!response) throw new ApiError("", "The server cannot be reached.");

  // What the server said of an earlier token says nothing of the present one.
  if (token && token === access.token) {
    if (body?.code === "UNAUTHORIZED") setToken("", "wrong");
    else if (body?.code === "ADMIN_DISABLED") setToken("", "disabled");
    else if (response.ok && access.verdict !== "accepted") {
      access.verdict = "accepted";
      access.dispatchEvent(new Event("verdict"));
    }
  }
  if (response.ok && body) return body;
  throw new ApiError(
    body?.code ?? "",
    body?.detail ?? body?.title ?? `The server’s answer (HTTP ${response.status}) could not be read.`,
  );
}
