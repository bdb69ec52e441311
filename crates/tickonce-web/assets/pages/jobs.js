// Every job, with search and filters.

import { h } from "../app/dom.js";
import { listLink, NEW_JOB, remember } from "../app/links.js";
import { refresh } from "../app/refresh.js";
import { whyNotOperate } from "../app/rights.js";
import { scheduleText, t } from "../text/language.js";
import { pauseButton, pruneButton, runButton } from "../ui/actions.js";
import { Selection } from "../ui/bulk.js";
import { button, debounced, searchBox, segments } from "../ui/controls.js";
import { maintenanceButton } from "../ui/maintenance.js";
import { Pager } from "../ui/pager.js";
import { ago, empty, heading, jobName, table } from "../ui/parts.js";
import { editedTag, jobState, nextFiring, recentOutcomes } from "../ui/status.js";

/** @import { JobSummary, Page } from "../app/types.js" */

/** @param {JobSummary[]} jobs @param {Selection} selection */
const jobsTable = (jobs, selection) =>
  table("jobs", jobs, (job) => job.name, [
    !whyNotOperate() && [t.bulk.label, (job) => selection.box(job), "tight controls cell-select"],
    [t.column.job, (job) => [jobName(job.name, true), " ", editedTag(job)], "cell-name"],
    [t.column.state, jobState, "tight cell-state"],
    [t.column.schedule, (job) => h("span", { title: job.schedule }, scheduleText(job)), "rest muted cell-schedule"],
    [t.column.recent, (job) => recentOutcomes(job.recent), "tight cell-recent"],
    [t.column.last, (job) => ago(job.last?.started ?? job.last?.due), "tight wide time muted"],
    [t.column.next, nextFiring, "tight time cell-next"],
    [
      t.column.actions,
      (job) => [runButton(job.name, "bare"), pauseButton(job, job.paused ? "small" : "bare")],
      "tight controls",
    ],
  ]);

/** @param {URLSearchParams} query @returns {Page} */
export function jobsPage(query) {
  const filter = { search: query.get("search") ?? "", only: query.get("only") ?? "" };
  if (!Object.hasOwn(t.jobs.only, filter.only)) filter.only = "";
  /** @type {Pager<JobSummary>} */
  const pager = new Pager("jobs");
  const reload = debounced(refresh, 120);
  const selection = new Selection();
  const conditions = () => ({
    only: filter.only,
    [filter.search.includes("*") ? "pattern" : "search"]: filter.search.trim(),
  });

  const narrow = (/** @type {Partial<typeof filter>} */ change) => {
    remember(listLink("jobs", Object.assign(filter, change)));
    pager.rewind();
    reload();
  };
  const nothing = () =>
    filter.search || filter.only
      ? empty(
          t.jobs.noMatch,
          "",
          button(t.jobs.clear, () => narrow({ search: "", only: "" })),
        )
      : empty(t.jobs.none, t.jobs.noneAdvice);

  return {
    title: () => t.nav.jobs,
    load: (signal) => pager.load(signal, conditions()),
    view: () => [
      heading(t.nav.jobs, null, [
        maintenanceButton(),
        pruneButton(),
        button(t.jobs.add, NEW_JOB, { icon: "plus", kind: "primary", key: "n", whyNot: whyNotOperate() }),
      ]),
      h(
        "section.panel",
        null,
        h(
          "div.toolbar",
          null,
          searchBox(t.jobs.search, filter.search, (search) => narrow({ search })),
          !whyNotOperate() && pager.items.length > 0 && selection.allButton(conditions()),
          segments(t.jobs.filter, [["", t.jobs.all], ...Object.entries(t.jobs.only)], filter.only, (only) =>
            narrow({ only }),
          ),
        ),
        pager.items.length > 0 ? jobsTable(pager.items, selection) : nothing(),
        pager.view(),
      ),
      selection.view(),
    ],
  };
}
