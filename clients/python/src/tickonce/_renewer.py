"""The one thread that renews all of a process's locks."""

import logging
import math
import os
import threading
from contextlib import suppress

from ._deadline import Deadline
from ._errors import Unavailable
from ._http import Transport
from ._threads import Keeper, now, spawn
from ._values import Json

log = logging.getLogger("tickonce")

MAX_BATCH = 500
RETRY_PAUSE = 0.1
# How long a release holds up its caller in an outage, and how long it is then sent again.
RELEASE_PATIENCE = 1.0
BACKGROUND_PATIENCE = 60.0
RELEASE_TIMEOUT = 2.0


class Grant:
    """A lock that the server has granted, and the times of its lease."""

    def __init__(self, transport: Transport, name: str, answer: Json, sent: float) -> None:
        self.transport = transport
        self.name = name
        self.token = int(answer["token"])
        self.lease = answer["lease"]
        self.deadline = Deadline()
        self.pid = os.getpid()
        self.thread = threading.current_thread()
        self.extend(answer, sent)

    def extend(self, times: Json, sent: float) -> None:
        # From before the send: a slow answer must shorten the lease, never stretch it.
        renew_in = math.inf if times["renew_in_ms"] is None else times["renew_in_ms"] / 1000
        self.renew_at = sent + renew_in
        # From here on it joins another's batch, so that leases fall into step.
        self.may_renew_at = sent + renew_in / 2
        reason = "has reached at_most" if renew_in == math.inf else "was not renewed in time"
        stop_at, expires_at = (sent + times[key] / 1000 for key in ("stop_in_ms", "expires_in_ms"))
        self.deadline.move(stop_at, expires_at, reason)

    def release(self) -> None:
        if self.pid != os.getpid():
            return
        renewer.discard(self)
        self.deadline.close()
        if now() >= self.deadline.expires_at and self.renew_at < math.inf:
            return  # Renewing has failed, so this would only hold up `LockLost`.
        self._send_release(RELEASE_PATIENCE)

    def _send_release(self, patience: float) -> None:
        body = {"leases": [self.lease]}
        try:
            self.transport.retry(
                lambda at: self.transport.post(at, "leases/release", body, RELEASE_TIMEOUT),
                patience,
            )
        except Exception as error:
            if isinstance(error, Unavailable) and patience < BACKGROUND_PATIENCE:
                with suppress(RuntimeError):  # Python is exiting, or has no room for a thread.
                    return spawn("release", lambda: self._send_release(BACKGROUND_PATIENCE))
            log.warning("lock %r was not released, and will expire: %s", self.name, error)


def drop_left_behind() -> None:
    """Lets this thread's locks expire: `Interrupted` can land so that a `with` skips its exit."""
    for grant in renewer.items():
        if grant.thread is threading.current_thread():
            # Not released, since another thread may be working under it and must be told first.
            grant.deadline.stop("was left behind by a run that was stopped")
            renewer.discard(grant)


def _renew_what_is_due(grants: set[Grant]) -> float:
    live = sorted((g for g in grants if not g.deadline.is_due()), key=lambda g: g.renew_at)
    time = now()
    if not live or time < live[0].renew_at:
        return live[0].renew_at if live else math.inf
    transport = live[0].transport
    batch = [g for g in live if g.transport is transport and g.may_renew_at <= time]
    # Leave the most urgent lease, in this batch or not, the time to try another address.
    left = min(grant.deadline.stop_at for grant in live) - time
    _renew(transport, batch[:MAX_BATCH], timeout=min(max(left / 2, 0.2), 3))
    return time


def _renew(transport: Transport, batch: list[Grant], timeout: float) -> None:
    body = {"leases": [grant.lease for grant in batch]}
    sent = now()
    try:
        items = transport.post(transport.address(), "leases/renew", body, timeout)["items"]
        for grant, times in zip(batch, items, strict=True):
            if times is None:
                grant.deadline.stop("has passed on", grace=0)
            else:
                grant.extend(times, sent)
    except Unavailable as error:
        log.debug("locks were not renewed: %s", error)
        for grant in batch:
            grant.renew_at = sent + RETRY_PAUSE
    except Exception as error:
        for grant in batch:
            grant.deadline.stop(f"cannot be renewed: {error}")
        log.error("locks cannot be renewed: %s", error)


renewer = Keeper("renewer", _renew_what_is_due)
