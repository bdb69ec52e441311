// Tasks: how many each handler has in each state, and the tasks themselves.

import { get } from "../app/api.js";
import { h } from "../app/dom.js";
import { stringify } from "../app/json.js";
import { listLink, runLink } from "../app/links.js";
import { number, reasonText, t } from "../text/language.js";
import { button } from "../ui/controls.js";
import { Pager } from "../ui/pager.js";
import { ago, empty, heading, NOTHING, panel, table, tag } from "../ui/parts.js";
import { stateLabel } from "../ui/status.js";
import { addTaskButton, discardTasksButton, INBOX, retryTasksButton } from "../ui/task-actions.js";

/** @import { Child } from "../app/dom.js" */
/** @import { Handler, Page, Task, TaskState } from "../app/types.js" */

/** @type {TaskState[]} */
const STATES = ["scheduled", "pending", "running", "failed"];
/** The server counts no further. */
const MOST = 1_000_000;
const PAYLOAD_SHOWN = 120;

/** @param {Handler[]} handlers */
function handlersTable(handlers) {
  /** @type {(state: TaskState) => [string, (handler: Handler) => Child, string]} */
  const counts = (state) => [
    t.state[state],
    ({ name, [state]: count }) =>
      count > 0
        ? h("a.link", { href: listLink("tasks", { handler: name, state }) }, number(count), count >= MOST && "+")
        : NOTHING,
    "tight number",
  ];
  return table("handlers", handlers, (handler) => handler.name, [
    [
      t.key.handler,
      ({ name, nodes }) => [
        h("a.name", { href: listLink("tasks", { handler: name }), "data-row": true }, name),
        " ",
        nodes === 0 && name !== INBOX && tag(t.state.unattended, "warn"),
      ],
    ],
    ...STATES.map(counts),
  ]);
}

/** @param {Task} task */
function detail({ attempt, reason, run, payload }) {
  const json = payload === null ? "" : stringify(payload);
  return [
    attempt > 1 && tag(t.run.attemptNumber(attempt)),
    reason && h("span", { title: reason }, reasonText(reason, run?.reason === reason ? run.why : null), " "),
    json && h("code", { title: json }, json.length > PAYLOAD_SHOWN ? `${json.slice(0, PAYLOAD_SHOWN)}…` : json),
  ];
}

/** @param {Task} task */
const controls = ({ handler, key, state }) =>
  handler !== INBOX &&
  h("div.actions", null, state === "failed" && retryTasksButton(handler, key), discardTasksButton(handler, { key }));

/** @param {Task[]} tasks */
const tasksTable = (tasks) =>
  table("tasks", tasks, (task) => `${task.handler} ${task.key}`, [
    [
      t.column.state,
      ({ run, state }) => (run ? h("a", { href: runLink(run.id) }, stateLabel(state)) : stateLabel(state)),
      "tight",
    ],
    [t.key.handler, (task) => task.handler, "tight wide"],
    [t.tasks.key, (task) => h("span.name", null, task.key), "third"],
    [t.column.due, (task) => ago(task.next ?? task.due), "tight time"],
    [t.column.detail, detail, "rest wide muted"],
    [t.column.actions, controls, "tight controls"],
  ]);

/** @param {URLSearchParams} query @returns {Page} */
export function tasksPage(query) {
  const [handler, state] = [query.get("handler") ?? "", STATES.find((each) => each === query.get("state"))];
  /** @type {Handler[]} */
  let handlers = [];
  /** @type {Pager<Task>} */
  const pager = new Pager("tasks");
  const served = () => handlers.filter(({ name, nodes }) => nodes > 0 && name !== "tickonce.trigger");
  const actions = () =>
    h(
      "div.actions",
      null,
      handler && state === "failed" && pager.items.length > 0 && retryTasksButton(handler),
      handler && state && pager.items.length > 0 && discardTasksButton(handler, { state }),
      button(t.job.history, listLink("runs", { tasks: "true", job: handler }), { kind: "small quiet" }),
    );
  return {
    title: () => t.nav.tasks,
    async load(signal) {
      /** @type {{ items: Handler[] }} */
      const counted = await get("handlers", signal);
      await pager.load(signal, { handler, state });
      handlers = counted.items;
    },
    view: () => [
      heading(t.nav.tasks, t.tasks.about, addTaskButton(served().map(({ name }) => name))),
      h(
        "div.stack",
        null,
        handlers.length > 0 && panel(t.tasks.handlers, null, handlersTable(handlers)),
        panel(
          [handler || t.tasks.all, state && t.state[state]].filter(Boolean).join(" · "),
          actions(),
          pager.items.length > 0 ? tasksTable(pager.items) : empty(t.tasks.none, t.tasks.noneAdvice),
          pager.view(),
        ),
      ),
    ],
  };
}
