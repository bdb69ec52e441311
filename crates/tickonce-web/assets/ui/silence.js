// Keeping alerts from telling of a job's or a handler's troubles for a while.

import { send } from "../app/api.js";
import { h } from "../app/dom.js";
import { whyNotOperate } from "../app/rights.js";
import { t } from "../text/language.js";
import { button } from "./controls.js";
import { ask } from "./dialog.js";
import { noteView, reasonField } from "./notes.js";
import { attempt, toast } from "./toast.js";

/** @import { Silence } from "../app/types.js" */

/** @param {import("./form.js").Form} form */
export const silenceFields = (form) => [
  h("p", null, t.silence.why),
  form.field(t.silence.length, { name: "for" }, { choices: Object.entries(t.silence.lengths) }),
  reasonField(form),
];

/** @param {string} route Of a job or a handler. @param {string} name @param {Silence | null} silence @param {string} [kind] */
export function silenceButton(route, name, silence, kind) {
  const options = { kind, whyNot: whyNotOperate() };
  const end = async () => {
    await send("POST", `${route}/silence`, { for: "0s" });
    toast(t.silence.ended(name));
  };
  const start = () =>
    ask({
      title: t.silence.ask(name),
      confirm: t.silence.start,
      body: silenceFields,
      submit: (values) => send("POST", `${route}/silence`, values),
    });
  return silence ? button(t.silence.end, () => attempt(end), options) : button(`${t.silence.start}…`, start, options);
}

/** @param {Silence | null} silence */
export const silenceLine = (silence) =>
  silence && h("p.advice", null, h("strong", null, t.silence.title), " ", noteView(silence));
