"""Requests to the cluster: connections, failover, and telling a refusal from an outage."""

import json
import math
import os
import selectors
import ssl
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from time import sleep
from typing import TypeVar
from urllib.parse import urlsplit

from ._errors import Error, Refused, Unavailable
from ._threads import now
from ._values import Json, encode

T = TypeVar("T")

# Long enough for a node to restart, and short enough for a caller to wait.
PATIENCE = 10.0
REQUEST_TIMEOUT = 5.0
ROUND_PAUSE = 0.25
# The server closes a connection after 10 idle seconds, perhaps just as a request is sent.
MAX_IDLE = 5.0
MAX_IDLE_CONNECTIONS = 8
MAX_MISDIRECTED = 50


class Address:
    """One dashboard, and the idle connections to it."""

    def __init__(self, url: str) -> None:
        # It quotes nothing, unlike the parser's errors: a wrong address may hold a secret.
        wrong = ValueError("an address must look like http://HOST:PORT or https://HOST/PREFIX")
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            raise wrong from None
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
            raise wrong
        self.url = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
        self.api_path = f"{parts.path.rstrip('/')}/api/v1/"
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        self._host = parts.hostname
        self._port = port or (443 if self._tls else 80)
        self._idle: deque[tuple[HTTPConnection, float, int]] = deque()

    def connect(self, timeout: float) -> HTTPConnection:
        if self._tls:
            return HTTPSConnection(self._host, self._port, timeout=timeout, context=self._tls)
        return HTTPConnection(self._host, self._port, timeout=timeout)

    def take_idle(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while True:
                connection, since, pid = self._idle.pop()
                # In a forked child, closing leaves the parent's end of the connection as it is.
                if pid == os.getpid() and now() - since < MAX_IDLE and _is_open(connection):
                    return connection
                connection.close()
        return None

    def keep(self, connection: HTTPConnection) -> None:
        if connection.sock and len(self._idle) < MAX_IDLE_CONNECTIONS:
            self._idle.append((connection, now(), os.getpid()))
        else:
            connection.close()

    def __del__(self) -> None:
        for connection, _, _ in getattr(self, "_idle", ()):
            connection.close()


def _is_open(connection: HTTPConnection) -> bool:
    # An idle connection has nothing to read, unless that is its end.
    with selectors.DefaultSelector() as selector:
        selector.register(connection.sock, selectors.EVENT_READ)
        return not selector.select(0)


class Transport:
    """A cluster's addresses. All callers use the same one until it fails."""

    def __init__(self, urls: Sequence[str], token: str) -> None:
        self.addresses = [Address(url) for url in urls]
        self._current = 0
        self._token = token
        self._headers = {"Content-Type": "application/json", "X-Tickonce": "1"}
        if not (token.isascii() and token.isprintable()):
            # `http.client` would quote it in its error.
            raise ValueError("the token has a character that a header cannot hold")
        if token:
            self._headers["Authorization"] = f"Bearer {token}"

    def address(self) -> Address:
        if not self.addresses:
            raise Error("no address of a server: set TICKONCE_API_URL, or give the Client `urls`")
        return self.addresses[self._current]

    def retry(self, call: Callable[[Address], T], patience: float = PATIENCE) -> T:
        """Goes round the addresses, at least once, until `patience` after the first failure."""
        failures: dict[str, Unavailable] = {}
        give_up_at = math.inf
        while True:
            first = self.addresses.index(self.address())
            for address in self.addresses[first:] + self.addresses[:first]:
                try:
                    return call(address)
                except Unavailable as error:
                    failures[address.url] = error
                    give_up_at = min(give_up_at, now() + patience)
            if now() >= give_up_at:
                raise Unavailable("; ".join(map(str, failures.values())))
            sleep(ROUND_PAUSE)

    def post(
        self,
        address: Address,
        path: str,
        body: Json,
        timeout: float = REQUEST_TIMEOUT,
        headers: dict[str, str] | None = None,
    ) -> Json:
        """Sends one request. It raises `Unavailable` if that is worth repeating elsewhere."""
        data = encode(body)
        try:
            status, text = self._exchange(address, path, data, timeout, headers or {})
            if status >= 300 and self._token:  # A proxy may quote the request's headers.
                text = text.replace(self._token.encode(), b"[hidden]")
            return _read(status, text)
        except (OSError, HTTPException, Unavailable) as error:
            if address is self.address():
                self._current = (self.addresses.index(address) + 1) % len(self.addresses)
            raise Unavailable(f"{address.url}: {error}") from None

    def _exchange(
        self, address: Address, path: str, data: bytes, timeout: float, headers: dict[str, str]
    ) -> tuple[int, bytes]:
        connection = address.take_idle()
        for _ in range(MAX_MISDIRECTED):
            # A long wait for the answer is no reason to wait long for a host that is down.
            connection = connection or address.connect(min(timeout, REQUEST_TIMEOUT))
            try:
                if not connection.sock:
                    connection.connect()
                connection.sock.settimeout(timeout)
                connection.request("POST", address.api_path + path, data, self._headers | headers)
                response = connection.getresponse()
                text = response.read()
                if response.status != 421:
                    address.keep(connection)
                    connection = None
                    return response.status, text
            finally:
                if connection:
                    connection.close()
            # A load balancer chose another node than the session's. A new connection draws again.
            connection = None
        raise Unavailable("the session is at another node")


def _read(status: int, text: bytes) -> Json:
    try:
        answer = json.loads(text)
    except ValueError:
        answer = None
    if 200 <= status < 300:
        if isinstance(answer, dict) or not text:
            return answer or {}
        raise Unavailable("the answer is not JSON")
    try:
        message = str(answer["error"]["message"])
    except (KeyError, TypeError):
        message = f"HTTP {status}" + (", and redirects are not followed" if status < 400 else "")
    if status in (408, 410, 429) or status >= 500:
        raise Unavailable(message)
    raise Refused(message, status)
