// The lanes, nodes and handlers that the live nodes have.

import { get } from "../app/api.js";
import { h } from "../app/dom.js";
import { stringify } from "../app/json.js";
import { t } from "../text/language.js";

/** @import { ClusterNode, Keys, List } from "../app/types.js" */

/** By the key that takes them. @type {Record<"lane" | "on" | "handler", string[]>} */
let offers = { lane: [], on: [], handler: [] };

/** @param {AbortSignal} [signal] */
export async function loadOffers(signal) {
  /** @type {List<ClusterNode>} */
  const { items } = await get("nodes", signal, { limit: 1000 });
  const all = (/** @type {(node: ClusterNode) => string[]} */ of) => [...new Set(items.flatMap(of))].sort();
  offers = {
    lane: all((node) => node.lanes),
    on: all((node) => [node.name, ...node.labels]),
    handler: all((node) => node.handlers),
  };
}

/** @param {string} key */
export const offerId = (key) => (key in offers ? `offers-${key}` : null);

export const offerLists = () =>
  Object.entries(offers).map(([key, values]) =>
    h(
      "datalist",
      { id: offerId(key) },
      values.map((value) => h("option", { value })),
    ),
  );

/** In words, each key that is new in `keys` and names nothing that a live node has. @param {Keys} keys @param {Keys} old */
export async function unknownNames(keys, old) {
  const isNew = (/** @type {string} */ key) => keys[key] && stringify(keys[key]) !== stringify(old[key]);
  if (Object.keys(offers).some(isNew)) await loadOffers();
  return Object.entries(offers).flatMap(([key, known]) => {
    const wanted = [keys[key]].flat().map(String);
    if (!isNew(key) || wanted.some((name) => known.includes(name))) return [];
    return t.editor.unknown(key, wanted.join(", "), known.join(", "));
  });
}
