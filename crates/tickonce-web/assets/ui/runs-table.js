// A table of runs.

import { h } from "../app/dom.js";
import { runLink } from "../app/links.js";
import { reasonText, t } from "../text/language.js";
import { duration, elapsed } from "../text/time.js";
import { at, jobName, NOTHING, table, tag } from "./parts.js";
import { isUnheardOf, runState } from "./status.js";

/** @import { Run } from "../app/types.js" */

/** @param {Run} run */
export function took(run) {
  const span = elapsed(run);
  return span === undefined || isUnheardOf(run) ? NOTHING : duration(span);
}

/** @param {Run} run */
const detail = (run) => [
  run.attempt > 1 && tag(t.run.attemptNumber(run.attempt)),
  run.shards > 1 && tag(t.run.shardOf(run.shard, run.shards)),
  run.firings > 1 && tag(t.run.firings(run.firings)),
  h("span", { title: run.reason }, reasonText(run.reason, run.why)),
  run.cancel_note && [" · ", [run.cancel_note.by, run.cancel_note.reason].filter(Boolean).join(": ")],
];

/** @param {Run[]} runs @param {{ withJob?: boolean, current?: string }} [options] */
export const runsTable = (runs, { withJob = false, current } = {}) =>
  table("runs", runs, (run) => run.id, [
    [
      t.column.state,
      (run) =>
        h(
          "a",
          { href: runLink(run.id), "data-row": true, "aria-current": run.id === current ? "page" : null },
          runState(run),
        ),
      "tight",
    ],
    withJob && [t.column.job, (run) => (run.task === null ? jobName(run.job) : `${run.job} · ${run.task}`)],
    [t.column.due, (run) => h("a", { href: runLink(run.id), tabindex: -1 }, at(run.due)), "tight"],
    [t.column.took, took, withJob ? "tight number wide" : "tight number"],
    [t.column.node, (run) => run.node ?? NOTHING, "tight wide"],
    [t.column.detail, detail, "rest muted cell-detail"],
  ]);
