// The schedule in plain words and its next firings, as it is typed.

import { queryString, Refusal, send } from "../app/api.js";
import { h, redraw } from "../app/dom.js";

import { refusalText, scheduleText, t } from "../text/language.js";
import { zone } from "../text/time.js";
import { debounced } from "../ui/controls.js";
import { firingList } from "../ui/firings.js";
import { notice } from "../ui/parts.js";
import { DESCRIBED } from "./keys.js";

/** @import { Finding, Job, Preview } from "../app/types.js" */

/** Only the keys of these are sent, so that a slip in another field does not blank the preview. */
const GROUPS = ["schedule", "calendar", "triggers"];

export class LivePreview {
  /** @type {Finding[]} */
  findings = [];
  /** @type {Preview | undefined} */
  #preview;
  #problem = "";
  #asking = new AbortController();
  #draft;
  #name;
  #stored;

  /** @param {import("./draft.js").Draft} draft @param {() => string} name @param {() => Job | undefined} stored */
  constructor(draft, name, stored) {
    this.#stored = stored;
    this.#name = name;
    this.#draft = draft;
  }

  soon = debounced(() => this.update(), 150);

  async update() {
    this.#asking.abort();
    const { signal } = (this.#asking = new AbortController());
    const { keys } = this.#draft.result();
    const sent = DESCRIBED.filter(({ group }) => GROUPS.includes(group));
    // A `~` in a cron expression takes its value from the name.
    const body = { ...Object.fromEntries(sent.map(({ name }) => [name, keys[name]])), name: this.#name() };
    try {
      this.#preview =
        this.#draft.schedule in keys || this.#draft.schedule === "on_demand"
          ? await send("POST", "preview" + queryString({ job: this.#stored()?.name }), body, { signal })
          : undefined;
      [this.findings, this.#problem] = [[], ""];
    } catch (error) {
      if (signal.aborted) return;
      const refusal = Refusal.from(error);
      this.#preview = undefined;
      this.findings = refusal.code === "invalid" ? refusal.findings : [];
      this.#problem = refusal.code === "invalid" ? t.editor.previewWrong : refusal.message;
    }
    redraw();
  }

  view() {
    const preview = this.#preview;
    return h(
      "div.preview",
      null,
      h(
        "div.stack.close",
        { "aria-live": "polite" },
        preview
          ? h("p.preview-words", null, scheduleText(preview))
          : h("p.muted", null, this.#problem || t.editor.previewEmpty),
        preview && h("p.hint", null, preview.upcoming.length > 0 ? t.time.zone(zone()) : t.job.noFirings),
        preview?.warnings.map((finding) => notice("warn", refusalText(finding))),
      ),
      preview && firingList(preview.upcoming),
    );
  }
}
