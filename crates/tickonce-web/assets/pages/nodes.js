// The live nodes.

import { get, path, send } from "../app/api.js";
import { h } from "../app/dom.js";
import { listLink } from "../app/links.js";
import { whyNotAdminister, whyNotOperate, whyNotSetCommands } from "../app/rights.js";
import { t } from "../text/language.js";
import { button } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";
import { icon } from "../ui/icons.js";
import { maintenanceButton } from "../ui/maintenance.js";
import { nodeTroublesPanel } from "../ui/node-trouble.js";
import { noteView, reasonField } from "../ui/notes.js";
import { Pager } from "../ui/pager.js";
import { ago, empty, heading, NOTHING, panel, table, tag } from "../ui/parts.js";
import { stateLabel } from "../ui/status.js";
import { attempt, toast } from "../ui/toast.js";

/** @import { ClusterNode, Drain, List, NodeTrouble, NodeTroubles, Page } from "../app/types.js" */

/** @param {ClusterNode} node */
const labels = (node) => (node.labels.length > 0 ? node.labels.map((text) => tag(text)) : NOTHING);

/** @param {ClusterNode} node @param {NodeTrouble[]} troubles */
function state(node, troubles) {
  // A death is that of an earlier node of this name.
  const trouble = troubles.find((each) => each.node === node.name && each.kind !== "died");
  if (trouble) return stateLabel(trouble.kind);
  if (node.overdue) return h("span.state.bad", null, icon("unplugged"), t.nodes.silent);
  if (!node.draining && (node.drain || node.held))
    return h("span.state.idle", null, icon("pause"), node.drain ? t.nodes.drained : t.maintenance.held);
  return node.draining
    ? h("span.state.warn", null, icon("pending"), t.nodes.draining)
    : h("span.state.good", null, icon("succeeded"), t.nodes.live);
}

/** @param {string} name */
function drainButton(name) {
  const drain = () =>
    ask({
      title: t.nodes.askDrain(name),
      confirm: t.nodes.drain,
      body: (form) => [h("p", null, t.nodes.drainWhy), reasonField(form)],
      submit: (values) => send("POST", path`nodes/${name}/drain`, values),
    });
  return button(`${t.nodes.drain}…`, drain, { kind: "small", whyNot: whyNotOperate() });
}

/** @param {string} name */
function resumeButton(name) {
  const resume = async () => {
    await send("POST", path`nodes/${name}/resume`);
    toast(t.done.resume(name));
  };
  return button(t.action.resume, () => attempt(resume), { kind: "small", whyNot: whyNotOperate() });
}

/** A drain outlives its node, so they have a list of their own. @param {Drain[]} drains */
const drainsPanel = (drains) =>
  drains.length > 0 &&
  panel(
    t.nodes.drained,
    null,
    table("drains", drains, ({ node }) => node, [
      [t.column.node, ({ node }) => h("span.name", null, node)],
      [
        t.column.detail,
        (drain) => [
          noteView(drain),
          " ",
          h("a.link", { href: listLink("runs", { node: drain.node, state: "running" }) }, t.trouble.seeRunning),
        ],
      ],
      [t.column.actions, ({ node }) => resumeButton(node), "tight controls"],
    ]),
  );

const backupButton = () =>
  !whyNotAdminister() &&
  (whyNotSetCommands()
    ? button(t.nodes.backup, "", { whyNot: t.rights.backup })
    : h("a.button", { href: "api/v1/backup", download: "" }, t.nodes.backup));

/** @returns {Page} */
export function nodesPage() {
  /** @type {Pager<ClusterNode>} */
  const pager = new Pager("nodes");
  /** @type {NodeTroubles} */
  let troubles;
  /** @type {List<Drain>} */
  let drains;
  return {
    title: () => t.nav.nodes,
    async load(signal) {
      [troubles, drains] = await Promise.all([
        /** @type {Promise<NodeTroubles>} */ (get("node-troubles", signal)),
        /** @type {Promise<List<Drain>>} */ (get("drains", signal)),
        pager.load(signal),
      ]);
    },
    view: () => [
      heading(t.nav.nodes, t.nodes.about, [backupButton(), maintenanceButton()]),
      nodeTroublesPanel(troubles.items),
      h(
        "section.panel",
        null,
        pager.items.length === 0
          ? empty(t.nodes.none, t.nodes.noneAdvice)
          : table("nodes", pager.items, (node) => node.session, [
              [
                t.column.node,
                (node) => [h("span.name", null, node.name), node.worker && h("span.muted", null, ` ${t.role.worker}`)],
              ],
              [t.column.state, (node) => state(node, troubles.items)],
              [t.nodes.labels, labels, "wide"],
              [t.nodes.session, (node) => h("code", null, node.session), "wide muted"],
              [t.nodes.leaseEnds, (node) => ago(node.expires), "tight time"],
              [t.column.actions, (node) => !node.drain && drainButton(node.name), "tight controls"],
            ]),
        pager.view(),
      ),
      drainsPanel(drains.items),
    ],
  };
}
