// States of runs and jobs. Each has a shape and a word as well as a colour.

import { h } from "../app/dom.js";
import { app } from "../app/state.js";
import { t } from "../text/language.js";
import { now } from "../text/time.js";
import { icon } from "./icons.js";
import { isHeld } from "./maintenance.js";
import { ago, dueIn, NOTHING, tag } from "./parts.js";

/** @import { JobSummary, NodeTroubleKind, Run, RunState, Trouble, TroubleKind } from "../app/types.js" */
/** @typedef {RunState | TroubleKind | NodeTroubleKind | "scheduled"} State */

/** @type {Record<State, [tone: "good" | "bad" | "warn" | "busy" | "idle", import("./icons.js").Icon]>} */
const LOOKS = {
  scheduled: ["idle", "dot"],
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
  interrupted: ["bad", "stop"],
  hung: ["bad", "alert"],
  late: ["warn", "pending"],
  lock_busy: ["warn", "lock"],
  no_parent: ["warn", "unplugged"],
  invalid_edit: ["warn", "edit"],
  clock: ["warn", "pending"],
  stalled: ["bad", "alert"],
  cannot_write: ["bad", "failed"],
  not_reloaded: ["bad", "failed"],
  lost_writes: ["bad", "failed"],
  declared_differently: ["bad", "failed"],
  died: ["bad", "unplugged"],
};

/** @param {State} state */
export const toneOf = (state) => LOOKS[state][0];

/** @param {State} state */
export const stateLabel = (state) => h("span.state", { class: toneOf(state) }, icon(LOOKS[state][1]), t.state[state]);

/** Whether the store says that it is running, and nothing shows that it still is. @param {Run} run */
export const isUnheardOf = ({ session }) =>
  session !== null && (app.fault !== undefined || app.silentSessions.includes(session));

/** @param {Run} run @param {State} [state] */
export const runState = (run, state = run.state) =>
  isUnheardOf(run)
    ? h("span.state.warn", { title: t.run.unheardWhy }, icon("unplugged"), t.run.unheard)
    : stateLabel(state);

/** @param {Run} run */
export const isLive = (run) => ["pending", "running", "stuck"].includes(run.state);

/** The server gives the worst first. A miss is over as soon as it is known, so it counts all the same. @param {JobSummary} job */
export const troublesOf = (job) => job.troubles.filter((trouble) => !trouble.ended || trouble.kind === "missed");

/** The one thing to know about a job. @param {JobSummary} job */
export function jobState(job) {
  const [worst] = troublesOf(job);
  if (worst && !worst.ended) return stateLabel(worst.kind);
  if (job.running > 0) return stateLabel("running");
  if (job.stands_by_for) return h("span.state.idle", null, icon("pending"), t.state.standby);
  if (job.retired) return h("span.state.idle", null, icon("cancelled"), t.state.retired);
  if (job.pending > 0 && !job.paused) return stateLabel("pending");
  if (job.unattended) return stateLabel("unattended");
  const title = [job.pause_note?.by, job.pause_note?.reason].filter(Boolean).join(": ") || null;
  if (job.paused) return h("span.state.idle", { title }, icon("pause"), t.state.paused);
  return job.last ? stateLabel(job.last.state) : h("span.state.idle", null, icon("dot"), t.state.new);
}

/** @param {JobSummary} job */
export const editedTag = (job) => job.edited && job.declared && tag(t.job.edited, "busy", t.job.editedWhy);

/** A due time that has passed without a start. @param {string} due */
export const lateSince = (due) =>
  Date.parse(due) > now() ? dueIn(due) : h("span.state.warn", null, t.trouble.wasDue, " ", ago(due));

/** When it fires next, or why it will not. @param {JobSummary} job */
export function nextFiring(job) {
  if (job.paused) return h("span.muted", null, t.state.paused);
  if (job.next && !job.unattended && isHeld(job.next)) return h("span.muted", null, t.maintenance.held);
  if (job.next && (job.unattended || job.troubles.some(({ kind }) => kind === "late"))) return lateSince(job.next);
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
