// Real nodes of the binary, on one SQLite file and on ports that the system picks.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const TARGET = resolve(import.meta.dirname, "../../..", process.env.CARGO_TARGET_DIR ?? "target");
const BINARY = join(TARGET, "debug/tickonce");

export const PASSWORD = "correct horse battery";
export const PATIENCE = 60_000;

// So that an interrupted run, too, stops its nodes.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

/** The first value of `probe` that is not false. */
export async function until(what, probe) {
  for (const began = performance.now(); performance.now() - began < PATIENCE; await sleep(100)) {
    const value = await probe();
    if (value) return value;
  }
  throw new Error(`gave up waiting for ${what}`);
}

export class Cluster {
  folder = mkdtempSync(join(tmpdir(), "tickonce-browser-"));
  #children = new Set();
  #cookies = new Map();

  constructor(jobs) {
    this.write("jobs.toml", jobs);
  }

  write(name, text = "") {
    writeFileSync(join(this.folder, name), text);
  }

  /** Runs the binary until `stop`. */
  spawn(...args) {
    const env = { PATH: process.env.PATH, TICKONCE_STORE: "sqlite:tickonce.db" };
    const child = spawn(BINARY, args, { cwd: this.folder, env, stdio: ["ignore", "pipe", "pipe"] });
    const kill = () => child.kill("SIGKILL");
    process.on("exit", kill);
    const exit = once(child, "close").finally(() => {
      process.off("exit", kill);
      this.#children.delete(running);
    });
    const running = {
      printed: "",
      stop: (signal = "SIGKILL") => (child.kill(signal), exit),
      /** The first group of `pattern`, once that has been printed. */
      prints: (pattern) =>
        until(`${pattern} from tickonce ${args[0]}`, () => {
          const found = pattern.exec(running.printed)?.[1];
          if (!found && child.exitCode !== null) throw new Error(`tickonce ended:\n${running.printed}`);
          return found;
        }),
    };
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (running.printed += text));
    this.#children.add(running);
    return running;
  }

  async node(name, { listen = "127.0.0.1:0", flags = [] } = {}) {
    const node = this.spawn("serve", "jobs.toml", "--node", name, "--listen", listen, ...flags);
    node.url = await node.prints(/dashboard is at (http:\S+\/)/);
    return node;
  }

  /** Makes the admin "admin" with the node's link, and a user named after each other role. */
  async setUp(node) {
    const code = await node.prints(/#\/setup\/(\S+)\n/);
    this.#cookies.set(
      "admin",
      cookieOf(await call(node, "POST", "setup", { code, name: "admin", password: PASSWORD })),
    );
    for (const role of ["operator", "viewer"])
      await this.api(node, "POST", "users", { name: role, role, password: PASSWORD });
  }

  /** As the admin. */
  async api(node, method, route, body) {
    const text = await (await call(node, method, route, body, this.#cookies.get("admin"))).text();
    return text && JSON.parse(text);
  }

  async cookie(node, name) {
    if (!this.#cookies.has(name))
      this.#cookies.set(name, cookieOf(await call(node, "POST", "session", { name, password: PASSWORD })));
    return this.#cookies.get(name);
  }

  async stop() {
    await Promise.all([...this.#children].map((child) => child.stop()));
    rmSync(this.folder, { recursive: true, maxRetries: 5 });
  }
}

const cookieOf = (response) => response.headers.getSetCookie()[0].split(";")[0];

async function call(node, method, route, body, cookie = "") {
  const headers = { "X-Tickonce": "1", "Content-Type": "application/json", cookie };
  const response = await fetch(`${node.url}api/v1/${route}`, { method, headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`${method} ${route}: ${response.status} ${await response.text()}`);
  return response;
}
