// Users, tokens and one's own password.

import { get, path, queryString, send } from "../app/api.js";
import { h } from "../app/dom.js";
import { app } from "../app/state.js";
import { t } from "../text/language.js";
import { DAY, duration, millis } from "../text/time.js";
import { button, copyButton } from "../ui/controls.js";
import { ask, tell } from "../ui/dialog.js";
import { Pager } from "../ui/pager.js";
import { ago, empty, heading, notice, panel, table, tag } from "../ui/parts.js";
import { attempt, toast } from "../ui/toast.js";
import { newPassword, newPasswordFields } from "./sign-in.js";

/** @import { List, Page, Role, Token, User } from "../app/types.js" */
/** @import { Form } from "../ui/form.js" */

/** @type {Role[]} */
const ROLES = ["viewer", "operator", "admin"];

/** @param {Form} form @param {Role} [chosen] @param {Role[]} [roles] */
function roleField(form, chosen = "viewer", roles = ROLES) {
  const drawn = (/** @type {HTMLSelectElement} */ select, /** @type {boolean} */ isNew) =>
    isNew && (select.value = chosen);
  return form.field(
    t.access.role,
    { name: "role", drawn },
    {
      choices: roles.map((role) => [role, t.role[role]]),
      hint: roles === ROLES ? t.access.roles : `${t.access.roles} ${t.access.workerRole}`,
    },
  );
}

/** @param {string} name */
function askForPassword(name) {
  const isOwn = app.session?.is_user && name === app.session.name;
  ask({
    title: isOwn ? t.account.password : t.access.passwordOf(name),
    confirm: t.action.save,
    body: (form) => [
      isOwn &&
        form.field(t.access.currentPassword, {
          name: "current_password",
          type: "password",
          autocomplete: "current-password",
        }),
      newPasswordFields(form),
    ],
    async submit(values) {
      await send("PATCH", path`users/${name}`, {
        password: newPassword(values),
        current_password: values.current_password,
      });
      toast(t.access.passwordChanged);
    },
  });
}

export const askForOwnPassword = () => askForPassword(app.session?.name ?? "");

const addUser = () =>
  ask({
    title: t.access.addUser,
    confirm: t.access.addUser,
    body: (form) => [form.field(t.signIn.name, { name: "name" }), roleField(form), newPasswordFields(form)],
    submit: async (values) =>
      send("POST", "users", { name: values.name, role: values.role, password: newPassword(values) }),
  });

/** @param {User} user */
const changeRole = ({ name, role }) =>
  ask({
    title: t.access.roleOf(name),
    confirm: t.action.save,
    body: (form) => roleField(form, role),
    submit: (values) => send("PATCH", path`users/${name}`, values),
  });

/** Two may have one name. @param {Token} token */
const tokenName = ({ name, id }) => [h("span.name", null, name), " ", h("code.muted", null, id.slice(0, 6))];

/** @param {User} user */
async function removeUser({ name, created }) {
  /** @type {List<Token>} */
  const { items } = await get("tokens", undefined, { limit: 1000 });
  const theirs = items.filter((token) => token.owner === name && millis(token.created) >= millis(created));
  ask({
    title: t.ask.remove(name),
    confirm: t.action.remove,
    isDangerous: true,
    body: (form) => [
      h("p", null, t.access.removeWhy),
      theirs.length > 0 && [
        form.field(
          t.access.theirTokens,
          { name: "keep_tokens", required: false },
          {
            choices: [
              ["", t.access.revokeThem],
              ["true", t.access.keepThem],
            ],
          },
        ),
        h(
          "ul.names",
          null,
          theirs.map((token) => h("li", null, tokenName(token), " ", t.role[token.role])),
        ),
      ],
    ],
    submit: ({ keep_tokens }) => send("DELETE", path`users/${name}` + queryString({ keep_tokens })),
  });
}

/** @returns {[string, string][]} */
const lifetimes = () => [
  ...[30, 90, 365].map((days) => /** @type {[string, string]} */ ([`${days}d`, duration(days * DAY)])),
  ["", t.job.never],
];

const addToken = () =>
  ask({
    title: t.access.addToken,
    confirm: t.access.addToken,
    body: (form) => [
      form.field(t.signIn.name, { name: "name", placeholder: "deploy" }),
      roleField(form, "viewer", [...ROLES, "worker"]),
      form.field(t.column.expires, { name: "expires_in", required: false }, { choices: lifetimes() }),
    ],
    async submit({ name, role, expires_in }) {
      /** @type {{ token: string }} */
      const { token } = await send("POST", "tokens", { name, role, expires_in: expires_in || undefined });
      tell(name, () => [
        notice("warn", t.access.shownOnce),
        h("div.secret", null, h("code", null, token), copyButton(token)),
      ]);
    },
  });

/** @param {Token} token */
const revoke = (token) =>
  ask({
    title: t.access.askRevoke(token.name),
    confirm: t.access.revoke,
    isDangerous: true,
    body: () => [h("p", null, tokenName(token)), h("p", null, t.access.revokeWhy)],
    submit: () => send("DELETE", path`tokens/${token.id}`),
  });

/** @param {User[]} users */
const usersTable = (users) =>
  table("users", users, (user) => user.name, [
    [
      t.signIn.name,
      (user) => [h("span.name", null, user.name), " ", user.name === app.session?.name && tag(t.access.you)],
      "third",
    ],
    [t.access.role, (user) => t.role[user.role], "sixth"],
    [t.access.created, (user) => ago(user.created), "wide muted"],
    [
      t.column.actions,
      (user) => [
        button(t.access.role, () => changeRole(user), { kind: "small quiet" }),
        button(t.signIn.password, () => askForPassword(user.name), { kind: "small quiet" }),
        button(t.action.remove, () => attempt(() => removeUser(user)), { kind: "small quiet destructive" }),
      ],
      "tight controls",
    ],
  ]);

/** @param {Token[]} tokens */
const tokensTable = (tokens) =>
  table("tokens", tokens, (token) => token.id, [
    [t.signIn.name, tokenName, "third"],
    [t.access.role, (token) => t.role[token.role], "sixth"],
    [t.access.created, (token) => [ago(token.created), " · ", token.created_by], "wide muted"],
    [t.column.expires, (token) => (token.expires ? ago(token.expires) : t.job.never)],
    [
      t.column.actions,
      (token) => button(t.access.revoke, () => revoke(token), { kind: "small quiet destructive" }),
      "tight controls",
    ],
  ]);

/** @returns {Page} */
export function accessPage() {
  /** @type {Pager<User>} */
  const users = new Pager("users");
  /** @type {Pager<Token>} */
  const tokens = new Pager("tokens");
  const options = /** @type {const} */ ({ icon: "plus", kind: "small" });
  return {
    title: () => t.nav.access,
    async load(signal) {
      await Promise.all([app.session?.sign_in && users.load(signal), tokens.load(signal)]);
    },
    view: () => [
      heading(t.nav.access, t.access.about),
      app.session?.sign_in
        ? panel(
            t.access.users,
            button(t.access.addUser, addUser, options),
            users.items.length > 0 ? usersTable(users.items) : empty(t.access.noUsers),
            users.view(),
          )
        : notice("info", t.access.hosted),
      panel(
        t.access.tokens,
        button(t.access.addToken, addToken, options),
        tokens.items.length > 0 ? tokensTable(tokens.items) : empty(t.access.noTokens, t.access.noTokensAdvice),
        tokens.view(),
      ),
    ],
  };
}
