// A handler whose tasks need attention. However many they are, they are one card.

import { path } from "../app/api.js";
import { h } from "../app/dom.js";
import { listLink, runLink } from "../app/links.js";
import { reasonText, t } from "../text/language.js";
import { button } from "./controls.js";
import { ago } from "./parts.js";
import { silenceButton, silenceLine } from "./silence.js";
import { stateLabel, toneOf } from "./status.js";
import { discardTasksButton, retryTasksButton } from "./task-actions.js";

/** @import { TaskTrouble } from "../app/types.js" */

/** @param {TaskTrouble} trouble */
function card({ handler, kind, count, since, cause, why, run, silence }) {
  const hasFailed = ["failed", "timed_out", "lost", "interrupted"].includes(kind);
  const tasks = listLink("tasks", { handler, state: hasFailed ? "failed" : "" });
  return h(
    "article.trouble",
    { key: `${handler} ${kind}`, class: toneOf(kind), "aria-label": handler },
    h(
      "div.trouble-head",
      null,
      h(
        "div.trouble-title",
        null,
        stateLabel(kind),
        h("a.name", { href: tasks }, t.tasks.of(count, handler)),
        h("span.cause", null, reasonText(cause, why)),
      ),
      h(
        "div.actions",
        null,
        run && button(t.trouble.openRun, runLink(run.id), { kind: "small quiet" }),
        silenceButton(path`handlers/${handler}`, handler, silence, "small quiet"),
        hasFailed
          ? [retryTasksButton(handler), discardTasksButton(handler, { state: "failed" })]
          : button(t.trouble.seeNodes, "#/nodes", { kind: "small" }),
      ),
    ),
    silenceLine(silence),
    h("p.trouble-facts", null, h("span", null, h("span.muted", null, t.trouble.since), " ", ago(since))),
  );
}

/** @param {TaskTrouble[]} troubles */
export const taskTroublesPanel = (troubles) =>
  troubles.length > 0 && h("section.panel", { "aria-label": t.tasks.troubled }, troubles.map(card));
