// Tasks: their own list, and one card for many failures.

import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import { until } from "./cluster.js";
import { button, confirm, field, region, row, sees, told, useSite } from "./harness.js";

const JOBS = `
[jobs.backup]
on_demand = true
command = "true"
`;

const site = useSite(JOBS, async ({ cluster }) => {
  const node = await cluster.node("a");
  await cluster.setUp(node);
  return node;
});

test("an operator adds a delayed task for a job, finds it and discards it", () =>
  site.visit("#/tasks", { as: "operator" }, async (page) => {
    await sees(page, "No tasks");
    await button(page, "Add a task…").click();
    await field(page, "Job").fill("backup");
    await field(page, "Delay").fill("24h");
    await field(page, "Key").fill("<b>tonight</b>");
    await confirm(page, "Add a task");
    await told(page, "Added the task");
    await sees(row(page, "backup/<b>tonight</b>"), "Scheduled");
    await button(row(page, "tonight"), "Discard…").click();
    await confirm(page, "Discard");
    await sees(page, "No tasks");
  }));

test("tasks that have failed are one card, from which all are retried or discarded", async () => {
  const path = join(site.cluster.folder, "tickonce.db");
  const rows = Array(3).fill(`('tickonce.trigger', '{"job": "gone"}')`).join(", ");
  const insert = "import sqlite3, sys; sqlite3.connect(sys.argv[1], isolation_level=None).execute(sys.argv[2])";
  execFileSync("python3", ["-c", insert, path, `INSERT INTO tickonce_inbox (handler, payload) VALUES ${rows}`]);
  await until("the failures", async () => (await site.api("GET", "overview")).task_troubles[0]?.count === 3);
  await site.visit("#/", { as: "operator" }, async (page) => {
    const card = region(page, "Tasks need attention");
    await sees(card, "3 tasks of tickonce.trigger");
    await button(card, "Retry all").click();
    await told(page, "Retrying 3 tasks");
    await until("the retries", async () => (await site.api("GET", "tasks?state=failed")).items.length === 3);
    await button(card, "Discard all…").click();
    await confirm(page, "Discard");
    await sees(page, "Nothing needs attention");
  });
});
