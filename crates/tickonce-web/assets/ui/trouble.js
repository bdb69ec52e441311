// A job that needs attention: what went wrong, why, where, and what to do about it.

import { get, getText, path } from "../app/api.js";
import { h, redraw } from "../app/dom.js";
import { go, jobLink, runLink } from "../app/links.js";
import { reasonText, t } from "../text/language.js";
import { backfillButton, pauseButton, removeButton, runButton, stopButton } from "./actions.js";
import { plain } from "./ansi.js";
import { button } from "./controls.js";
import { ago, jobName, NOTHING } from "./parts.js";
import { isLive, nextFiring, recentOutcomes, stateLabel, toneOf, troublesOf } from "./status.js";
import { attempt } from "./toast.js";

/** @import { Child } from "../app/dom.js" */
/** @import { Job, JobSummary, Run, Trouble } from "../app/types.js" */

const TAIL_LINES = 3;

/** The last lines of the output of each trouble's run. */
export class Tails {
  /** @type {Map<string, string>} */
  #byRun = new Map();
  /** Shown while that of a newer run is on its way, so that the page does not jump. @type {Map<string, string>} */
  #byJob = new Map();

  /** @param {JobSummary[]} jobs @param {AbortSignal} signal */
  async load(jobs, signal) {
    const runs = jobs.flatMap((job) => troublesOf(job)[0]?.run ?? []).filter((run) => run.started);
    const fetchTail = async (/** @type {Run} */ run) => {
      // The trouble is worth showing without its output, so a failure here is left to the next load.
      const output = await getText(path`runs/${run.id}/output`, signal).catch(() => undefined);
      if (output === undefined) return;
      const tail = plain(output).trimEnd().split("\n").slice(-TAIL_LINES).join("\n");
      if (!isLive(run)) this.#byRun.set(run.id, tail);
      this.#byJob.set(run.job, tail);
      redraw();
    };
    this.#byRun = new Map([...this.#byRun].filter(([id]) => runs.some((run) => run.id === id)));
    await Promise.all(runs.filter((run) => !this.#byRun.get(run.id)).map(fetchTail));
  }

  /** @param {Run | null} run */
  of(run) {
    return run?.started ? this.#byJob.get(run.job) : undefined;
  }
}

/** @param {string} name */
async function openOldestLiveRun(name) {
  /** @type {Job} */
  const { live } = await get(path`jobs/${name}`);
  const run = live.find((each) => each.started);
  go(run ? runLink(run.id) : jobLink(name));
}

/** @param {JobSummary} job @param {Trouble} trouble @param {boolean} isOwnPage Which has Run and Pause already. @returns {Child} */
function fixes(job, { kind, run }, isOwnPage) {
  const pause = !isOwnPage && pauseButton(job, "small");
  switch (kind) {
    case "unattended":
      return [button(t.trouble.seeNodes, "#/nodes", { kind: "small" }), removeButton(job, "small")];
    case "missed":
      return [!isOwnPage && runButton(job.name, "small"), backfillButton(job, "small")];
    case "stuck":
      return [run && stopButton(run, "small"), pause];
    case "overlapped":
      return [
        button(t.trouble.openLongRun, () => attempt(() => openOldestLiveRun(job.name)), { kind: "small" }),
        pause,
      ];
    default:
      return [!isOwnPage && runButton(job.name, "small", t.action.runAgain), pause];
  }
}

/** @param {JobSummary} job @param {Tails} tails @param {{ isOwnPage?: boolean }} [options] */
export function troubleCard(job, tails, { isOwnPage = false } = {}) {
  const [trouble, ...others] = troublesOf(job);
  if (!trouble) return null;
  const { kind, run, count, since } = trouble;
  const tail = tails.of(run);
  /** @type {(label: string, value: Child) => Child} */
  const fact = (label, value) => h("span", null, h("span.muted", null, label), " ", value);
  const advice = kind in t.trouble.advice && t.trouble.advice[/** @type {keyof typeof t.trouble.advice} */ (kind)];
  return h(
    "article.trouble",
    { key: job.name, class: toneOf(kind), "aria-label": job.name },
    h(
      "div.trouble-head",
      null,
      h(
        "div.trouble-title",
        null,
        stateLabel(kind),
        !isOwnPage && jobName(job.name, true),
        h("span.cause", null, reasonText(run?.reason)),
        others.filter((other) => !other.ended).map((other) => stateLabel(other.kind)),
      ),
      h(
        "div.actions",
        null,
        run && kind !== "overlapped" && button(t.trouble.openRun, runLink(run.id), { kind: "small quiet" }),
        fixes(job, trouble, isOwnPage),
      ),
    ),
    tail && h("pre.tail", null, tail),
    advice && h("p.advice", null, advice),
    h(
      "p.trouble-facts",
      null,
      run?.node && fact(t.column.node, run.node),
      run && count > 1 && fact(t.trouble.latest, ago(run.finished ?? run.started ?? run.due)),
      fact(count > 1 ? t.trouble.timesSince(count) : t.trouble.since, ago(since)),
      fact(t.job.lastSuccess, job.last_success ? ago(job.last_success) : t.job.noSuccess),
      job.running > 0 ? stateLabel("running") : nextFiring(job) !== NOTHING && fact(t.column.next, nextFiring(job)),
      !isOwnPage && recentOutcomes(job.recent),
    ),
  );
}
