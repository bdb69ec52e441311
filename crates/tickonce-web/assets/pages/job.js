// One job: its state, settings, history and changes.

import { get, path, Refusal } from "../app/api.js";
import { h } from "../app/dom.js";
import { leaves, show } from "../app/json.js";
import { editLink, jobLink, listLink } from "../app/links.js";
import { arrived } from "../app/refresh.js";
import { whyNotOperate } from "../app/rights.js";
import { scheduleText, t } from "../text/language.js";
import { pauseButton, pauseWithReasonButton, payloadButton, removeButton, runButton } from "../ui/actions.js";
import { backfillButton, cancelBackfillButton } from "../ui/backfill.js";
import { actionText, changeList } from "../ui/changes.js";
import { button, menu } from "../ui/controls.js";
import { durationsPanel } from "../ui/durations.js";
import { firingList } from "../ui/firings.js";
import { icon } from "../ui/icons.js";
import { isHeld } from "../ui/maintenance.js";
import { noteView } from "../ui/notes.js";
import { overridesPanel } from "../ui/overrides.js";
import { Pager } from "../ui/pager.js";
import { ago, crumbs, empty, facts, heading, notice, panel } from "../ui/parts.js";
import { runsTable } from "../ui/runs-table.js";
import { silenceButton } from "../ui/silence.js";
import { editedTag, jobState, troublesOf } from "../ui/status.js";
import { Tails, troubleCard } from "../ui/trouble.js";

/** @import { AuditEntry, Job, List, Page, Run, RunDetail } from "../app/types.js" */

const CHARTED = 60;
const CHANGES = 6;

/** Settings come in the order of their labels. @param {string} key */
const placeOf = (key) => Object.keys(t.key).findIndex((known) => `${key}.`.startsWith(`${known}.`));

/** @param {Job} job */
const controls = (job) => [
  runButton(job.name, "primary"),
  pauseButton(job),
  button(t.action.edit, editLink(job.name), { icon: "edit", key: "e", whyNot: whyNotOperate() }),
  menu(t.action.more, icon("more"), [
    payloadButton(job),
    backfillButton(job),
    pauseWithReasonButton(job),
    silenceButton(path`jobs/${job.name}`, job.name, job.silence),
    h("hr"),
    removeButton(job, "destructive"),
  ]),
];

/** @param {Job} job */
function upcomingPanel(job) {
  const upcoming = job.upcoming.filter((due) => !isHeld(due));
  const why = job.paused
    ? t.job.pausedWhy
    : job.unattended
      ? t.job.noNodeWhy
      : job.finished
        ? t.job.finishedWhy
        : job.upcoming.length > 0
          ? t.maintenance.noFirings
          : t.job.noFirings;
  return panel(
    t.job.upcoming,
    null,
    upcoming.length > 0 && !job.paused && !job.unattended ? firingList(upcoming) : h("p.padded.muted", null, why),
  );
}

/** @param {Job} job */
function settingsPanel(job) {
  const origin = !job.declared
    ? t.job.added
    : job.work === "code" || job.work === "handler"
      ? t.job.inCode
      : t.job.inFile;
  return panel(
    t.job.settings,
    h("span.muted", null, origin),
    h(
      "div.keys",
      null,
      facts(
        leaves(job.keys)
          .sort(([a], [b]) => placeOf(a) - placeOf(b))
          .map(([key, value]) => [key, show(value)]),
      ),
    ),
  );
}

/** Why it does not fire, if it is retired or stands by. @param {Job} job */
function dormancy({ retired, stands_by_for: other }) {
  if (other)
    return notice("info", t.job.standsBy(other), t.job.standsByWhy, button(t.job.openOther(other), jobLink(other)));
  return retired && notice("info", t.state.retired, t.job.retiredWhy);
}

/** What people have done to it that still holds. @param {Job} job */
function interventions({ name, paused, pause_note, silence, live, pending }) {
  const backfilled = live.find((run) => run.fired_by.code === "backfill" && !run.cancel_note);
  return [
    paused && pause_note && notice("info", t.state.paused, noteView(pause_note)),
    silence &&
      notice("info", t.silence.title, noteView(silence), silenceButton(path`jobs/${name}`, name, silence, "small")),
    backfilled && notice("info", t.job.backfilling, t.job.waiting(pending), cancelBackfillButton(backfilled, "small")),
  ];
}

/** The latest run under a name that no job has any more. @param {string} name @param {AbortSignal} signal */
async function lastRunOf(name, signal) {
  /** @type {List<Run>} */
  const { items } = await get("runs", signal, { job: name, limit: 1 });
  return items.length > 0 ? /** @type {RunDetail} */ (await get(path`runs/${items[0].id}`, signal)) : undefined;
}

/** @param {string} name @param {List<AuditEntry>} audit */
function changesPanel(name, audit) {
  const line = (/** @type {AuditEntry} */ entry) =>
    h(
      "li",
      { key: entry.id },
      h(
        "p",
        null,
        h("span", null, h("strong", null, entry.user), " ", actionText(entry)),
        h("span.muted", null, ago(entry.time)),
      ),
      entry.action !== "job.add" && changeList(entry.changes),
    );
  return panel(
    t.job.changes,
    audit.next && h("a.link", { href: listLink("audit", { job: name }) }, t.jobs.all),
    audit.items.length > 0 ? h("ul.entries", null, audit.items.map(line)) : h("p.padded.muted", null, t.job.noChanges),
  );
}

/** @param {string} name @returns {Page} */
export function jobPage(name) {
  /** @type {Job} */
  let job;
  /** @type {List<Run>} */
  let latest;
  /** @type {List<AuditEntry>} */
  let audit;
  /** @type {Pager<Run>} */
  const history = new Pager("runs", 15);
  const tails = new Tails();
  let isGone = false;

  /** @param {AbortSignal} signal */
  async function load(signal) {
    [job, latest, audit] = await Promise.all([
      /** @type {Promise<Job>} */ (get(path`jobs/${name}`, signal)),
      /** @type {Promise<List<Run>>} */ (get("runs", signal, { job: name, limit: CHARTED })),
      /** @type {Promise<List<AuditEntry>>} */ (get("audit", signal, { job: name, limit: CHANGES })),
      history.load(signal, { job: name }),
    ]);
    isGone = false;
    arrived(signal);
    await tails.load([job], signal);
  }

  return {
    title: () => name,
    showsRuns: true,
    async load(signal) {
      try {
        await load(signal);
      } catch (error) {
        // Runs and the audit log go on linking to a name after its job is renamed or removed.
        const run = error instanceof Refusal && error.status === 404 && (await lastRunOf(name, signal));
        if (!run) throw error;
        isGone = true;
        if (run.present_job && run.present_job !== name) location.replace(jobLink(run.present_job));
      }
    },
    view() {
      if (isGone) return empty(t.job.gone(name), t.job.goneWhy, button(t.job.history, listLink("runs", { job: name })));
      // A long run falls off the first page, behind the firings that it made skip.
      const older = history.isFirst ? job.live.filter((run) => !history.items.some(({ id }) => id === run.id)) : [];
      const runs = [...older.slice(0, 15), ...history.items];
      const isTroubled = troublesOf(job).length > 0;
      return [
        crumbs(["#/jobs", t.nav.jobs]),
        heading(name, [jobState(job), h("span", null, scheduleText(job)), editedTag(job)], controls(job)),
        dormancy(job),
        interventions(job),
        job.unattended && !isTroubled && notice("warn", t.state.unattended, t.job.unattendedWhy),
        h(
          "div.columns",
          null,
          h(
            "div.stack",
            null,
            isTroubled && h("section.panel", null, troubleCard(job, tails, { isOwnPage: true })),
            durationsPanel(latest.items),
            panel(
              t.job.history,
              job.last_success && h("span.muted", null, t.job.lastSuccess, " ", ago(job.last_success)),
              runs.length > 0 ? runsTable(runs) : empty(t.runs.none, t.runs.noneOfJob),
              history.view(),
            ),
          ),
          h("div.stack", null, upcomingPanel(job), overridesPanel(job), settingsPanel(job), changesPanel(name, audit)),
        ),
      ];
    },
  };
}
