// The runs of all jobs, newest first.

import { h } from "../app/dom.js";
import { listLink, remember } from "../app/links.js";
import { refresh } from "../app/refresh.js";
import { t } from "../text/language.js";
import { debounced, searchBox } from "../ui/controls.js";
import { Pager } from "../ui/pager.js";
import { empty, heading } from "../ui/parts.js";
import { runsTable } from "../ui/runs-table.js";

/** @import { Page, Run } from "../app/types.js" */

/** @param {URLSearchParams} query @returns {Page} */
export function runsPage(query) {
  let job = query.get("job") ?? "";
  /** @type {Pager<Run>} */
  const pager = new Pager("runs");
  const reload = debounced(refresh);
  const narrow = (/** @type {string} */ text) => {
    job = text;
    remember(listLink("runs", { job }));
    pager.rewind();
    reload();
  };
  const nothing = () =>
    job
      ? empty(t.runs.noMatch, "", h("a.button", { href: listLink("jobs", { search: job }) }, t.jobs.search))
      : empty(t.runs.none, t.runs.noneAdvice);

  return {
    title: () => t.nav.runs,
    load: (signal) => pager.load(signal, { job }),
    view: () => [
      heading(t.nav.runs),
      h(
        "section.panel",
        null,
        h("div.toolbar", null, searchBox(t.runs.search, job, narrow)),
        pager.items.length > 0 ? runsTable(pager.items, { withJob: true }) : nothing(),
        pager.view(),
      ),
    ],
  };
}
