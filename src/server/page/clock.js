// The server's time and zone. The reader's own clock may be wrong, and is often in another zone.

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** How far the server's clock is ahead of the browser's. */
let skew = 0;
/** Such as "+09:00". The browser works it out from the zone's name, until an answer with a time tells it. */
let offset = "";
let isOffsetTold = false;

/** @type {(header: string | null) => void} Takes an answer's Date header. */
export function setClock(header) {
  const ahead = Date.parse(header ?? "") - Date.now();
  // The header has whole seconds, so small differences are noise.
  if (Math.abs(ahead - skew) > 2000) skew = ahead;
}

/** @type {(time: string) => string} The offset of an RFC 3339 time, such as "+09:00". */
const offsetText = (time) => (time.endsWith("Z") ? "+00:00" : time.slice(-6));

/** @type {(timeZone: string) => string} The zone's present offset, or "" if the browser does not know the zone. */
function offsetOfZone(timeZone) {
  try {
    const text = new Date(now()).toLocaleString("en", { timeZone, timeZoneName: "longOffset" });
    return text.split("GMT")[1] || "+00:00";
  } catch {
    return "";
  }
}

/** @type {(answer: {ranking?: string, timeZone?: string, calculatedAt?: string, checkedAt?: string}) => void} */
export function learnOffset({ ranking, timeZone, calculatedAt, checkedAt }) {
  // A declared ranking may have a zone of its own.
  if (ranking) return;

  const time = calculatedAt ?? checkedAt;
  if (time) {
    offset = offsetText(time);
    isOffsetTold = true;
  } else if (timeZone && !isOffsetTold) {
    offset = offsetOfZone(timeZone);
  }
}

/** @type {(time: string) => string | null} The offset of a present time, unless it is the server's offset. */
export const foreignOffset = (time) => (offsetText(time) === offset ? null : offsetText(time));

/** @type {() => number} */
export const now = () => Date.now() + skew;

/** @type {(time: string) => number} The offset from UTC of an RFC 3339 time, in milliseconds. */
export const offsetOf = (time) => Date.parse(`${time.slice(0, 19)}Z`) - Date.parse(time.replace(/\.\d+/, ""));

/** @type {(instant: number) => string} As "2026-08-26T14:05:00", in the server's zone. */
export const wallClock = (instant) =>
  new Date(instant + offsetOf(`2000-01-01T00:00:00${offset || "Z"}`)).toISOString().slice(0, 19);

/** @type {() => string} */
export const today = () => wallClock(now()).slice(0, 10);

/** @type {(zone: string) => string} Such as "Asia/Seoul (UTC+09:00)", once an answer has told the offset. */
export const withOffset = (zone) => (offset ? `${zone} (UTC${offset})` : zone);
