// What the whole page shares: who is signed in, what is shown, and how fresh it is.

/** @import { Refusal } from "./api.js" */
/** @import { NodeTrouble, Page, Session } from "./types.js" */

export const app = {
  /** Undefined until the node has said; null when signed out. @type {Session | null | undefined} */
  session: undefined,
  /** @type {Page | undefined} */
  page: undefined,
  /** The address that `page` was opened at. */
  address: "",
  /** When the page's data was last loaded. @type {number | undefined} */
  loaded: undefined,
  /** Why the latest load failed, if it did. @type {Refusal | undefined} */
  fault: undefined,
  /** What the node says of itself while it cannot reach its store. @type {NodeTrouble[]} */
  localTroubles: [],
  /** The sessions that have missed two renewals. @type {string[]} */
  silentSessions: [],
  /** @type {import("./types.js").Maintenance | null} */
  maintenance: null,
};
