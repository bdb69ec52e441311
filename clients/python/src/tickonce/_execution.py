"""One run in this process: calling its function, stopping it, and reporting on it."""

import asyncio
import base64
import logging
import math
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from ._deadline import Deadline
from ._errors import Interrupted, Permanent, Postpone
from ._interrupt import TaskCanceller, ThreadInterrupter
from ._progress import Checkpoints, Output
from ._renewer import drop_left_behind
from ._run import Run
from ._threads import now, spawn
from ._values import Json, duration_text, snapshot

log = logging.getLogger("tickonce")

# The server keeps no more, and the whole traceback is in the output.
MAX_ERROR_BYTES = 2048
LOOP_CLOSED = "the event loop was closed before the worker was shut down"


@dataclass(frozen=True)
class Handler:
    call: Callable[[Run], Any]
    is_async: bool


class Execution:
    def __init__(self, fields: Json, sent: float, send_now: Callable[[], None]) -> None:
        self.id = fields["id"]
        self.ticket = fields["ticket"]
        self.handler_name: str = fields["handler"]
        self.deadline = Deadline()
        self.output = Output(fields["output_at"])
        self._checkpoints = Checkpoints(send_now)
        self._run = Run(fields, self.deadline, self.output, self._checkpoints)
        self._send_now = send_now
        self._grace: float = (fields.get("grace_ms") or 0) / 1000
        self._outcome: Json | None = None
        self._ended_at = math.inf
        self._future: Future[None] | None = None
        self._was_called = False
        self._move_deadline(fields, sent)

    @property
    def has_ended(self) -> bool:
        return self._outcome is not None

    def start(self, handler: Handler | None, loop: asyncio.AbstractEventLoop | None) -> None:
        try:
            if handler is None:
                self._end(_failure(f"this worker has no handler {self.handler_name!r}"))
            elif handler.is_async and loop:
                # The loop holds a task only weakly.
                self._future = asyncio.run_coroutine_threadsafe(self._call_async(handler), loop)
            else:
                spawn(f"run-{self.handler_name}", lambda: self._call(handler))
        except RuntimeError as error:  # The loop is closed, or no thread can be had.
            log.error("run %s cannot be started: %s", self._run.id, error)
            self._end({"state": "unstarted"})

    def end_if_dropped(self, is_loop_closed: bool) -> None:
        """A task that is cancelled before its first step, or whose loop closes, never reports."""
        if self._future and (is_loop_closed or self._future.done()) and not self.has_ended:
            self._end(_failure(LOOP_CLOSED) if self._was_called else {"state": "unstarted"})

    def stop(self, reason: str) -> None:
        self.deadline.stop(reason, self._grace)

    def abandon(self) -> None:
        """Stops the run, of which nothing will be reported any more."""
        self.stop("lease_lost")
        self._checkpoints.refuse(math.inf, "the run has lost its lease")

    def _call(self, handler: Handler) -> None:
        if self.deadline.is_due():
            self._end({"state": "unstarted"})
            return
        interrupter = ThreadInterrupter()
        result, error = None, None
        try:
            try:
                self.deadline.watch(on_stop=lambda: None, on_expiry=interrupter.fire)
                result = handler.call(self._run)
            finally:
                interrupter.disarm()
        except BaseException as raised:
            interrupter.disarm()
            error = raised
        self._finish(result, error, interrupter.has_fired)
        if interrupter.has_fired:
            drop_left_behind()

    async def _call_async(self, handler: Handler) -> None:
        if self.deadline.is_due():
            self._end({"state": "unstarted"})
            return
        self._was_called = True
        canceller = TaskCanceller()
        result, error = None, None
        try:
            # The second cancel is for a function that is still cleaning up after its grace.
            self.deadline.watch(on_stop=canceller.fire, on_expiry=canceller.fire)
            result = await handler.call(self._run)
        except BaseException as raised:
            error = raised
        canceller.disarm()
        self._finish(result, error, canceller.has_fired)

    def _finish(self, result: object, error: BaseException | None, was_forced: bool) -> None:
        self.deadline.close()
        try:
            outcome = self._describe(result, error, was_forced)
        except BaseException as why:  # A run with no outcome would be renewed for ever.
            outcome = _failure(f"its end could not be described: {type(why).__name__}")
        self._end(outcome | {"listening": was_forced or self._run._has_looked})

    def _describe(self, result: object, error: BaseException | None, was_forced: bool) -> Json:
        if error is None:
            try:
                return {"state": "succeeded", "result": snapshot(result)}
            except ValueError as why:
                error = Permanent(f"the result cannot be sent as JSON: {why}")
        if isinstance(error, Postpone):
            return {"state": "postponed", "wait": duration_text(error.seconds)}
        if was_forced and isinstance(error, Interrupted | asyncio.CancelledError):
            log.warning("run %s was stopped: %s", self._run.id, self.deadline.reason())
            return _failure(f"stopped: {self.deadline.reason()}")
        self._run.write("".join(traceback.format_exception(error)))
        log.error("run %s of %s failed", self._run.id, self.handler_name, exc_info=error)
        if isinstance(error, Permanent):
            return _failure(str(error)) | {"permanent": True}
        return _failure("".join(traceback.format_exception_only(error)).strip())

    def _end(self, outcome: Json) -> None:
        self.deadline.close()
        self._ended_at = now()
        self._outcome = outcome | {"stopped": self.deadline.reason()}
        self._send_now()

    def report(self, most_output: int) -> tuple[Json, int]:
        """Gives the run's part of a heartbeat, and how many bytes of output that has."""
        # The outcome is read first: by the time there is one, all the output has been written.
        outcome = self._outcome
        position, data, is_last = self.output.unsent(most_output)
        report = {"id": self.id, "output_at": position}
        if data:
            report["output"] = base64.b64encode(data).decode()
        if checkpoint := self._checkpoints.unsent():
            report["checkpoint"] = checkpoint
        if outcome and is_last:
            report["outcome"] = outcome | {"ended_ms_ago": int((now() - self._ended_at) * 1000)}
        return report, len(data)

    def take_answer(self, report: Json, answer: Json, sent: float) -> None:
        self._checkpoints.acknowledge(answer.get("checkpoint_stored") or 0)
        if answer.get("checkpoint_refused") and "checkpoint" in report:
            self._checkpoints.refuse(report["checkpoint"]["number"], answer["checkpoint_refused"])
        if answer["done"]:
            self._grace = 0  # A successor may have started.
            self.abandon()
        else:
            self._move_deadline(answer, sent)
            self.output.acknowledge(answer["output_received"], answer["output_stored"])

    def _move_deadline(self, times: Json, sent: float) -> None:
        if times.get("stop_in_ms") is not None:
            # From before the send: a slow answer must shorten the lease, never stretch it.
            stop_at = sent + times["stop_in_ms"] / 1000
            self._grace = times["grace_ms"] / 1000
            self.deadline.move(stop_at, stop_at + self._grace, times["stop_reason"])


def _failure(text: str) -> Json:
    short = text.encode(errors="replace")[:MAX_ERROR_BYTES].decode(errors="ignore")
    return {"state": "failed", "error": short}
