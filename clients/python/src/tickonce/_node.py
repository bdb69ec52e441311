"""A started worker's side of the protocol: sessions, waiting for runs, heartbeats and leaving."""

import asyncio
import logging
import math
import os
import secrets
import threading
from dataclasses import dataclass

from ._errors import Error, Unavailable
from ._execution import LOOP_CLOSED, Execution, Handler
from ._http import ROUND_PAUSE, Address, Transport
from ._threads import Notifier, now, spawn
from ._values import Json, encode

log = logging.getLogger("tickonce")

# The first answer waits until the jobs are stored, and that to a `wait` for up to 10 s.
LONGEST_OPEN_TIMEOUT = 10.0
WAIT_TIMEOUT = 15.0
MAX_OUTPUT_BYTES = 256 * 1024
# Half of what a request may have. Checkpoints and outcomes past it go with the next heartbeat.
MAX_REPORT_BYTES = 4 * 1024 * 1024
# How long a leaving worker with nothing left to run waits for the cluster to let it go.
LEAVE_PATIENCE = 5.0


@dataclass
class Session:
    number: int
    address: Address
    failure: Unavailable | None = None


class Node:
    """A worker from its start until it has left. Its runs outlive each of its sessions."""

    def __init__(
        self,
        transport: Transport,
        declaration: Json,
        handlers: dict[str, Handler],
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self.pid = os.getpid()
        self.changed = Notifier()
        self.has_finished = False
        self.failure: Exception | None = None
        self._transport = transport
        self._declaration = declaration
        self._handlers = handlers
        self._loop = loop
        self._id = secrets.token_hex(16)
        self._lease: float | None = None
        self._open_timeout = LONGEST_OPEN_TIMEOUT
        self._has_news = False
        self._is_leaving = False
        self._drain_until = math.inf
        self._last_busy = now()
        # Guards these two together: a run is either listed in the next session or never started.
        self._mutex = threading.Lock()
        self._last_sent = 0
        self._runs: dict[object, Execution] = {}

    def start(self) -> None:
        session = self._transport.retry(self._open)
        spawn("heartbeat", lambda: self._serve(session))

    def leave(self, drain: float) -> None:
        self._last_busy = now()
        self._is_leaving = True
        self._drain_until = min(self._drain_until, now() + drain)
        self._send_now()
        self.changed.wait(self._is_through, self._drain_until)
        runs = self._list_runs()
        for run in runs:
            run.stop("shutdown")
        stopped_by = max([now(), *(run.deadline.expires_at for run in runs)])
        self.changed.wait(
            lambda: self._is_through() and all(run.has_ended for run in runs),
            stopped_by + LEAVE_PATIENCE,
        )
        if not self.has_finished:
            log.warning("the worker gave up on leaving, with %d runs open", len(self._runs))
            self._finish()

    def _is_through(self) -> bool:
        return self.has_finished or (not self._runs and now() > self._last_busy + LEAVE_PATIENCE)

    def _check_loop(self) -> None:
        """With its loop closed, the worker would take async runs and hand them back for ever."""
        is_closed = bool(self._loop and self._loop.is_closed())
        if is_closed and not self._is_leaving:
            log.error("the worker is leaving: %s", LOOP_CLOSED)
            self.failure, self._is_leaving = Error(LOOP_CLOSED), True
        for run in self._list_runs():
            run.end_if_dropped(is_closed)

    def _list_runs(self) -> list[Execution]:
        with self._mutex:
            return list(self._runs.values())

    def _send_now(self) -> None:
        self._has_news = True
        self.changed.notify()

    def _finish(self, failure: Exception | None = None) -> None:
        with self._mutex:
            if self.has_finished:
                return
            self.failure, self.has_finished = failure or self.failure, True
        for run in self._list_runs():
            run.abandon()
        if failure:
            log.error("the worker has stopped: %s", failure)
        self._send_now()

    def _serve(self, first: Session) -> None:
        session: Session | None = first
        try:
            while session:
                opened_at = now()
                try:
                    self._keep_alive(session)
                except Unavailable as error:
                    session.failure = error
                    log.warning("the worker's session has broken: %s", error)
                # A node that opens sessions and breaks them at once must not make this spin.
                self.changed.wait(lambda: self.has_finished, opened_at + ROUND_PAUSE)
                session = self._reopen()
        except Exception as error:
            self._finish(error)

    def _reopen(self) -> Session | None:
        while not self.has_finished:
            try:
                session = self._transport.retry(self._open, patience=0)
            except Unavailable as error:
                log.debug("no session was opened: %s", error)
                self.changed.wait(lambda: self.has_finished, now() + ROUND_PAUSE)
            else:
                log.info("the worker has a new session at %s", session.address.url)
                return session
        return None

    def _open(self, address: Address) -> Session:
        with self._mutex:
            self._last_sent += 1
            session = Session(self._last_sent, address)
            runs = list(self._runs.values())
        body = self._declaration | {
            "id": self._id,
            "session": session.number,
            "first": self._lease is None,
            "runs": [{"ticket": run.ticket, "ended": run.has_ended} for run in runs],
            "leaving": self._is_leaving,
        }
        timeout, sent = min(self._open_timeout, LONGEST_OPEN_TIMEOUT), now()
        try:
            opened = self._transport.post(address, "workers", body, timeout)
        finally:
            # Short at first, to get past a frozen node. A slow store needs more.
            self._open_timeout = max(timeout, 2 * (now() - sent))
        if self._lease is None:
            for warning in opened["warnings"]:
                log.warning("%s", warning)
        self._lease = lease = opened["lease_ms"] / 1000
        self._open_timeout = max(lease / 6, 2)
        for run in runs:
            run.output.rewind()
        # Each session has its own thread, since the last one's may hang on a frozen node.
        spawn("wait", lambda: self._wait_for_runs(session))
        return session

    def _post(self, session: Session, call: str, body: Json, timeout: float) -> Json:
        path = f"workers/{self._id}/{call}"
        body = body | {"session": session.number}
        return self._transport.post(session.address, path, body, timeout)

    def _wait_for_runs(self, session: Session) -> None:
        after = 0
        try:
            while not (session.failure or self.has_finished):
                sent = now()
                answer = self._post(session, "wait", {"after": after}, WAIT_TIMEOUT)
                after = answer["after"]
                for fields in answer["runs"]:
                    self._accept(session, Execution(fields, sent, self._send_now))
                if answer["news"]:
                    self._send_now()
        except Unavailable as error:
            session.failure = error
            self._send_now()
        except Exception as error:
            if session.number == self._last_sent:
                self._finish(error)

    def _accept(self, session: Session, run: Execution) -> None:
        with self._mutex:
            # A later session has not listed this run, so the cluster has taken it back.
            if session.number != self._last_sent or self.has_finished or run.id in self._runs:
                return
            self._runs[run.id] = run
        if now() >= self._drain_until:
            run.stop("shutdown")
        run.start(self._handlers.get(run.handler_name), self._loop)

    def _keep_alive(self, session: Session) -> None:
        while not self.has_finished:
            if session.failure:
                raise session.failure
            self._has_news = False
            next_at = self._heartbeat(session)
            self.changed.wait(
                lambda: self._has_news or self.has_finished or bool(session.failure), next_at
            )

    def _heartbeat(self, session: Session) -> float:
        """Sends one, and says when the next is due."""
        self._check_loop()
        # The quietest first, so that a flood of output holds up no other run's outcome.
        runs = sorted(self._list_runs(), key=lambda run: run.output.unsent_size())
        reports, is_full = _gather_reports(runs)
        body = {"leaving": self._is_leaving, "runs": reports}
        sent = now()
        answer = self._post(session, "heartbeat", body, min(max((self._lease or 0) / 6, 0.5), 3))
        has_advanced = False
        for run, report, item in zip(runs, reports, answer["runs"], strict=True):
            run.take_answer(report, item, sent)
            has_advanced |= item["done"] or item["output_received"] > report["output_at"]
            if item["done"]:
                self._last_busy = now()
                with self._mutex:
                    del self._runs[run.id]
        if answer["left"]:
            self._finish()
        interval: float = answer["heartbeat_ms"] / 1000
        return sent if is_full and has_advanced else sent + interval


def _gather_reports(runs: list[Execution]) -> tuple[list[Json], bool]:
    """Gives a report on each run, and whether they have used up a heartbeat's room."""
    reports = []
    output_room, room = MAX_OUTPUT_BYTES, MAX_REPORT_BYTES
    for run in runs:
        report, output_size = run.report(output_room)
        output_room -= output_size
        room -= len(encode(report))
        reports.append(report if room > 0 else {key: report[key] for key in ("id", "output_at")})
    return reports, output_room <= 0 or room <= 0
