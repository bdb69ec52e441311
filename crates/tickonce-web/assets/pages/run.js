// One run: why it ended as it did, and its output as it comes.

import { get, getText, path } from "../app/api.js";
import { h } from "../app/dom.js";
import { jobLink, listLink } from "../app/links.js";
import { app } from "../app/state.js";
import { reasonText, t } from "../text/language.js";
import { duration, millis } from "../text/time.js";
import { retryButton, stopButton } from "../ui/actions.js";
import { plain, spans } from "../ui/ansi.js";
import { copyButton } from "../ui/controls.js";
import { ago, at, crumbs, empty, facts, heading, NOTHING, notice, panel } from "../ui/parts.js";
import { runsTable, took } from "../ui/runs-table.js";
import { isLive, isUnheardOf, runState, toneOf } from "../ui/status.js";

/** @import { Page, Run, RunDetail } from "../app/types.js" */

/** @param {Run} run */
function verdict(run) {
  if (isUnheardOf(run) && !app.fault) return notice("warn", t.run.unheard, t.run.unheardWhy);
  /** @type {Record<string, string | undefined>} */
  const explanations = t.run.explain;
  const span = run.firings > 1 && [t.run.span(run.firings), " ", at(run.due), " – ", at(run.last_due)];
  const explanation = span || explanations[run.state];
  const title = reasonText(run.reason, run.why) || (explanation ? t.state[run.state] : "");
  return title && notice(toneOf(run.state) === "bad" ? "bad" : "info", title, explanation);
}

/** @param {RunDetail} run */
const details = (run) =>
  facts([
    run.present_job !== null && run.present_job !== run.job && [t.run.formerName, run.job],
    run.task !== null && [t.tasks.key, run.task],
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
  let output = "";
  /** @type {import("../app/dom.js").Child} */
  let drawn;
  let plainOutput = "";
  // The end stays in view unless the reader has scrolled away from it.
  let follows = true;

  /** @param {string} text */
  function setOutput(text) {
    if (text === output) return;
    [output, plainOutput] = [text, plain(text)];
    const onscroll = (/** @type {Event} */ event) => {
      const { scrollHeight, scrollTop, clientHeight } = /** @type {Element} */ (event.target);
      follows = scrollHeight - scrollTop - clientHeight < 24;
    };
    const follow = (/** @type {Element} */ element) => {
      const selection = getSelection();
      const isSelecting = selection && !selection.isCollapsed && element.contains(selection.anchorNode);
      if (follows && !isSelecting) element.scrollTop = element.scrollHeight;
    };
    drawn = h(
      "pre.output",
      { tabindex: 0, role: "log", "aria-live": "off", "aria-label": t.run.output, onscroll, drawn: follow },
      spans(text).map(({ text, colour, isBold }) =>
        h(isBold ? "b" : "span", { class: colour !== undefined && `ansi-${colour}` }, text),
      ),
    );
  }

  return {
    title: () => (run ? `${t.state[run.state]} · ${run.job}` : t.nav.runs),
    showsRuns: true,
    period: () => (run && isLive(run) ? 1000 : 5000),
    async load(signal) {
      // In this order, the output of a run that has ended is never older than its state.
      /** @type {typeof run} */
      const loaded = await get(path`runs/${id}`, signal);
      setOutput(await getText(path`runs/${id}/output`, signal));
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
        isLive(run) ? stopButton(run, "danger") : run.present_job && retryButton({ name: run.present_job }, run),
      ),
      h(
        "div.columns",
        null,
        h(
          "div.stack",
          null,
          verdict(run),
          (run.started || output) &&
            panel(
              t.run.output,
              h(
                "div.actions",
                null,
                isLive(run) && h("span.muted", null, t.run.following),
                output && copyButton(plainOutput),
              ),
              output ? drawn : empty(isLive(run) ? t.run.noOutputYet : t.run.noOutput),
            ),
          run.result !== null &&
            panel(t.run.result, null, h("pre.output", { tabindex: 0 }, JSON.stringify(run.result, null, 2))),
          run.attempts.length > 1 &&
            panel(run.shards > 1 ? t.run.shards : t.run.attempts, null, runsTable(run.attempts, { current: run.id })),
        ),
        panel(t.run.details, null, details(run)),
      ),
    ],
  };
}
