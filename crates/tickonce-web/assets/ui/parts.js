// The pieces that pages are laid out with.

import { h } from "../app/dom.js";
import { jobLink } from "../app/links.js";
import { inFull, moment, relative, untilDue } from "../text/time.js";
import { icon } from "./icons.js";

/** @import { Child } from "../app/dom.js" */

export const NOTHING = h("span.faint", null, "–");

export const brand = () => h("span.brand", null, h("img", { src: "assets/icon.svg", alt: "" }), "tickonce");

/** @param {Child} title @param {Child} [below] @param {Child} [actions] */
export const heading = (title, below, actions) =>
  h(
    "div.heading",
    null,
    h("div.heading-text", null, h("h1", null, title), below && h("p.subheading", null, below)),
    actions && h("div.actions", null, actions),
  );

/** @param {[string, string][]} trail Each link, and its text. */
export const crumbs = (...trail) =>
  h(
    "p.crumbs",
    null,
    trail.map(([href, text]) => h("a", { href }, text)),
  );

/** @param {string} title @param {Child} aside @param {Child[]} body */
export const panel = (title, aside, ...body) =>
  h("section.panel", { "aria-label": title }, h("header", null, h("h2", null, title), aside), body);

/** @param {string} title @param {Child} [advice] @param {Child} [action] */
export const empty = (title, advice, action) =>
  h("div.empty", null, h("p.empty-title", null, title), advice && h("p.muted", null, advice), action);

/** @param {"bad" | "warn" | "info"} tone @param {string} title @param {Child} [body] @param {Child} [action] */
export const notice = (tone, title, body, action) =>
  h(
    "div.notice",
    { class: tone, role: tone === "info" ? "note" : "alert" },
    icon(tone === "info" ? "info" : "alert"),
    h("div.notice-text", null, h("strong", null, title), body && h("div", null, body)),
    action,
  );

/** @param {Child} text @param {string} [tone] @param {string} [title] */
export const tag = (text, tone, title) => h("span.tag", { class: tone, title }, text);

/** @param {string} name @param {boolean} [isRow] Whether j and k stop here. */
export const jobName = (name, isRow = false) => h("a.name", { href: jobLink(name), "data-row": isRow }, name);

/** @param {(time: string) => string} format @returns {(time: string | null | undefined) => Child} */
const timeAs = (format) => (time) =>
  time ? h("time", { datetime: time, title: inFull(time) }, format(time)) : NOTHING;
export const at = timeAs(moment);
export const ago = timeAs(relative);
export const dueIn = timeAs(untilDue);

/** Terms and their values. @param {([string, Child] | false)[]} rows */
export const facts = (rows) =>
  h(
    "dl.facts",
    null,
    rows.map((row) => row && h("div", null, h("dt", null, row[0]), h("dd", null, row[1]))),
  );

/**
 * A column's class is for the style sheet: `wide` ones are left out on a phone.
 * @template T
 * @param {string} kind @param {T[]} items @param {(item: T) => string} key
 * @param {([title: string, cell: (item: T) => Child, className?: string] | false)[]} columns
 */
export function table(kind, items, key, columns) {
  const shown = columns.filter((column) => column !== false);
  const row = (/** @type {T} */ item) =>
    h(
      "tr",
      { key: key(item) },
      shown.map(([, cell, className]) => h("td", { class: className }, cell(item))),
    );
  return h(
    "div.scroller",
    null,
    h(
      "table",
      { class: kind },
      h(
        "thead",
        null,
        h(
          "tr",
          null,
          shown.map(([title, , className]) => h("th", { scope: "col", class: className }, h("span", null, title))),
        ),
      ),
      h("tbody", null, items.map(row)),
    ),
  );
}
