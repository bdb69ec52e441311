// JSON that survives a round trip, and the differences between two sets of keys.

/** @import { Change, Keys } from "./types.js" */

const raw = /** @type {{ rawJSON?: (text: string) => object, isRawJSON?: (value: unknown) => boolean }} */ (JSON);

/**
 * Like `JSON.parse`, but a whole number past 2^53, such as an id in a payload, is written back as it was read.
 * @param {string} text @returns {unknown}
 */
export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  /** @type {(key: string, value: unknown, context?: { source?: string }) => unknown} */
  const keep = (_key, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && raw.rawJSON && context?.source
      ? raw.rawJSON(context.source)
      : value;
  return JSON.parse(text, keep);
}

/** @param {unknown} value @returns {value is Keys} */
export const isTable = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !raw.isRawJSON?.(value);

/** A value as people read it. @param {unknown} value */
export const show = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

/** Each value that is not a table, by its dotted path. @param {Keys} keys @returns {[string, unknown][]} */
export function leaves(keys, prefix = "") {
  return Object.entries(keys).flatMap(([key, value]) =>
    isTable(value) && Object.keys(value).length > 0 ? leaves(value, `${prefix}${key}.`) : [[prefix + key, value]],
  );
}

/** @param {Keys} before @param {Keys} after @returns {Change[]} */
export function differences(before, after) {
  const [from, to] = [new Map(leaves(before)), new Map(leaves(after))];
  return [...new Set([...from.keys(), ...to.keys()])]
    .map((key) => ({ key, from: from.get(key), to: to.get(key) }))
    .filter((change) => JSON.stringify(change.from) !== JSON.stringify(change.to));
}
