// One page of a list that the API gives by cursor.

import { get } from "../app/api.js";
import { h } from "../app/dom.js";
import { refresh } from "../app/refresh.js";
import { t } from "../text/language.js";
import { button } from "./controls.js";

/** @template T */
export class Pager {
  /** @type {T[]} */
  items = [];
  /** @type {string | null} */
  #next = null;
  /** The cursors that led here. @type {string[]} */
  #trail = [];
  #route;
  #limit;

  /** @param {string} route */
  constructor(route, limit = 50) {
    this.#route = route;
    this.#limit = limit;
    this.#trail = history.state?.[route] ?? [];
  }

  /** The history keeps it, so that Back leads to the same page. @param {string[]} trail */
  #go(trail) {
    this.#trail = trail;
    history.replaceState({ ...history.state, [this.#route]: trail }, "");
  }

  get isLast() {
    return this.#next === null;
  }

  get isFirst() {
    return this.#trail.length === 0;
  }

  /** @param {AbortSignal} signal @param {import("../app/api.js").Query} [query] */
  async load(signal, query) {
    /** @type {import("../app/types.js").List<T>} */
    const list = await get(this.#route, signal, { ...query, limit: this.#limit, after: this.#trail.at(-1) });
    this.items = list.items;
    this.#next = list.next;
  }

  /** For when the filter changes. */
  rewind() {
    this.#go([]);
    this.#next = null;
  }

  view() {
    const next = this.#next;
    if (this.isFirst && !next) return null;
    const turn = (/** @type {string[]} */ trail) => async () => {
      this.#go(trail);
      const panel = document.activeElement?.closest(".panel");
      await refresh();
      if (panel && panel.getBoundingClientRect().top < 0) panel.scrollIntoView();
    };
    const options = { kind: "small", repeats: true };
    return h(
      "div.pager",
      null,
      h("span.muted", null, t.pager.page(this.#trail.length + 1)),
      button(t.pager.previous, turn(this.#trail.slice(0, -1)), {
        ...options,
        whyNot: this.isFirst ? t.pager.first : "",
      }),
      button(t.pager.next, turn([...this.#trail, next ?? ""]), { ...options, whyNot: next ? "" : t.pager.last }),
    );
  }
}
