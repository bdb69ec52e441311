// A job that needs attention: what went wrong, why, where, and what to do about it.

import { getText, path } from "../app/api.js";
import { h, redraw } from "../app/dom.js";
import { jobLink, runLink } from "../app/links.js";
import { reasonText, t } from "../text/language.js";
import { pauseButton } from "./actions.js";
import { plain } from "./ansi.js";
import { button } from "./controls.js";
import { ago, at, jobName, NOTHING } from "./parts.js";
import { silenceButton, silenceLine } from "./silence.js";
import { isLive, nextFiring, recentOutcomes, stateLabel, toneOf, troublesOf } from "./status.js";
import { fixes, undoneFixes } from "./trouble-actions.js";

/** @import { Child } from "../app/dom.js" */
/** @import { JobSummary, Run, Trouble } from "../app/types.js" */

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
      const output = await getText(path`runs/${run.id}/output?last=4096`, signal).catch(() => undefined);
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

/** @param {JobSummary} job @param {Trouble} trouble @param {boolean} isOwnPage Which lists all that are kept. */
function undoneList(job, { undone, count }, isOwnPage) {
  const line = (/** @type {Run} */ run) =>
    h(
      "li",
      { key: run.id },
      h("a.link", { href: runLink(run.id) }, at(run.due)),
      h("span.cause", null, reasonText(run.reason, run.why) || t.state[run.state]),
      h("div.actions", null, undoneFixes(job, run)),
    );
  const unlisted = undone.reduce((rest, run) => rest - run.firings, count);
  const more = t.overview.andMore(unlisted);
  return h(
    "ul.undone",
    { "aria-label": t.trouble.undone },
    undone.toReversed().map(line),
    unlisted > 0 && h("li.muted", null, isOwnPage ? more : h("a.link", { href: jobLink(job.name) }, more)),
  );
}

/** @param {Trouble} trouble */
function adviceOn({ kind, undone }) {
  /** @type {Record<string, string | undefined>} */
  const advice = t.trouble.advice;
  return [advice[kind], undone.length > 0 && t.trouble.undoneAdvice].filter(Boolean).join(" ");
}

/** @param {JobSummary} job @param {Tails} tails @param {{ isOwnPage?: boolean }} [options] */
export function troubleCard(job, tails, { isOwnPage = false } = {}) {
  const troubles = troublesOf(job);
  if (troubles.length === 0) return null;
  const [worst] = troubles;
  const canPause = !isOwnPage && !job.stands_by_for && worst.kind !== "missed";

  function section(/** @type {Trouble} */ trouble) {
    const { kind, run, cause, why, undone } = trouble;
    const isWorst = trouble === worst;
    const [tail, advice] = [isWorst && tails.of(run), adviceOn(trouble)];
    const opens = run && kind !== "overlapped" && undone.length === 0;
    return [
      h(
        "div.trouble-head",
        { class: !isWorst && "further" },
        h(
          "div.trouble-title",
          null,
          stateLabel(kind),
          isWorst && !isOwnPage && jobName(job.name, true),
          h("span.cause", null, reasonText(cause, why)),
        ),
        h(
          "div.actions",
          null,
          opens && button(t.trouble.openRun, runLink(run.id), { kind: "small quiet" }),
          fixes(job, trouble, isOwnPage),
          isWorst && !isOwnPage && silenceButton(path`jobs/${job.name}`, job.name, job.silence, "small quiet"),
          isWorst && canPause && pauseButton(job, "small"),
        ),
      ),
      tail && h("pre.tail", null, tail),
      advice && h("p.advice", null, advice),
      undone.length > 0 && undoneList(job, trouble, isOwnPage),
    ];
  }

  const { run, count, since } = worst;
  /** @type {(label: string, value: Child) => Child} */
  const fact = (label, value) => h("span", null, h("span.muted", null, label), " ", value);
  const isHung = troubles.some(({ kind }) => kind === "hung");
  return h(
    "article.trouble",
    { key: job.name, class: toneOf(worst.kind), "aria-label": job.name },
    section(worst),
    !isOwnPage && silenceLine(job.silence),
    h(
      "p.trouble-facts",
      null,
      run?.node && fact(t.column.node, run.node),
      run && count > 1 && fact(t.trouble.latest, ago(run.finished ?? run.started ?? run.due)),
      fact(count > 1 ? t.trouble.timesSince(count) : t.trouble.since, ago(since)),
      fact(t.job.lastSuccess, job.last_success ? ago(job.last_success) : t.job.noSuccess),
      job.running > 0
        ? !isHung && stateLabel("running")
        : nextFiring(job) !== NOTHING && fact(t.column.next, nextFiring(job)),
      !isOwnPage && recentOutcomes(job.recent),
    ),
    troubles.slice(1).map(section),
  );
}
