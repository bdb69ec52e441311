// Runs a job for its due times in a past span, and says beforehand how many those are.

import { get, path, Refusal, send } from "../app/api.js";
import { h } from "../app/dom.js";
import { whyNotOperate } from "../app/rights.js";
import { t } from "../text/language.js";
import { zone } from "../text/time.js";
import { button } from "./controls.js";
import { ask } from "./dialog.js";
import { reasonField } from "./notes.js";
import { toast } from "./toast.js";

/** @import { JobSummary, Run } from "../app/types.js" */
/** @import { Values } from "./form.js" */

/** @param {Values} values */
const spanOf = ({ from, to }) => ({ from: new Date(from).toJSON(), to: new Date(to).toJSON() });

/** @param {string} name */
function askForSpan(name) {
  const route = path`jobs/${name}/backfill`;
  let [counted, counting] = ["", new AbortController()];

  /** @param {Event} event */
  async function oninput({ target }) {
    const { form } = /** @type {HTMLInputElement} */ (target);
    const span = spanOf(/** @type {Values} */ (Object.fromEntries(new FormData(form ?? undefined))));
    counting.abort();
    const { signal } = (counting = new AbortController());
    counted = "";
    if (!span.from || !span.to) return;
    try {
      /** @type {{ count: number, limit: number }} */
      const { count, limit } = await get(route, signal, span);
      counted = count > limit ? t.ask.tooManyDue(limit) : t.ask.due(count);
    } catch (error) {
      if (!signal.aborted) counted = Refusal.from(error).message;
    }
  }

  const time = { type: "datetime-local", step: 1, max: "9999-01-01T00:00", oninput };
  ask({
    title: t.ask.backfill(name),
    confirm: t.action.backfill,
    body: (form) => [
      h("p", null, t.ask.backfillWhy),
      form.field(t.ask.from, { name: "from", ...time }),
      form.field(t.ask.to, { name: "to", ...time }, { hint: t.time.zone(zone()) }),
      h("p", { role: "status" }, h("strong", null, counted)),
    ],
    async submit(values) {
      /** @type {{ runs: string[] }} */
      const { runs } = await send("POST", route, spanOf(values));
      toast(t.done.backfilled(runs.length), runs.length > 0 ? "good" : "info");
    },
  });
}

/** @param {JobSummary} job @param {string} [kind] */
export const backfillButton = ({ name }, kind) =>
  button(`${t.action.backfill}…`, () => askForSpan(name), { kind, whyNot: whyNotOperate() });

/** Nothing unless the run is one of a backfill's. @param {Run} run @param {string} [kind] */
export function cancelBackfillButton({ id, job, fired_by }, kind) {
  const cancel = () =>
    ask({
      title: t.ask.cancelBackfill(job),
      confirm: t.action.cancelBackfill,
      isDangerous: true,
      body: (form) => [h("p", null, t.ask.cancelBackfillWhy), reasonField(form)],
      async submit(values) {
        /** @type {{ count: number }} */
        const { count } = await send("POST", path`runs/${id}/cancel-backfill`, values);
        toast(t.done.cancelledRuns(count), count > 0 ? "good" : "info");
      },
    });
  return (
    fired_by.code === "backfill" && button(`${t.action.cancelBackfill}…`, cancel, { kind, whyNot: whyNotOperate() })
  );
}
