// Headless Chromium, watched for all that the page must never do.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { PATIENCE } from "./cluster.js";

export function launch() {
  const places = process.env.PATH.split(delimiter).flatMap((folder) =>
    ["chromium", "chromium-browser"].map((name) => join(folder, name)),
  );
  const executablePath = places.find(existsSync);
  if (!executablePath) throw new Error("chromium is not on PATH; scripts/test installs it");
  return chromium.launch({ executablePath });
}

/**
 * A tab with its own cookies. `page.faults` gathers each console error, uncaught exception, CSP violation and request
 * to another origin. Chromium logs a refused request as an error, so the API's refusals must be listed in `refusals`.
 */
export async function openTab(browser, node, { cookie, refusals = [], ...options } = {}) {
  const context = await browser.newContext({
    viewport: { width: 1320, height: 860 },
    locale: "en-GB",
    timezoneId: "Europe/Berlin",
    reducedMotion: "reduce",
    ...options,
  });
  context.setDefaultTimeout(PATIENCE);
  if (cookie) {
    const [, name, value] = /(.*?)=(.*)/.exec(cookie);
    await context.addCookies([{ name, value, url: node.url }]);
  }
  // To try a change to the assets without building the binary again.
  if (process.env.ASSETS_FROM_DISK) {
    const fromDisk = (route) =>
      route.fulfill({ path: join(import.meta.dirname, "..", new URL(route.request().url()).pathname) });
    await context.route(`${node.url}assets/**`, fromDisk);
    const index = join(import.meta.dirname, "../assets/index.html");
    await context.route(node.url, async (route) => route.fulfill({ response: await route.fetch(), path: index }));
  }
  const page = await context.newPage();
  page.faults = [];
  page.on("pageerror", (error) => page.faults.push(error.stack));
  page.on("request", (request) => request.url().startsWith(node.url) || page.faults.push(`requested ${request.url()}`));
  page.on("console", (message) => {
    const [text, { url }] = [message.text(), message.location()];
    const isExpected =
      text.startsWith("Failed to load resource") &&
      url.includes("/api/v1/") &&
      refusals.some((refusal) => text.includes(refusal));
    if (message.type() === "error" && !isExpected) page.faults.push(`${text} (${url})`);
  });
  await page.addInitScript(() =>
    addEventListener("securitypolicyviolation", (event) => console.error(`CSP: ${event.violatedDirective}`)),
  );
  // A toast goes after a few seconds, which a busy machine can spend between two looks at the page.
  page.toasts = new Set();
  await page.exposeFunction("noteToast", (text) => void page.toasts.add(text));
  await page.addInitScript(() => {
    const note = () => document.querySelectorAll(".toast").forEach((toast) => window.noteToast(toast.textContent));
    new MutationObserver(note).observe(document, { childList: true, subtree: true });
  });
  return page;
}
