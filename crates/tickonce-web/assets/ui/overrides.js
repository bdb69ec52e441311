// The keys in which edits override a job's declaration, and resetting them.

import { path, send } from "../app/api.js";
import { h } from "../app/dom.js";
import { differences } from "../app/json.js";
import { whyNotOperate } from "../app/rights.js";
import { t } from "../text/language.js";
import { changeList } from "./changes.js";
import { button } from "./controls.js";
import { ask } from "./dialog.js";
import { panel } from "./parts.js";
import { toast } from "./toast.js";

/** @import { Change, Job } from "../app/types.js" */

/** @param {string} outer @param {string} key */
const covers = (outer, key) => `${key}.`.startsWith(`${outer}.`);

/** One kind of schedule displaces another, and the two are one override. @param {string} key */
const isSchedule = (key) => key in t.editor.schedules || key === "dialect";

/** @param {Change[]} changes @param {string} key */
const changesOf = (changes, key) =>
  changes.filter((change) => covers(key, change.key) || (isSchedule(key) && isSchedule(change.key)));

/** Its changes, or else why it shows none. @param {Job} job @param {string} key @param {Change[]} changes */
function overrideView(job, key, changes) {
  const hasEffect = job.overrides.some((each) => each.key === key && each.has_effect);
  const why = hasEffect ? t.job.hiddenOverride : t.job.idleOverride;
  return changeList(changesOf(changes, key)) || h("p.changes", null, h("span.muted", null, key), " ", why);
}

/** @param {Job} job @param {string[]} [keys] All, if none are given. */
export function askToReset(job, keys) {
  const { name, revision } = job;
  const changes = differences(job.keys, job.declared_keys ?? {});
  const shown = keys ?? job.overrides.map(({ key }) => key);
  ask({
    title: keys ? t.ask.resetKeys(keys.join(", "), name) : t.ask.reset(name),
    confirm: t.action.reset,
    body: () => [
      h("p", null, keys ? t.ask.resetKeysWhy : t.ask.resetWhy),
      h(
        "div",
        null,
        shown.map((key) => overrideView(job, key, changes)),
      ),
    ],
    async submit() {
      await send("POST", path`jobs/${name}/reset`, { keys }, { revision });
      toast(t.done.reset(keys?.join(", ") ?? name));
    },
  });
}

/** @param {Job} job */
export function overridesPanel(job) {
  if (job.overrides.length === 0) return null;
  const changes = differences(job.declared_keys ?? {}, job.keys);
  const options = { kind: "small", whyNot: whyNotOperate() };
  const line = (/** @type {Job["overrides"][number]} */ { key }) =>
    h(
      "li",
      { key, "aria-label": key },
      overrideView(job, key, changes),
      button(t.action.reset, () => askToReset(job, [key]), options),
    );
  return panel(
    t.job.overrides,
    button(t.action.resetAll, () => askToReset(job), options),
    h(
      "div.padded.stack.close",
      null,
      h("ul.overrides", null, job.overrides.map(line)),
      h("p.hint", null, t.job.editedWhy),
    ),
  );
}
