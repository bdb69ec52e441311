// What changed, and who changed it.

import { h } from "../app/dom.js";
import { show } from "../app/json.js";
import { t } from "../text/language.js";

/** @import { AuditEntry, Change } from "../app/types.js" */

/** @param {unknown} value */
const isSet = (value) => value !== undefined && value !== null;

/** @param {Change[]} changes */
export const changeList = (changes) =>
  changes.length > 0 &&
  h(
    "ul.changes",
    null,
    changes.map(({ key, from, to }) =>
      h(
        "li",
        null,
        h("span.muted", null, key),
        " ",
        isSet(from) && [h("del", null, show(from)), " → "],
        isSet(to) ? h("ins", null, show(to)) : h("em", null, t.job.unset),
      ),
    ),
  );

/** @param {AuditEntry} entry */
export function actionText({ action }) {
  /** @type {Record<string, string | undefined>} */
  const known = t.audit.actions;
  return known[action] ?? action;
}
