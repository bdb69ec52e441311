// What surrounds every page: the bar, and the word on whether its data can be trusted.

import { askForOwnPassword } from "../pages/access.js";
import { signInView } from "../pages/sign-in.js";
import { t } from "../text/language.js";
import { clock, zone } from "../text/time.js";
import { button, menu } from "../ui/controls.js";
import { dialogView } from "../ui/dialog.js";
import { icon } from "../ui/icons.js";
import { maintenanceBanner } from "../ui/maintenance.js";
import { nodeTroublesPanel } from "../ui/node-trouble.js";
import { brand, empty, notice } from "../ui/parts.js";
import { switches } from "../ui/switches.js";
import { attempt, toastView } from "../ui/toast.js";
import { send } from "./api.js";
import { h } from "./dom.js";
import { showShortcuts } from "./keyboard.js";
import { here } from "./links.js";
import { refresh } from "./refresh.js";
import { whyNotAdminister } from "./rights.js";
import { app } from "./state.js";

/** @import { Refusal } from "./api.js" */
/** @import { Session } from "./types.js" */

export function shell() {
  const { section, name } = here();
  if (section === "setup" || app.session === null) {
    entitle(section === "setup" ? t.signIn.setupTitle : t.signIn.title);
    return signInView(section === "setup" ? name : undefined);
  }
  entitle((app.session && app.page?.title()) ?? "");
  const skip = () => document.querySelector("main")?.focus();
  return [
    h("button.skip.button", { onclick: skip }, t.nav.skip),
    h(
      "header.bar",
      null,
      h(
        "div.bar-inner",
        null,
        h("a", { href: "#/", "aria-label": "tickonce" }, brand()),
        app.session && [navigation(section), freshness(), account(app.session)],
      ),
    ),
    h("main", { tabindex: -1 }, app.session && maintenanceBanner(), content()),
    app.session &&
      h(
        "footer",
        null,
        h("span", null, `tickonce ${app.session.version}`),
        h("span", null, app.session.store),
        h("span", null, t.time.zone(zone())),
      ),
    app.session && [dialogView(), toastView()],
  ];
}

/** @param {string} title */
function entitle(title) {
  if (document.title !== `${title} · tickonce`) document.title = `${title} · tickonce`;
}

/** @param {string} current */
function navigation(current) {
  const open = [
    ["", t.nav.overview],
    ["jobs", t.nav.jobs],
    ["tasks", t.nav.tasks],
    ["runs", t.nav.runs],
    ["nodes", t.nav.nodes],
    ["locks", t.nav.locks],
  ];
  const forAdmins = whyNotAdminister()
    ? []
    : [
        ["audit", t.nav.audit],
        ["access", t.nav.access],
      ];
  const link = (/** @type {string[]} */ [section, label]) =>
    h("a", { href: `#/${section}`, "aria-current": section === current ? "page" : null }, label);
  return h("nav", { "aria-label": t.nav.label }, [...open, ...forAdmins].map(link));
}

function freshness() {
  const isStale = app.fault !== undefined && ![403, 404].includes(app.fault.status);
  return h(
    "span.freshness",
    { class: isStale ? "warn" : "good" },
    icon(isStale ? "alert" : "dot"),
    isStale ? t.fault.stale : t.fault.live,
  );
}

/** @param {Session} session */
function account(session) {
  const signOut = () =>
    attempt(async () => {
      await send("DELETE", "session");
      // Nothing that this user saw stays in the tab.
      location.reload();
    });
  return menu(
    t.account.label,
    [icon("user"), h("span.account-name", null, session.name), icon("down")],
    [
      h("p.menu-head", null, h("strong", null, session.name), h("span.muted", null, t.role[session.role])),
      switches(),
      h("hr"),
      button(t.shortcuts.title, showShortcuts),
      session.is_user && button(t.account.password, askForOwnPassword),
      session.sign_in && button(t.account.signOut, signOut),
    ],
  );
}

/** @param {Refusal} fault */
function cause(fault) {
  if (fault.status === 0) return t.fault.node;
  if (fault.status === 401) return t.fault.signedOut;
  return fault.code === "unavailable" ? t.fault.store : t.fault.refused;
}

function content() {
  const { fault, loaded, page } = app;
  const detail = fault?.status ? fault.message : "";
  const retry = button(t.action.retry, refresh);
  const ownTroubles = fault?.code === "unavailable" && nodeTroublesPanel(app.localTroubles);
  // Until the node has said who has signed in, the page may be another's.
  if (loaded === undefined || !app.session) {
    if (!fault) return h("p.loading", { role: "status" }, t.fault.loading);
    const home = h("a.button", { href: "#/" }, t.nav.overview);
    if (fault.status === 404) return empty(t.fault.notFound, detail, home);
    if (fault.status === 403) return empty(t.fault.forbidden, detail, home);
    return [ownTroubles, empty(cause(fault), detail || t.fault.retrying, retry)];
  }
  const title = fault?.status === 404 ? t.fault.gone : fault && cause(fault);
  return [
    title && notice("warn", title, [t.fault.showing(clock(loaded)), " ", detail], retry),
    ownTroubles,
    h("div.page", { key: app.address, class: fault && "stale" }, page?.view()),
  ];
}
