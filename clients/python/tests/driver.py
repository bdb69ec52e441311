"""The program that the clients' shared suite runs. It prints a line for each event.

driver.py worker NAME LEASE SET
driver.py add HANDLER KEY JSON
driver.py discard HANDLER KEY
driver.py lock NAME TTL COUNT HOLD_MS
"""

import asyncio
import json
import os
import signal
import sys
import time
from typing import Any

from tickonce import Busy, Client, Error, LockLost, Permanent, Postpone, Run, Worker

BEAT = 0.05


def say(event: str, **fields: object) -> None:
    pairs = [f"{key}={value}" for key, value in fields.items()]
    line = " ".join([event, *pairs, f"ms={time.time_ns() // 1_000_000}"])
    # One system call, so that lines of different threads do not mix.
    os.write(sys.stdout.fileno(), f"{line}\n".encode())


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def beat(token: int, ms: int) -> None:
    """Never asks whether to stop, so it is the client that has to stop it."""
    until = time.monotonic() + ms / 1000
    while (left := until - time.monotonic()) > 0:
        say("beat", token=token)
        time.sleep(min(left, BEAT))


def tick(run: Run) -> None:
    say("tick", due=int(run.due.timestamp()), token=run.token)


def long(run: Run) -> dict[str, bool]:
    checkpoint = compact(run.checkpoint)
    say("start", token=run.token, lock=run.lock_token, attempt=run.attempt, checkpoint=checkpoint)
    run.write("begun\n")
    run.save_checkpoint({"attempt": run.attempt})
    beat(run.token, (run.payload or {}).get("ms", 0))
    run.write("ended\n")
    say("end", token=run.token)
    return {"done": True}


async def echo(payload: Any, run: Run) -> Any:
    say("task", key=run.task, attempt=run.attempt, payload=compact(payload))
    orders = payload if isinstance(payload, dict) else {}
    if orders.get("fail") == "once" and run.attempt == 1:
        raise RuntimeError("failing once")
    if orders.get("fail") == "permanent":
        raise Permanent("failing for good")
    if orders.get("postpone") and run.checkpoint is None:
        await run.save_checkpoint_async({"postponed": True})
        raise Postpone("200ms")
    for number in range(orders.get("write", 0)):
        run.write(f"line {number}\n")
    await asyncio.sleep(orders.get("ms", 0) / 1000)
    return payload


def work(name: str, lease: str, declared: str) -> int:
    worker = Worker(name=name, lease=lease, capacity=8, drain="2s")
    match declared:
        case "tick":
            worker.job(cron="* * * * * *", overlap="allow", misfire="catch-up")(tick)
        case "long":
            retry = {"attempts": 3, "backoff": "100ms", "lost": True}
            worker.job(on_demand=True, retry=retry, lock={"name": "long", "ttl": lease})(long)
        case "tasks":
            worker.task(retry={"attempts": 2, "backoff": "100ms"})(echo)
        case "bad-key":
            worker.job(cron="* * * * * *", overlap="sometimes")(tick)
        case "never":
            worker.job(cron="0 0 30 2 *")(tick)
        case "bad-schedule":
            worker.job(cron="61 * * * *")(tick)
        case _:
            sys.exit(f"no set {declared!r}")
    worker.start()
    say("ready")
    worker.run()
    return 0


def lock(name: str, ttl: str, count: int, hold_ms: int) -> int:
    client = Client()
    for _ in range(count):
        try:
            with client.lock(name, ttl=ttl, wait="60s") as lease:
                say("held", token=lease.token)
                beat(lease.token, hold_ms)
                if not lease.is_lost:
                    say("free", token=lease.token)
        except Busy:
            return 4
        except LockLost:
            say("lost", token=lease.token)
            return 3
    return 0


def main() -> int:
    # Outside `Worker.run`, exiting releases a lock and drains a started worker.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    match sys.argv[1:]:
        case ["worker", name, lease, declared]:
            return work(name, lease, declared)
        case ["add", handler, key, payload]:
            say("added", outcome=Client().add_task(handler, json.loads(payload), key=key).outcome)
            return 0
        case ["discard", handler, key]:
            Client().discard_task(handler, key)
            return 0
        case ["lock", name, ttl, count, hold_ms]:
            return lock(name, ttl, int(count), int(hold_ms))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Error, ValueError) as error:
        sys.exit(str(error))
