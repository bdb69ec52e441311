"""The workers of `scripts/bench cost-workers`. They end when standard input does."""

import sys
import time

from tickonce import Run, Worker


def report(kind: str, since: float) -> None:
    sys.stdout.write(f"{kind} {(time.time() - since) * 1000}\n")
    sys.stdout.flush()


def measured() -> Worker:
    worker = Worker(name="measured")

    @worker.job(cron="* * * * * *")
    def python_cron(run: Run) -> None:
        report("cron", run.due.timestamp())

    @worker.task()
    def python_task(added: float) -> None:
        report("task", added)

    return worker


def idle(number: int) -> Worker:
    worker = Worker(name=f"idle-{number}")

    @worker.job(every="365d", initial_delay="365d")
    def idle_job() -> None:
        pass

    @worker.task()
    def idle_task(_: None) -> None:
        pass

    return worker


def main() -> None:
    count = int(sys.argv[1])
    for worker in [idle(number) for number in range(count)] or [measured()]:
        worker.start()
    report("ready", time.time())
    sys.stdin.read()


main()
