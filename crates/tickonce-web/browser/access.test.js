// Signing in, roles, users and tokens.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Cluster, PASSWORD } from "./cluster.js";
import { button, confirm, field, row, sees, told, useSite } from "./harness.js";

const site = useSite('[jobs.report]\non_demand = true\ncommand = "true"\n', async ({ cluster }) => {
  const node = await cluster.node("only");
  await cluster.setUp(node);
  return node;
});

const SIGNED_OUT = { as: null, refusals: ["401"] };

async function signIn(page, name, password) {
  await field(page, "Name").fill(name);
  await field(page, "Password").fill(password);
  await page.keyboard.press("Enter");
}

async function typeTwice(page, password, again = password) {
  await field(page, "New password").fill(password);
  await field(page, "The same again").fill(again);
}

async function fromMenu(page, item) {
  await page.getByLabel("Account and display").click();
  await button(page, item).click();
}

test("the printed link makes the first admin, who is told how to begin", async (context) => {
  const fresh = new Cluster("# none yet\n");
  context.after(() => fresh.stop());
  const node = await fresh.node("new");
  await site.visit(await node.prints(/(#\/setup\/\S+)\n/), { node, as: null }, async (page) => {
    await field(page, "Name").fill("root");
    await typeTwice(page, PASSWORD, "a slip");
    await page.keyboard.press("Enter");
    await sees(page, "The two passwords differ.");
    await typeTwice(page, PASSWORD);
    await page.keyboard.press("Enter");
    await sees(page, "No jobs yet");
    assert.equal(new URL(page.url()).hash, "#/");
  });
});

test("a link leads through sign-in to its page, and signing out ends that", async () => {
  await site.visit("#/jobs/report", SIGNED_OUT, async (page) => {
    await signIn(page, "operator", "not the password");
    await sees(page.getByRole("alert"), "wrong");
    await signIn(page, "operator", PASSWORD);
    await page.getByRole("heading", { name: "report" }).waitFor();
    await fromMenu(page, "Sign out");
    await page.getByRole("heading", { name: "Sign in" }).waitFor();
  });
});

test("what was typed outlasts the end of a session", async () => {
  await site.visit("#/jobs/report?edit", { as: "operator", refusals: ["401"] }, async (page) => {
    await field(page, "Timeout").fill("7m");
    await page.context().clearCookies();
    await signIn(page, "operator", PASSWORD);
    assert.equal(await field(page, "Timeout").inputValue(), "7m");
  });
});

test("a viewer's controls do nothing and say why", async () => {
  await site.visit("#/jobs/report", { as: "viewer", refusals: ["403", "404"] }, async (page) => {
    await button(page, "Run now").press("Enter");
    await told(page, "This needs the operator role.");
    assert.equal(await page.getByRole("link", { name: "Access" }).count(), 0);
    await page.goto(`${site.node.url}#/access`);
    await sees(page, "Your role does not allow this");
    await page.goto(`${site.node.url}#/jobs/none`);
    await sees(page, "Not found");
  });
  assert.deepEqual((await site.api("GET", "runs")).items, []);
});

test("an admin adds a user, who changes their own password, and the audit log has it", async () => {
  await site.visit("#/access", {}, async (page) => {
    await button(page, "Add user").click();
    await field(page, "Name").fill("night-shift");
    await typeTwice(page, PASSWORD);
    await confirm(page, "Add user");
    await button(row(page, "night-shift"), "Role").click();
    await field(page, "Role").selectOption("operator");
    await confirm(page, "Save");
    await sees(row(page, "night-shift"), "Operator");
  });
  await site.visit("", { as: "night-shift" }, async (page) => {
    await fromMenu(page, "Change password");
    await field(page, "Current password").fill(PASSWORD);
    await typeTwice(page, "another long password");
    await confirm(page, "Save");
  });
  await site.api("POST", "session", { name: "night-shift", password: "another long password" });
  await site.visit("#/audit", {}, async (page) => {
    await sees(row(page, "night-shift"), "added a user");
    await page.getByRole("link", { name: "Access" }).click();
    await button(row(page, "night-shift"), "Remove").click();
    await confirm(page, "Remove");
    await row(page, "night-shift").waitFor({ state: "detached" });
  });
});

test("a token is shown once, signs in, and stops working when it is revoked", async () => {
  await site.visit("#/access", {}, async (admin) => {
    await button(admin, "Make token").click();
    await field(admin, "Name").fill("wallboard");
    await admin.keyboard.press("Enter");
    const token = await admin.locator(".secret code").textContent();
    await confirm(admin, "Close");
    await site.visit("#/jobs", SIGNED_OUT, async (page) => {
      await button(page, "Use a token instead").click();
      await field(page, "Token").fill(token);
      await page.keyboard.press("Enter");
      await row(page, "report").waitFor();
      await button(row(admin, "wallboard"), "Revoke").click();
      await confirm(admin, "Revoke");
      await page.getByRole("heading", { name: "Sign in" }).waitFor();
    });
  });
});
