// Events for the tests.

import { time } from "./stack.js";

/** @type {<T>(count: number, make: (n: number) => T | T[]) => T[]} `n` runs from 1. */
export const times = (count, make) => Array.from({ length: count }, (_, i) => make(i + 1)).flat();

/** @type {(id: string | number, name: string, region?: string) => object} */
export const accommodation = (id, name, region) =>
  ({ type: "accommodation.changed", accommodationId: id, name, region, status: "ACTIVE", occurredAt: time("08:00") });

/** @type {(id: string, accommodationId: string | number, daysAgo?: number) => object} */
export const reservation = (id, accommodationId, daysAgo = 0) =>
  ({ type: "reservation.created", reservationId: id, accommodationId, reservedAt: time("09:00", daysAgo) });

/** @type {(service: string, route: string, durationMs: number, occurredAt: string) => object} */
export const timing = (service, route, durationMs, occurredAt) => ({ type: "request.timed", service, route, durationMs, occurredAt });

/** @type {(formId: string, title: string, more?: object) => object} */
export const form = (formId, title, more) => ({ type: "form.changed", formId, title, occurredAt: time("08:00"), ...more });

/** @type {(formId: string, n: number, more?: object) => object} The nth applicant applies n minutes after nine. */
export const application = (formId, n, more) =>
  ({ type: "application.submitted", formId, applicationId: `${formId}-${n}`, submittedAt: time(`09:${String(n).padStart(2, "0")}`), gender: "f", ...more });
