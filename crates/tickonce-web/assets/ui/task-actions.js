// What an operator can do to tasks.

import { path, send } from "../app/api.js";
import { h } from "../app/dom.js";
import { parse } from "../app/json.js";
import { whyNotOperate } from "../app/rights.js";
import { t } from "../text/language.js";
import { button } from "./controls.js";
import { ask } from "./dialog.js";
import { mistake } from "./form.js";
import { attempt, toast } from "./toast.js";

/** @import { TaskState } from "../app/types.js" */

/** It stands for the table's refused rows, which can be dealt with only all together. */
export const INBOX = "tickonce_inbox";

/** @param {string} handler @param {string} [key] Without one, all that have failed. */
export function retryTasksButton(handler, key) {
  const retry = async () => {
    /** @type {{ count: number }} */
    const { count } = await send("POST", path`handlers/${handler}/retry`, key === undefined ? {} : { key });
    toast(t.tasks.retried(count), count > 0 ? "good" : "info");
  };
  const label = key === undefined ? t.tasks.retryAll : t.action.retryRun;
  return button(label, () => attempt(retry), { icon: "play", kind: "small", whyNot: whyNotOperate() });
}

/** @param {string} handler @param {{ key: string } | { state: TaskState }} which */
export function discardTasksButton(handler, which) {
  const discard = () =>
    ask({
      title: "key" in which ? t.tasks.askOne(which.key) : t.tasks.askAll(handler, t.state[which.state]),
      confirm: t.tasks.discard,
      isDangerous: true,
      body: () => h("p", null, t.tasks.discardWhy),
      async submit() {
        /** @type {{ count: number }} */
        const { count } = await send("POST", path`handlers/${handler}/discard`, which);
        toast(t.tasks.discarded(count), count > 0 ? "good" : "info");
      },
    });
  const label = "key" in which ? t.tasks.discard : t.tasks.discardAll;
  return button(`${label}…`, discard, { kind: "small", whyNot: whyNotOperate() });
}

/** @param {string} text */
function readPayload(text) {
  try {
    return parse(text);
  } catch {
    throw mistake("payload", t.editor.notJson);
  }
}

/** @param {string[]} handlers Those that live nodes have. */
export function addTaskButton(handlers) {
  /** @type {[string, string][]} */
  const choices = [...handlers.map((name) => /** @type {[string, string]} */ ([name, name])), ["", t.tasks.aJob]];
  let chosen = choices[0][0];
  const onchange = (/** @type {Event} */ event) => (chosen = /** @type {HTMLSelectElement} */ (event.target).value);
  const add = () =>
    ask({
      title: t.tasks.add,
      confirm: t.tasks.add,
      body: (form) => [
        form.field(t.key.handler, { name: "handler", required: false, value: chosen, onchange }, { choices }),
        chosen === "" && form.field(t.column.job, { name: "job" }),
        form.field(t.tasks.delay, { name: "delay", required: false }, { hint: t.tasks.delayHint }),
        form.field(t.tasks.key, { name: "key", required: false }, { hint: t.tasks.keyHint }),
        form.field(t.key.payload, { name: "payload", required: false, rows: 4, class: "mono" }),
      ],
      async submit(values) {
        const given = Object.fromEntries(Object.entries(values).filter(([, value]) => value.trim()));
        const body = given.payload ? { ...given, payload: readPayload(given.payload) } : given;
        /** @type {{ outcome: string }} */
        const { outcome } = await send("POST", "tasks", body);
        toast(outcome === "kept" ? t.tasks.kept : t.tasks.added, outcome === "kept" ? "info" : "good");
      },
    });
  return button(`${t.tasks.add}…`, add, { icon: "plus", kind: "primary", whyNot: whyNotOperate() });
}
