// Finding what is wrong and putting it right, on two nodes.

import assert from "node:assert/strict";
import { test } from "node:test";
import { until } from "./cluster.js";
import { button, confirm, field, focused, region, row, sees, told, useSite } from "./harness.js";

const MARKUP = `<img src=x onerror="alert(1)"> a/b?#%`;

const site = useSite(
  String.raw`
[lanes.heavy]
limit = 1
scope = "cluster"

[jobs.export]
cron = "0 2 1 1 *"
command = 'test -e mended && exit; printf "one\ntwo\nthree\n\033[31mdisk is full\033[0m\n"; exit 3'
on = "far"
retry = { attempts = 2, backoff = "100ms" }

[jobs.slow]
on_demand = true
command = 'echo begun; until test -e go; do sleep 0.1; done; echo carried on; sleep 600'
on = "far"

[jobs.first]
on_demand = true
command = "sleep 600"
lane = "heavy"

[jobs.second]
on_demand = true
command = "sleep 600"
lane = "heavy"

[jobs.daily]
cron = "0 2 * * *"
command = "true"

[jobs.overlong]
every = "1s"
command = "sleep 600"
paused = true

[jobs.doomed]
on_demand = true
command = "sleep 600"
on = "doomed"

[jobs.locked]
on_demand = true
command = "true"
lock = { name = "warehouse", at_least = "1s" }

[jobs.'${MARKUP}']
on_demand = true
command = '''printf '<script>alert(2)</script>\033]8;;http://example.invalid\007\033[1;32m<b>x</b>\033[0m\n10%%\r100%%\n'; exit 1'''
`,
  async ({ cluster }) => {
    const near = await cluster.node("near");
    await cluster.setUp(near);
    await cluster.node("far", { flags: ["--label", "zone=eu"] });
    return near;
  },
);

test("the runs can be narrowed to one state", async () => {
  await site.run("export", "failed");
  await site.visit("#/runs", {}, async (page) => {
    await button(page, "Lost").click();
    await sees(page, "No run matches");
    await button(page, "Failed").click();
    await sees(page, "exit status 3");
  });
});

test("the overview shows a failure's cause, node and output, and one click runs it again", async () => {
  await site.run("export", "failed");
  await site.visit("", { as: "operator" }, async (page) => {
    const card = page.getByRole("article", { name: "export" });
    for (const text of ["Failed", "exit status 3", "Node far", "disk is full"]) await sees(card, text);
    assert.equal(await card.locator("pre").textContent(), "two\nthree\ndisk is full");
    await sees(region(page, "Up next"), "daily");
    await region(page, "Timeline").getByRole("link", { name: "export" }).waitFor();

    await card.getByRole("link", { name: "Open run" }).click();
    await sees(region(page, "Attempts"), "attempt 2");
    await page.goBack();
    site.cluster.write("mended");
    await button(card, "Retry this firing").click();
    await card.waitFor({ state: "detached" });
    assert.equal((await site.job("export")).last.state, "succeeded");
  });
});

test("a run's output comes live from another node, keeps a selection, and the run can be stopped", async () => {
  const { id } = await site.run("slow", "running");
  await site.visit(`#/runs/${id}`, {}, async (page) => {
    await sees(page.getByRole("log"), "begun");
    await page.getByRole("log").evaluate((log) => {
      const text = document.createTreeWalker(log, NodeFilter.SHOW_TEXT).nextNode();
      getSelection().setBaseAndExtent(text, 0, text, 5);
    });
    site.cluster.write("go");
    await sees(page.getByRole("log"), "carried on");
    assert.equal(await page.evaluate(() => String(getSelection())), "begun");
    await button(page, "Stop").click();
    await confirm(page, "Stop");
    await sees(page, "it was cancelled");
  });
});

test("a job that overlaps itself leads to the run that is in the way", async () => {
  await site.api("POST", "jobs/overlong/resume");
  await site.visit("", {}, async (page) => {
    const card = page.getByRole("article", { name: "overlong" });
    await sees(card, "an earlier run had not ended");
    await button(card, "Pause").click();
    await button(card, "Resume").waitFor();
    await button(card, "Open the long run").click();
    await button(page, "Stop").click();
    await confirm(page, "Stop");
    await sees(page, "it was cancelled");
  });
});

test("a job that no node can run says so, and can be removed from the overview", async () => {
  await site.api("POST", "jobs", { name: "stray", every: "1h", handler: "nobody-has-this" });
  await site.visit("", {}, async (page) => {
    const card = page.getByRole("article", { name: "stray" });
    await sees(card, "no live node can run it");
    await button(card, "Remove…").click();
    await confirm(page, "Remove");
    await card.waitFor({ state: "detached" });
  });
});

test("names and output that look like HTML stay text", async () => {
  await site.run(MARKUP, "failed");
  await site.visit("", {}, async (page) => {
    page.on("dialog", () => page.faults.push("a script ran"));
    const hasNoMarkup = async () => assert.equal(await page.locator("main :is(img, script)").count(), 0);
    const card = page.getByRole("article", { name: MARKUP });
    await sees(card, "<script>alert(2)</script>");
    await hasNoMarkup();
    await card.getByRole("link", { name: MARKUP }).click();
    await page.getByRole("heading", { name: MARKUP }).waitFor();
    await hasNoMarkup();
    await page.getByRole("link", { name: "Open run" }).click();
    assert.equal(await page.getByRole("log").textContent(), "<script>alert(2)</script><b>x</b>\n100%\n");
    assert.equal(await page.locator("b.ansi-2").textContent(), "<b>x</b>");
    await hasNoMarkup();
  });
});

test("a lane shows what runs and what waits", async () => {
  const runs = [await site.run("first", "running"), await site.run("second", "pending")];
  await site.visit("", {}, (page) => sees(region(page, "Lanes"), "1 running, 1 waiting"));
  for (const { id } of runs.reverse()) await site.api("POST", `runs/${id}/cancel`);
});

test("a skip gives its reason, and the lock behind it can be released", async () => {
  const holder = site.cluster.spawn("lock", "warehouse", "--", "sh", "-c", "echo held; sleep 600");
  await holder.prints(/(held)/);
  const { id } = await site.run("locked", "skipped");
  await site.visit(`#/runs/${id}`, { as: "operator" }, async (page) => {
    await sees(page, 'lock "warehouse" is busy');
    await page.getByRole("link", { name: "Locks" }).click();
    await button(row(page, "warehouse"), "Release").click();
    await confirm(page, "Release");
    await button(row(page, "warehouse"), "Release").waitFor({ state: "detached" });
  });
  await site.run("locked", "succeeded");
  await holder.stop();
});

test("jobs are searched, filtered, paused and resumed, and a refresh leaves the typist alone", async () => {
  await site.visit("#/jobs", {}, async (page) => {
    const search = page.getByRole("searchbox");
    await search.pressSequentially("dail");
    await row(page, "export").waitFor({ state: "detached" });
    await site.api("POST", "jobs/daily/pause");
    await button(row(page, "daily"), "Resume").waitFor();
    await page.keyboard.type("y");
    assert.equal(await search.inputValue(), "daily");

    await button(page, "Paused").click();
    await page.reload();
    await button(row(page, "daily"), "Resume").click();
    await sees(page, "No job matches");
    await button(page, "Clear the filters").click();
    await button(row(page, "export"), "Pause").click();
    await until("the pause", async () => (await site.job("export")).paused);
    await site.api("POST", "jobs/export/resume");
  });
});

test("a backfill is typed in the viewer's zone, and fills the history and the chart", async () => {
  await site.visit("#/jobs/daily", { timezoneId: "Asia/Shanghai" }, async (page) => {
    assert.deepEqual(await region(page, "Next firings").locator("strong").first().textContent(), "10:00:00");
    await page.getByLabel("More actions").click();
    await button(page, "Backfill…").click();
    await field(page, "From").fill("2024-03-01T09:00");
    await field(page, "To").fill("2024-03-20T09:00");
    await confirm(page, "Backfill");
    await told(page, "Queued 19 runs");
    assert.equal(await page.evaluate(() => document.activeElement.ariaLabel), "More actions");
    await sees(region(page, "Durations"), /(19|20) runs since/);
    await button(page, "Next").click();
    await sees(region(page, "History"), /^1 Mar 2024 10:00:00/);
    await sees(page, "Page 2");
  });
});

test("the keyboard alone reaches a job and the nodes", async () => {
  await site.visit("#/runs", {}, async (page) => {
    await page.getByRole("heading", { name: "Runs" }).waitFor();
    await page.keyboard.type("gj");
    await row(page, "Schedule").waitFor();
    await page.keyboard.type("jjjk");
    assert.equal(await focused(page), "daily");
    await page.keyboard.press("Enter");
    await page.getByRole("heading", { name: "daily" }).waitFor();
    await page.keyboard.press("?");
    await sees(page.getByRole("dialog"), "Keyboard shortcuts");
    await page.keyboard.press("Escape");
    await page.keyboard.type("gn");
    await sees(row(page, "far"), "zone=eu");
  });
});

test("a node that has died is silent, and the run that is lost with it has no duration", async () => {
  const node = await site.cluster.node("doomed", { flags: ["--lease", "15s"] });
  const { id } = await site.run("doomed", "running");
  await site.visit("#/nodes", {}, async (page) => {
    await node.stop();
    await sees(row(page, "doomed"), "Silent");
    await until("the loss", async () => (await site.api("GET", `runs/${id}`)).state === "lost");
    await page.goto(`${site.node.url}#/jobs/doomed`);
    assert.equal(await row(page, "Lost").locator("td.number").textContent(), "–");

    const card = page.getByRole("article", { name: "Node doomed" });
    for (const section of ["Overview", "Nodes"]) {
      await page.getByRole("navigation").getByRole("link", { name: section }).click();
      await sees(page.getByRole("heading", { level: 1 }), section === "Nodes" ? section : "1 node");
      await sees(card, "it stopped answering");
    }
    await button(card, "Dismiss").click();
    await card.waitFor({ state: "detached" });
  });
});

test("a hidden tab asks for nothing until it is shown", async () => {
  await site.visit("#/nodes", {}, async (page) => {
    await page.clock.install();
    await page.reload();
    await row(page, "far").waitFor();
    const setHidden = (value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    };
    await page.evaluate(setHidden, true);
    await page.evaluate(() => {
      const { fetch } = window;
      window.asked = 0;
      window.fetch = (...request) => (window.asked++, fetch(...request));
    });
    await page.clock.runFor(30_000);
    assert.equal(await page.evaluate(() => window.asked), 0);
    await page.evaluate(setHidden, false);
    // One load: the nodes, their troubles and drains, and the maintenance.
    assert.equal(await page.evaluate(() => window.asked), 4);
  });
});

test("data is kept and called stale while the node is away, and goes live when it is back", async () => {
  const node = await site.cluster.node("passing");
  await site.visit("#/jobs", { node, refusals: ["net::ERR_"] }, async (page) => {
    await row(page, "daily").waitFor();
    await node.stop("SIGTERM");
    await sees(page.getByRole("alert"), "The node is not answering.");
    await row(page, "daily").waitFor();
    const again = await site.cluster.node("passing", { listen: new URL(node.url).host });
    await page.getByRole("alert").waitFor({ state: "detached" });
    await again.stop("SIGTERM");
  });
});

test("a store that is away is told from a node that is", async () => {
  await site.visit("#/jobs", { refusals: ["503"] }, async (page) => {
    await row(page, "daily").waitFor();
    // SQLite cannot be made unreachable, so this is the answer that the API gives then.
    const json = { error: { code: "unavailable", message: "connection refused" } };
    await page.route("**/api/v1/**", (route) => route.fulfill({ status: 503, json }));
    await sees(page.getByRole("alert"), "The node cannot reach its store.");
    const items = [{ node: "near", kind: "cannot_write", since: new Date(), ended: null, cause: "disk full" }];
    await page.route("**/api/v1/node-troubles", (route) => route.fulfill({ json: { items, complete: false } }));
    await sees(page.getByRole("article", { name: "Node near" }), "disk full");
  });
});

test("every page fits a phone", async () => {
  const { last } = await site.job("daily");
  const pages = [
    "",
    "jobs",
    `jobs/${encodeURIComponent(MARKUP)}`,
    "jobs/export?edit",
    "runs",
    "nodes",
    "locks",
    "audit",
    "access",
  ];
  await site.visit("#/nowhere", { viewport: { width: 360, height: 740 }, hasTouch: true }, async (page) => {
    await sees(page, "There is no such page");
    for (const address of [...pages, ...(last ? [`runs/${last.id}`] : [])]) {
      const before = await page.locator(".page").elementHandle();
      await page.goto(`${site.node.url}#/${address}`);
      await before.waitForElementState("hidden");
      await page.locator(".page h1").waitFor();
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, address);
    }
  });
});

test("language and theme follow the browser, and a choice outlasts a reload", async () => {
  await site.visit("#/jobs", { locale: "zh-CN", colorScheme: "dark" }, async (page) => {
    const ground = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    await sees(row(page, "daily"), "每天 02:00（UTC）");
    assert.equal(await ground(), "rgb(17, 20, 23)");
    await page.getByLabel("账号与显示").click();
    await button(page, "浅色").click();
    await button(page, "English").click();
    await page.reload();
    await sees(row(page, "daily"), "at 02:00 every day (UTC)");
    assert.equal(await ground(), "rgb(245, 244, 240)");
  });
});
