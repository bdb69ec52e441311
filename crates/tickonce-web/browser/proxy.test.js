// The page behind a proxy.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { createServer } from "node:https";
import { join } from "node:path";
import { test } from "node:test";
import { PASSWORD } from "./cluster.js";
import { button, field, sees, told, useSite } from "./harness.js";

const site = useSite('[jobs.hello]\non_demand = true\ncommand = "echo hello"', async ({ cluster }) => {
  const node = await cluster.node("a");
  await cluster.setUp(node);
  return node;
});

/** Serves the node under /ops/cron/, and nothing else. */
async function tlsProxy() {
  const [key, cert] = ["key.pem", "cert.pem"].map((name) => join(site.cluster.folder, name));
  const options = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=127.0.0.1".split(" ");
  execFileSync("openssl", [...options, "-keyout", key, "-out", cert], { stdio: "ignore" });
  const server = createServer({ key: readFileSync(key), cert: readFileSync(cert) }, (from, to) => {
    if (!from.url.startsWith("/ops/cron/")) return to.writeHead(404).end();
    const headers = { ...from.headers, "x-forwarded-proto": "https" };
    const onward = request(
      site.node.url + from.url.slice("/ops/cron/".length),
      { method: from.method, headers },
      (answer) => answer.pipe(to.writeHead(answer.statusCode, answer.headers)),
    );
    from.pipe(onward.on("error", () => to.destroy()));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `https://127.0.0.1:${server.address().port}/ops/cron/`,
    stop: () => server.close().closeAllConnections(),
  };
}

test("behind a TLS proxy with a path prefix, one signs in, runs a job and downloads its output", async (context) => {
  const proxy = await tlsProxy();
  context.after(proxy.stop);
  await site.visit(
    "#/jobs/hello",
    { as: null, node: proxy, ignoreHTTPSErrors: true, refusals: ["401"] },
    async (page) => {
      await field(page, "Name").fill("operator");
      await field(page, "Password").fill(PASSWORD);
      await button(page, "Sign in").click();
      await button(page, "Run now").click();
      await told(page, "Fired hello");
      const [cookie] = await page.context().cookies();
      assert.ok(cookie.secure && cookie.httpOnly, JSON.stringify(cookie));
      await page.getByRole("link", { name: "Watch it" }).click();
      await sees(page.getByRole("log"), "hello");
      const [file] = await Promise.all([
        page.waitForEvent("download"),
        page.getByRole("link", { name: "Download" }).click(),
      ]);
      assert.equal(readFileSync(await file.path(), "utf8"), "hello\n");
    },
  );
});
