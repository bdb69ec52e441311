// Signing in, and making the first admin.

import { send } from "../app/api.js";
import { h } from "../app/dom.js";
import { refresh } from "../app/refresh.js";
import { app } from "../app/state.js";
import { t } from "../text/language.js";
import { button } from "../ui/controls.js";
import { Form, mistake } from "../ui/form.js";
import { brand } from "../ui/parts.js";
import { switches } from "../ui/switches.js";

/** @import { Child } from "../app/dom.js" */
/** @import { Values } from "../ui/form.js" */

let form = new Form();
let usesToken = false;

/** @param {HTMLElement} element @param {boolean} isNew */
const focus = (element, isNew) => isNew && element.focus();

/** A new password, twice. @param {Form} within */
export const newPasswordFields = (within) => [
  within.field(
    t.signIn.newPassword,
    { name: "password", type: "password", autocomplete: "new-password" },
    { hint: t.signIn.passwordHint },
  ),
  within.field(t.signIn.again, { name: "again", type: "password", autocomplete: "new-password" }),
];

/** @param {Values} values */
export function newPassword({ password, again }) {
  if (password !== again) throw mistake("again", t.signIn.differs);
  return password;
}

/** @param {string} title @param {Child} body @param {string} note */
const card = (title, body, note) =>
  h(
    "main.gate",
    null,
    h("div.gate-card.stack", { key: title }, brand(), h("h1", null, title), body, h("p.hint", null, note)),
    switches(),
  );

function signIn() {
  const submit = async (/** @type {Values} */ values) => {
    await send("POST", "session", usesToken ? { token: values.token.trim() } : values);
    app.session = undefined;
    await refresh();
    // The password was right, so the browser must have dropped the cookie.
    if (app.session === null && app.page) throw mistake("cookie", t.signIn.noCookie);
  };
  const swap = () => {
    usesToken = !usesToken;
    form = new Form();
  };
  const fields = usesToken
    ? [form.field(t.signIn.token, { name: "token", type: "password", drawn: focus })]
    : [
        form.field(t.signIn.name, { name: "name", autocomplete: "username", drawn: focus }),
        form.field(t.signIn.password, { name: "password", type: "password", autocomplete: "current-password" }),
      ];
  const buttons = [
    h("button.button.primary", null, t.signIn.title),
    button(usesToken ? t.signIn.usePassword : t.signIn.useToken, swap, { kind: "quiet" }),
  ];
  return card(t.signIn.title, form.view(submit, fields, buttons), t.signIn.noAccount);
}

/** @param {string} code */
function setUp(code) {
  const submit = async (/** @type {Values} */ values) => {
    await send("POST", "setup", { code, name: values.name, password: newPassword(values) });
    app.session = undefined;
    // The code leaves the history too.
    location.replace("#/");
  };
  const fields = [
    form.field(t.signIn.name, { name: "name", autocomplete: "username", drawn: focus }),
    newPasswordFields(form),
  ];
  const buttons = [
    h("button.button.primary", null, t.signIn.create),
    button(t.signIn.haveAccount, "#/", { kind: "quiet" }),
  ];
  return card(t.signIn.setupTitle, form.view(submit, fields, buttons), t.signIn.setupNote);
}

/** @param {string} [code] The one-time code of a set-up link. */
export const signInView = (code) => (code === undefined ? signIn() : setUp(code));

addEventListener("hashchange", () => (form = new Form()));
