// The runs of all jobs, newest first.

import { h } from "../app/dom.js";
import { listLink, remember } from "../app/links.js";
import { refresh } from "../app/refresh.js";
import { t } from "../text/language.js";
import { debounced, searchBox, segments } from "../ui/controls.js";
import { Pager } from "../ui/pager.js";
import { empty, heading } from "../ui/parts.js";
import { runsTable } from "../ui/runs-table.js";

/** @import { Page, Run, RunState } from "../app/types.js" */

/** @type {RunState[]} */
const STATES = ["running", "failed", "timed_out", "interrupted", "lost", "skipped"];

/** @param {URLSearchParams} query @returns {Page} */
export function runsPage(query) {
  /** @type {{ job: string, state: string }} */
  const filter = { job: query.get("job") ?? "", state: STATES.find((state) => state === query.get("state")) ?? "" };
  /** @type {Pager<Run>} */
  const pager = new Pager("runs");
  const tasks = query.get("tasks") === "true" ? "true" : "";
  const reload = debounced(refresh);
  const narrow = (/** @type {Partial<typeof filter>} */ change) => {
    remember(listLink("runs", { ...Object.assign(filter, change), tasks }));
    pager.rewind();
    reload();
  };
  const nothing = () => {
    const { job, state } = filter;
    if (state || tasks) return empty(t.runs.noneInState, "");
    return job
      ? empty(t.runs.noMatch, "", h("a.button", { href: listLink("jobs", { search: job }) }, t.jobs.search))
      : empty(t.runs.none, t.runs.noneAdvice);
  };
  const choices = () => STATES.map((state) => /** @type {[string, string]} */ ([state, t.state[state]]));

  return {
    title: () => t.nav.runs,
    showsRuns: true,
    load: (signal) => pager.load(signal, { ...filter, tasks }),
    view: () => [
      heading(tasks ? t.tasks.runs : t.nav.runs),
      h(
        "section.panel",
        null,
        h(
          "div.toolbar",
          null,
          searchBox(t.runs.search, filter.job, (job) => narrow({ job })),
          segments(t.jobs.filter, [["", t.jobs.all], ...choices()], filter.state, (state) => narrow({ state })),
        ),
        pager.items.length > 0 ? runsTable(pager.items, { withJob: true }) : nothing(),
        pager.view(),
      ),
    ],
  };
}
