// What the test files share: one browser and one cluster for a file, and a watched tab for each test.

import assert from "node:assert/strict";
import { after, before } from "node:test";
import { launch, openTab } from "./chromium.js";
import { Cluster, until } from "./cluster.js";

/** `start(site)` starts the nodes, and gives the one that tabs open. */
export function useSite(jobs, start) {
  let browser;
  const site = {
    api: (...request) => site.cluster.api(site.node, ...request),
    job: (name) => site.api("GET", `jobs/${encodeURIComponent(name)}`),
    /** Fires a job, and gives its run once that is in `state`. */
    async run(name, state) {
      const { id } = await site.api("POST", `jobs/${encodeURIComponent(name)}/run`, {});
      return until(`${name} to be ${state}`, async () => {
        const run = await site.api("GET", `runs/${id}`);
        return run.state === state && run;
      });
    },
    /** Runs `steps` in a new tab, which must see no fault. `as: null` is signed out. */
    async visit(address, { as = "admin", node = site.node, ...options }, steps) {
      const page = await openTab(browser, node, { cookie: as && (await site.cluster.cookie(node, as)), ...options });
      try {
        await page.goto(node.url + address);
        await steps(page);
        assert.deepEqual(page.faults, []);
      } catch (error) {
        console.error(page.faults, await page.locator("body").innerText());
        throw error;
      } finally {
        await page.context().close();
      }
    },
  };
  before(async () => {
    site.cluster = new Cluster(jobs);
    browser = await launch();
    site.node = await start(site);
  });
  after(() => Promise.all([browser?.close(), site.cluster.stop()]));
  return site;
}

export const sees = (scope, text) => scope.getByText(text).first().waitFor();
/** Waits until a toast has said `text`, though it may have gone since. */
export const told = (page, text) =>
  until(`a toast of "${text}"`, () => [...page.toasts].some((toast) => toast.includes(text)));
export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const field = (scope, label) =>
  scope.getByLabel(label, { exact: true }).and(scope.locator("input, textarea, select"));
export const region = (page, name) => page.getByRole("region", { name, exact: true });
export const row = (page, text) => page.getByRole("row").filter({ hasText: text });
export const focused = (page) => page.evaluate(() => document.activeElement.name || document.activeElement.textContent);

/** Presses a button of the dialog, and waits for that to close. */
export async function confirm(page, name) {
  await button(page.getByRole("dialog"), name).click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
}
