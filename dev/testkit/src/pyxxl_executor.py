"""An xxl-job executor for tests. Arguments: the admin's URL, the app, the token, the port."""

import asyncio
import sys
from pathlib import Path

from pyxxl import ExecutorConfig, PyxxlRunner
from pyxxl.ctx import g


def note(event: str) -> None:
    run = g.xxl_run_data
    shard = f"{run.broadcastIndex}/{run.broadcastTotal}"
    with Path("events").open("a", encoding="utf-8") as events:
        events.write(f"{event} {run.jobId} {shard} {run.executorParams}\n")


async def echo() -> str:
    note("start")
    g.logger.info("working on %s", g.xxl_run_data.executorParams)
    return "all done"


async def fail() -> None:
    note("start")
    raise RuntimeError("the ledger is locked")


async def wait() -> None:
    note("start")
    g.logger.info("waiting to be released")
    try:
        while not Path("released").exists():
            await asyncio.sleep(0.05)
    except asyncio.CancelledError:
        note("killed")
        raise
    note("end")


def main() -> None:
    admin, app, token, port = sys.argv[1:]
    config = ExecutorConfig(
        xxl_admin_baseurl=f"{admin}/api/",
        executor_app_name=app,
        access_token=token,
        executor_listen_host="127.0.0.1",
        executor_listen_port=int(port),
        dotenv_try=False,
    )
    runner = PyxxlRunner(config)
    for handler in (echo, fail, wait):
        runner.register(handler)
    runner.run_executor()


if __name__ == "__main__":
    main()
