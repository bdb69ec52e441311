// Choosing jobs in the list, and doing one thing to all of them.

import { get, Refusal, send } from "../app/api.js";
import { h } from "../app/dom.js";
import { whyNotOperate } from "../app/rights.js";
import { t } from "../text/language.js";
import { nameList } from "./actions.js";
import { button } from "./controls.js";
import { ask, tell } from "./dialog.js";
import { reasonField } from "./notes.js";
import { silenceFields } from "./silence.js";
import { attempt, toast } from "./toast.js";

/** @import { JobSummary, List } from "../app/types.js" */
/** @typedef {"run" | "pause" | "resume" | "dismiss" | "silence"} Action */

const MOST = 1000;
/** @type {Action[]} */
const ACTIONS = ["run", "pause", "resume", "silence", "dismiss"];

/** It outlives a change of the page or the filter, so each dialog names its jobs. */
export class Selection {
  /** @type {Set<string>} */
  #names = new Set();

  /** @param {JobSummary} job */
  box({ name }) {
    const onchange = () => this.#names.delete(name) || this.#names.add(name);
    return h("input", {
      type: "checkbox",
      checked: this.#names.has(name),
      "aria-label": t.bulk.select(name),
      onchange,
    });
  }

  /** @param {import("../app/api.js").Query} filter */
  allButton(filter) {
    const selectAll = async () => {
      /** @type {List<JobSummary>} */
      const { items, next } = await get("jobs", undefined, { ...filter, limit: MOST });
      if (next) toast(t.bulk.tooMany(MOST), "info");
      else this.#names = new Set(items.filter((job) => !job.retired && !job.stands_by_for).map(({ name }) => name));
    };
    return button(t.bulk.all, () => attempt(selectAll), { kind: "small quiet" });
  }

  /** @param {Action} action */
  #ask(action) {
    const jobs = [...this.#names].sort();
    // Pressing the button again after a lost answer must not run them twice.
    const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    ask({
      title: t.bulk.ask[action](jobs.length),
      confirm: t.bulk.action[action],
      isDangerous: action === "dismiss",
      body: (form) => [
        nameList({ names: jobs, hasMore: false }),
        action === "pause" && reasonField(form),
        action === "silence" && silenceFields(form),
        action === "dismiss" && h("p", null, t.ask.dismissAllWhy),
      ],
      submit: async (values) => {
        /** @type {List<{ job: string, error: ConstructorParameters<typeof Refusal>[1] | null }>} */
        const { items } = await send("POST", "bulk", { ...values, action, jobs }, { key });
        const refused = items.flatMap(({ job, error }) => (error ? { job, why: new Refusal(409, error).message } : []));
        this.#names = new Set(refused.map(({ job }) => job));
        if (refused.length === 0) return toast(t.bulk.done(items.length));
        const names = refused.map(({ job, why }) => `${job}: ${why}`);
        tell(t.bulk.refused(refused.length, items.length), () => nameList({ names, hasMore: false }));
      },
    });
  }

  view() {
    const act = (/** @type {Action} */ action) =>
      button(`${t.bulk.action[action]}…`, () => this.#ask(action), { kind: "small", whyNot: whyNotOperate() });
    return (
      this.#names.size > 0 &&
      h(
        "div.selection",
        { role: "group", "aria-label": t.bulk.label },
        h("strong", { role: "status" }, t.bulk.selected(this.#names.size)),
        h(
          "div.actions",
          null,
          ACTIONS.map(act),
          button(t.bulk.clear, () => this.#names.clear(), { kind: "small quiet" }),
        ),
      )
    );
  }
}
