// What an operator can do to a job or a run.

import { path, send } from "../app/api.js";
import { h } from "../app/dom.js";
import { differences, parse } from "../app/json.js";
import { go, runLink } from "../app/links.js";
import { whyNotOperate } from "../app/rights.js";
import { t } from "../text/language.js";
import { zone } from "../text/time.js";
import { changeList } from "./changes.js";
import { button } from "./controls.js";
import { ask } from "./dialog.js";
import { mistake } from "./form.js";
import { attempt, toast } from "./toast.js";

/** @import { Job, JobSummary, Run } from "../app/types.js" */

/** @param {string} name @param {{ payload?: unknown }} [body] */
async function fire(name, body = {}) {
  /** @type {{ id: string }} */
  const { id } = await send("POST", path`jobs/${name}/run`, body);
  toast(t.done.fired(name), "good", [runLink(id), t.action.watch]);
}

/** @param {string} name @param {string} [kind] */
export const runButton = (name, kind, label = t.action.run) =>
  button(label, () => attempt(() => fire(name)), { icon: "play", kind, whyNot: whyNotOperate() });

/** @param {JobSummary} job @param {string} [kind] */
export function pauseButton({ name, paused }, kind) {
  const verb = paused ? "resume" : "pause";
  const toggle = async () => {
    await send("POST", path`jobs/${name}/${verb}`);
    toast(t.done[verb](name));
  };
  return button(t.action[verb], () => attempt(toggle), { icon: verb, kind, whyNot: whyNotOperate() });
}

/** @param {Run} run @param {string} [kind] */
export function stopButton(run, kind) {
  const stop = () =>
    ask({
      title: t.ask.stop(run.job),
      confirm: t.action.stop,
      isDangerous: true,
      body: () => h("p", null, run.state === "pending" ? t.ask.stopPending : t.ask.stopRunning),
      async submit() {
        /** @type {{ cancelled: boolean }} */
        const { cancelled } = await send("POST", path`runs/${run.id}/cancel`);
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

/** @param {JobSummary} job @param {string} [kind] */
export function backfillButton({ name }, kind) {
  const backfill = () =>
    ask({
      title: t.ask.backfill(name),
      confirm: t.action.backfill,
      body: (form) => [
        h("p", null, t.ask.backfillWhy),
        form.field(t.ask.from, { name: "from", type: "datetime-local", max: "9999-01-01T00:00" }),
        form.field(
          t.ask.to,
          { name: "to", type: "datetime-local", max: "9999-01-01T00:00" },
          { hint: t.time.zone(zone()) },
        ),
      ],
      async submit({ from, to }) {
        /** @type {{ runs: string[] }} */
        const { runs } = await send("POST", path`jobs/${name}/backfill`, { from: new Date(from), to: new Date(to) });
        toast(t.done.backfilled(runs.length), runs.length > 0 ? "good" : "info");
      },
    });
  return button(`${t.action.backfill}…`, backfill, { kind, whyNot: whyNotOperate() });
}

/** @param {Job} job */
export function resetButton({ name, keys, declared_keys, revision }) {
  const reset = () =>
    ask({
      title: t.ask.reset(name),
      confirm: t.action.reset,
      body: () => [h("p", null, t.ask.resetWhy), changeList(differences(keys, declared_keys ?? {}))],
      async submit() {
        await send("POST", path`jobs/${name}/reset`, undefined, { revision });
        toast(t.done.reset(name));
      },
    });
  return button(t.action.reset, reset, { kind: "small", whyNot: whyNotOperate() });
}

/** @param {JobSummary} job @param {string} [kind] */
export function removeButton({ name, declared, unattended }, kind) {
  const remove = () =>
    ask({
      title: t.ask.remove(name),
      confirm: t.action.remove,
      isDangerous: true,
      body: () => h("p", null, t.ask.removeWhy),
      async submit() {
        await send("DELETE", path`jobs/${name}`);
        toast(t.done.removed(name));
        if (location.hash.startsWith("#/jobs/")) go("#/jobs");
      },
    });
  const whyNot = whyNotOperate() || (declared && !unattended ? t.rights.declared : "");
  return button(`${t.action.remove}…`, remove, { kind, whyNot });
}
