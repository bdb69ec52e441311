"""The way in: locks, and adding work for the cluster."""

import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote

from ._http import Transport
from ._lock import Lock
from ._values import Duration, Json, seconds, settings


@dataclass(frozen=True)
class AddedTask:
    """`outcome` is `new`, or else `kept` or `replaced` if a task had that key."""

    handler: str
    key: str
    outcome: str


class Client:
    """Talks to a cluster. It connects on first use, and threads and forks can share it.

    `urls` are dashboards, as a list or with commas between, and default to `TICKONCE_API_URL`.
    `token` defaults to `TICKONCE_API_TOKEN`. Any call can raise `Refused` or `Unavailable`.
    """

    def __init__(self, urls: str | Sequence[str] | None = None, token: str | None = None) -> None:
        if urls is None:
            urls = os.environ.get("TICKONCE_API_URL", "")
        if token is None:
            token = os.environ.get("TICKONCE_API_TOKEN", "")
        listed = urls.split(",") if isinstance(urls, str) else urls
        self._transport = Transport([url.strip() for url in listed if url.strip()], token.strip())

    def lock(
        self,
        name: str,
        *,
        ttl: Duration | None = None,
        wait: Duration | None = None,
        at_least: Duration | None = None,
        at_most: Duration | None = None,
        limit: int | None = None,
        layout: str | None = None,
    ) -> Lock:
        """A lock for `with` or `async with`, which renews itself until the block ends.

        Entering raises `Busy` if it is still taken after `wait`, which is none by default.
        If it is lost, the block is stopped and raises `LockLost`.
        """
        keys = settings(ttl=ttl, at_least=at_least, at_most=at_most, limit=limit, layout=layout)
        return Lock(self._transport, name, 0 if wait is None else seconds(wait), keys)

    def add_task(
        self,
        handler: str,
        payload: Any = None,
        *,
        key: str | None = None,
        delay: Duration | None = None,
        at: datetime | str | None = None,
        replace: bool = False,
    ) -> AddedTask:
        """Adds a task for a handler that a live node has. It is due now by default."""
        body = settings(handler=handler, key=key, delay=delay, at=at, replace=replace)
        added = self._post_once("tasks", body | {"payload": payload})
        return AddedTask(added["handler"], added["key"], added["outcome"])

    def discard_task(self, handler: str, key: str) -> None:
        """Takes the task with this key away, if there is one. A running one is told to stop."""
        self._post_once(f"handlers/{quote(handler, safe='')}/discard", {"key": key})

    def run_job(self, name: str, payload: Any = None) -> str:
        """Fires a job now, and gives the run's id. A payload takes the place of the job's own."""
        return str(self._post_once(f"jobs/{quote(name, safe='')}/run", {"payload": payload})["id"])

    def _post_once(self, path: str, body: Json) -> Json:
        # One key for all tries, so that a lost answer adds nothing twice.
        headers = {"Idempotency-Key": secrets.token_hex(16)}
        transport = self._transport
        return transport.retry(lambda at: transport.post(at, path, body, headers=headers))

    def __repr__(self) -> str:
        return f"Client({[address.url for address in self._transport.addresses]})"
