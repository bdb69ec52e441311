// The page's addresses.

import { path, queryString } from "./api.js";

/** @param {string} name */
export const jobLink = (name) => path`#/jobs/${name}`;
/** @param {string} name */
export const editLink = (name) => `${jobLink(name)}?edit`;
/** @param {string} id */
export const runLink = (id) => path`#/runs/${id}`;
/** @param {string} section @param {import("./api.js").Query} query */
export const listLink = (section, query) => `#/${section}${queryString(query)}`;
export const NEW_JOB = "#/jobs?new";

/** The parts of the present address. */
export function here() {
  const [, section = "", name = "", query = ""] = /^#\/([^/?]*)\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { section, name: decode(name), query: new URLSearchParams(query) };
}

/** @param {string} name */
function decode(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    // Typed by hand, with a bare %.
    return name;
  }
}

/** @param {string} link */
export function go(link) {
  location.hash = link;
}

/** Keeps a page's filters in the address, without opening it anew. @param {string} link */
export function remember(link) {
  history.replaceState(null, "", link);
}
