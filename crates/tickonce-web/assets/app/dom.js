// Describes the page as a tree, and brings the document into line with it by the smallest changes, so that
// a refresh leaves focus, selection, scrolling and typed text alone. Text only ever becomes a text node.

/**
 * @typedef {{ tag: string, props: Props, children: Child[] }} Tree
 * @typedef {Tree | string | number | boolean | null | undefined | Children} Child
 * @typedef {Child[]} Children
 * @typedef {Record<string, unknown>} Props Attributes; `on…` handlers; `key`, an identity among siblings;
 *   `value` and `checked`; and `drawn(element, isNew)`, called once the document is up to date.
 * @typedef {{ node: Element | Text, tree: Tree | string, children: Map<string, Drawn> }} Drawn
 */

const SVG = "http://www.w3.org/2000/svg";

/** @type {(() => void) | undefined} */
let draw;
let isQueued = false;
/** @type {(() => void)[]} */
let hooks = [];

/**
 * @param {string} selector A tag and its classes: `"p.note"`.
 * @param {Props | null} [props]
 * @param {Child[]} children
 * @returns {Tree}
 */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  if (props?.class) classes.push(String(props.class));
  return { tag, props: { ...props, class: classes.join(" ") || undefined }, children };
}

/** @param {Element} root @param {() => Child} view */
export function mount(root, view) {
  /** @type {Map<string, Drawn>} */
  let drawn = new Map();
  draw = () => {
    isQueued = false;
    drawn = patchChildren(root, drawn, [view()]);
    const due = hooks;
    hooks = [];
    for (const hook of due) hook();
  };
  redraw();
}

/** Asks for the view to be drawn again. Event handlers need not: it follows each of them. */
export function redraw() {
  if (isQueued || !draw) return;
  isQueued = true;
  queueMicrotask(draw);
}

/**
 * A child without a key is known by its place, and an absent one keeps its place free.
 * @param {Child[]} children @param {string} path @param {Map<string, Tree | string>} into
 */
function flatten(children, path, into) {
  children.forEach((child, index) => {
    const place = `${path}.${index}`;
    if (Array.isArray(child)) flatten(child, place, into);
    else if (child === null || child === undefined || child === "" || typeof child === "boolean") return;
    else if (typeof child !== "object") into.set(place, String(child));
    else {
      const key = child.props.key === undefined ? place : `${path}:${child.props.key}`;
      into.set(into.has(key) ? place : key, child);
    }
  });
  return into;
}

/** @param {Tree | string | undefined} tree */
const tagOf = (tree) => (typeof tree === "string" ? "#text" : tree?.tag);

/** @param {Element} parent @param {Map<string, Drawn>} before @param {Child[]} children */
function patchChildren(parent, before, children) {
  const wanted = flatten(children, "", new Map());
  for (const [key, old] of before) {
    if (tagOf(wanted.get(key)) === tagOf(old.tree)) continue;
    old.node.remove();
    before.delete(key);
  }
  /** @type {Map<string, Drawn>} */
  const after = new Map();
  let cursor = parent.firstChild;
  for (const [key, tree] of wanted) {
    const drawn = patch(parent, before.get(key), tree);
    after.set(key, drawn);
    // Moving a node would blur it, so the others move round it.
    if (cursor !== drawn.node && drawn.node.contains(document.activeElement)) {
      while (cursor && cursor !== drawn.node) {
        const next = cursor.nextSibling;
        parent.append(cursor);
        cursor = next;
      }
    }
    if (cursor === drawn.node) cursor = cursor.nextSibling;
    else parent.insertBefore(drawn.node, cursor);
  }
  return after;
}

/** @param {Element} parent @param {Drawn | undefined} old @param {Tree | string} tree @returns {Drawn} */
function patch(parent, old, tree) {
  if (old?.tree === tree) return old;
  if (typeof tree === "string") {
    const node = /** @type {Text} */ (old?.node ?? new Text());
    // Appending keeps a selection in output that grows.
    if (tree.startsWith(node.data)) node.appendData(tree.slice(node.length));
    else node.data = tree;
    return { node, tree, children: new Map() };
  }
  const isSvg = tree.tag === "svg" || parent.namespaceURI === SVG;
  const create = () => (isSvg ? document.createElementNS(SVG, tree.tag) : document.createElement(tree.tag));
  const node = /** @type {Element} */ (old?.node ?? create());
  // Children first: a select can take a value only once it has the option.
  const children = patchChildren(node, old?.children ?? new Map(), tree.children);
  patchProps(node, old ? /** @type {Tree} */ (old.tree).props : {}, tree.props);
  const { drawn } = tree.props;
  if (typeof drawn === "function") hooks.push(() => drawn(node, !old));
  return { node, tree, children };
}

/** @param {Element} element @param {Props} before @param {Props} after */
function patchProps(element, before, after) {
  for (const name of Object.keys({ ...before, ...after })) {
    const value = after[name];
    if (name === "key" || name === "drawn") continue;
    if (name === "value" || name === "checked") {
      if (Reflect.get(element, name) !== value || !(name in before)) Reflect.set(element, name, value ?? "");
    } else if (value === before[name]) {
      continue;
    } else if (name.startsWith("on")) {
      Reflect.set(element, name, typeof value === "function" ? handler(value) : null);
    } else if (value === undefined || value === null || (value === false && !name.startsWith("aria-"))) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : String(value));
    }
  }
}

/** @param {Function} handle @returns {(event: Event) => void} */
function handler(handle) {
  return (event) => {
    const outcome = handle(event);
    redraw();
    if (outcome instanceof Promise) outcome.finally(redraw);
  };
}

/** A handler for a control, which is given the control's text. @param {(text: string) => unknown} take */
export const withText = (take) => (/** @type {Event} */ event) =>
  take(/** @type {HTMLInputElement} */ (event.target).value);
