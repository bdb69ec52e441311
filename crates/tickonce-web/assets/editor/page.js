// Creates a job, or edits one without overwriting anyone else's edit.

import { get, path, Refusal, send } from "../app/api.js";
import { h, redraw, withText } from "../app/dom.js";
import { differences, show } from "../app/json.js";
import { go, jobLink } from "../app/links.js";
import { refresh } from "../app/refresh.js";
import { whyNotOperate, whyNotSetCommands } from "../app/rights.js";
import { t } from "../text/language.js";
import { zone } from "../text/time.js";
import { changeList } from "../ui/changes.js";
import { button, field } from "../ui/controls.js";
import { crumbs, heading, notice } from "../ui/parts.js";
import { toast } from "../ui/toast.js";
import { Draft } from "./draft.js";
import { concerns, editorForm } from "./form.js";
import { loadKeys } from "./keys.js";
import { loadOffers, unknownNames } from "./offers.js";
import { LivePreview } from "./preview.js";

/** @import { AuditEntry, Change, Finding, Job, List, Page } from "../app/types.js" */

const HIDDEN = "[hidden]";
/** The name of a button that saves despite what the notice around it says. */
const ANYWAY = "anyway";

/** @param {string} label */
const anywayButton = (label) => h("div", null, h("button.button.danger", { name: ANYWAY, onclick: onlySingle }, label));

/** The second click of two must not answer a question that the first has raised. @param {MouseEvent} event */
const onlySingle = (event) => event.detail > 1 && event.preventDefault();

function blankDraft() {
  const draft = new Draft({ timezone: zone() });
  draft.schedule = "cron";
  draft.work = whyNotSetCommands() ? "handler" : "command";
  return draft;
}

/** @param {{ user?: string, theirs: Change[], clashes: Change[] }} conflict */
const conflictView = ({ user, theirs, clashes }) =>
  h(
    "div.conflict",
    { tabindex: -1 },
    notice(
      "warn",
      t.editor.changedBy(user ?? t.editor.someone),
      h(
        "div.stack.close",
        null,
        changeList(theirs),
        h("p", null, t.editor.merged),
        clashes.length > 0 && [
          h("strong", null, t.editor.clashes),
          changeList(clashes),
          anywayButton(t.editor.overwrite),
        ],
      ),
    ),
  );

/** @param {string} [name] Of the job to edit. @returns {Page} */
export function editorPage(name) {
  /** @type {Draft} */
  let draft;
  /** @type {LivePreview} */
  let preview;
  /** The job that the draft lies over. @type {Job | undefined} */
  let stored;
  let newName = "";
  /** @type {Finding[]} */
  let findings = [];
  /** @type {Parameters<typeof conflictView>[0] | undefined} */
  let conflict;
  /** Why no live node could run what was about to be saved. @type {string[]} */
  let cannotRun = [];
  let [isUnsaved, isSaving] = [false, false];
  const title = () => (name ? t.editor.title(name) : t.jobs.add);

  /** @param {string} key */
  function changed(key) {
    isUnsaved = true;
    cannotRun = [];
    findings = findings.filter((finding) => finding.field && !concerns(finding, key));
    preview.soon();
  }

  /** Slips the job as it now is under what was typed. @param {string} job */
  async function rebase(job) {
    /** @type {[Job, List<AuditEntry>]} */
    const [latest, audit] = await Promise.all([get(path`jobs/${job}`), get("audit", undefined, { job, limit: 3 })]);
    const theirs = differences(draft.base, latest.keys);
    // A hidden value reads the same whether or not they have changed it.
    const mayBeTheirs = (/** @type {Change} */ change) =>
      theirs.some(({ key }) => key === change.key) || show(change.from).includes(HIDDEN);
    stored = latest;
    draft.rebase(latest.keys);
    // The change may have come from the file or the command line, which the audit log does not see.
    const user = audit.items.find(({ changes }) =>
      changes.some(({ key }) => theirs.some((their) => their.key.split(".")[0] === key)),
    )?.user;
    conflict = { user, theirs, clashes: differences(latest.keys, draft.result().keys).filter(mayBeTheirs) };
    preview.update();
  }

  /** @param {boolean} isAnyway */
  async function save(isAnyway) {
    const result = draft.result();
    const blanks = [...(name || newName.trim() ? [] : ["name"]), ...draft.blanks()];
    findings = [...blanks.map((key) => ({ field: key, message: t.editor.required })), ...result.findings];
    if (findings.length > 0 || (!isAnyway && conflict?.clashes.length)) return;
    conflict = undefined;
    cannotRun = isAnyway ? [] : await unknownNames(result.keys, draft.base);
    if (cannotRun.length > 0) return;
    try {
      /** @type {Job} */
      const saved = name
        ? await send("PUT", path`jobs/${name}?rerun=false`, result.keys, { revision: stored?.revision })
        : await send("POST", "jobs", { ...result.keys, name: newName.trim() });
      isUnsaved = false;
      toast(t.done.saved(saved.name));
      if (saved.finished && !saved.outcome?.scheduled) toast(t.done.notScheduled, "info");
      for (const { message } of saved.warnings ?? []) toast(message, "info");
      go(jobLink(saved.name));
    } catch (error) {
      if (!name || Refusal.from(error).code !== "changed") throw error;
      await rebase(name);
    }
  }

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (isSaving || whyNotOperate()) return;
    isSaving = true;
    await save(event.submitter?.getAttribute("name") === ANYWAY).catch((error) => {
      const refusal = Refusal.from(error);
      findings =
        refusal.code === "conflict" && !name ? [{ field: "name", message: refusal.message }] : refusal.findings;
      if (refusal.status === 401) refresh();
    });
    isSaving = false;
    redraw();
    // Once that has been drawn.
    queueMicrotask(() =>
      /** @type {HTMLElement | null} */ (document.querySelector(".conflict, [aria-invalid=true]"))?.focus(),
    );
  }

  function nameField() {
    const oninput = withText((text) => {
      newName = text;
      changed("name");
    });
    const error = findings.find((finding) => finding.field === "name")?.message;
    return field(
      t.signIn.name,
      { name: "name", value: newName, oninput },
      { error, hint: t.editor.nameHint, kind: "full" },
    );
  }

  return {
    title,
    isUnsaved: () => isUnsaved,
    async load(signal) {
      // Only the first load counts: the form must not change under the typist. The rest notice a lost connection.
      if (draft) return void (await get("session", signal));
      await Promise.all([loadKeys(signal), loadOffers(signal)]);
      stored = name ? await get(path`jobs/${name}`, signal) : undefined;
      draft = stored ? new Draft(stored.keys) : blankDraft();
      preview = new LivePreview(
        draft,
        () => name ?? newName.trim(),
        () => stored,
      );
      await preview.update();
    },
    view() {
      const all = [
        ...findings,
        ...preview.findings.filter((finding) => !findings.some((other) => other.field === finding.field)),
      ];
      const { view, placed } = editorForm(draft, {
        findings: all,
        changed,
        name: !name && nameField(),
        preview: preview.view(),
      });
      const unplaced = all.filter((finding) => !placed.some((key) => concerns(finding, key)));
      const whyNot = whyNotOperate();
      const label = name ? t.action.save : t.editor.create;
      return h(
        "form.editor.stack",
        { onsubmit, novalidate: true, "aria-busy": isSaving },
        name ? crumbs(["#/jobs", t.nav.jobs], [jobLink(name), name]) : crumbs(["#/jobs", t.nav.jobs]),
        heading(title(), stored?.declared ? t.editor.overrides : t.editor.atOnce),
        whyNot && notice("info", whyNot),
        // Enter in a field presses the form's first button, which must not be one that overrules a notice.
        h("button", { hidden: true }),
        conflict && conflictView(conflict),
        cannotRun.length > 0 &&
          h(
            "div.conflict",
            { tabindex: -1 },
            notice(
              "warn",
              t.editor.cannotRun,
              h(
                "div.stack.close",
                null,
                cannotRun.map((why) => h("p", null, why)),
                anywayButton(t.editor.saveAnyway),
              ),
            ),
          ),
        view,
        h(
          "div.save-bar",
          null,
          unplaced.map(({ message }) => notice("bad", message)),
          h(
            "div.actions",
            null,
            button(t.action.cancel, name ? jobLink(name) : "#/jobs"),
            whyNot
              ? button(label, "", { kind: "primary", whyNot })
              : h("button.button.primary", { onclick: onlySingle }, label),
          ),
        ),
      );
    },
  };
}
