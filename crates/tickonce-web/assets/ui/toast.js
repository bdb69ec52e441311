// A passing word on what an action did.

import { Refusal } from "../app/api.js";
import { h, redraw } from "../app/dom.js";
import { refresh } from "../app/refresh.js";
import { t } from "../text/language.js";
import { icon } from "./icons.js";

/** @typedef {{ key: number, text: string, tone: "good" | "info" | "bad", link?: [string, string] }} Toast */

/** @type {Toast[]} */
let toasts = [];
let made = 0;

/** @param {number} key */
function dismiss(key) {
  toasts = toasts.filter((each) => each.key !== key);
  redraw();
}

/** @param {string} text @param {Toast["tone"]} [tone] @param {Toast["link"]} [link] An address and its text. */
export function toast(text, tone = "good", link) {
  const key = ++made;
  toasts = [...toasts.filter((each) => each.text !== text).slice(-2), { key, text, tone, link }];
  setTimeout(() => dismiss(key), tone === "bad" ? 20_000 : 7000);
  redraw();
}

/** Does something, says so if it is refused, and shows the outcome. @param {() => Promise<unknown>} action */
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    toast(Refusal.from(error).message, "bad");
  }
  await refresh();
}

export function toastView() {
  const icons = /** @type {const} */ ({ good: "succeeded", info: "info", bad: "alert" });
  const view = (/** @type {Toast} */ { key, text, tone, link }) =>
    h(
      "div.toast",
      { key, class: tone },
      icon(icons[tone]),
      h("span", null, text),
      link && h("a", { href: link[0], onclick: () => setTimeout(dismiss, 0, key) }, link[1]),
      h("button.button.bare", { "aria-label": t.action.close, onclick: () => dismiss(key) }, icon("close")),
    );
  return h("div.toasts", { role: "status" }, toasts.map(view));
}
