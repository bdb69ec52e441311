// States of runs and jobs. Each has a shape and a word as well as a colour.

import { h } from "../app/dom.js";
import { t } from "../text/language.js";
import { icon } from "./icons.js";
import { dueIn, NOTHING, tag } from "./parts.js";

/** @import { JobSummary, Run, RunState, Trouble, TroubleKind } from "../app/types.js" */

/** @type {Record<RunState | TroubleKind, [tone: "good" | "bad" | "warn" | "busy" | "idle", import("./icons.js").Icon]>} */
const LOOKS = {
  pending: ["idle", "pending"],
  running: ["busy", "running"],
  stuck: ["bad", "alert"],
  succeeded: ["good", "succeeded"],
  failed: ["bad", "failed"],
  timed_out: ["bad", "timed_out"],
  cancelled: ["idle", "cancelled"],
  lost: ["bad", "lost"],
  skipped: ["idle", "skipped"],
  missed: ["warn", "skipped"],
  overlapped: ["warn", "skipped"],
  unattended: ["warn", "unplugged"],
};

/** @param {RunState | TroubleKind} state */
export const toneOf = (state) => LOOKS[state][0];

/** @param {RunState | TroubleKind} state */
export const stateLabel = (state) => h("span.state", { class: toneOf(state) }, icon(LOOKS[state][1]), t.state[state]);

/** @param {Run} run */
export const isLive = (run) => ["pending", "running", "stuck"].includes(run.state);

/** @type {TroubleKind[]} */
const WORST_FIRST = ["stuck", "failed", "timed_out", "lost", "unattended", "missed", "overlapped"];

/** Those that go on before those that have ended, and then the worst first. @param {JobSummary} job */
export function troublesOf(job) {
  const rank = (/** @type {Trouble} */ trouble) =>
    WORST_FIRST.indexOf(trouble.kind) + (trouble.ended ? WORST_FIRST.length : 0);
  return job.troubles.toSorted((a, b) => rank(a) - rank(b));
}

/** The one thing to know about a job. @param {JobSummary} job */
export function jobState(job) {
  const [worst] = troublesOf(job);
  if (worst && !worst.ended) return stateLabel(worst.kind);
  if (job.running > 0) return stateLabel("running");
  if (job.pending > 0) return stateLabel("pending");
  if (job.unattended) return stateLabel("unattended");
  if (job.paused) return h("span.state.idle", null, icon("pause"), t.state.paused);
  return job.last ? stateLabel(job.last.state) : h("span.state.idle", null, icon("dot"), t.state.new);
}

/** @param {JobSummary} job */
export const editedTag = (job) => job.edited && job.declared && tag(t.job.edited, "busy", t.job.editedWhy);

/** When it fires next, or why it will not. @param {JobSummary} job */
export function nextFiring(job) {
  if (job.paused) return h("span.muted", null, t.state.paused);
  if (job.next) return dueIn(job.next);
  return job.finished ? h("span.muted", null, t.state.finished) : NOTHING;
}

const SLOTS = 12;

/** The latest outcomes, oldest first: a success is a short tick, a failure a tall one, and the rest a dot. @param {RunState[]} states */
export function recentOutcomes(states) {
  const label = states.map((state) => t.state[state]).join(", ") || t.state.new;
  const blanks = Array.from({ length: Math.max(0, SLOTS - states.length) }, () => h("i.blank"));
  return h(
    "span.ticks",
    { role: "img", "aria-label": label },
    blanks,
    states.map((state) => h("i", { class: toneOf(state), title: t.state[state] })),
  );
}
