// Shortcuts. They only move about; none changes anything.

import { t } from "../text/language.js";
import { tell } from "../ui/dialog.js";
import { h } from "./dom.js";
import { go } from "./links.js";
import { prefer, preference } from "./preferences.js";

/** After `g`. @type {Record<string, string | undefined>} */
const PLACES = { o: "#/", j: "#/jobs", r: "#/runs", n: "#/nodes", l: "#/locks" };

export function showShortcuts() {
  /** @type {() => [string[], string][]} */
  const rows = () => [
    [["g", "o"], t.nav.overview],
    [["g", "j"], t.nav.jobs],
    [["g", "r"], t.nav.runs],
    [["g", "n"], t.nav.nodes],
    [["g", "l"], t.nav.locks],
    [["/"], t.shortcuts.search],
    [["j"], t.shortcuts.down],
    [["k"], t.shortcuts.up],
    [["n"], t.jobs.add],
    [["e"], t.action.edit],
    [["?"], t.shortcuts.title],
  ];
  const isOn = () => preference("shortcuts") !== "off";
  const toggle = () => prefer("shortcuts", isOn() ? "off" : "");
  tell(t.shortcuts.title, () => [
    h(
      "dl.shortcuts",
      null,
      rows().map(([keys, what]) =>
        h(
          "div",
          null,
          h("dt", null, what),
          h(
            "dd",
            null,
            keys.map((key) => h("kbd", null, key)),
          ),
        ),
      ),
    ),
    h("label.check", null, h("input", { type: "checkbox", checked: isOn(), onchange: toggle }), t.shortcuts.enabled),
  ]);
}

/** @param {number} step */
function moveAmongRows(step) {
  const rows = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("main [data-row]")]);
  const row = document.activeElement?.closest("tr, article");
  const at = rows.findIndex((link) => row?.contains(link));
  rows[at < 0 ? 0 : at + step]?.focus();
}

/** @param {string} key @returns {boolean} Whether it meant something. */
function press(key) {
  const control = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (key === "?") showShortcuts();
  else if (key === "j" || key === "k") moveAmongRows(key === "j" ? 1 : -1);
  else if (control instanceof HTMLInputElement) control.focus();
  else if (control instanceof HTMLElement) control.click();
  else return false;
  return true;
}

export function listenForKeys() {
  let pressedG = -Infinity;
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || !event.key) return;
    if (preference("shortcuts") === "off" || document.querySelector("dialog[open]")) return;
    if (event.target instanceof Element && event.target.closest("input, textarea, select")) return;
    const place = event.timeStamp - pressedG < 2000 ? PLACES[event.key] : undefined;
    pressedG = event.key === "g" ? event.timeStamp : -Infinity;
    if (place) go(place);
    else if (press(event.key)) event.preventDefault();
  });
}
