// What has been typed, laid over the keys that it started from. A key that is not touched is sent back as it came,
// and someone else's save can be slipped in underneath.

import { isTable, parse, stringify } from "../app/json.js";
import { t } from "../text/language.js";
import { BY_BUTTON, read, SCHEDULES, SPECS, WORKS, write } from "./keys.js";

/** @import { Finding, Keys } from "../app/types.js" */
/** @import { Key } from "./keys.js" */

/** Whether the form has a field or a button for it. @param {string} key */
const isKnown = (key) => BY_BUTTON.includes(key) || Object.keys(SPECS).some((path) => path.split(".")[0] === key);

/** @param {Keys} keys @param {string} path */
function lookUp(keys, path) {
  const [outer, inner] = path.split(".");
  const value = keys[outer];
  if (!inner) return value;
  return isTable(value) ? value[inner] : undefined;
}

/** Undefined removes the key, and its table if that is left empty. @param {Keys} keys @param {string} path @param {unknown} value */
function assign(keys, path, value) {
  const [outer, inner] = path.split(".");
  if (inner) {
    const table = { ...(isTable(keys[outer]) ? keys[outer] : {}) };
    assign(table, inner, value);
    assign(keys, outer, Object.keys(table).length > 0 ? table : undefined);
  } else if (value === undefined) delete keys[outer];
  else keys[outer] = value;
}

/** A lock as its own field shows it, since its `wait` has another. @param {unknown} lock */
function withoutWait(lock) {
  if (!isTable(lock)) return lock;
  const rest = { ...lock };
  delete rest.wait;
  return rest;
}

/** @param {unknown} lock A name, true or a table. @param {unknown} wait */
function withWait(lock, wait) {
  if (wait === undefined) return lock;
  return { wait, ...(isTable(lock) ? lock : typeof lock === "string" ? { name: lock } : {}) };
}

/** @param {Record<string, Key[]>} kinds @param {Keys} keys */
const kindIn = (kinds, keys) => Object.keys(kinds).find((kind) => kind in keys);

export class Draft {
  /** @type {Map<Key, string>} */
  typed = new Map();
  /** @type {string | undefined} */
  #schedule;
  /** @type {string | undefined} */
  #work;
  /** The keys that have no field, as JSON. @type {string | undefined} */
  #others;

  /** @param {Keys} base */
  constructor(base) {
    this.base = base;
  }

  get schedule() {
    return this.#schedule ?? kindIn(SCHEDULES, this.base) ?? "on_demand";
  }

  set schedule(kind) {
    this.#schedule = kind;
  }

  get work() {
    return this.#work ?? kindIn(WORKS, this.base) ?? "code";
  }

  set work(kind) {
    this.#work = kind;
  }

  get others() {
    const entries = Object.entries(this.base).filter(([key]) => !isKnown(key));
    return this.#others ?? (entries.length > 0 ? stringify(Object.fromEntries(entries), 2) : "");
  }

  set others(text) {
    this.#others = text;
  }

  /** Slips other keys under what was typed. A kind of schedule or work that was typed into stays chosen. @param {Keys} base */
  rebase(base) {
    /** @type {(kind: string, keys: Key[]) => string | undefined} */
    const keep = (kind, keys) => {
      if (!keys.some((key) => this.typed.has(key))) return undefined;
      if (!(kind in base)) for (const key of keys) this.typed.set(key, this.text(key));
      return kind;
    };
    this.#schedule ??= keep(this.schedule, SCHEDULES[this.schedule]);
    this.#work ??= keep(this.work, WORKS[this.work]);
    this.base = base;
  }

  /** @param {Key} key */
  text(key) {
    const value = lookUp(this.base, key);
    return this.typed.get(key) ?? write(key, key === "lock" ? withoutWait(value) : value);
  }

  /** The keys to send, and what could not be read. */
  result() {
    const keys = { ...this.base };
    /** @type {Finding[]} */
    const findings = [];
    const dropped = new Set([...this.#unused(SCHEDULES, this.schedule), ...this.#unused(WORKS, this.work)]);
    for (const [key, text] of this.typed) {
      try {
        if (!dropped.has(key) && key !== "lock.wait") assign(keys, key, read(key, text));
      } catch (error) {
        findings.push({ field: key, message: /** @type {SyntaxError} */ (error).message });
      }
    }
    for (const key of dropped) assign(keys, key, undefined);
    if (this.typed.has("lock.wait") || (this.typed.has("lock") && keys.lock)) {
      const lock = this.typed.has("lock") ? keys.lock : withoutWait(keys.lock);
      assign(keys, "lock", withWait(lock, read("lock.wait", this.text("lock.wait"))));
    }
    // One attempt is no retry, and the rest of the table means nothing without a count.
    if (this.typed.get("retry.attempts")?.trim() === "" && !this.typed.get("retry.backoff")) delete keys.retry;
    const isOnDemand = this.schedule === "on_demand" && (keys.on_demand || (!keys.after && !keys.event));
    assign(keys, "on_demand", isOnDemand || undefined);
    if (this.#others !== undefined) findings.push(...this.#addOthers(keys, this.#others));
    // A rate of whole days may have a zone, for which the form has no field.
    if (this.schedule === "every" && this.base.every && keys.start) assign(keys, "timezone", this.base.timezone);
    return { keys, findings };
  }

  /** The fields that must be filled in for the chosen schedule and work. @returns {Key[]} */
  blanks() {
    return [SCHEDULES[this.schedule][0], WORKS[this.work][0]].filter((key) => key && !this.text(key).trim());
  }

  /** @param {Record<string, Key[]>} kinds @param {string} chosen */
  #unused(kinds, chosen) {
    const all = Object.values(kinds).flat();
    return all.filter((key) => !kinds[chosen].includes(key));
  }

  /** @param {Keys} keys @param {string} text @returns {Finding[]} */
  #addOthers(keys, text) {
    for (const key of Object.keys(keys)) if (!isKnown(key)) delete keys[key];
    try {
      const others = parse(text.trim() || "{}");
      if (!isTable(others)) throw new SyntaxError();
      Object.assign(keys, others);
      return [];
    } catch {
      return [{ field: "others", message: t.editor.notJson }];
    }
  }
}
