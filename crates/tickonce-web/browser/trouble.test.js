// Troubles that leave no failed run behind, undone work, and jobs that a deploy changes.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { reasonInChinese } from "../assets/text/zh-server.js";
import { until } from "./cluster.js";
import { button, confirm, region, row, sees, told, useSite } from "./harness.js";

const LASTING = `
[jobs.ship]
event = "paid"
command = 'test -e stocked || { echo no stock; exit 1; }; echo $TICKONCE_PAYLOAD >> shipped'

[jobs.sync]
on_demand = true
command = 'test ! -e hang || sleep 600'

[jobs.locked]
on_demand = true
command = "true"
lock = "warehouse"

[jobs.backup]
on_demand = true
command = "sleep 600"
on = "passing"
`;
const BEFORE = `${LASTING}
[jobs.zoned]
cron = "0 2 1 1 *"
command = "true"

[jobs.old]
on_demand = true
command = "true"

[jobs.dropped]
on_demand = true
command = "true"
`;
const AFTER = `${LASTING}
[jobs.zoned]
every = "24h"
command = "true"

[jobs.new]
on_demand = true
command = "true"
renamed_from = "old"
`;
// The shortest patience, of 10 s.
const flags = ["--lease", "5s", "--allow-commands"];

const site = useSite(BEFORE, async ({ cluster }) => {
  const node = await cluster.node("near", { flags });
  await cluster.setUp(node);
  return node;
});

const card = (page, name) => page.getByRole("article", { name, exact: true });
const troubled = (name, kind) =>
  until(`${name} to be ${kind}`, async () => (await site.job(name)).troubles.find((each) => each.kind === kind));

test("undone work lists its runs, and a retry has the run's own payload", async () => {
  for (const order of [1, 2, 3]) await site.api("POST", "events/paid", { order });
  await until("three failures", async () => (await site.job("ship")).troubles[0]?.undone.length === 3);
  const [oldest] = (await site.job("ship")).troubles[0].undone;
  site.cluster.write("stocked");
  await site.visit("", { as: "operator" }, async (page) => {
    const lines = card(page, "ship").getByRole("listitem");
    await button(card(page, "ship"), "Dismiss all…").click();
    await sees(page.getByRole("dialog").getByRole("listitem"), "× 3");
    await page.keyboard.press("Escape");
    await button(lines.first(), "Retry").click();
    await lines.nth(2).waitFor({ state: "detached" });
    await button(lines.first(), "Dismiss").click();
    await lines.nth(1).waitFor({ state: "detached" });
    await page.goto(`${site.node.url}#/runs/${oldest.id}`);
    await button(page, "Retry this firing").click();
    await until("the end of the trouble", async () => (await site.job("ship")).troubles.length === 0);
  });
  assert.equal(readFileSync(join(site.cluster.folder, "shipped"), "utf8"), '{"order":3}\n{"order":1}\n');
});

test("a hang, a busy lock, an interruption and a lost parent each have their cause and what helps", async () => {
  await site.run("sync", "succeeded");
  site.cluster.write("hang");
  await site.run("sync", "running");
  const holder = site.cluster.spawn("lock", "warehouse", "--", "sh", "-c", "echo held; sleep 600");
  await holder.prints(/(held)/);
  await site.api("POST", "jobs/locked/run", {});
  await site.api("POST", "jobs", { name: "load", on_demand: true, command: "true" });
  await site.api("POST", "jobs", { name: "report", after: ["load"], command: "true" });
  await site.visit("#/jobs/load", { refusals: ["404"] }, async (page) => {
    await page.getByLabel("More actions").click();
    await button(page, "Remove…").click();
    await sees(page.getByRole("dialog").getByRole("list"), "report");
    await confirm(page, "Remove anyway");
  });
  const passing = await site.cluster.node("passing", { flags: [...flags, "--drain", "1s"] });
  await site.run("backup", "running");
  await passing.stop("SIGTERM");

  const kinds = { sync: "hung", backup: "interrupted", locked: "lock_busy", report: "no_parent" };
  for (const [name, kind] of Object.entries(kinds)) {
    const { why } = await troubled(name, kind);
    assert.match(reasonInChinese(why) ?? "", /\p{Script=Han}/u);
  }
  await site.visit("#/jobs", { as: "operator" }, async (page) => {
    await sees(row(page, "sync"), "Hung");
    await page.getByRole("link", { name: "Overview" }).click();
    await sees(card(page, "report"), 'its parent "load" has been removed');
    await sees(card(page, "locked"), 'lock "warehouse" is busy');
    await sees(card(page, "backup"), "its node shut down");
    await button(card(page, "backup"), "Dismiss").click();
    await card(page, "backup").getByText("Interrupted").waitFor({ state: "detached" });
    for (const name of ["sync", "locked"]) {
      await button(card(page, name), "Stop").click();
      await confirm(page, "Stop");
      await card(page, name).waitFor({ state: "detached" });
    }
    await page.getByRole("link", { name: "Runs" }).click();
    await button(page, "Interrupted").click();
    await sees(row(page, "backup"), "its node shut down");
  });
  await holder.stop();
});

test("after a deploy an invalid edit is reset, a former name leads to its job, and a retired job is pruned", async () => {
  const { id } = await site.run("old", "succeeded");
  await site.api("PATCH", "jobs/zoned", { timezone: "Asia/Tokyo", timeout: "1m" });
  site.cluster.write("jobs.toml", AFTER);
  site.node.stop("SIGHUP");
  const { why } = await troubled("zoned", "invalid_edit");
  assert.doesNotMatch(reasonInChinese(why) ?? "the ", /the /);
  await until("the rename", async () => (await site.api("GET", `runs/${id}`)).present_job === "new");
  await until("the retirement", async () => (await site.job("dropped")).retired);

  await site.visit("", { as: "operator", refusals: ["404"] }, async (page) => {
    await button(card(page, "zoned"), "Reset the key…").click();
    await confirm(page, "Reset");
    await card(page, "zoned").waitFor({ state: "detached" });
    assert.deepEqual((await site.job("zoned")).overrides, [{ key: "timeout", has_effect: true }]);

    await page.getByRole("link", { name: "Runs" }).click();
    await page.getByRole("link", { name: "old", exact: true }).click();
    await page.getByRole("heading", { name: "new", exact: true }).waitFor();
    await sees(region(page, "History"), "Succeeded");

    await page.goto(`${site.node.url}#/jobs`);
    await sees(row(page, "dropped"), "Retired");
    await button(page, "Prune…").click();
    await sees(page.getByRole("dialog"), "dropped");
    await confirm(page, "Prune");
    await told(page, "Pruned");
    await row(page, "dropped").waitFor({ state: "detached" });
  });
});

test("every code that the manual lists is in Chinese, and one that is unknown is left to the server's words", () => {
  const manual = readFileSync(join(import.meta.dirname, "../../../docs/api.md"), "utf8");
  const rows = manual.split("## Reasons and causes")[1].split("\n## ")[0].split("|---|---|")[1].trim().split("\n");
  const cells = rows.map((line) => line.split("|")[2].replace(/\(.*?\)/g, ""));
  const codes = cells.join().match(/(?<=`)\w+(?=`)/g) ?? [];
  assert.ok(codes.includes("lost_writes"));
  const parameters = { text: "exit status 1", told: { code: "timeout" }, missing: { code: "node" } };
  for (const code of codes) assert.match(reasonInChinese({ code, ...parameters }) ?? code, /\p{Script=Han}/u);
  assert.equal(reasonInChinese({ code: "from_a_later_version" }), undefined);
});
