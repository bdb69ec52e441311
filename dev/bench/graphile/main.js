// Graphile Worker as a node (`work`) or as a caller that adds tasks (`add COUNT BATCH CALLERS PAUSE_MS`).
// It speaks as `src/node/journal.rs` and `src/node/adder.rs` do.

import { setTimeout as sleep } from "node:timers/promises";
import { Logger, makeWorkerUtils, run } from "graphile-worker";

const FIRING_BYTES = 24;
const SEND_INTERVAL_MS = 250;

const logger = new Logger(() => (level, message) => {
  if (level === "error") console.error(message);
});

// As its page on performance advises.
const worker = {
  connectionString: process.env.BENCH_URL,
  concurrentJobs: 24,
  maxPoolSize: 25,
  localQueue: { size: 500 },
  completeJobBatchDelay: 0,
  failJobBatchDelay: 0,
  logger,
};

/** The wall clock, in microseconds. */
function now() {
  return Math.round((performance.timeOrigin + performance.now()) * 1000);
}

async function work() {
  /** @type {number[]} */
  let numbers = [-1, 0, 0];
  const send = () => {
    const bytes = Buffer.alloc((numbers.length / 3) * FIRING_BYTES);
    numbers.forEach((number, at) => bytes.writeBigInt64BE(BigInt(number), at * 8));
    numbers = [];
    return new Promise((sent) => process.stdout.write(bytes, sent));
  };
  /** @param {unknown} payload */
  const noted = (payload) => {
    const { number, added } = /** @type {{ number: number, added: number }} */ (payload);
    numbers.push(number, added, now());
  };
  await run({ preset: { worker }, taskList: { noted }, parsedCronItems: [] });
  setInterval(send, SEND_INTERVAL_MS);
  process.stdin.resume().on("end", () => send().then(() => process.exit(0)));
}

/** @param {number[]} load */
async function add([count, batch, callers, pause]) {
  const utils = await makeWorkerUtils({ preset: { worker: { ...worker, maxPoolSize: callers + 1 } } });
  await utils.migrate();
  const began = now();
  let next = 0;
  const call = async () => {
    while (next < count) {
      if (pause) await sleep(pause);
      const first = next;
      next += batch;
      const payloads = Array.from({ length: batch }, (_, at) => ({ number: first + at, added: now() }));
      if (batch === 1) await utils.addJob("noted", payloads[0]);
      else await utils.addJobs(payloads.map((payload) => ({ identifier: "noted", payload })));
    }
  };
  await Promise.all(Array.from({ length: callers }, call));
  console.log((now() - began) / 1e6);
  await utils.release();
}

await (process.argv[2] === "work" ? work() : add(process.argv.slice(3).map(Number)));
