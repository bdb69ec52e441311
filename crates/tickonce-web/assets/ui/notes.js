// Who did something and why: asking for the reason, and showing both.

import { h } from "../app/dom.js";
import { t } from "../text/language.js";
import { ago, at } from "./parts.js";

/** @import { Note } from "../app/types.js" */

/** @param {import("./form.js").Form} form */
export const reasonField = (form) =>
  form.field(t.note.reason, { name: "reason", required: false, maxlength: 160 }, { hint: t.note.reasonHint });

/** @param {Note & { until?: string | null }} note */
export const noteView = ({ by, at: time, reason, until }) =>
  h(
    "span.note",
    null,
    reason && h("q", null, reason),
    h("span", null, by && t.note.by(by), ago(time)),
    until && h("span", null, t.note.until, " ", at(until)),
  );
