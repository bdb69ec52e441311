// Where the page could give a false idea of how things stand, or show one person what was another's.

import assert from "node:assert/strict";
import { test } from "node:test";
import { PASSWORD, until } from "./cluster.js";
import { button, confirm, field, row, sees, told, useSite } from "./harness.js";

const idle = Array.from({ length: 60 }, (_, n) => `[jobs.z${n + 10}]\non_demand = true\ncommand = "true"`);
const JOBS = `
[jobs.long]
on_demand = true
on = "doomed"
command = "sleep 300"

[jobs.hourly]
cron = "0 * * * *"
paused = true
command = "true"

[jobs.yearly]
cron = "0 0 1 1 *"
command = "true"

[jobs.overslept]
at = "2020-01-01T00:00:00Z"
misfire = "skip"
command = "true"

[jobs.endless]
on_demand = true
command = "sleep 300"

[jobs.mended]
on_demand = true
command = "test -e mended"

${idle.join("\n")}
`;

const site = useSite(JOBS, async ({ cluster }) => {
  const node = await cluster.node("a");
  await cluster.setUp(node);
  return node;
});

const addAdmin = (name) => site.api("POST", "users", { name, role: "admin", password: PASSWORD });

test("whoever signs in next sees nothing of the last person's page or dialog", async () => {
  await addAdmin("leaving");
  await site.visit("#/access", { as: "leaving", refusals: ["401", "403"] }, async (page) => {
    await button(page, "Make token").click();
    await field(page, "Name").fill("private");
    await button(page.getByRole("dialog"), "Make token").click();
    const secret = await page.locator(".secret code").innerText();
    await page.context().clearCookies();
    await field(page, "Password").fill(PASSWORD);
    await field(page, "Name").fill("viewer");
    await button(page, "Sign in").click();
    await sees(page.locator("header"), "viewer");
    for (const text of [secret, "private", "leaving"]) assert.ok(!(await page.content()).includes(text), text);
  });
});

test("a user's tokens, and those made with them, go with the user unless they are kept", async () => {
  const make = async (headers) => {
    const body = JSON.stringify({ name: "deploy", role: "admin" });
    const answer = await fetch(`${site.node.url}api/v1/tokens`, { method: "POST", headers, body });
    return { Authorization: `Bearer ${(await answer.json()).token}` };
  };
  for (const [name, choice, status] of [
    ["ann", "Revoke them", 401],
    ["bob", "Keep them working", 200],
  ]) {
    await addAdmin(name);
    const first = await make({ cookie: await site.cluster.cookie(site.node, name), "X-Tickonce": "1" });
    const second = await make(first);
    await site.visit("#/access", {}, async (page) => {
      await button(page.locator("table.users").getByRole("row").filter({ hasText: name }), "Remove").click();
      await field(page, "Their tokens").selectOption(choice);
      assert.equal(new Set(await page.getByRole("dialog").getByRole("listitem").allInnerTexts()).size, 2);
      await confirm(page, "Remove");
    });
    for (const headers of [first, second])
      assert.equal((await fetch(`${site.node.url}api/v1/users`, { headers })).status, status);
  }
});

test("the run of a node that has fallen silent does not read as running", async () => {
  const doomed = await site.cluster.node("doomed", { flags: ["--lease", "15s"] });
  const run = await site.run("long", "running");
  await site.visit(`#/runs/${run.id}`, {}, async (page) => {
    await sees(page.locator(".heading"), "Running");
    await doomed.stop();
    await sees(page, "It was running when last heard of");
    await sees(page.locator(".heading"), "Lost");
  });
});

test("a run does not read as running while the page cannot reach its node", async () => {
  const run = await site.run("endless", "running");
  await site.visit(`#/runs/${run.id}`, { refusals: ["ERR_FAILED"] }, async (page) => {
    await sees(page.locator(".heading"), "Running");
    await page.route("**/api/v1/**", (route) => route.abort());
    await sees(page.locator(".heading"), "No word");
  });
});

test("a Missed card goes once the job has been run from it", () =>
  site.visit("#/", {}, async (page) => {
    const card = page.getByRole("article", { name: "overslept" });
    await sees(card, "Missed");
    await button(card, "Run now").click();
    await card.waitFor({ state: "detached" });
  }));

test("a job that has recovered is not listed as in trouble", async () => {
  const troubled = async () =>
    (await site.api("GET", "jobs?only=troubled")).items.some(({ name }) => name === "mended");
  await site.run("mended", "failed");
  assert.ok(await troubled());
  site.cluster.write("mended");
  await site.run("mended", "succeeded");
  assert.ok(!(await troubled()));
});

test("a backfill says how many firings it has, takes a week of an hourly job, and its runs have not waited for years", async () => {
  await site.visit("#/jobs/hourly", {}, async (page) => {
    await page.getByLabel("More").click();
    await button(page, "Backfill…").click();
    await field(page, "From").fill("2020-01-01T00:00:30");
    await field(page, "To").fill("2024-01-08T00:00");
    await sees(page, /That is more than 10,?000 firings/);
    await field(page, "To").fill("2020-01-08T00:00:30");
    await sees(page, "That is 168 firings.");
    await confirm(page, "Backfill");
    await told(page, "168");

    const span = { from: "2020-01-01T00:00:00Z", to: "2020-01-01T00:00:00Z" };
    const { runs } = await site.api("POST", "jobs/yearly/backfill", span);
    await page.goto(`${site.node.url}#/runs/${runs[0].id}`);
    await sees(page.locator("dt:text('Waited') + dd"), /^[\d.]+ m?s$/);
  });
});

test("Resume is a word, and Back leads to the same page of the list", () =>
  site.visit("#/jobs", {}, async (page) => {
    assert.equal(await button(row(page, "hourly"), "Resume").innerText(), "Resume");
    await button(page, "Next").click();
    await page.getByRole("link", { name: "z69" }).click();
    await sees(page, "Settings");
    await page.goBack();
    await sees(page, "Page 2");
    await row(page, "z69").waitFor();
  }));

test("a lock of any name is released, and the dialog and the audit log name its holder", async () => {
  site.cluster.spawn("lock", "..", "--", "sleep", "300");
  const { holder } = await until("the lock", async () => (await site.api("GET", "locks")).items[0]);
  await site.visit("#/locks", { viewport: { width: 375, height: 700 } }, async (page) => {
    await sees(page, holder);
    await button(page, "Release").click();
    await sees(page.getByRole("dialog"), holder);
    await confirm(page, "Release");
    await page.goto(`${site.node.url}#/audit`);
    await page.getByRole("searchbox").fill("LOCK.rel");
    await until("one entry", async () => (await page.locator("tbody tr").count()) === 1);
    await sees(page.locator("tbody"), holder);
  });
});
