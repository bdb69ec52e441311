// Icons, as strokes on a 16-unit square.

import { h } from "../app/dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5";

const PATHS = {
  succeeded: `${RING}M5.4 8.2l1.8 1.8l3.4-3.8`,
  failed: "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4zM6 6l4 4M10 6l-4 4",
  timed_out: "M4 2h8M4 14h8M5 2v2.5L11 11.5V14M11 2v2.5L5 11.5V14",
  lost: `${RING}M6.3 6.4a1.75 1.75 0 1 1 2.6 1.5c-.6.35-.9.6-.9 1.1M8 11.2v.05`,
  cancelled: `${RING}M3.7 12.3l8.6-8.6`,
  skipped: "M2 11.5a6 6 0 0 1 11.4-2.4M14 5.5l-.4 3.8l-3.7-.9M8 12v.05",
  pending: `${RING}M8 4.8V8l2.2 1.4`,
  running: "M8 1.75A6.25 6.25 0 1 1 1.75 8",
  alert: "M8 2.2l6.4 11.3H1.6zM8 6.6v3M8 11.5v.05",
  unplugged: "M6 2v3M10 2v3M4 5h8v2.5a4 4 0 0 1-8 0zM8 11.5v3",
  info: `${RING}M8 7.5V11M8 5.1v.05`,
  play: "M4.5 2.8v10.4L13 8z",
  pause: "M5.5 3.5v9M10.5 3.5v9",

  stop: "M4 4h8v8H4z",
  edit: "M2.5 13.5l.7-3.2l7.8-7.8l2.5 2.5l-7.8 7.8zM9.5 4L12 6.5",
  plus: "M8 3v10M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9M10.4 10.4l3.1 3.1",
  user: "M8 2.5a2.6 2.6 0 1 0 0 5.2a2.6 2.6 0 0 0 0-5.2M2.8 13.8a5.4 4.6 0 0 1 10.4 0",
  down: "M4.5 6.5L8 10l3.5-3.5",
  more: "M3.2 7.6v.8M8 7.6v.8M12.8 7.6v.8",
  copy: "M5.5 5.5h8v8h-8zM10.5 3V2.5h-8v8H3",
  lock: "M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2",
  dot: "M8 6a2 2 0 1 0 0 4a2 2 0 0 0 0-4M8 7.3v1.4M7.3 8h1.4",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true, class: `icon-${name}` }, h("path", { d: PATHS[name] }));
