// Opens the page that the address names.

import { editorPage } from "../editor/page.js";
import { accessPage } from "../pages/access.js";
import { auditPage } from "../pages/audit.js";
import { jobPage } from "../pages/job.js";
import { jobsPage } from "../pages/jobs.js";
import { locksPage } from "../pages/locks.js";
import { nodesPage } from "../pages/nodes.js";
import { overviewPage } from "../pages/overview.js";
import { runPage } from "../pages/run.js";
import { runsPage } from "../pages/runs.js";
import { tasksPage } from "../pages/tasks.js";
import { t } from "../text/language.js";
import { closeDialog } from "../ui/dialog.js";
import { empty } from "../ui/parts.js";
import { h, redraw } from "./dom.js";
import { here } from "./links.js";
import { refresh } from "./refresh.js";
import { app } from "./state.js";

/** @returns {import("./types.js").Page} */
function choose() {
  const { section, name, query } = here();
  switch (section) {
    case "":
      return overviewPage();
    case "jobs":
      if (name) return query.has("edit") ? editorPage(name) : jobPage(name);
      return query.has("new") ? editorPage() : jobsPage(query);
    case "tasks":
      return tasksPage(query);
    case "runs":
      return name ? runPage(name) : runsPage(query);
    case "nodes":
      return nodesPage();
    case "locks":
      return locksPage(query);
    case "audit":
      return auditPage(query);
    case "access":
      return accessPage();
    default:
      return {
        title: () => t.fault.noPage,
        load: async () => {},
        view: () => empty(t.fault.noPage, "", h("a.button", { href: "#/" }, t.nav.overview)),
      };
  }
}

function open() {
  Object.assign(app, { page: choose(), address: location.hash, loaded: undefined, fault: undefined });
  closeDialog();
  redraw();
}

export function startRouting() {
  open();
  addEventListener("hashchange", () => {
    if (app.page?.isUnsaved?.() && !confirm(t.editor.leave)) {
      history.pushState(null, "", app.address);
      return;
    }
    open();
    scrollTo(0, 0);
    // As after a full page load, the keyboard and a screen reader start from the new content.
    document.querySelector("main")?.focus({ preventScroll: true });
    refresh();
  });
  addEventListener("beforeunload", (event) => {
    if (app.page?.isUnsaved?.()) event.preventDefault();
  });
}
