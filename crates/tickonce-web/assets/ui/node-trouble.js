// A node that has died, stands still, cannot write or has found that the store lost writes.

import { path } from "../app/api.js";
import { h } from "../app/dom.js";
import { reasonText, t } from "../text/language.js";
import { ago } from "./parts.js";
import { stateLabel, toneOf } from "./status.js";
import { dismissButton } from "./trouble-actions.js";

/** @import { NodeTrouble } from "../app/types.js" */

/** @param {NodeTrouble} trouble */
const card = ({ node, kind, since, cause, why }) =>
  h(
    "article.trouble",
    { key: `${node} ${kind}`, class: toneOf(kind), "aria-label": t.nodes.named(node) },
    h(
      "div.trouble-head",
      null,
      h(
        "div.trouble-title",
        null,
        stateLabel(kind),
        h("span.name", null, t.nodes.named(node)),
        h("span.cause", null, reasonText(cause, why)),
      ),
      (kind === "died" || kind === "lost_writes") && h("div.actions", null, dismissButton(path`nodes/${node}`)),
    ),
    h("p.advice", null, t.nodes.advice[kind]),
    h("p.trouble-facts", null, h("span", null, h("span.muted", null, t.trouble.since), " ", ago(since))),
  );

/** Those that have not ended. @param {NodeTrouble[]} troubles */
export function nodeTroublesPanel(troubles) {
  const open = troubles.filter((trouble) => !trouble.ended);
  return open.length > 0 && h("section.panel", { "aria-label": t.nodes.troubled }, open.map(card));
}
