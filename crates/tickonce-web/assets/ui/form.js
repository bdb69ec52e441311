// A small form that is sent once, and shows a refusal at the field that it names.

import { Refusal } from "../app/api.js";
import { h } from "../app/dom.js";
import { field } from "./controls.js";
import { notice } from "./parts.js";

/** @import { Child, Props } from "../app/dom.js" */
/** @typedef {Record<string, string>} Values */

/** What `submit` throws for a mistake that needs no server to find. @param {string} name @param {string} message */
export const mistake = (name, message) => new Refusal(422, { field: name, message });

export class Form {
  isBusy = false;
  /** @type {Refusal | undefined} */
  refusal;
  /** The fields drawn so far, each of which shows its own error. @type {Set<string | null>} */
  #names = new Set();

  /** @param {string} label @param {Props & { name: string }} props @param {Parameters<typeof field>[2]} [options] */
  field(label, props, options) {
    this.#names.add(props.name);
    const error = this.refusal?.findings.find((finding) => finding.field === props.name)?.message;
    return field(label, { required: true, ...props }, { ...options, error });
  }

  /** @param {(values: Values) => Promise<unknown>} submit @param {Child} fields @param {Child} buttons */
  view(submit, fields, buttons) {
    const onsubmit = async (/** @type {SubmitEvent} */ event) => {
      event.preventDefault();
      if (this.isBusy) return;
      const data = new FormData(/** @type {HTMLFormElement} */ (event.target));
      this.isBusy = true;
      this.refusal = undefined;
      try {
        await submit(/** @type {Values} */ (Object.fromEntries(data)));
      } catch (error) {
        this.refusal = Refusal.from(error);
      }
      this.isBusy = false;
    };
    const unplaced = this.refusal?.findings.filter((finding) => !this.#names.has(finding.field));
    // POST, so that a password could never reach the address.
    return h(
      "form.stack",
      { method: "post", onsubmit, "aria-busy": this.isBusy },
      fields,
      unplaced?.map((finding) => notice("bad", finding.message)),
      buttons,
    );
  }
}
