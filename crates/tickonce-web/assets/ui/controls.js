// Buttons, menus and the fields of forms.

import { h, withText } from "../app/dom.js";
import { t } from "../text/language.js";
import { icon } from "./icons.js";
import { attempt, toast } from "./toast.js";

/** @import { Child, Props } from "../app/dom.js" */
/** @import { Icon } from "./icons.js" */

/** Buttons whose action is under way. @type {WeakSet<Element>} */
const busy = new WeakSet();

/**
 * One that is unavailable can still be reached and pressed, and then says why.
 * @param {string} label
 * @param {(() => unknown) | string} action What it does, or a link.
 * @param {{ icon?: Icon, kind?: string, whyNot?: string, key?: string, repeats?: boolean }} [options]
 *   The kind `bare` shows only the icon. A double click counts once, unless it `repeats`.
 */
export function button(label, action, { icon: name, kind, whyNot, key, repeats } = {}) {
  const isBare = kind?.includes("bare");
  const content = [name && icon(name), !isBare && label];
  const props = {
    class: kind,
    title: whyNot || (isBare ? label : null),
    "aria-label": isBare ? label : null,
    "data-key": key,
  };
  if (whyNot)
    return h(
      "button.button",
      { ...props, type: "button", "aria-disabled": true, onclick: () => toast(whyNot, "info") },
      content,
    );
  if (typeof action === "string") return h("a.button", { ...props, href: action }, content);
  const onclick = async (/** @type {MouseEvent} */ event) => {
    const element = /** @type {Element} */ (event.currentTarget);
    if (busy.has(element) || (event.detail > 1 && !repeats)) return;
    busy.add(element);
    element.setAttribute("aria-busy", "true");
    try {
      await action();
    } finally {
      busy.delete(element);
      element.removeAttribute("aria-busy");
    }
  };
  return h("button.button", { ...props, type: "button", onclick }, content);
}

/** The clipboard exists only on HTTPS and loopback. @param {string | (() => string)} text */
export function copyButton(text) {
  const copy = () =>
    attempt(async () => {
      await navigator.clipboard.writeText(typeof text === "string" ? text : text());
      toast(t.action.copied);
    });
  return isSecureContext && button(t.action.copy, copy, { icon: "copy", kind: "small" });
}

/** @param {string} label @param {Child} face @param {Child} items */
export function menu(label, face, items) {
  /** @param {HTMLDetailsElement} element @param {boolean} isNew */
  function drawn(element, isNew) {
    if (!isNew) return;
    const close = () => {
      element.open = false;
      element.querySelector("summary")?.focus();
    };
    const isItem = (/** @type {unknown} */ target) =>
      target instanceof Element && target.closest(".menu-items > .button");
    element.addEventListener("keydown", (event) => event.key === "Escape" && close());
    // Before the item acts, so that a dialog which it opens hands the focus back to the summary.
    element.addEventListener("click", (event) => isItem(event.target) && close(), { capture: true });
    element.addEventListener("focusout", ({ relatedTarget: next }) => {
      if (next instanceof Element && !next.contains(element) && !element.contains(next)) element.open = false;
    });
  }
  return h(
    "details.menu",
    { drawn },
    h("summary.button", { "aria-label": label }, face),
    h("div.menu-items", null, items),
  );
}

/** @template {string} T @param {string} label @param {[T, string][]} choices @param {string} chosen @param {(choice: T) => unknown} choose */
export const segments = (label, choices, chosen, choose) =>
  h(
    "div.segments",
    { role: "group", "aria-label": label },
    choices.map(([choice, text]) =>
      h("button", { type: "button", "aria-pressed": choice === chosen, onclick: () => choose(choice) }, text),
    ),
  );

/** @param {string} label @param {string} value @param {(text: string) => unknown} change */
export const searchBox = (label, value, change) =>
  h(
    "label.search",
    null,
    icon("search"),
    h("input", {
      type: "search",
      value,
      placeholder: label,
      "aria-label": label,
      "data-key": "/",
      spellcheck: "false",
      oninput: withText(change),
    }),
    h("kbd", { "aria-hidden": true }, "/"),
  );

/** The server quotes values in backticks. @param {string} message */
const withCode = (message) =>
  message.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", null, part) : part));

/**
 * A labelled control, with its hint or what is wrong with it.
 * @param {string} label
 * @param {Props & { name: string }} props The control's. With `rows` it is a text area.
 * @param {{ hint?: Child, error?: string, choices?: [string, string][], aside?: Child, kind?: string }} [options]
 */
export function field(label, props, { hint, error, choices, aside, kind } = {}) {
  const id = `field-${props.name}`;
  const note = error || hint;
  const all = {
    id,
    spellcheck: "false",
    autocapitalize: "off",
    autocomplete: "off",
    "aria-invalid": Boolean(error),
    "aria-describedby": note ? `${id}-note` : null,
    ...props,
  };
  const control = choices
    ? h(
        "select",
        all,
        choices.map(([value, text]) => h("option", { value }, text)),
      )
    : h(props.rows ? "textarea" : "input", all);
  return h(
    "div.field",
    { key: props.name, class: kind },
    h("div.field-label", null, h("label", { for: id }, label), aside),
    control,
    note &&
      h(
        "p",
        { id: `${id}-note`, class: error ? "error" : "hint" },
        error ? [icon("alert"), h("span", null, withCode(error))] : hint,
      ),
  );
}

/** Calls `action` once calls have stopped coming. @param {() => unknown} action */
export function debounced(action, wait = 200) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, wait);
  };
}
