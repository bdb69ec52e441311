// What changed, and who changed it.

import { h } from "../app/dom.js";
import { differences, isTable, show } from "../app/json.js";
import { runLink } from "../app/links.js";
import { t } from "../text/language.js";

/** @import { AuditEntry, Change } from "../app/types.js" */

/** @param {unknown} value */
const isSet = (value) => value !== undefined && value !== null;

/** @param {string} key @param {string} value */
const valueView = (key, value) =>
  key === "run" ? h("a.link", { href: runLink(value) }, value) : h("ins", null, value);

/** Of a table, only the keys that changed. @param {Change} change */
function narrowed(change) {
  const { key, from, to } = change;
  const inner = isTable(from) && isTable(to) ? differences({ [key]: from }, { [key]: to }) : [];
  return inner.length > 0 ? inner : [change];
}

/** @param {Change[]} changes */
export const changeList = (changes) =>
  changes.length > 0 &&
  h(
    "ul.changes",
    null,
    changes
      .flatMap(narrowed)
      .map(({ key, from, to }) =>
        h(
          "li",
          null,
          h("span.muted", null, key),
          " ",
          isSet(from) && [h("del", null, show(from)), " → "],
          isSet(to) ? valueView(key, show(to)) : h("em", null, t.job.unset),
        ),
      ),
  );

/** @param {AuditEntry} entry */
export function actionText({ action }) {
  /** @type {Record<string, string | undefined>} */
  const known = t.audit.actions;
  return known[action] ?? action;
}
