"""A worker like any user's, whose runs keep the journal that a node's do.

It works until standard input ends, and then shuts down in good order.
"""

import ctypes
import itertools
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from tickonce import Client, Run, Unavailable, Worker

PR_SET_PDEATHSIG = 1
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

orders = json.loads(sys.argv[1])
entries = itertools.count()


def say(*words: object) -> None:
    os.write(sys.stdout.fileno(), (" ".join(map(str, words)) + "\n").encode())


def now() -> int:
    return int(orders["clock"]) + time.monotonic_ns() // 1000


def work(run: Run, name: str, seconds: float) -> None:
    """The clock is read before each look at the deadline, so a freeze claims nothing false."""
    entry, due = next(entries), (run.due - EPOCH) // timedelta(microseconds=1)
    began = now()
    in_time = json.dumps(not run.is_cancelled)
    say(
        "run",
        entry,
        began,
        in_time,
        run.token,
        name,
        due,
        run.shard,
        run.attempt,
        run.id,
    )
    while (moment := now()) < began + seconds * 1e6 and not run.is_cancelled:
        say("on", entry, moment)
        run.wait_cancelled(orders["beat"])
    say("end", entry, "true")


def job_of(name: str, seconds: float) -> Callable[[Run], None]:
    return lambda run: work(run, name, seconds)


def task(_payload: None, run: Run) -> None:
    work(run, f"{orders['handler']}/{run.task}", orders["task"])


def main() -> None:
    if sys.platform == "linux":
        # A frozen worker cannot notice the end of its input.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    lease = timedelta(seconds=orders["lease"])
    client = Client(orders["urls"], orders["token"])
    worker = Worker(client, name=orders["name"], lease=lease, drain=lease / 5)
    for name, period, seconds in orders["jobs"]:
        declare = worker.job(
            name=name, every=timedelta(seconds=period), grace=lease / 4
        )
        declare(job_of(name, seconds))
    worker.task(name=orders["handler"])(task)
    while True:
        try:
            worker.start()
            break
        except Unavailable as error:
            print("cannot start:", error, file=sys.stderr)
    say("up", 0)
    sys.stdin.read()
    worker.shutdown()


main()
