// A run's output: its end at first, and then what is added. What has been drawn never changes, so a reader is not moved.

import { get, getBytes, path, queryString } from "../app/api.js";
import { h } from "../app/dom.js";
import { refresh } from "../app/refresh.js";
import { number, t } from "../text/language.js";
import { plain, read, UNSTYLED } from "./ansi.js";
import { button, copyButton, debounced, searchBox } from "./controls.js";
import { empty, panel } from "./parts.js";

/** @import { Child, Tree } from "../app/dom.js" */

const FIRST_BYTES = 64 * 1024;
/** The browser lays a block of about this many characters out only when it comes into view. */
const BLOCK = 32 * 1024;
/** A follower's tab drops its oldest blocks past this many. */
const MOST_BLOCKS = 1000;
const GAP = /^(\[\d+ bytes left out\])$/m;

/** @param {string} text @param {typeof UNSTYLED} before @param {number} key */
function block(text, before, key) {
  const { spans, style } = read(text, before);
  const draw = (/** @type {typeof spans[0]} */ { text, colour, isBold }) =>
    text
      .split(GAP)
      .map((part, at) =>
        at % 2
          ? h("mark", null, t.output.gap(Number(part.replace(/\D/g, ""))))
          : h(isBold ? "b" : "span", { class: colour !== undefined && `ansi-${colour}` }, part),
      );
  return { tree: h("span.block", { key }, spans.map(draw)), style };
}

/** The text so far, from one position on. */
class Blocks {
  /** @type {Tree[]} */
  #closed = [];
  #count = 0;
  #open = "";
  #style = UNSTYLED;
  #decoder = new TextDecoder();
  /** @type {Tree[]} */
  trees = [];
  text = "";

  /** @param {ArrayBuffer} bytes @param {boolean} isLast */
  add(bytes, isLast) {
    const text = this.#decoder.decode(bytes, { stream: !isLast });
    this.text += text;
    this.#open += text;
    for (let end; (end = this.#open.indexOf("\n", BLOCK) + 1); this.#open = this.#open.slice(end)) {
      const { tree, style } = block(this.#open.slice(0, end), this.#style, this.#count++);
      this.#closed.push(tree);
      this.#style = style;
    }
    if (text) this.trees = [...this.#closed, block(this.#open, this.#style, this.#count).tree];
  }

  get isLong() {
    return this.#closed.length > MOST_BLOCKS;
  }
}

export class Output {
  #route;
  #blocks = new Blocks();
  /** Where the text begins. */
  #start = 0;
  /** Where the next part begins; undefined until the end has been fetched. @type {number | undefined} */
  #next;
  isComplete = false;
  /** The end stays in view unless the reader has scrolled up. */
  #follows = true;
  #top = 0;
  #search = "";
  /** @type {{ of: string, items: { number: number, text: string }[], more: boolean, left_out: number, end: number | undefined } | undefined} */
  #found;
  #searchSoon = debounced(refresh, 300);
  /** @type {{ trees: Tree[], view: Child } | undefined} */
  #drawn;

  /** @param {string} id */
  constructor(id) {
    this.#route = path`runs/${id}`;
  }

  /** @param {number | undefined} from */
  #restart(from) {
    [this.#blocks, this.#start, this.#next, this.isComplete] = [new Blocks(), 0, from, false];
    [this.#follows, this.#top] = [from === undefined, 0];
  }

  /** @param {AbortSignal} signal */
  async load(signal) {
    if (this.#follows && this.#blocks.isLong && !this.isComplete) this.#restart(undefined);
    for (let more = "now"; more === "now" && !this.isComplete;) {
      const part = this.#next === undefined ? { last: FIRST_BYTES } : { from: this.#next };
      const { bytes, headers } = await getBytes(`${this.#route}/output${queryString(part)}`, signal);
      if (this.#next === undefined) this.#start = Number(headers.get("Tickonce-Start"));
      more = headers.get("Tickonce-More") ?? "never";
      [this.#next, this.isComplete] = [Number(headers.get("Tickonce-Next")), more === "never"];
      this.#blocks.add(bytes, this.isComplete);
    }
    // A search reads all the output, so it is repeated only once that is complete.
    const [of, end] = [this.#search, this.isComplete ? this.#next : undefined];
    if (of && (this.#found?.of !== of || this.#found.end !== end))
      this.#found = {
        .../** @type {{ items: [], more: boolean, left_out: number }} */ (
          await get(`${this.#route}/lines`, signal, { search: of })
        ),
        of,
        end,
      };
  }

  /** @param {Element} element */
  #noteScroll({ scrollHeight, scrollTop, clientHeight }) {
    if (scrollHeight - scrollTop - clientHeight < 24) this.#follows = true;
    else if (scrollTop < this.#top) this.#follows = false;
    this.#top = scrollTop;
  }

  #text() {
    const { trees } = this.#blocks;
    const drawn = (/** @type {Element} */ element) => {
      // The event of a scroll may be yet to come.
      if (element.scrollTop < this.#top) this.#noteScroll(element);
      const selection = getSelection();
      const isSelecting = selection && !selection.isCollapsed && element.contains(selection.anchorNode);
      if (this.#follows && !isSelecting) element.scrollTop = element.scrollHeight;
      this.#top = element.scrollTop;
    };
    const onscroll = (/** @type {Event} */ { target }) => this.#noteScroll(/** @type {Element} */ (target));
    const props = {
      key: this.#start,
      tabindex: 0,
      role: "log",
      "aria-live": "off",
      "aria-label": t.run.output,
      onscroll,
      drawn,
    };
    if (this.#drawn?.trees !== trees) this.#drawn = { trees, view: h("pre.output", props, trees) };
    return this.#drawn.view;
  }

  #lines() {
    const found = this.#found;
    if (!this.#search || !found) return null;
    const line = (/** @type {typeof found.items[0]} */ { number: at, text }) =>
      h("li", { key: at }, h("span.faint", null, number(at)), h("span", null, plain(text)));
    return [
      h(
        "p.output-note",
        { role: "status" },
        found.more ? t.output.first(found.items.length) : t.output.found(found.items.length),
      ),
      found.left_out > 0 && h("p.output-note", null, t.output.partial),
      found.items.length > 0 && h("ol.found", { tabindex: 0, "aria-label": t.output.search }, found.items.map(line)),
    ];
  }

  /** @param {boolean} isLive @param {string} fileName */
  view(isLive, fileName) {
    const { text, trees } = this.#blocks;
    const search = (/** @type {string} */ text) => {
      this.#search = text;
      this.#searchSoon();
    };
    const showAll = () => {
      this.#restart(0);
      return refresh();
    };
    const isEmpty = trees.length === 0;
    return panel(
      t.run.output,
      h(
        "div.actions",
        null,
        isLive && h("span.muted", null, t.run.following),
        !isEmpty && [
          searchBox(t.output.search, this.#search, search),
          this.#start === 0 && copyButton(() => plain(text)),
          h("a.button.small", { href: `api/v1/${this.#route}/output`, download: fileName }, t.output.download),
        ],
      ),
      this.#lines(),
      this.#start > 0 &&
        h("p.output-note", null, t.output.earlier(this.#start), button(t.output.all, showAll, { kind: "small" })),
      isEmpty ? empty(isLive ? t.run.noOutputYet : this.isComplete ? t.run.noOutput : t.fault.loading) : this.#text(),
    );
  }
}
