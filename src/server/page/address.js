// The state of a view, which lives in the address after "#". Changing a view is following a link,
// so reload, Back and sharing need no further code.

/** @typedef {Record<string, string | undefined>} Address */
/** @typedef {Record<string, string | string[] | number | null | undefined>} Parameters An empty value is left out, and a list repeats its name. */

/**
 * Not URLSearchParams, which would read the "+" of a token or of an offset as a space.
 * @returns {Address}
 */
export function address() {
  const pairs = location.hash.slice(1).split("&").map((pair) => {
    const [name, ...value] = pair.split("=");
    return [name, decode(value.join("="))];
  });
  return Object.fromEntries(pairs.filter(([, value]) => value));
}

/** @type {(text: string) => string} Text with a stray "%" was pasted as it is, and stays so. */
export function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** @type {(parameters: Parameters) => string} */
export const encode = (parameters) =>
  Object.entries(parameters)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value != null && value !== "")
    .map(([name, value]) => `${name}=${encodeURIComponent(String(value)).replaceAll("%3A", ":")}`)
    .join("&");

/** @type {(changes: Parameters) => string} The address of the present view with some of its state changed. */
export const href = (changes) => `#${encode({ ...address(), ...changes })}`;

/** @type {(changes: Parameters) => void} */
export function go(changes) {
  location.hash = href(changes);
}

/** @type {(changes: Parameters) => void} Changes the address, and leaves no trace of the old one for Back. */
export const rewrite = (changes) => history.replaceState(null, "", href(changes));

/** @type {(text: string | undefined) => number} A count from the address; 0 if it is none. */
export const countIn = (text) => (/^\d{1,9}$/.test(text ?? "") ? Number(text) : 0);
