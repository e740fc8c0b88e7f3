// Records that share an id and contradict each other.

import { withCommands } from "./commands.js";
import { day } from "./format.js";
import { name, table } from "./widgets.js";

/** @typedef {{item: string, date: string, counted: string, other: string}} Conflict */
/** @typedef {{count: number, latest: Conflict[]}} Conflicts */

/** @type {(pipeline: string, conflicts: Conflict[]) => Element} */
export const conflictTable = (pipeline, conflicts) =>
  table(`Latest conflicts of ${pipeline}`, "stacked conflicts", ["Item", "Date", "Counted", "Not counted"],
    conflicts.map(({ item, date, counted, other }, index) => ({ key: String(index), cells: [name(item), day(date), name(counted), name(other)] })));

/** @type {() => import("./dom.js").Child[]} Only the status knows the files that a rebuild needs. */
export const conflictMend = () => [
  ...withCommands("if one record replaces the other, declare a `version`; if both count, declare an `id` that tells the records apart. "),
  "After a restart with that change, the Pipeline view gives the command that rebuilds the ranking.",
];
