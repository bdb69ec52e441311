// One run: why it ended as it did, and its output as it comes.

import { get, path } from "../app/api.js";
import { h } from "../app/dom.js";
import { stringify } from "../app/json.js";
import { jobLink, listLink, runLink } from "../app/links.js";
import { app } from "../app/state.js";
import { reasonText, t } from "../text/language.js";
import { duration, millis } from "../text/time.js";
import { retryButton, stopButton } from "../ui/actions.js";
import { cancelBackfillButton } from "../ui/backfill.js";
import { noteView } from "../ui/notes.js";
import { Output } from "../ui/output.js";
import { ago, at, crumbs, facts, heading, NOTHING, notice, panel } from "../ui/parts.js";
import { runsTable, took } from "../ui/runs-table.js";
import { isLive, isUnheardOf, runState, toneOf } from "../ui/status.js";

/** @import { Page, Run, RunDetail } from "../app/types.js" */

/** @param {RunDetail} run */
function verdict(run) {
  if (isUnheardOf(run) && !app.fault) return notice("warn", t.run.unheard, t.run.unheardWhy);
  /** @type {Record<string, string | undefined>} */
  const explanations = t.run.explain;
  const span = run.firings > 1 && [t.run.span(run.firings), " ", at(run.due), " – ", at(run.last_due)];
  const note = run.cancel_note ?? run.release;
  const noted = note && [run.cancel_note ? t.run.stopped : t.run.released, " ", noteView(note)];
  const explanation = noted || span || explanations[run.state];
  const title = reasonText(run.reason, run.why) || (explanation ? t.state[run.state] : "");
  return title && notice(toneOf(run.state) === "bad" ? "bad" : "info", title, explanation);
}

/** @param {Run} run */
function firedBy({ fired_by: { code, by, topic, of } }) {
  /** @type {Record<string, string | undefined>} */
  const words = t.run.firedByCodes;
  const what = words[code] ?? code;
  return [
    of ? h("a.link", { href: runLink(of) }, what) : what,
    topic && [" ", h("code", null, topic)],
    by && ` · ${by}`,
  ];
}

/** @param {RunDetail} run */
const payloadPanel = ({ has_payload, payload }) =>
  has_payload &&
  panel(
    t.key.payload,
    null,
    app.session?.role === "viewer"
      ? h("p.padded.muted", null, t.rights.operator)
      : h("pre.output.short", { tabindex: 0 }, stringify(payload, 2)),
  );

/** @param {RunDetail} run */
const details = (run) =>
  facts([
    run.present_job !== null && run.present_job !== run.job && [t.run.formerName, run.job],
    run.task !== null && [t.tasks.key, run.task],
    [t.run.firedBy, firedBy(run)],
    run.exit_status !== null && [t.run.exitStatus, String(run.exit_status)],
    [t.column.node, run.node ?? NOTHING],
    [t.column.due, at(run.due)],
    [t.run.started, at(run.started)],
    [t.run.finished, at(run.finished)],
    [t.column.took, took(run)],
    run.started !== null && [
      t.run.waited,
      duration(Math.max(0, millis(run.started) - Math.max(millis(run.due), millis(run.queued)))),
    ],
    [t.run.attempt, run.attempt],
    run.shards > 1 && [t.run.shard, t.run.shardOf(run.shard, run.shards)],
    run.token !== null && [t.column.token, h("code", null, run.token)],
    [t.run.id, h("code", null, run.id)],
  ]);

/** @param {RunDetail} run */
function trail({ job, present_job, task }) {
  if (task !== null) return crumbs(["#/tasks", t.nav.tasks], [listLink("tasks", { handler: job }), job]);
  return crumbs(
    ["#/jobs", t.nav.jobs],
    present_job ? [jobLink(present_job), present_job] : [listLink("runs", { job }), job],
  );
}

/** @param {string} id @returns {Page} */
export function runPage(id) {
  /** @type {RunDetail} */
  let run;
  const output = new Output(id);

  return {
    title: () => (run ? `${t.state[run.state]} · ${run.job}` : t.nav.runs),
    showsRuns: true,
    period: () => (run && (isLive(run) || !output.isComplete) ? 1000 : 5000),
    async load(signal) {
      // In this order, the output of a run that has ended is never older than its state.
      /** @type {typeof run} */
      const loaded = await get(path`runs/${id}`, signal);
      await output.load(signal);
      run = loaded;
    },
    view: () => [
      trail(run),
      heading(
        [t.run.title, " ", at(run.due)],
        [
          runState(run),
          run.node && h("span", null, t.run.onNode(run.node)),
          h("span", null, ago(run.finished ?? run.started ?? run.due)),
        ],
        isLive(run)
          ? [cancelBackfillButton(run), stopButton(run, "danger")]
          : run.present_job && retryButton({ name: run.present_job }, run),
      ),
      h(
        "div.columns",
        null,
        h(
          "div.stack",
          null,
          verdict(run),
          run.started && output.view(isLive(run), `${run.job}-${run.id}.log`),
          payloadPanel(run),
          run.result !== null &&
            panel(t.run.result, null, h("pre.output.short", { tabindex: 0 }, stringify(run.result, 2))),
          run.attempts.length > 1 &&
            panel(run.shards > 1 ? t.run.shards : t.run.attempts, null, runsTable(run.attempts, { current: run.id })),
        ),
        panel(t.run.details, null, details(run)),
      ),
    ],
  };
}
