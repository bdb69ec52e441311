// Keeps the open page's data fresh: one load at a time, and none while the tab is hidden.

import { now } from "../text/time.js";
import { get, Refusal } from "./api.js";
import { redraw } from "./dom.js";
import { here } from "./links.js";
import { app } from "./state.js";

/** @import { ClusterNode, List, Session } from "./types.js" */

const PERIOD = 3000;
/** A role can be changed by someone else, and the controls follow it. */
const SESSION_PERIOD = 60_000;

let loading = new AbortController();
let timer = 0;
let sessionRead = 0;
/** Whose data the tab holds. @type {Session | undefined} */
let caller;

/** Two tokens may have one name. @param {Session} session */
const isAnother = ({ name, role }) => caller && (caller.name !== name || (!app.session && caller.role !== role));

/** Nothing that the last caller saw or typed is left for the next. */
function startAfresh() {
  Object.assign(app, { page: undefined, loaded: undefined, session: null });
  redraw();
  location.reload();
}

/** Lets a page be shown while its load goes on with the details. @param {AbortSignal} signal The load's. */
export function arrived(signal) {
  if (signal.aborted) return;
  app.loaded = now();
  redraw();
}

/** It is refused too unless the node knows the caller without its store. @param {AbortSignal} signal */
async function loadLocalTroubles(signal) {
  /** @type {import("./types.js").NodeTroubles | undefined} */
  const answer = await get("node-troubles", signal).catch(() => undefined);
  if (signal.aborted) return;
  app.localTroubles = answer && !answer.complete ? answer.items : [];
  redraw();
}

/** @param {AbortSignal} signal */
async function loadSilentSessions(signal) {
  /** @type {List<ClusterNode>} */
  const { items } = await get("nodes", signal, { limit: 1000 });
  app.silentSessions = items.filter((node) => node.overdue).map((node) => node.session);
}

/** @param {AbortSignal} signal */
async function loadMaintenance(signal) {
  /** @type {Pick<typeof app, "maintenance">} */
  const { maintenance } = await get("maintenance", signal);
  app.maintenance = maintenance;
}

/** Loads the page's data now, in place of any load under way. */
export async function refresh() {
  clearTimeout(timer);
  loading.abort();
  if (app.session === null || here().section === "setup") return;
  const { signal } = (loading = new AbortController());
  const began = performance.now();
  try {
    if (!app.session || Date.now() - sessionRead > SESSION_PERIOD) {
      /** @type {Session} */
      const session = await get("session", signal);
      if (isAnother(session)) return startAfresh();
      app.session = caller = session;
      sessionRead = Date.now();
    }
    await Promise.all([
      app.page?.load(signal),
      loadMaintenance(signal),
      app.page?.showsRuns && loadSilentSessions(signal),
    ]);
    if (signal.aborted) return;
    arrived(signal);
    [app.fault, app.localTroubles] = [undefined, []];
  } catch (error) {
    if (signal.aborted) return;
    const refusal = Refusal.from(error);
    // The page stays as it is behind the sign-in form, with whatever was typed into it.
    if (refusal.status === 401 && app.session?.sign_in !== false) app.session = null;
    else app.fault = refusal;
  }
  redraw();
  if (app.fault?.code === "unavailable") await loadLocalTroubles(signal);
  if (signal.aborted) return;
  // A store that is slow to answer is asked less often.
  const wait = Math.max(app.page?.period?.() ?? PERIOD, Math.min(performance.now() - began, PERIOD * 2));
  timer = setTimeout(() => document.hidden || refresh(), wait);
}

export function startRefreshing() {
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  // For "3 min ago" and the like.
  setInterval(() => document.hidden || redraw(), 1000);
  refresh();
}
