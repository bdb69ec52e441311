// Creating and editing jobs.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { refusalInChinese } from "../assets/text/zh-refusals.js";
import { isTable, parse, stringify } from "../assets/app/json.js";
import { scheduleInChinese } from "../assets/text/zh-schedule.js";
import { until } from "./cluster.js";
import { button, confirm, field, focused, region, sees, told, useSite } from "./harness.js";

const site = useSite(
  `
[jobs.report]
cron = "0 2 1 1 *"
timezone = "Europe/Paris"
command = "true"
timeout = "15m"

[jobs.shared]
cron = "0 3 1 1 *"
command = "true"

[jobs.guarded]
cron = "0 5 1 1 *"
command = "true"
user = "nobody"
clean_env = false
lock = { name = "warehouse", wait = "5m" }

[jobs.exact]
cron = "0 4 1 1 *"
command = ["sh", "-c", "echo $SECRET $TICKONCE_PAYLOAD > exact.txt"]
env = { SECRET = "s3cret" }
payload = { id = 9007199254740993, ratios = [1.0, -0.0, 0.5, 2], text = "1.0" }
`,
  async ({ cluster }) => {
    const node = await cluster.node("open", { flags: ["--allow-commands"] });
    await cluster.setUp(node);
    return node;
  },
);

const saved = async (page, label = "Save") => {
  await button(page, label).click();
  await region(page, "History").waitFor();
};

test("a job is previewed as it is typed, refused at the wrong field, created, run and removed", async () => {
  // The job's page may refresh between the removal and its answer.
  await site.visit("#/jobs", { refusals: ["422", "404"] }, async (page) => {
    await page.getByRole("link", { name: "New job" }).click();
    await button(page, "Create job").click();
    await sees(page, "This is needed.");
    assert.equal(await focused(page), "name");
    await field(page, "Name").fill("清理 tmp");
    await field(page, "Cron expression").fill("61 9 * * *");
    await page.locator("#field-cron-note.error", { hasText: "61" }).waitFor();
    await field(page, "Cron expression").fill("30 9 * * MON-FRI");
    await sees(page, "at 09:30 on Monday to Friday (Europe/Berlin)");
    assert.deepEqual(await page.locator(".preview strong").allTextContents(), Array(5).fill("09:30:00"));

    await field(page, "Command").fill("echo $TICKONCE_PAYLOAD");
    await field(page, "Timeout").fill("soon");
    await button(page, "Create job").click();
    await page.locator("#field-timeout-note.error").waitFor();
    assert.equal(await focused(page), "timeout");
    await field(page, "Timeout").fill("5m");
    await saved(page, "Create job");
    await told(page, "only nodes started with --allow-commands run this job");
    const keys = {
      cron: "30 9 * * MON-FRI",
      timezone: "Europe/Berlin",
      command: "echo $TICKONCE_PAYLOAD",
      timeout: "5m",
    };
    assert.deepEqual((await site.job("清理 tmp")).keys, keys);

    await page.getByLabel("More actions").click();
    await button(page, "Run with a payload…").click();
    await field(page, "Payload").fill('{"full": true}');
    await confirm(page, "Run now");
    await page.getByRole("link", { name: "Watch it" }).click();
    await sees(page.getByRole("log"), '{"full":true}');
    await page.getByRole("link", { name: "清理 tmp" }).click();
    await page.getByLabel("More actions").click();
    await button(page, "Remove…").click();
    await confirm(page, "Remove");
    await until(
      "its removal",
      async () => !(await site.api("GET", "jobs")).items.some((job) => job.name === "清理 tmp"),
    );
  });
});

test("an edit shows how it differs from the file and who made it, and can be reset", async () => {
  const declared = (await site.job("report")).keys;
  await site.visit("#/jobs/report?edit", { as: "operator" }, async (page) => {
    await sees(page, "Only an admin can set what a job runs");
    assert.equal(await field(page, "Command").isEditable(), false);
    await button(page, "Fixed rate").click();
    await field(page, "Period").fill("6h");
    await field(page, "Timeout").fill("20m");
    await saved(page);
    assert.deepEqual((await site.job("report")).keys, { every: "6h", command: "true", timeout: "20m" });
    await sees(region(page, "Overridden keys"), "timeout 15m → 20m");
    await sees(region(page, "Changes"), "operator edited the job");
    await button(page.getByRole("listitem", { name: "timeout" }), "Reset").click();
    await confirm(page, "Reset");
    assert.deepEqual((await site.job("report")).keys, { every: "6h", command: "true", timeout: "15m" });
    await page.getByRole("listitem", { name: "timeout" }).waitFor({ state: "detached" });
    await button(page, "Reset all").click();
    await confirm(page, "Reset");
    assert.deepEqual((await site.job("report")).keys, declared);
  });
});

test("a reset undoes no edit that its dialog did not show", async () => {
  await site.api("PATCH", "jobs/report", { timeout: "1m" });
  await site.visit("#/jobs/report", { refusals: ["412"] }, async (page) => {
    await button(page, "Reset all").click();
    await site.api("PATCH", "jobs/report", { grace: "7s" });
    await button(page.getByRole("dialog"), "Reset").click();
    await sees(page.getByRole("dialog"), "changed since");
    assert.equal((await site.job("report")).keys.grace, "7s");
  });
  await site.api("POST", "jobs/report/reset", {});
});

test("of two people editing at once, the second keeps what they typed and sees the first's change", async () => {
  await site.visit("#/jobs/shared?edit", { as: "operator", refusals: ["412"] }, async (page) => {
    await field(page, "Timeout").fill("1m");
    await site.api("PATCH", "jobs/shared", { timeout: "2m", retry: { attempts: 4 } });
    await button(page, "Save").dblclick({ delay: 100 });
    const alert = page.getByRole("alert");
    for (const text of ["admin changed this job", "retry.attempts 4", "timeout 2m → 1m"]) await sees(alert, text);
    await button(page, "Save").click();
    await field(page, "Timeout").press("Enter");
    await until("the notice to have the focus", async () => (await focused(page)).includes("Not saved"));
    assert.equal((await site.job("shared")).keys.timeout, "2m");
    assert.equal(await field(page, "Timeout").inputValue(), "1m");
    await saved(page, "Replace their values");
    const { timeout, retry } = (await site.job("shared")).keys;
    assert.deepEqual([timeout, retry.attempts], ["1m", 4]);
  });
});

test("a conflict on a hidden value, or between kinds of schedule, is listed and loses nothing", async () => {
  await site.api("POST", "jobs", { name: "clash", cron: "0 6 1 1 *", command: "true", env: { MODE: "a" } });
  await site.visit("#/jobs/clash?edit", { refusals: ["412"] }, async (page) => {
    await field(page, "Variables").fill("MODE=mine");
    await page.locator("[name=cron]").fill("0 7 1 1 *");
    await site.api("PATCH", "jobs/clash", { every: "1000h", env: { MODE: "theirs" } });
    await button(page, "Save").click();
    for (const text of ["env.MODE [hidden] → mine", "cron 0 7 1 1 *"]) await sees(page.getByRole("alert"), text);
    await saved(page, "Replace their values");
  });
  const { cron, every } = (await site.job("clash")).keys;
  assert.deepEqual([cron, every], ["0 7 1 1 *", undefined]);
});

test("a job that no live node could run is saved only on purpose, and an unchanged rate keeps its rhythm", async () => {
  await site.api("POST", "jobs", { name: "placed", every: "10h", command: "true" });
  await until("its first run", async () => (await site.job("placed")).last);
  await site.visit("#/jobs/placed?edit", {}, async (page) => {
    await sees(page.locator(".firings li").first(), /in (9|10) h/);
    assert.equal(await page.locator("#offers-on option").getAttribute("value"), "open");
    await page
      .locator("details", { has: page.locator("[name=on]") })
      .locator("summary")
      .click();
    await page.locator("[name=on]").fill("opne");
    await button(page, "Save").click();
    await sees(page.getByRole("alert"), "on: none has opne. They have open.");
    assert.equal((await site.job("placed")).keys.on, undefined);
    await saved(page, "Save anyway");
    await sees(page, "None, until a node can run it.");
  });
});

test("an edit leaves secrets, argument lists and numbers as they were", async () => {
  await site.visit("#/jobs/exact?edit", {}, async (page) => {
    assert.equal(await field(page, "Variables").inputValue(), "SECRET=[hidden]");
    await page.locator("summary", { hasText: "Other keys" }).click();
    await field(page, "Other keys").fill('{ "grace": "9s" }');
    await saved(page);
  });
  assert.equal((await site.job("exact")).keys.grace, "9s");
  await site.run("exact", "succeeded");
  const payload = '{"id":9007199254740993,"ratios":[1.0,-0.0,0.5,2],"text":"1.0"}';
  assert.equal(readFileSync(join(site.cluster.folder, "exact.txt"), "utf8"), `s3cret ${payload}\n`);
  assert.deepEqual(
    (await site.job("exact")).overrides.map(({ key }) => key),
    ["grace"],
  );
});

test("JSON is written back with its numbers as they were read", () => {
  for (const text of ["[1.0,1.10,-0,1e21,1E-7,18446744073709551615,3]", '{"a\\"1.0":"\\\\","b":2.0}', "1.0"])
    assert.equal(stringify(parse(text)), text);
  assert.deepEqual(parse('{"a":[1,0.5]}'), { a: [1, 0.5] });
  assert.equal(isTable(parse("1.0")), false);
  assert.throws(() => parse("{1.0:2}"), SyntaxError);
});

test("a save overrides only the keys that were changed", async () => {
  const save = async (fold, change) => {
    await site.visit("#/jobs/guarded?edit", {}, async (page) => {
      await field(page, "Timeout").waitFor();
      if (fold) await page.locator("summary", { hasText: fold }).click();
      await change(page);
      await saved(page);
    });
    const { overrides, keys } = await site.job("guarded");
    await site.api("POST", "jobs/guarded/reset", {});
    return [overrides.map(({ key }) => key), keys];
  };
  const fill = (label, text) => (page) => field(page, label).fill(text);
  assert.deepEqual((await save("History and former name", fill("Keep runs for", "3d")))[0], ["retention"]);
  assert.deepEqual((await save("", fill("Wait for the lock", "1m")))[0], ["lock.wait"]);
  assert.deepEqual((await save("", fill("Wait for the lock", "")))[1].lock, { name: "warehouse" });
  assert.deepEqual((await save("", fill("Lock", "shelf")))[1].lock, { name: "shelf", wait: "5m" });
  const [keys] = await save("", async (page) => {
    assert.equal(await field(page, "Clean environment").inputValue(), "false");
    await field(page, "Clean environment").selectOption("");
    await field(page, "Variables to pass on").fill("PGHOST, PGUSER");
  });
  assert.deepEqual(keys, ["clean_env", "pass_env"]);
});

test("an edit of a one-shot that has run does not run it again, and says so", async () => {
  await site.api("POST", "jobs", { name: "once", once_after: "1s", command: "true" });
  await until("its run", async () => (await site.job("once")).finished);
  await site.visit("#/jobs/once?edit", {}, async (page) => {
    await field(page, "Command").fill("echo other");
    await saved(page);
    await told(page, "nothing is scheduled");
  });
  const { finished, recent } = await site.job("once");
  assert.deepEqual([finished, recent], [true, ["succeeded"]]);
});

test("leaving an unsaved form asks first", async () => {
  await site.visit("#/jobs/report?edit", {}, async (page) => {
    await field(page, "Timeout").fill("7m");
    const asked = page.waitForEvent("dialog").then((dialog) => dialog.dismiss());
    await page.getByRole("link", { name: "Nodes" }).click();
    await asked;
    await page.waitForURL(/\?edit$/);
    assert.equal(await field(page, "Timeout").inputValue(), "7m");
  });
});

test("a node without --allow-commands says why a command cannot be set", async () => {
  const node = await site.cluster.node("closed");
  await site.visit("#/jobs/report?edit", { node }, async (page) => {
    await sees(page, "This node was started without --allow-commands");
    assert.equal(await field(page, "Command").isEditable(), false);
  });
  await node.stop("SIGTERM");
});

test("every kind of schedule has its Chinese", async () => {
  const cases = [
    [{ cron: "30 9,17 * * MON-FRI", timezone: "Asia/Shanghai" }, "每周一至周五 09:30、17:30（Asia/Shanghai）"],
    [{ cron: "*/5 9-17 * * *" }, "每天 9至17 时的每 5 分钟（UTC）"],
    [{ cron: "7 * * * *" }, "每小时的第 7 分（UTC）"],
    [{ cron: "0 0 1,15 * *" }, "每月 1、15 日 00:00（UTC）"],
    [{ cron: "0 0 L * *" }, "每月最后一天 00:00（UTC）"],
    [{ every: "90m" }, "每 1 小时 30 分钟"],
    [{ delay: "10s", initial_delay: "1m" }, "每次运行结束 10 秒后，1 分钟后开始"],
    [{ once_after: "2h" }, "2 小时后运行一次"],
    [{ after: ["report"], event: "order" }, '在 report 成功后；收到事件 "order" 时'],
    [{ cron: "0 0 * MAY MON" }, "每年 5 月的每周一 00:00（UTC）"],
    [{ cron: "0 0 13 * FRI" }, "每月 13 日以及每周五 00:00（UTC）"],
    [{ cron: "0 0 0 13 * FRI" }, "每月 13 日（仅限每周五） 00:00（UTC）"],
    [{ cron: "*/10 * * * * *" }, "每 10 秒（UTC）"],
    [{ cron: "0 */6 * * SAT,SUN" }, "每周六、周日 每 6 小时（UTC）"],
    [{ cron: "30 15 10 ? * FRI#3 2040-2044/2" }, "2040 至 2044 年（每 2 年） 每月的第 3 个周五 10:15:30（UTC）"],
    [{ cron: "0 0 8 15W * ?" }, "每月最接近 15 日的工作日 08:00（UTC）"],
    [{ cron: "@reboot" }, "每个节点启动时"],
  ];
  for (const [keys, chinese] of cases) {
    assert.equal(scheduleInChinese((await site.api("POST", "preview", keys)).schedule_parts), chinese);
  }
});

test("in Chinese, mistakes are told in Chinese, and each code that the server has is known", async () => {
  await site.visit("#/jobs?new", { locale: "zh-CN", refusals: ["422"] }, async (page) => {
    await page.locator("#field-name").fill("中文");
    await page.locator("#field-cron").fill("61 * * * *");
    await sees(page.locator("#field-cron-note"), "“分”字段有误");
    await page.locator("#field-command").fill("true");
    await page.locator("#field-timeout").fill("soon");
    await page.locator("#field-retry\\.attempts").fill("0");
    await page.locator(".save-bar .primary").click();
    await sees(page.locator("#field-timeout-note"), "请填写带单位的时长");
    await sees(page.locator("#field-retry\\.attempts-note"), "整数");
  });
  const crates = join(import.meta.dirname, "../..");
  const sources = ["core", "file", "web"].flatMap((name) => {
    const folder = join(crates, `tickonce-${name}/src`);
    return readdirSync(folder, { recursive: true })
      .filter((file) => file.endsWith(".rs"))
      .map((file) => readFileSync(join(folder, file), "utf8"));
  });
  const codes = [...sources.join().matchAll(/(?:Fault::new\(\s*|\.because\(|code: Some\()"(\w+)"/g)].map(
    (match) => match[1],
  );
  assert.ok(codes.length > 40);
  for (const code of codes) assert.notEqual(refusalInChinese("English", { code, needs: ["a"] }), "English", code);
});

test("the preview of a changed rate counts from the job's last firing, as the job then does", async () => {
  await site.api("POST", "jobs", { name: "rate", every: "5h", command: "true" });
  const { last } = await until("its first run", async () => {
    const job = await site.job("rate");
    return job.last && job;
  });
  await site.visit("#/jobs/rate?edit", {}, async (page) => {
    await field(page, "Period").fill("2h");
    await sees(page.locator(".preview"), "every 2 hours");
    const shown = await page.locator(".preview time").first().getAttribute("datetime");
    assert.equal(Date.parse(shown), Date.parse(last.due) + 2 * 3_600_000);
    assert.equal((await site.api("PATCH", "jobs/rate", { every: "2h" })).next, shown);
  });
});

test("each field of the form has a label in each language", async () => {
  await site.visit("#/jobs?new", {}, async (page) => {
    await field(page, "Cron expression").waitFor();
    const unlabelled = await page.evaluate(async () => {
      const load = (name) => import(new URL(`assets/${name}.js`, document.baseURI));
      const [{ SPECS }, { en }, { zh }] = await Promise.all(["editor/keys", "text/en", "text/zh"].map(load));
      return Object.keys(SPECS).filter((key) => !en.key[key] || !zh.key[key]);
    });
    assert.deepEqual(unlabelled, []);
  });
});
