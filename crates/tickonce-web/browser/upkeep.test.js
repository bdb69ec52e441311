// What an operator needs once the jobs have run for a while: long logs, holding work back, and finding things.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { until } from "./cluster.js";
import { button, confirm, field, region, row, sees, told, useSite } from "./harness.js";

const JOBS = `
[defaults]
on = "a"

[jobs.long-log]
on_demand = true
command = "seq 100000; echo ERROR in the middle; seq 100000; echo the end"

[jobs.cut-log]
on_demand = true
output_mib = 1
command = "seq 300000"

[jobs.growing]
on_demand = true
command = "seq 2000; until test -e more; do sleep 0.05; done; seq 9000; echo grown; sleep 300"

[jobs.invoice]
on_demand = true
payload = "ALL"
command = 'echo "$TICKONCE_PAYLOAD"; test -e mended || exit 3'

[jobs.hourly]
cron = "0 * 29 2 *"
command = "sleep 300"

[jobs.db-one]
every = "1h"
command = "true"

[jobs.db-two]
every = "1h"
command = "true"
`;
const site = useSite(JOBS, async ({ cluster }) => {
  const node = await cluster.node("a", { flags: ["--allow-commands"] });
  await cluster.setUp(node);
  return node;
});

async function download(page, link) {
  const [file] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: link }).click()]);
  return readFileSync(await file.path());
}

test("a long log shows its end, is searched, downloaded and shown whole, and a cut is marked", async () => {
  const [long, cut] = [await site.run("long-log", "succeeded"), await site.run("cut-log", "succeeded")];
  await site.visit(`#/runs/${long.id}`, { as: "viewer" }, async (page) => {
    await sees(page.getByRole("log"), "the end");
    await page.getByRole("searchbox").fill("error");
    await sees(page.getByRole("listitem"), "ERROR in the middle");
    const whole = String(await download(page, "Download"));
    assert.equal(whole.split("\n").length, 200_003);
    await button(page, "Show all").click();
    await until("all of it", async () => (await page.locator("pre.output").textContent()) === whole);

    await page.goto(`${site.node.url}#/runs/${cut.id}`);
    await button(page, "Show all").click();
    await until("the mark", async () => /bytes not kept/.test(await page.locator("pre.output").textContent()));
    await page.getByRole("searchbox").fill("250000");
    await sees(page, "was not searched");
  });
});

test("a reader who has scrolled up is not moved, and a stop says who and why", async () => {
  const run = await site.run("growing", "running");
  await site.visit(`#/runs/${run.id}`, { as: "operator" }, async (page) => {
    const log = page.locator("pre.output");
    await until("the end to be in view", () => log.evaluate((element) => element.scrollTop > 1000));
    await log.evaluate((element) => (element.scrollTop = 500));
    site.cluster.write("more");
    await until("more output", async () => (await log.textContent()).includes("grown"));
    assert.equal(await log.evaluate((element) => element.scrollTop), 500);

    await button(page, "Stop").click();
    await field(page, "Reason").fill("wrong <b>host</b>");
    await confirm(page, "Stop");
    await sees(page.locator(".notice"), "wrong <b>host</b>");
    await sees(page.locator(".notice"), "operator,");
  });
});

test("a run shows its payload, cause and exit status, is silenced, and is retried as it was", async () => {
  const { id } = await site.api("POST", "jobs/invoice/run", { payload: { customer: "acme" } });
  await site.visit(`#/runs/${id}`, { as: "viewer" }, async (page) => {
    await sees(page.locator("dt:text('Exit status') + dd"), "3");
    await sees(region(page, "Payload"), "needs the operator role");
  });
  await site.visit("#/", {}, async (page) => {
    await button(page.getByRole("article", { name: "invoice" }), "Silence…").click();
    await field(page, "Reason").fill("known");
    await confirm(page, "Silence");
    await sees(page.getByRole("article", { name: "invoice" }), "known");

    await page.goto(`${site.node.url}#/runs/${id}`);
    await sees(region(page, "Payload"), '"customer": "acme"');
    await sees(page.locator("dt:text('Fired by') + dd"), "A request · admin");
    site.cluster.write("mended");
    await button(page, "Retry this firing").click();
    await page.getByRole("link", { name: "Watch it" }).click();
    await sees(page.locator(".heading"), "Succeeded");
    await sees(page.getByRole("log"), '{"customer":"acme"}');
    await page.getByRole("link", { name: "A retry" }).click();
    await sees(page.locator(".heading"), "Failed");
  });
});

test("a maintenance is on every page until it is ended, and a node is drained and resumed", () =>
  site.visit("#/nodes", { as: "operator" }, async (page) => {
    await button(page, "Start maintenance…").click();
    await field(page, "Reason").fill("new disks");
    await confirm(page, "Start maintenance");
    for (const section of ["", "tasks", "runs", "locks", "jobs/db-one", "jobs"]) {
      await page.goto(`${site.node.url}#/${section}`);
      await sees(page.locator(".maintenance"), "new disks");
    }
    await sees(row(page, "db-one"), "Held");
    await button(page, "End maintenance…").click();
    await confirm(page, "End maintenance");
    await page.locator(".maintenance").waitFor({ state: "detached" });

    await page.goto(`${site.node.url}#/nodes`);
    await button(page, "Drain…").click();
    await field(page, "Reason").fill("kernel");
    await confirm(page, "Drain");
    await sees(region(page, "Drained"), "kernel");
    await until("its jobs to be unattended", async () => (await site.job("db-one")).unattended);
    await button(page, "Resume").click();
    await sees(page.locator("table.nodes"), "Live");
  }));

test("many jobs are paused by a pattern, and one is resumed by selection", () =>
  site.visit("#/jobs", {}, async (page) => {
    await page.getByRole("searchbox").fill("db-*");
    await button(page, "Select all that match").click();
    await button(page, "Pause…").click();
    assert.deepEqual(await page.getByRole("dialog").getByRole("listitem").allInnerTexts(), ["db-one", "db-two"]);
    await field(page, "Reason").fill("upgrade");
    await confirm(page, "Pause");
    await page.getByLabel("Select db-two").check();
    await button(page, "Resume…").click();
    await confirm(page, "Resume");
    assert.deepEqual([(await site.job("db-one")).paused, (await site.job("db-two")).paused], [true, false]);
    await page.getByRole("link", { name: "db-one" }).click();
    await sees(page.getByRole("note"), "upgrade");
  }));

test("a whole backfill is cancelled, and its runs are found by state, name, node and time", async () => {
  await site.api("POST", "jobs/hourly/backfill", { from: "2020-01-01T00:00:00Z", to: "2024-02-29T15:00:00Z" });
  await site.visit("#/jobs/hourly", {}, async (page) => {
    await sees(page.locator("table.runs"), "Running");
    await button(page, "Cancel the backfill…").click();
    await confirm(page, "Cancel the backfill");
    await told(page, "Cancelled 40 runs");

    await page.goto(`${site.node.url}#/runs`);
    const rows = (count) => until(`${count} rows`, async () => (await page.locator("tbody tr").count()) === count);
    await page.getByRole("searchbox").fill("OURL");
    await button(page, "Cancelled").click();
    await rows(40);
    await field(page, "Node").fill("a");
    await rows(1);
    await field(page, "To").fill("2021-01-01T00:00");
    await sees(page, "No run matches");
  });
});

test("an admin downloads a backup", () =>
  site.visit("#/nodes", {}, async (page) => {
    const lines = String(gunzipSync(await download(page, "Download a backup")))
      .trim()
      .split("\n");
    assert.equal(JSON.parse(lines.at(-1)).end.counts.jobs, 7);
  }));
