// What needs attention, what runs next, and where jobs pile up.

import { get } from "../app/api.js";
import { h } from "../app/dom.js";
import { listLink, NEW_JOB, runLink } from "../app/links.js";
import { prefer, preference } from "../app/preferences.js";
import { arrived, refresh } from "../app/refresh.js";
import { whyNotOperate } from "../app/rights.js";
import { language, number, t } from "../text/language.js";
import { duration, HOUR, MINUTE, now } from "../text/time.js";
import { button, segments } from "../ui/controls.js";
import { isHeld } from "../ui/maintenance.js";
import { nodeTroublesPanel } from "../ui/node-trouble.js";
import { ago, at, dueIn, empty, jobName, notice, panel } from "../ui/parts.js";
import { took } from "../ui/runs-table.js";
import { lateSince, runState } from "../ui/status.js";
import { taskTroublesPanel } from "../ui/task-trouble.js";
import { ROWS, timelineView } from "../ui/timeline.js";
import { Tails, troubleCard } from "../ui/trouble.js";

/** @import { Counts, Firing, Lane, Overview, Page, Run, Timeline } from "../app/types.js" */

/** How far the timeline reaches to either side of now. */
const SPANS = [10 * MINUTE, HOUR, 6 * HOUR, 24 * HOUR];
const TIMELINE_PERIOD = 10_000;
const FIRST_TROUBLES = 4;
const FIRST_IN_LANE = 5;

const span = () => SPANS.find((each) => String(each) === preference("span")) ?? HOUR;

/** The timeline is the costly part, so it is loaded and drawn less often, and the rest never waits for it. */
class TimelinePanel {
  /** @type {{ timeline: Timeline, time: number, span: number } | undefined} */
  #loaded;
  /** @type {{ key: string, view: ReturnType<typeof timelineView> } | undefined} */
  #drawn;
  #limit = ROWS;

  /** @param {AbortSignal} signal */
  async load(signal) {
    const [time, reach] = [now(), span()];
    if (this.#loaded?.span === reach && time - this.#loaded.time < TIMELINE_PERIOD) return;
    const [from, to] = [time - reach, time + reach].map((each) => new Date(each).toISOString());
    this.#loaded = { timeline: await get("timeline", signal, { from, to }), time, span: reach };
  }

  view() {
    const key = `${this.#loaded?.time} ${this.#limit} ${language}`;
    if (this.#loaded && this.#drawn?.key !== key) {
      this.#drawn = { key, view: timelineView(this.#loaded.timeline, this.#loaded.time, this.#limit) };
    }
    const choose = (/** @type {string} */ choice) => {
      prefer("span", choice);
      refresh();
    };
    const { chart, hidden = 0 } = this.#drawn?.view ?? {};
    const spans = segments(
      t.timeline.span,
      SPANS.map((each) => [String(each), `±${duration(each)}`]),
      String(span()),
      choose,
    );
    return panel(
      t.timeline.title,
      spans,
      chart ?? h("p.loading", null, t.fault.loading),
      hidden > 0 && button(t.overview.more(hidden), () => (this.#limit += 4 * ROWS), { kind: "quiet panel-more" }),
    );
  }
}

/** @param {Counts} counts */
function figures(counts) {
  /** @type {(label: string, count: number, href: string) => import("../app/dom.js").Child} */
  const figure = (label, count, href) =>
    h("a", { href }, h("strong", { class: count === 0 && "faint" }, number(count)), h("span", null, label));
  const only = (/** @type {string} */ condition) => listLink("jobs", { only: condition });
  return h(
    "div.figures",
    null,
    figure(t.nav.jobs, counts.jobs, "#/jobs"),
    figure(t.state.running, counts.running, only("running")),
    figure(t.state.pending, counts.pending, only("pending")),
    figure(t.state.paused, counts.paused, only("paused")),
    counts.unattended > 0 && figure(t.state.unattended, counts.unattended, only("unattended")),
    figure(t.nav.nodes, counts.nodes, "#/nodes"),
  );
}

/** @param {Firing[]} next */
const nextPanel = (next) =>
  panel(
    t.overview.next,
    null,
    next.length === 0
      ? empty(t.overview.nothingNext)
      : h(
          "ul.lines",
          null,
          next.map(({ job, due, late }) =>
            h(
              "li",
              { key: job },
              jobName(job),
              h("span.muted", null, isHeld(due) ? t.maintenance.held : late ? lateSince(due) : dueIn(due)),
              h("span.clock", null, at(due)),
            ),
          ),
        ),
  );

/** @param {Lane} lane @param {(run: Run) => boolean} isHung */
function laneView({ name, limit, scope, running, pending }, isHung) {
  const line = (/** @type {Run} */ run) =>
    h(
      "li",
      { key: run.id },
      h("a", { href: runLink(run.id) }, run.job),
      h("span.muted", null, run.started ? took(run) : ago(run.due)),
      runState(run, isHung(run) ? "hung" : run.state),
    );
  const runs = [...running, ...pending];
  return h(
    "div.lane",
    { key: name },
    h(
      "p.lane-head",
      null,
      h("strong", null, name),
      h("span.muted", null, t.overview.limit[scope](limit)),
      h("span", null, t.overview.laneLoad(running.length, pending.length)),
    ),
    runs.length > 0 &&
      h(
        "ul.lines",
        null,
        runs.slice(0, FIRST_IN_LANE).map(line),
        runs.length > FIRST_IN_LANE && h("li.muted", null, t.overview.andMore(runs.length - FIRST_IN_LANE)),
      ),
  );
}

/** @returns {Page} */
export function overviewPage() {
  /** @type {Overview} */
  let overview;
  let showsAll = false;
  const tails = new Tails();
  const timeline = new TimelinePanel();
  const shown = () => overview.attention.slice(0, showsAll ? undefined : FIRST_TROUBLES);
  const count = (others = 0) => `${overview.attention.length + others}${overview.attention_more ? "+" : ""}`;
  const others = () => overview.node_troubles.length + overview.task_troubles.length;
  const isHung = (/** @type {Run} */ { id }) =>
    overview.attention.some((job) => job.troubles.some(({ kind, run }) => kind === "hung" && run?.id === id));

  function headline() {
    const [jobs, nodes] = [overview.attention.length, overview.node_troubles.length];
    if (nodes > 0) return jobs > 0 ? t.overview.bothTroubled(count(), nodes) : t.overview.nodesTroubled(nodes);
    if (jobs > 0) return t.overview.troubled(count());
    if (overview.task_troubles.length > 0) return t.tasks.troubled;
    return overview.counts.jobs === 0 ? t.jobs.none : t.overview.calm;
  }

  function attention() {
    const hidden = overview.attention.length - shown().length;
    const showAll = () => {
      showsAll = true;
      refresh();
    };
    return h(
      "section.panel",
      { "aria-label": t.jobs.only.troubled },
      shown().map((job) => troubleCard(job, tails)),
      hidden > 0
        ? button(t.overview.more(hidden), showAll, { kind: "quiet panel-more" })
        : overview.attention_more &&
            button(t.overview.allTroubled, listLink("jobs", { only: "troubled" }), { kind: "quiet panel-more" }),
    );
  }

  return {
    title: () =>
      overview && overview.attention.length + others() > 0 ? `(${count(others())}) ${t.nav.overview}` : t.nav.overview,
    showsRuns: true,
    async load(signal) {
      overview = await get("overview", signal);
      const details = Promise.all([tails.load(shown(), signal), timeline.load(signal)]);
      arrived(signal);
      await details;
    },
    view() {
      const { counts, next, lanes } = overview;
      const isCalm = overview.attention.length === 0;
      return [
        h("div.heading", null, h("h1", null, headline()), figures(counts)),
        counts.nodes === 0 && notice("warn", t.nodes.none, t.nodes.noneAdvice),
        nodeTroublesPanel(overview.node_troubles),
        taskTroublesPanel(overview.task_troubles),
        counts.jobs === 0
          ? h(
              "section.panel",
              null,
              empty(
                t.jobs.first,
                t.jobs.noneAdvice,
                button(t.jobs.add, NEW_JOB, { icon: "plus", kind: "primary", whyNot: whyNotOperate() }),
              ),
            )
          : h(
              "div.columns.overview",
              null,
              h("div.stack", null, !isCalm && attention(), timeline.view()),
              h(
                "div.stack",
                null,
                nextPanel(next),
                lanes.length > 0 &&
                  panel(
                    t.overview.lanes,
                    null,
                    lanes.map((lane) => laneView(lane, isHung)),
                  ),
              ),
            ),
      ];
    },
  };
}
