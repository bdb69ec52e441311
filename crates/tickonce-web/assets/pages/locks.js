// The locks that are held, and their release.

import { get, queryString, send } from "../app/api.js";
import { h } from "../app/dom.js";
import { listLink, remember } from "../app/links.js";
import { refresh } from "../app/refresh.js";
import { whyNotOperate } from "../app/rights.js";
import { t } from "../text/language.js";
import { button, debounced, searchBox, segments } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";
import { noteView, reasonField } from "../ui/notes.js";
import { Pager } from "../ui/pager.js";
import { ago, empty, heading, NOTHING, panel, table } from "../ui/parts.js";
import { toast } from "../ui/toast.js";

/** @import { List, Lock, Page, Release } from "../app/types.js" */

/** @param {Lock} lock @param {string} layout */
function releaseButton({ name, token, holder }, layout) {
  const release = () =>
    ask({
      title: t.locks.ask(name),
      confirm: t.locks.release,
      isDangerous: true,
      body: (form) => [
        holder && h("p", null, t.locks.heldBy, " ", h("code", null, holder)),
        h("p", null, t.locks.warning),
        reasonField(form),
      ],
      async submit({ reason }) {
        await send("DELETE", "locks" + queryString({ name, layout, token, holder, reason }));
        toast(t.locks.released(name));
      },
    });
  return button(t.locks.release, release, { kind: "small", whyNot: whyNotOperate() });
}

/** @param {Release[]} releases */
const releasesPanel = (releases) =>
  releases.length > 0 &&
  panel(
    t.locks.releases,
    null,
    table("releases", releases, ({ lock, at }) => `${lock} ${at}`, [
      [t.locks.lock, ({ lock }) => h("span.name", null, lock)],
      [t.locks.holder, ({ holders }) => (holders.length > 0 ? h("code", null, holders.join(", ")) : NOTHING)],
      [t.column.detail, noteView, "half"],
    ]),
  );

/** @param {URLSearchParams} query @returns {Page} */
export function locksPage(query) {
  const filter = { prefix: query.get("prefix") ?? "", layout: query.get("layout") === "shedlock" ? "shedlock" : "" };
  // That of the rows shown, which lags behind the filter.
  let layout = filter.layout;
  /** @type {Pager<Lock>} */
  const pager = new Pager("locks");
  /** @type {List<Release>} */
  let releases;
  const reload = debounced(refresh);
  const narrow = (/** @type {Partial<typeof filter>} */ change) => {
    remember(listLink("locks", Object.assign(filter, change)));
    pager.rewind();
    reload();
  };

  return {
    title: () => t.nav.locks,
    async load(signal) {
      const asked = { ...filter };
      await pager.load(signal, asked);
      layout = asked.layout;
      releases = await get("releases", signal);
    },
    view: () => [
      heading(t.nav.locks, t.locks.about),
      h(
        "section.panel",
        null,
        h(
          "div.toolbar",
          null,
          searchBox(t.locks.search, filter.prefix, (prefix) => narrow({ prefix })),
          segments(
            t.locks.layout,
            [
              ["", "tickonce"],
              ["shedlock", "ShedLock"],
            ],
            filter.layout,
            (chosen) => narrow({ layout: chosen }),
          ),
        ),
        pager.items.length === 0
          ? empty(filter.prefix ? t.locks.noMatch : t.locks.none, t.locks.noneAdvice)
          : table("locks", pager.items, (lock) => `${lock.name} ${lock.token}`, [
              [t.locks.lock, (lock) => h("span.name", null, lock.name)],
              [t.locks.holder, (lock) => (lock.holder ? h("code", null, lock.holder) : NOTHING)],
              [t.column.token, (lock) => (lock.token ? h("code", null, lock.token) : NOTHING), "wide muted"],
              [t.column.expires, (lock) => ago(lock.expires), "tight time"],
              [t.column.actions, (lock) => releaseButton(lock, layout), "tight controls"],
            ]),
        pager.view(),
      ),
      releasesPanel(releases.items),
    ],
  };
}
