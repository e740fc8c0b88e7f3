// Records that share an id and contradict each other.

import { command, withCommands } from "./commands.js";
import { day, shellOption } from "./format.js";
import { name, table } from "./widgets.js";

/** @typedef {{item: string, date: string, counted: string, other: string}} Conflict */
/** @typedef {{count: number, latest: Conflict[]}} Conflicts */

/** @type {(pipeline: string, conflicts: Conflict[]) => Element} */
export const conflictTable = (pipeline, conflicts) =>
  table(`Latest conflicts of ${pipeline}`, "stacked conflicts", ["Item", "Date", "Counted", "Not counted"],
    conflicts.map(({ item, date, counted, other }, index) => ({ key: String(index), cells: [name(item), day(date), name(counted), name(other)] })));

/** @type {(pipeline: string) => import("./dom.js").Child[]} */
export const conflictMend = (pipeline) => [
  ...withCommands("if one record replaces the other, declare a `version`; if both count, declare an `id` that tells the records apart. "),
  "Then rebuild, with any files that you had replayed at the end of this command: ",
  command(`tallyd replay --rebuild ${shellOption("--only", pipeline)}`),
];
