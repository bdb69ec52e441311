// The form's fields, made from the server's description of a job's keys, and how each one's value is typed.

import { get } from "../app/api.js";
import { isTable, parse, show, stringify } from "../app/json.js";
import { t } from "../text/language.js";

/**
 * @typedef {string} Key A key of the jobs file, with a dot inside a table.
 * @typedef {{ name: string, group: string, kind: string, choices: string[], default: unknown, example: unknown,
 *   needs: string[], rare: boolean, keys: Described[] }} Described
 * @typedef {Described & { rows?: number }} Spec
 *   The first of `choices` is the default. A flag without them is off by default.
 */

/** As the server gives them. All that follows is empty until `loadKeys` has ended. @type {Described[]} */
export let DESCRIBED = [];
/** The keys that have a field. @type {Record<Key, Spec>} */
export const SPECS = {};
/** The keys that belong to each kind of schedule, and go when another is chosen. @type {Record<string, Key[]>} */
export const SCHEDULES = {};
/** Likewise for each kind of work. @type {Record<string, Key[]>} */
export const WORKS = {};

/** Buttons set these. */
export const BY_BUTTON = ["on_demand", "paused"];
/** @type {Record<string, number>} */
const ROWS = { lines: 2, pairs: 2, command: 2, json: 2, table: 4 };

/** @param {Described} key @returns {Described[]} */
function fieldsOf(key) {
  const inner = key.keys.map((part) => ({ ...part, name: `${key.name}.${part.name}` }));
  if (key.kind === "json_text" || BY_BUTTON.includes(key.name)) return [];
  if (key.kind === "lock") return [key, ...inner.filter(({ name }) => name === "lock.wait")];
  // A table that has a label of its own is typed as JSON.
  return key.kind === "table" && !(key.name in t.key) ? inner : [key];
}

/** @param {Described} key */
function choicesOf({ kind, choices, default: usual }) {
  if (kind === "flag" && usual === null) return ["", "true", "false"];
  return kind === "choice" ? [String(usual ?? ""), ...choices.filter((choice) => choice !== usual)] : [];
}

/** @param {AbortSignal} signal */
export async function loadKeys(signal) {
  if (DESCRIBED.length > 0) return;
  DESCRIBED = await get("job-keys", signal);
  for (const key of DESCRIBED.flatMap(fieldsOf))
    SPECS[key.name] = { ...key, choices: choicesOf(key), rows: ROWS[key.kind] };
  for (const key of DESCRIBED.filter(({ needs, name }) => needs.length === 0 && !name.startsWith("payload"))) {
    const qualifiers = DESCRIBED.filter(({ group, needs }) => group === key.group && needs.includes(key.name));
    const names = [key, ...qualifiers].flatMap(fieldsOf).map(({ name }) => name);
    if (key.group === "schedule") SCHEDULES[key.name] = names;
    if (key.group === "work") WORKS[key.name] = names;
  }
  WORKS.code = [];
}

/** The keys of these groups that have a field. @param {string[]} groups */
export const keysIn = (...groups) =>
  groups.flatMap((group) => Object.keys(SPECS).filter((key) => SPECS[key].group === group));

/** A value as it is typed. Those that the short form could not hold are shown as JSON. @param {Key} key @param {unknown} value */
export function write(key, value) {
  if (value === undefined || value === null) return "";
  const { kind } = SPECS[key];
  if (kind === "list" && Array.isArray(value) && !value.some((item) => /,|^[\s[]|\s$/.test(item)))
    return value.join(", ");
  if (kind === "pairs" && isTable(value) && !Object.values(value).some((item) => /[\r\n]/.test(show(item)))) {
    return Object.entries(value)
      .map(([name, item]) => `${name}=${show(item)}`)
      .join("\n");
  }
  return ["json", "table"].includes(kind) ? stringify(value, stringify(value).length > 60 ? 2 : 0) : show(value);
}

/** @param {string} text */
function json(text) {
  try {
    return parse(text);
  } catch {
    return undefined;
  }
}

/** @param {string} line */
function pair(line) {
  const [, name, value] = /^\s*([^=:\s]+)\s*(?:=|:\s*)(.*)$/.exec(line) ?? [];
  if (!name) throw new SyntaxError(t.editor.notPair);
  return [name, value];
}

/** The value of what was typed, or undefined for none. Throws a SyntaxError. @param {Key} key @param {string} typed */
export function read(key, typed) {
  const text = typed.trim();
  if (!text) return undefined;
  const value = json(text);
  switch (SPECS[key].kind) {
    case "number":
      // The server says best what is wrong with a number.
      return typeof value === "number" ? value : text;
    case "flag":
      return text === "true";
    case "list":
      return Array.isArray(value)
        ? value
        : text
            .split(/[,，]/)
            .map((item) => item.trim())
            .filter(Boolean);
    case "pairs":
      return isTable(value)
        ? value
        : Object.fromEntries(
            typed
              .split("\n")
              .filter((line) => line.trim())
              .map(pair),
          );
    case "command":
      return Array.isArray(value) ? value : text;
    case "json":
    case "table":
      if (value === undefined) throw new SyntaxError(t.editor.notJson);
      return value;
    case "lock":
      if (value === undefined && /^[[{]/.test(text)) throw new SyntaxError(t.editor.notJson);
      return value ?? text;
    default:
      return SPECS[key].rows ? typed : text;
  }
}
