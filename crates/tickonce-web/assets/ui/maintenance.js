// The switch that holds all new runs, and the banner that says so on every page.

import { send } from "../app/api.js";
import { h } from "../app/dom.js";
import { whyNotOperate } from "../app/rights.js";
import { app } from "../app/state.js";
import { t } from "../text/language.js";
import { millis } from "../text/time.js";
import { button } from "./controls.js";
import { ask } from "./dialog.js";
import { noteView, reasonField } from "./notes.js";
import { notice } from "./parts.js";
import { toast } from "./toast.js";

const askToStart = () =>
  ask({
    title: t.maintenance.start,
    confirm: t.maintenance.start,
    isDangerous: true,
    body: (form) => [
      h("p", null, t.maintenance.startWhy),
      reasonField(form),
      form.field(
        t.maintenance.length,
        { name: "for", required: false, placeholder: "2h" },
        { hint: t.maintenance.lengthHint },
      ),
    ],
    submit: (values) => send("POST", "maintenance", { reason: values.reason, for: values.for.trim() || null }),
  });

const askToEnd = () =>
  ask({
    title: t.maintenance.end,
    confirm: t.maintenance.end,
    body: () => h("p", null, t.maintenance.endWhy),
    async submit() {
      await send("DELETE", "maintenance");
      toast(t.maintenance.ended);
    },
  });

export const maintenanceButton = () =>
  !app.maintenance && button(`${t.maintenance.start}…`, askToStart, { whyNot: whyNotOperate() });

export const maintenanceBanner = () =>
  app.maintenance &&
  h(
    "div.maintenance",
    null,
    notice(
      "warn",
      t.maintenance.banner,
      noteView(app.maintenance),
      button(`${t.maintenance.end}…`, askToEnd, { kind: "small", whyNot: whyNotOperate() }),
    ),
  );

/** Whether the maintenance keeps a firing from starting at that time. @param {string} due */
export const isHeld = (due) =>
  app.maintenance !== null && (!app.maintenance.until || millis(due) < millis(app.maintenance.until));
