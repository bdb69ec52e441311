// Takes the README's picture, of two real nodes that have run demo.toml for long enough to fill the timeline.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { launch, openTab } from "./chromium.js";
import { Cluster } from "./cluster.js";

const MINUTE = 60_000;
const read = (name) => readFileSync(join(import.meta.dirname, name), "utf8");

const cluster = new Cluster(read("demo.toml"));
try {
  cluster.write("demo.sh", read("demo.sh"));
  const node = await cluster.node("fra-1");
  await cluster.setUp(node);
  await cluster.node("fra-2");
  // Just after a firing of the reports, while their lane has a queue.
  const shot = Math.ceil(Date.now() / (5 * MINUTE) + 2) * 5 * MINUTE + 25_000;
  console.error(`The jobs run until ${new Date(shot).toLocaleTimeString()}.`);
  await sleep(shot - 4.5 * MINUTE - Date.now());
  cluster.write("broken");
  await sleep(shot - Date.now());

  const browser = await launch();
  const cookie = await cluster.cookie(node, "admin");
  const page = await openTab(browser, node, { cookie, deviceScaleFactor: 1.5 });
  await page.addInitScript((span) => localStorage.setItem("tickonce.span", span), 10 * MINUTE);
  await page.goto(node.url);
  await page.locator(".timeline").waitFor();
  await page.locator(".tail").first().waitFor();
  await page.screenshot({ path: join(import.meta.dirname, "../../../docs/images/dashboard.png"), fullPage: true });
  await browser.close();
} finally {
  await cluster.stop();
}
