// Requests to /api/v1. The URLs are relative, so the page works under any path.

import { refusalText, t } from "../text/language.js";
import { noteServerTime } from "../text/time.js";
import { parse, stringify } from "./json.js";

/** @import { Finding } from "./types.js" */
/** @typedef {Record<string, string | number | null | undefined>} Query */

const PATIENCE = 15_000;

/** A request that was refused, or not answered (`status` 0). */
export class Refusal extends Error {
  /** @param {number} status @param {{ code?: string, message: string, field?: string | null, why?: Finding["why"], findings?: Finding[] }} error */
  constructor(status, { code = "", message, field = null, why, findings = [] }) {
    super(refusalText({ message, why }, code));
    this.status = status;
    this.code = code;
    /** @type {Finding[]} */
    this.findings = (findings.length > 0 ? findings : [{ field, message, why }]).map((finding) => ({
      field: finding.field,
      message: refusalText(finding, code),
    }));
  }

  /** @param {unknown} error */
  static from(error) {
    if (error instanceof Refusal) return error;
    reportError(error);
    return new Refusal(500, { message: String(error) });
  }
}

/** @param {Query} query */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text && `?${text}`;
}

/** A template tag that percent-encodes each value. @param {TemplateStringsArray} parts @param {string[]} values */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** @param {{ bytes: ArrayBuffer }} answer */
const textOf = ({ bytes }) => new TextDecoder().decode(bytes);

/** @param {string} route @param {RequestInit} options */
async function exchange(route, options) {
  const patience = AbortSignal.timeout(route === "bulk" ? 8 * PATIENCE : PATIENCE);
  const signal = options.signal ? AbortSignal.any([options.signal, patience]) : patience;
  let response, bytes;
  try {
    response = await fetch(`api/v1/${route}`, { ...options, signal, cache: "no-store" });
    bytes = await response.arrayBuffer();
  } catch {
    throw new Refusal(0, { message: t.fault.node });
  }
  // An answer to a question that has since been replaced must not be shown.
  if (options.signal?.aborted) throw new Refusal(0, { message: t.fault.node });
  noteServerTime(response.headers.get("Date"));
  if (response.ok) return { bytes, headers: response.headers };
  // A proxy in front of the node answers in its own way.
  const isOurs = response.headers.get("Content-Type")?.startsWith("application/json");
  const error = isOurs ? JSON.parse(textOf({ bytes })).error : undefined;
  throw new Refusal(response.status, error?.message ? error : { message: t.fault.status(response.status) });
}

/** @param {string} route @param {AbortSignal} [signal] */
export const getBytes = (route, signal) => exchange(route, { signal });

/** @param {string} route @param {AbortSignal} [signal] */
export const getText = async (route, signal) => textOf(await getBytes(route, signal));

/** @template T @param {string} route @param {AbortSignal} [signal] @param {Query} [query] @returns {Promise<T>} */
export async function get(route, signal, query = {}) {
  return /** @type {T} */ (parse(await getText(route + queryString(query), signal)));
}

/**
 * @template T
 * @param {"POST" | "PUT" | "PATCH" | "DELETE"} method @param {string} route @param {unknown} [body]
 * @param {{ revision?: string, key?: string, signal?: AbortSignal }} [options]
 * @returns {Promise<T>}
 */
export async function send(method, route, body, { revision, key, signal } = {}) {
  const headers = new Headers({ "X-Tickonce": "1" });
  if (body !== undefined) headers.set("Content-Type", "application/json");
  if (key) headers.set("Idempotency-Key", key);
  if (revision) headers.set("If-Match", `"${revision}"`);
  const text = textOf(await exchange(route, { method, headers, signal, body: stringify(body) || undefined }));
  return /** @type {T} */ (text ? parse(text) : undefined);
}
