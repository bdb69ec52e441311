// Who did what.

import { h } from "../app/dom.js";
import { listLink, remember } from "../app/links.js";
import { refresh } from "../app/refresh.js";
import { t } from "../text/language.js";
import { actionText, changeList } from "../ui/changes.js";
import { debounced, searchBox } from "../ui/controls.js";
import { Pager } from "../ui/pager.js";
import { at, empty, heading, jobName, table } from "../ui/parts.js";

/** @import { AuditEntry, Page } from "../app/types.js" */

/** @param {AuditEntry} entry */
const subject = ({ action, subject }) =>
  action.startsWith("job.") && !["job.remove", "job.prune"].includes(action) ? jobName(subject) : subject;

/** @param {URLSearchParams} query @returns {Page} */
export function auditPage(query) {
  const job = query.get("job");
  /** @type {Pager<AuditEntry>} */
  const pager = new Pager("audit");
  let search = query.get("search") ?? "";
  const reload = debounced(refresh);
  const narrow = (/** @type {string} */ text) => {
    search = text;
    remember(listLink("audit", { job, search }));
    pager.rewind();
    reload();
  };
  return {
    title: () => t.nav.audit,
    load: (signal) => pager.load(signal, { job, search: search.trim() }),
    view: () => [
      heading(t.nav.audit, job ? jobName(job) : t.audit.about),
      h(
        "section.panel",
        null,
        h("div.toolbar", null, searchBox(t.audit.search, search, narrow)),
        pager.items.length === 0
          ? empty(search ? t.audit.noMatch : t.audit.none)
          : table("audit", pager.items, (entry) => entry.id, [
              [t.audit.time, (entry) => at(entry.time), "tight muted"],
              [t.audit.user, (entry) => h("span.name", null, entry.user), "tight"],
              [t.audit.action, actionText, "tight"],
              [t.audit.subject, subject],
              [t.job.changes, (entry) => changeList(entry.changes), "half"],
            ]),
        pager.view(),
      ),
    ],
  };
}
