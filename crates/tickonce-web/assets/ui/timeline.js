// Past and coming runs on one axis: a row for each job, under a chart of how many jobs are busy at once.

import { h } from "../app/dom.js";
import { jobLink, runLink } from "../app/links.js";
import { t } from "../text/language.js";
import { clock, HOUR, millis, MINUTE, moment } from "../text/time.js";
import { empty } from "./parts.js";
import { isLive, toneOf } from "./status.js";

/** @import { Run, Timeline } from "../app/types.js" */
/** @typedef {{ start: number, end: number, tone: string, run?: Run }} Mark */
/** @typedef {{ start: number, jobs: Set<string>, failed: Set<string> }} Slice */

const SLICES = 120;
/** Marks of one tone that are closer than this part of the axis are drawn as one. */
const GRAIN = 1 / 400;
const LEAST_WAIT = 2000;
export const ROWS = 10;

/** @param {Timeline} timeline @param {number} now */
function marksByJob({ from, runs, upcoming }, now) {
  /** @type {Map<string, Mark[]>} */
  const jobs = new Map();
  const add = (/** @type {string} */ job, /** @type {Mark} */ mark) =>
    jobs.get(job)?.push(mark) ?? jobs.set(job, [mark]);
  for (const run of runs) {
    // A backfilled run has waited only since it was asked for.
    const due = Math.max(millis(run.due), millis(run.queued));
    const start = run.started ? millis(run.started) : isLive(run) ? due : millis(run.due);
    const end = isLive(run) ? now : millis((run.started ? run.finished : run.last_due) ?? start);
    add(run.job, { start, end: Math.max(start, end), tone: toneOf(run.state), run });
    // A wait in a queue is part of a pile-up. That of a retry is not.
    if (run.attempt === 1 && due >= millis(from) && start - due > LEAST_WAIT)
      add(run.job, { start: due, end: start, tone: "idle", run });
  }
  for (const { job, due } of upcoming) add(job, { start: millis(due), end: millis(due), tone: "coming" });
  return jobs;
}

/** Which jobs are busy in each slice. Slices start at round times, as firings do. @param {Map<string, Mark[]>} jobs @param {number} from @param {number} width */
function slice(jobs, from, width) {
  const first = Math.floor(from / width);
  /** @type {Slice[]} */
  const slices = Array.from({ length: SLICES + 1 }, (_, index) => ({
    start: (first + index) * width,
    jobs: new Set(),
    failed: new Set(),
  }));
  const indexOf = (/** @type {number} */ time) => Math.max(0, Math.floor(time / width) - first);
  for (const [job, marks] of jobs) {
    for (const mark of marks.filter(({ run, end }) => run?.state !== "skipped" && end >= from)) {
      for (const each of slices.slice(indexOf(mark.start), indexOf(mark.end) + 1)) {
        each.jobs.add(job);
        if (mark.tone === "bad") each.failed.add(job);
      }
    }
  }
  return slices;
}

/** @param {Mark[]} marks @param {number} grain */
function merged(marks, grain) {
  /** @type {Map<string, Mark>} */
  const latest = new Map();
  /** @type {Mark[]} */
  const kept = [];
  for (const mark of marks.toSorted((a, b) => a.start - b.start)) {
    const before = latest.get(mark.tone);
    if (before && mark.start - before.end < grain)
      Object.assign(before, { end: Math.max(before.end, mark.end), run: mark.run });
    else latest.set(mark.tone, kept[kept.push({ ...mark }) - 1]);
  }
  // Failures go on top.
  return kept.sort((a, b) => Number(a.tone === "bad") - Number(b.tone === "bad"));
}

/** Round times on the viewer's clock. @param {number} from @param {number} to */
function gridTimes(from, to) {
  const step = [MINUTE, 5 * MINUTE, 30 * MINUTE, 3 * HOUR].find((each) => (to - from) / each <= 6) ?? 12 * HOUR;
  const offset = new Date(from).getTimezoneOffset() * MINUTE;
  const first = Math.ceil((from - offset) / step) * step + offset;
  return Array.from({ length: Math.floor((to - first) / step) + 1 }, (_, index) => first + index * step);
}

/** @param {Timeline} timeline @param {number} now @param {number} limit The most rows. */
export function timelineView(timeline, now, limit) {
  const [from, to] = [millis(timeline.from), millis(timeline.to)];
  const jobs = marksByJob(timeline, now);
  if (jobs.size === 0) return { hidden: 0, chart: empty(t.timeline.empty, t.timeline.emptyAdvice) };
  const place = (/** @type {number} */ time) => Math.min(100, Math.max(0, ((time - from) / (to - from)) * 100));
  const x = (/** @type {number} */ time) => `${place(time).toFixed(2)}%`;
  /** @type {(start: number, end: number, least?: number) => { x: string, width: string }} */
  const stretch = (start, end, least = 0) => ({
    x: x(start),
    width: `${Math.max(least, place(end) - place(start)).toFixed(2)}%`,
  });

  const width = (to - from) / SLICES;
  const slices = slice(jobs, from, width);
  const distance = (/** @type {Slice} */ each) => Math.abs(each.start - now);
  const [peak] = slices.toSorted((a, b) => b.jobs.size - a.jobs.size || distance(a) - distance(b));
  const column = (/** @type {Slice} */ each) => {
    const bar = (/** @type {number} */ count, /** @type {string} */ tone) => {
      const height = (count / peak.jobs.size) * 92;
      return (
        count > 0 &&
        h("rect", {
          ...stretch(each.start, each.start + width * 0.75),
          y: `${100 - height}%`,
          height: `${height}%`,
          class: tone,
        })
      );
    };
    const names = [...each.jobs].slice(0, 12).join("\n");
    return (
      each.jobs.size > 0 &&
      h(
        "g",
        null,
        h("title", null, `${t.timeline.jobsAt(each.jobs.size, moment(each.start))}\n${names}`),
        bar(each.jobs.size, each.start > now ? "load-coming" : "load"),
        bar(each.failed.size, "bad"),
      )
    );
  };

  const grid = gridTimes(from, to);
  const cuts = [
    [from, millis(timeline.runs_from)],
    [millis(timeline.upcoming_until), to],
  ].filter(([start, end]) => end > start);
  const backdrop = [
    h("rect.future", { ...stretch(now, to), height: "100%" }),
    cuts.map(([start, end]) => h("rect.cut", { ...stretch(start, end), height: "100%" })),
    grid.map((time) => h("line.grid", { x1: x(time), x2: x(time), y2: "100%" })),
    h("line.now", { x1: x(now), x2: x(now), y2: "100%" }),
  ];
  const markView = (/** @type {Mark} */ { start, end, tone, run }) => {
    const height = { bad: 15, idle: 2, coming: 6 }[tone] ?? 9;
    const title = h(
      "title",
      null,
      `${run ? t.state[run.state] : t.timeline.coming} · ${moment(run?.started ?? start)}${run?.node ? ` · ${run.node}` : ""}`,
    );
    const rect = h(
      "rect.mark",
      { ...stretch(start, end, tone === "coming" ? 0.25 : 0.4), y: 11 - height / 2, height, rx: 1, class: tone },
      title,
    );
    return run ? h("a", { href: runLink(run.id), tabindex: -1 }, rect) : rect;
  };
  const weight = (/** @type {string} */ job) =>
    2 * Number(jobs.get(job)?.some((mark) => mark.tone === "bad")) + Number(peak.jobs.has(job));
  const names = [...jobs.keys()].sort((a, b) => weight(b) - weight(a) || a.localeCompare(b));
  const row = (/** @type {string} */ job) =>
    h(
      "div.timeline-row",
      { key: job },
      h("a", { href: jobLink(job), title: job }, job),
      h("svg", { "aria-hidden": true }, backdrop, merged(jobs.get(job) ?? [], (to - from) * GRAIN).map(markView)),
    );
  const label = (/** @type {number} */ time) =>
    place(time) > 4 &&
    place(time) < 96 &&
    Math.abs(place(time) - place(now)) > 13 &&
    h("text", { x: x(time), y: 13 }, clock(time, false));
  const key = (/** @type {string} */ tone, /** @type {string} */ text) =>
    h("span", null, h("i", { class: tone }), text);
  const busiest = t.timeline.jobsAt(peak.jobs.size, width < MINUTE ? moment(peak.start) : clock(peak.start, false));

  const chart = h(
    "div.timeline",
    null,
    h(
      "div.timeline-row.timeline-axis",
      null,
      h("span"),
      h("svg", { "aria-hidden": true }, grid.map(label), h("text.now", { x: x(now), y: 13 }, t.time.now)),
    ),
    h(
      "div.timeline-row.timeline-load",
      null,
      h("span", null, h("span.muted", null, t.timeline.busiest), h("strong", null, busiest)),
      h("svg", { "aria-hidden": true }, backdrop, slices.map(column)),
    ),
    names.slice(0, limit).map(row),
    h(
      "p.legend",
      null,
      key("good", t.state.succeeded),
      key("bad", t.state.failed),
      key("busy", t.state.running),
      key("idle", t.timeline.idle),
      key("coming", t.timeline.coming),
      cuts.length > 0 && key("cut", t.timeline.cut),
    ),
  );
  return { hidden: Math.max(0, names.length - limit), chart };
}
