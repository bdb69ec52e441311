// The runs of all jobs, newest first.

import { h, withText } from "../app/dom.js";
import { listLink, remember } from "../app/links.js";
import { refresh } from "../app/refresh.js";
import { t } from "../text/language.js";
import { button, debounced, field, searchBox, segments } from "../ui/controls.js";
import { Pager } from "../ui/pager.js";
import { empty, heading, jobName } from "../ui/parts.js";
import { runsTable } from "../ui/runs-table.js";

/** @import { Page, Run, RunState } from "../app/types.js" */

/** @type {RunState[]} */
const STATES = [
  "pending",
  "running",
  "stuck",
  "succeeded",
  "failed",
  "timed_out",
  "interrupted",
  "lost",
  "cancelled",
  "skipped",
];
/** The times are local, as their fields give them. */
const NO_FILTER = { job: "", search: "", state: "", node: "", since: "", until: "" };

/** @param {URLSearchParams} query @returns {Page} */
export function runsPage(query) {
  const filter = /** @type {typeof NO_FILTER} */ (
    Object.fromEntries(Object.keys(NO_FILTER).map((name) => [name, query.get(name) ?? ""]))
  );
  if (!STATES.some((state) => state === filter.state)) filter.state = "";
  /** @type {Pager<Run>} */
  const pager = new Pager("runs");
  const tasks = query.get("tasks") === "true" ? "true" : "";
  const reload = debounced(refresh);
  const narrow = (/** @type {Partial<typeof filter>} */ change) => {
    remember(listLink("runs", { ...Object.assign(filter, change), tasks }));
    pager.rewind();
    reload();
  };
  const isBackwards = () => new Date(filter.until) < new Date(filter.since);
  function nothing() {
    if (!pager.isLast) return empty(t.runs.noneYet, t.runs.searchOn);
    if (!Object.values(filter).some(Boolean)) return empty(t.runs.none, t.runs.noneAdvice);
    return empty(
      t.runs.noMatch,
      "",
      button(t.jobs.clear, () => narrow(NO_FILTER)),
    );
  }
  /** @param {"node" | "since" | "until"} name @param {string} label @param {string} [error] */
  const input = (name, label, error) => {
    const kind = name === "node" ? {} : { type: "datetime-local", max: "9999-01-01T00:00" };
    return field(
      label,
      { name, value: filter[name], ...kind, oninput: withText((text) => narrow({ [name]: text })) },
      { error },
    );
  };
  const choices = () => STATES.map((state) => /** @type {[string, string]} */ ([state, t.state[state]]));

  return {
    title: () => t.nav.runs,
    showsRuns: true,
    load(signal) {
      const [since, until] = [filter.since, isBackwards() ? filter.since : filter.until].map((time) =>
        new Date(time).toJSON(),
      );
      return pager.load(signal, {
        ...filter,
        search: filter.search.trim(),
        node: filter.node.trim(),
        since,
        until,
        tasks,
      });
    },
    view: () => [
      heading(
        tasks ? t.tasks.runs : t.nav.runs,
        filter.job && [
          tasks ? filter.job : jobName(filter.job),
          button(t.runs.allJobs, () => narrow({ job: "" }), { kind: "small" }),
        ],
      ),
      h(
        "section.panel",
        null,
        h(
          "div.toolbar",
          null,
          searchBox(t.runs.search, filter.search, (search) => narrow({ search })),
          segments(t.jobs.filter, [["", t.jobs.all], ...choices()], filter.state, (state) => narrow({ state })),
        ),
        h(
          "div.toolbar.filters",
          null,
          input("node", t.column.node),
          input("since", t.ask.from),
          input("until", t.ask.to, isBackwards() ? t.runs.backwards : undefined),
        ),
        pager.items.length > 0 ? runsTable(pager.items, { withJob: true }) : nothing(),
        pager.view(),
      ),
    ],
  };
}
