// How long a job's latest runs took.

import { h } from "../app/dom.js";
import { runLink } from "../app/links.js";
import { t } from "../text/language.js";
import { duration, elapsed, moment } from "../text/time.js";
import { panel } from "./parts.js";
import { toneOf } from "./status.js";

/** @import { Run } from "../app/types.js" */

const LEAST_SLOTS = 24;

/** @param {Run[]} history Newest first. */
export function durationsPanel(history) {
  const runs = history.filter((run) => run.finished && elapsed(run) !== undefined).reverse();
  if (runs.length < 2) return null;
  const spans = runs.map((run) => elapsed(run) ?? 0);
  const sorted = spans.toSorted((a, b) => a - b);
  const [median, longest] = [sorted[Math.floor((sorted.length - 1) / 2)], sorted[sorted.length - 1]];
  const height = (/** @type {number} */ span) => Math.max(1.5, (span / Math.max(1, longest)) * 86);
  const slot = 100 / Math.max(LEAST_SLOTS, runs.length);
  const bar = (/** @type {Run} */ run, /** @type {number} */ index) => {
    const [left, top] = [index * slot, 100 - height(spans[index])];
    return h(
      "a",
      { key: run.id, href: runLink(run.id), tabindex: -1 },
      h("title", null, `${t.state[run.state]} · ${duration(spans[index])} · ${moment(run.due)}`),
      h("rect.slot", { x: `${left}%`, width: `${slot}%`, height: "100%" }),
      h("rect.mark", {
        x: `${left + slot * 0.18}%`,
        width: `${slot * 0.64}%`,
        y: `${top}%`,
        height: `${100 - top}%`,
        rx: 1.5,
        class: toneOf(run.state),
      }),
      toneOf(run.state) === "bad" && h("text.bad", { x: `${left + slot / 2}%`, y: `${top}%`, dy: -3 }, "×"),
    );
  };
  const level = `${100 - height(median)}%`;
  const summary = t.job.durationSummary(duration(median), duration(longest));
  return panel(
    t.job.durations,
    h("span.muted", null, summary),
    h(
      "div.durations",
      null,
      h("svg", { "aria-hidden": true }, h("line.median", { x2: "100%", y1: level, y2: level }), runs.map(bar)),
      h("p.muted", null, h("span", null, t.job.latestRuns(runs.length, moment(runs[0].started ?? runs[0].due)))),
    ),
  );
}
