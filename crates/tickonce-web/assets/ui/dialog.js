// The one modal dialog.

import { h, redraw } from "../app/dom.js";
import { refresh } from "../app/refresh.js";
import { t } from "../text/language.js";
import { button } from "./controls.js";
import { Form } from "./form.js";

/** @import { Child } from "../app/dom.js" */
/** @import { Values } from "./form.js" */

/** @type {{ key: number, title: string, body: () => Child } | undefined} */
let shown;
let opened = 0;

/** @param {string} title @param {() => Child} body */
function open(title, body) {
  closeDialog();
  shown = { key: ++opened, title, body };
  return shown;
}

export function closeDialog() {
  // Closing it, rather than only removing it, returns the focus to where it came from.
  document.querySelector("dialog")?.close();
  shown = undefined;
  redraw();
}

/** @param {string} title @param {() => Child} body */
export function tell(title, body) {
  open(title, () => h("div.stack", null, body(), h("div.actions", null, button(t.action.close, closeDialog))));
}

/**
 * Asks before doing something. The dialog stays, with the reason, if that is refused.
 * @param {{ title: string, confirm: string, isDangerous?: boolean, body: (form: Form) => Child,
 *   submit: (values: Values) => Promise<unknown> }} question
 */
export function ask({ title, confirm, isDangerous, body, submit }) {
  const form = new Form();
  const finish = async (/** @type {Values} */ values) => {
    await submit(values);
    if (shown === dialog) closeDialog();
    refresh();
  };
  const yes = h("button.button", { class: isDangerous ? "danger" : "primary" }, confirm);
  const dialog = open(title, () =>
    form.view(finish, body(form), h("div.actions", null, button(t.action.cancel, closeDialog), yes)),
  );
}

export function dialogView() {
  const dialog = shown;
  if (!dialog) return null;
  const drawn = (/** @type {HTMLDialogElement} */ element, /** @type {boolean} */ isNew) =>
    isNew && element.showModal();
  const onclose = () => shown === dialog && closeDialog();
  return h(
    "dialog",
    { key: dialog.key, drawn, onclose, "aria-labelledby": "dialog-title" },
    h("h2", { id: "dialog-title" }, dialog.title),
    dialog.body(),
  );
}
