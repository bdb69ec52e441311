// What helps with each kind of trouble.

import { get, path, send } from "../app/api.js";
import { h } from "../app/dom.js";
import { editLink, go, jobLink, runLink } from "../app/links.js";
import { whyNotOperate } from "../app/rights.js";
import { t } from "../text/language.js";
import { removeButton, retryButton, runButton, stopButton } from "./actions.js";
import { backfillButton } from "./backfill.js";
import { button } from "./controls.js";
import { ask } from "./dialog.js";
import { askToReset } from "./overrides.js";
import { isLive, stateLabel } from "./status.js";
import { attempt, toast } from "./toast.js";

/** @import { Child } from "../app/dom.js" */
/** @import { Job, JobSummary, Run, Trouble } from "../app/types.js" */

/** @param {string} route */
async function dismiss(route) {
  await send("POST", `${route}/dismiss`);
  toast(t.done.dismissed);
}

/** @param {string} route Of a job, a run or a node. */
export const dismissButton = (route) =>
  button(t.action.dismiss, () => attempt(() => dismiss(route)), { kind: "small", whyNot: whyNotOperate() });

/** @param {Trouble} trouble */
const isUndone = ({ undone, why }) => undone.length > 0 || why.code === "unlisted_work";

/** The kinds that firings leave, and so a dismissal ends. */
const DISMISSED = ["failed", "timed_out", "lost", "interrupted", "missed", "overlapped", "lock_busy"];

/** It ends the job's other troubles too, so the question lists them. @param {JobSummary} job */
function dismissAllButton({ name, troubles }) {
  const lines = () =>
    troubles
      .filter(({ kind, ended, run }) => DISMISSED.includes(kind) && !ended && !(run && isLive(run)))
      .map(({ kind, count }) => h("li", null, stateLabel(kind), ` × ${count}`));
  const dismissAll = () =>
    ask({
      title: t.ask.dismissAll(name),
      confirm: t.action.dismissAll,
      isDangerous: true,
      body: () => [h("p", null, t.ask.dismissAllWhy), h("ul.names", null, lines())],
      submit: () => dismiss(path`jobs/${name}`),
    });
  return button(`${t.action.dismissAll}…`, dismissAll, { kind: "small", whyNot: whyNotOperate() });
}

/** @param {string} name */
async function openOldestLiveRun(name) {
  /** @type {Job} */
  const { live } = await get(path`jobs/${name}`);
  const run = live.find((each) => each.started);
  go(run ? runLink(run.id) : jobLink(name));
}

/** An override that is left out has no effect. @param {string} name */
async function resetLeftOutKeys(name) {
  /** @type {Job} */
  const job = await get(path`jobs/${name}`);
  const keys = job.overrides.filter((each) => !each.has_effect).map(({ key }) => key);
  if (keys.length > 0) askToReset(job, keys);
  else go(jobLink(name));
}

/** @param {JobSummary} job @param {Trouble} trouble @param {boolean} isOwnPage Which has Run already. @returns {Child} */
export function fixes(job, trouble, isOwnPage) {
  const { kind, run, ended } = trouble;
  if (isUndone(trouble)) return dismissAllButton(job);
  const link = (/** @type {string} */ label, /** @type {string} */ href) => button(label, href, { kind: "small" });
  const runNow = !isOwnPage && runButton(job.name, "small");
  const edit = button(t.action.edit, editLink(job.name), { kind: "small", whyNot: whyNotOperate() });
  // Dismissing the job would take its undone work along.
  const hasUndone = job.troubles.some(isUndone);
  const dismissal = !ended && dismissButton(run && hasUndone ? path`runs/${run.id}` : path`jobs/${job.name}`);
  switch (kind) {
    case "stuck":
    case "hung":
      return run && stopButton(run, "small");
    case "unattended":
      return [link(t.trouble.seeNodes, "#/nodes"), removeButton(job, "small")];
    case "late":
      return job.stands_by_for
        ? link(t.job.openOther(job.stands_by_for), jobLink(job.stands_by_for))
        : [link(t.trouble.seeRunning, "#/jobs?only=running"), link(t.trouble.seeNodes, "#/nodes")];
    case "missed":
      return [runNow, backfillButton(job, "small"), dismissal];
    case "lock_busy":
      return [link(t.trouble.seeLocks, "#/locks"), run && isLive(run) ? stopButton(run, "small") : dismissal];
    case "no_parent":
      return [edit, removeButton(job, "small")];
    case "invalid_edit": {
      const reset = () => attempt(() => resetLeftOutKeys(job.name));
      return [button(`${t.action.resetKey}…`, reset, { kind: "small", whyNot: whyNotOperate() }), edit];
    }
    case "clock":
      return runNow;
    case "overlapped":
      return [
        button(t.trouble.openLongRun, () => attempt(() => openOldestLiveRun(job.name)), { kind: "small" }),
        dismissal,
      ];
    default:
      return [run && retryButton(job, run, "small"), dismissal];
  }
}

/** For one piece of undone work. @param {JobSummary} job @param {Run} run */
export const undoneFixes = (job, run) => [
  retryButton(job, run, "small", t.action.retryRun),
  dismissButton(path`runs/${run.id}`),
];
