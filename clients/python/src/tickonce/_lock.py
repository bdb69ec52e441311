"""A lock as a context manager."""

import asyncio
import math
import os
import secrets
import socket
import threading
from collections.abc import Callable
from datetime import UTC, datetime

from ._errors import Busy, Interrupted, LockLost, Refused, Unavailable
from ._http import REQUEST_TIMEOUT, Address, Transport
from ._interrupt import TaskCanceller, ThreadInterrupter
from ._renewer import Grant, renewer
from ._threads import in_thread, now
from ._values import Duration, Json, duration_text, seconds

# Within the server's limit, and the time after which most proxies give up on a request.
WAIT_SLICE = 30.0


class Lease:
    """A lock that is held. Send `token` with each write, to fence off earlier holders."""

    def __init__(self, grant: Grant) -> None:
        self.name = grant.name
        self.token = grant.token
        self._deadline = grant.deadline

    @property
    def is_lost(self) -> bool:
        """Whether the holder must stop. A lost lease is never revived."""
        return self._deadline.is_due()

    def wait_lost(self, timeout: Duration | float = math.inf) -> bool:
        """Sleeps for `timeout`, or until the lease is lost. It gives `is_lost`."""
        return self._deadline.changed.wait(self._deadline.is_due, now() + seconds(timeout))

    def __repr__(self) -> str:
        return f"Lease({self.name!r}, token={self.token})"


class Lock:
    """What `Client.lock` gives. It serves one `with` or `async with` block at a time."""

    def __init__(self, transport: Transport, name: str, wait: float, settings: Json) -> None:
        self._transport = transport
        self._name = name
        self._wait = wait
        self._settings = settings
        self._in_use = threading.Lock()

    def __enter__(self) -> Lease:
        self._begin_use()
        try:
            self._grant = self._acquire(is_wanted=lambda: True)
            self._interrupter = ThreadInterrupter()
        except BaseException:
            self._in_use.release()
            raise
        try:
            return self._hold(on_stop=lambda: None, on_expiry=self._interrupter.fire)
        except BaseException as error:  # An interruption must not leave it renewed for ever.
            self.__exit__(type(error), error, None)
            raise

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        # Python gives no way to guard a function's first instruction. An interruption that lands
        # just there leaves the `with` as `Interrupted`, and not as `LockLost`.
        grant, interrupter = self._grant, self._interrupter
        try:
            if grant.pid != os.getpid():
                return  # A forked child leaves the block, and the lock is still its parent's.
            interrupter.disarm()
        except Interrupted as late:
            interrupter.disarm()
            error = late
        finally:
            self._in_use.release()
            grant.release()
        if isinstance(error, Interrupted):
            if not interrupter.has_fired or interrupter.is_inside_another_that_fired():
                raise error
        elif error and not isinstance(error, Exception):
            return
        _raise_if_lost(grant, error)

    async def __aenter__(self) -> Lease:
        self._begin_use()
        is_waiting = True
        try:
            grant = await in_thread(lambda: self._acquire(lambda: is_waiting), Grant.release)
            if grant.deadline.is_due():  # The loop was blocked since the grant came.
                await in_thread(grant.release)
                raise self._too_late()
            self._grant, self._canceller = grant, TaskCanceller()
            return self._hold(on_stop=self._canceller.fire, on_expiry=self._canceller.fire)
        except BaseException:
            self._in_use.release()
            raise
        finally:
            is_waiting = False

    async def __aexit__(self, _type: object, error: BaseException | None, _tb: object) -> None:
        grant, canceller = self._grant, self._canceller
        if grant.pid != os.getpid():
            return
        canceller.disarm()
        grant.deadline.close()
        self._in_use.release()
        await in_thread(grant.release)
        if isinstance(error, asyncio.CancelledError):
            if not canceller.has_fired or canceller.is_cancelled_by_another():
                return
        elif error and not isinstance(error, Exception):
            return
        _raise_if_lost(grant, error)

    def _begin_use(self) -> None:
        if not self._in_use.acquire(blocking=False):
            raise RuntimeError("this Lock is in use: call `client.lock(…)` for each block")

    def _hold(self, on_stop: Callable[[], None], on_expiry: Callable[[], None]) -> Lease:
        renewer.add(self._grant)
        self._grant.deadline.watch(on_stop, on_expiry)
        return Lease(self._grant)

    def _acquire(self, is_wanted: Callable[[], bool]) -> Grant:
        until = now() + self._wait
        # With the same attempt, a repeated request gets the same grant and keeps its place in line.
        attempt = {"id": secrets.token_hex(16), "since": datetime.now(UTC).isoformat()}
        holder = f"{socket.gethostname()}:{os.getpid()}"
        body = self._settings | {"name": self._name, "attempt": attempt, "holder": holder}

        def ask(address: Address) -> Grant:
            sent = now()
            wait = min(max(until - sent, 0), WAIT_SLICE)
            request = body | {"wait": duration_text(wait)} if wait else body
            answer = self._transport.post(address, "locks", request, wait + REQUEST_TIMEOUT)
            return Grant(self._transport, self._name, answer, sent)

        while True:
            try:
                grant = self._transport.retry(ask)
            except Refused as refusal:
                if refusal.status != 409:
                    raise
                failure: Exception = Busy(f"lock {self._name!r} is busy")
            else:
                if not grant.deadline.is_due():
                    return grant
                grant.release()
                attempt["id"] = secrets.token_hex(16)
                failure = self._too_late()
            if now() >= until or not is_wanted():
                raise failure

    def _too_late(self) -> Unavailable:
        return Unavailable(f"the grant of lock {self._name!r} came too late to be used")


def _raise_if_lost(grant: Grant, cause: BaseException | None) -> None:
    if reason := grant.deadline.reason():
        raise LockLost(f"lock {grant.name!r} {reason}") from cause
