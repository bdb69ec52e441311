// A job's next firings.

import { h } from "../app/dom.js";
import { clock, day } from "../text/time.js";
import { dueIn } from "./parts.js";

/** @param {string[]} times */
export const firingList = (times) =>
  h(
    "ol.lines.firings",
    null,
    times.map((time) =>
      h(
        "li",
        null,
        h("span", null, day(time, true)),
        h("strong", null, clock(time)),
        h("span.muted", null, dueIn(time)),
      ),
    ),
  );
