// The editor's fields, in their sections.

import { h, withText } from "../app/dom.js";
import { whyNotSetCommands } from "../app/rights.js";
import { t } from "../text/language.js";
import { field, segments } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { notice, panel } from "../ui/parts.js";
import { keysIn, SCHEDULES, SPECS, WORKS, write } from "./keys.js";
import { offerId, offerLists } from "./offers.js";

/** @import { Child } from "../app/dom.js" */
/** @import { Finding } from "../app/types.js" */
/** @import { Draft } from "./draft.js" */
/** @import { Key } from "./keys.js" */

/** @param {Key} key */
const isRare = (key) => SPECS[key].rare;
/** @param {Key} key */
const isCommon = (key) => !isRare(key);

const ZONES = h(
  "datalist",
  { id: "zones" },
  ["UTC", ...Intl.supportedValuesOf("timeZone")].map((value) => h("option", { value })),
);

/** Whether a finding is about this key, or something inside it. @param {Finding} finding @param {string} key */
export const concerns = ({ field }, key) =>
  field === key || Boolean(field?.startsWith(`${key}.`) || field?.startsWith(`${key}[`));

/**
 * @param {Draft} draft
 * @param {{ findings: Finding[], changed: (key: string) => void, name: Child, preview: Child }} context
 * @returns {{ view: Child, placed: string[] }} And the keys that have a field in it.
 */
export function editorForm(draft, { findings, changed, name, preview }) {
  const placed = ["name", "others"];
  const errorAt = (/** @type {string} */ key) =>
    findings
      .filter((finding) => concerns(finding, key))
      .map(({ message }) => message)
      .join("; ");

  /** @param {Key} key */
  function input(key, isLocked = false, isWide = false) {
    placed.push(key);
    const { kind, default: usual, example, choices, rows } = SPECS[key];
    const text = draft.text(key);
    const type = withText((typed) => {
      draft.typed.set(key, typed);
      changed(key);
    });
    /** @type {Record<string, string | undefined>[]} */
    const [labels, hints, words] = [t.key, t.hint, t.choice];
    /** @type {[string, string][] | undefined} */
    let options;
    if (choices.length > 0)
      options = choices.map((choice, index) => [index === 0 ? "" : choice, words[`${key}.${choice}`] ?? choice]);
    else if (kind === "flag")
      options = [
        ["", t.editor.no],
        ["true", t.editor.yes],
      ];
    const value = options ? (options.find(([choice]) => choice === text)?.[0] ?? "") : text;
    const props = {
      name: key,
      value,
      oninput: type,
      placeholder: options ? undefined : write(key, usual ?? example),
      class: !options && "mono",
      list: key === "timezone" ? "zones" : offerId(key),
      [options ? "disabled" : "readonly"]: isLocked,
      rows: rows && Math.min(12, Math.max(rows, text.split("\n").length)),
    };
    return field(labels[key] ?? key, props, {
      choices: options,
      error: errorAt(key),
      hint: hints[key],
      aside: h("code", { "aria-hidden": true }, key),
      kind: isWide || rows ? "full" : "",
    });
  }

  /** @param {string} title @param {boolean} isInUse @param {boolean} isWrong @param {Child} body */
  function folded(title, isInUse, isWrong, body) {
    const drawn = (/** @type {HTMLDetailsElement} */ element, /** @type {boolean} */ isNew) => {
      if (isWrong || (isNew && isInUse)) element.open = true;
    };
    return h("details.fold", { drawn }, h("summary", null, icon("down"), title), h("div.fields", null, body));
  }

  /** @type {(title: string, keys: Key[], isLocked?: boolean) => Child} */
  const foldedKeys = (title, keys, isLocked) =>
    keys.length > 0 &&
    folded(
      title,
      keys.some((key) => draft.text(key)),
      keys.some(errorAt),
      keys.map((key) => input(key, isLocked)),
    );

  const scheduleKeys = SCHEDULES[draft.schedule];
  const kinds = Object.entries(t.editor.schedules);
  const when = panel(
    t.editor.when,
    null,
    h(
      "div.fields",
      null,
      h(
        "div.full",
        null,
        segments(t.editor.when, kinds, draft.schedule, (kind) => changed((draft.schedule = kind))),
      ),
      scheduleKeys.filter(isCommon).map((key) => input(key)),
      ZONES,
      offerLists(),
    ),
    preview,
    foldedKeys(t.editor.calendar, [...scheduleKeys.filter(isRare), ...keysIn("calendar")]),
    foldedKeys(t.editor.triggers, keysIn("triggers")),
  );

  const whyLocked = draft.work === "handler" || draft.work === "code" ? "" : whyNotSetCommands();
  const works = Object.entries(t.editor.works);
  const [main, ...rest] = WORKS[draft.work];
  const what = panel(
    t.editor.what,
    null,
    h(
      "div.fields",
      null,
      draft.work === "code"
        ? h("p.full.muted", null, t.editor.inCode)
        : [
            h(
              "div.full",
              null,
              segments(t.editor.what, works, draft.work, (kind) => changed((draft.work = kind))),
            ),
            whyLocked && h("div.full", null, notice("info", whyLocked)),
            input(main, Boolean(whyLocked), true),
          ],
    ),
    h(
      "div",
      { key: draft.work },
      foldedKeys(t.editor.workDetails, rest, Boolean(whyLocked)),
      foldedKeys(t.key.payload, ["payload"], Boolean(whyLocked)),
    ),
  );

  const typeOthers = withText((text) => {
    draft.others = text;
    changed("others");
  });
  const others = field(
    t.editor.others,
    { name: "others", rows: 3, class: "mono", value: draft.others, oninput: typeOthers },
    { hint: t.editor.othersHint, error: errorAt("others"), kind: "full" },
  );
  const how = panel(
    t.editor.how,
    null,
    h(
      "div.fields",
      null,
      keysIn("policy")
        .filter(isCommon)
        .map((key) => input(key)),
    ),
    foldedKeys(t.editor.placement, keysIn("placement", "lock")),
    foldedKeys(t.editor.lateness, keysIn("policy").filter(isRare)),
    foldedKeys(t.editor.history, keysIn("history")),
    folded(t.editor.others, draft.others !== "", errorAt("others") !== "", others),
  );

  return { view: [name && h("section.panel", null, h("div.fields", null, name)), when, what, how], placed };
}
