// The live nodes.

import { h } from "../app/dom.js";
import { t } from "../text/language.js";
import { icon } from "../ui/icons.js";
import { Pager } from "../ui/pager.js";
import { ago, empty, heading, NOTHING, table, tag } from "../ui/parts.js";

/** @import { ClusterNode, Page } from "../app/types.js" */

/** @param {ClusterNode} node */
const labels = (node) => (node.labels.length > 0 ? node.labels.map((text) => tag(text)) : NOTHING);

/** @param {ClusterNode} node */
function state(node) {
  if (node.overdue) return h("span.state.bad", null, icon("unplugged"), t.nodes.silent);
  return node.draining
    ? h("span.state.warn", null, icon("pending"), t.nodes.draining)
    : h("span.state.good", null, icon("succeeded"), t.nodes.live);
}

/** @returns {Page} */
export function nodesPage() {
  /** @type {Pager<ClusterNode>} */
  const pager = new Pager("nodes");
  return {
    title: () => t.nav.nodes,
    load: (signal) => pager.load(signal),
    view: () => [
      heading(t.nav.nodes, t.nodes.about),
      h(
        "section.panel",
        null,
        pager.items.length === 0
          ? empty(t.nodes.none, t.nodes.noneAdvice)
          : table("nodes", pager.items, (node) => node.session, [
              [t.column.node, (node) => h("span.name", null, node.name)],
              [t.column.state, state],
              [t.nodes.labels, labels],
              [t.nodes.session, (node) => h("code", null, node.session), "wide muted"],
              [t.nodes.leaseEnds, (node) => ago(node.expires), "tight time"],
            ]),
        pager.view(),
      ),
    ],
  };
}
