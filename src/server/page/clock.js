// The server's time and zone. The reader's own clock may be wrong, and is often in another zone.

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** How far the server's clock is ahead of the browser's. */
let skew = 0;
/** Such as "+09:00". Every answer with a time tells it. */
let offset = "";
let isOffsetCurrent = false;

/** @type {(header: string | null) => void} Takes an answer's Date header. */
export function setClock(header) {
  const ahead = Date.parse(header ?? "") - Date.now();
  // The header has whole seconds, so small differences are noise.
  if (Math.abs(ahead - skew) > 2000) skew = ahead;
}

/** @type {(answer: {calculatedAt?: string, checkedAt?: string, to?: string}) => void} */
export function learnOffset({ calculatedAt, checkedAt, to }) {
  const current = calculatedAt ?? checkedAt;
  // The end of a chosen range may lie across a change of the clocks, so it is only the second choice.
  const time = current ?? (isOffsetCurrent ? undefined : to);
  if (time?.includes("T")) offset = time.endsWith("Z") ? "+00:00" : time.slice(-6);
  isOffsetCurrent ||= Boolean(current);
}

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
