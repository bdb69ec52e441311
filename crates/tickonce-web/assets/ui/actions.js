// What an operator can do to a job or a run.

import { get, path, send } from "../app/api.js";
import { h } from "../app/dom.js";
import { parse } from "../app/json.js";
import { go, runLink } from "../app/links.js";
import { whyNotOperate, whyNotSetCommands } from "../app/rights.js";
import { t } from "../text/language.js";

import { button } from "./controls.js";
import { ask } from "./dialog.js";
import { mistake } from "./form.js";
import { reasonField } from "./notes.js";
import { attempt, toast } from "./toast.js";

/** @import { JobSummary, List, Run } from "../app/types.js" */

/** @param {string} name @param {{ payload?: unknown }} [body] */
async function fire(name, body = {}) {
  /** @type {{ id: string }} */
  const { id } = await send("POST", path`jobs/${name}/run`, body);
  toast(t.done.fired(name), "good", [runLink(id), t.action.watch]);
}

/** @param {string} name @param {string} [kind] */
export const runButton = (name, kind) =>
  button(t.action.run, () => attempt(() => fire(name)), { icon: "play", kind, whyNot: whyNotOperate() });

/**
 * Repeats a run's firing, with its due time and payload.
 * @param {{ name: string, work?: JobSummary["work"] }} job @param {Run} run @param {string} [kind]
 */
export function retryButton({ name, work }, run, kind, label = t.action.retryFiring) {
  const retry = async () => {
    /** @type {{ id: string }} */
    const { id } = await send("POST", path`runs/${run.id}/retry`);
    toast(t.done.fired(name), "good", [runLink(id), t.action.watch]);
  };
  const whyNot = whyNotOperate() || (work === "xxl_job" && whyNotSetCommands() ? t.rights.retryExecutor : "");
  return button(label, () => attempt(retry), { icon: "play", kind, whyNot });
}

/** @param {JobSummary} job @param {string} [kind] */
export function pauseButton({ name, paused }, kind) {
  const verb = paused ? "resume" : "pause";
  const toggle = async () => {
    await send("POST", path`jobs/${name}/${verb}`);
    toast(t.done[verb](name));
  };
  return button(t.action[verb], () => attempt(toggle), {
    icon: paused ? undefined : "pause",
    kind,
    whyNot: whyNotOperate(),
  });
}

/** @param {JobSummary} job */
export function pauseWithReasonButton({ name }) {
  const pause = () =>
    ask({
      title: t.ask.pause(name),
      confirm: t.action.pause,
      body: (form) => [h("p", null, t.ask.pauseWhy), reasonField(form)],
      submit: (values) => send("POST", path`jobs/${name}/pause`, values),
    });
  return button(`${t.action.pauseWithReason}…`, pause, { whyNot: whyNotOperate() });
}

/** @param {Run} run @param {string} [kind] */
export function stopButton(run, kind) {
  const stop = () =>
    ask({
      title: t.ask.stop(run.job),
      confirm: t.action.stop,
      isDangerous: true,
      body: (form) => [
        h("p", null, run.state === "pending" ? t.ask.stopPending : t.ask.stopRunning),
        reasonField(form),
      ],
      async submit(values) {
        /** @type {{ cancelled: boolean }} */
        const { cancelled } = await send("POST", path`runs/${run.id}/cancel`, values);
        toast(cancelled ? t.done.stopped : t.done.alreadyEnded, cancelled ? "good" : "info");
      },
    });
  return button(t.action.stop, stop, { icon: "stop", kind, whyNot: whyNotOperate() });
}

/** @param {JobSummary} job */
export function payloadButton({ name }) {
  const read = (/** @type {string} */ text) => {
    try {
      return parse(text);
    } catch {
      throw mistake("payload", t.editor.notJson);
    }
  };
  const run = () =>
    ask({
      title: t.action.runWith,
      confirm: t.action.run,
      body: (form) =>
        form.field(
          t.key.payload,
          { name: "payload", rows: 6, class: "mono", placeholder: '{ "full": true }' },
          { hint: t.ask.payload },
        ),
      submit: async (values) => fire(name, { payload: read(values.payload) }),
    });
  return button(`${t.action.runWith}…`, run, { whyNot: whyNotOperate() });
}

/** The names in a list of jobs, and whether there are more. @param {string} route */
async function namesAt(route) {
  /** @type {List<{ name: string }>} */
  const { items, next } = await get(route, undefined, { limit: 1000 });
  return { names: items.map(({ name }) => name), hasMore: next !== null };
}

/** @param {{ names: string[], hasMore: boolean }} list */
export const nameList = ({ names, hasMore }) =>
  h(
    "ul.names",
    { tabindex: names.length > 8 ? 0 : null },
    names.map((name) => h("li", null, name)),
    hasMore && h("li", null, "…"),
  );

/** @param {JobSummary} job @param {string} [kind] */
export function removeButton({ name, declared, unattended, retired, finished }, kind) {
  async function remove() {
    const dependents = await namesAt(path`jobs/${name}/dependents`);
    const isParent = dependents.names.length > 0;
    ask({
      title: t.ask.remove(name),
      confirm: isParent ? t.action.removeAnyway : t.action.remove,
      isDangerous: true,
      body: () => [h("p", null, t.ask.removeWhy), isParent && [h("p", null, t.ask.removeParent), nameList(dependents)]],
      async submit() {
        await send("DELETE", path`jobs/${name}` + (isParent ? "?force=true" : ""));
        toast(t.done.removed(name));
        if (location.hash.startsWith("#/jobs/")) go("#/jobs");
      },
    });
  }
  // Nothing tells whether a node still declares a finished job, so there the server decides.
  const whyNot = whyNotOperate() || (declared && !unattended && !retired && !finished ? t.rights.declared : "");
  return button(`${t.action.remove}…`, () => attempt(remove), { kind, whyNot });
}

export function pruneButton() {
  async function prune() {
    const prunable = await namesAt("prunable");
    if (prunable.names.length === 0) return toast(t.done.nothingToPrune, "info");
    ask({
      title: t.ask.prune(prunable.names.length),
      confirm: t.action.prune,
      isDangerous: true,
      body: () => [h("p", null, t.ask.pruneWhy), nameList(prunable)],
      async submit() {
        /** @type {{ removed: string[] }} */
        const { removed } = await send("POST", "prune", { jobs: prunable.names });
        toast(t.done.pruned(removed.length));
      },
    });
  }
  return button(`${t.action.prune}…`, () => attempt(prune), { whyNot: whyNotOperate() });
}
