"""A run's output and checkpoints, kept until the cluster has stored them."""

import threading
from collections.abc import Callable

from ._errors import Permanent
from ._threads import Notifier
from ._values import Json, snapshot

MAX_BUFFERED = 16 * 1024 * 1024


class Output:
    """The end of a run's output. Positions count from the start of all that it has written."""

    def __init__(self, position: int) -> None:
        self._mutex = threading.Lock()
        self._buffer = bytearray()
        self._end = position
        self._send_from = position

    def write(self, data: bytes) -> None:
        size = len(data)
        with self._mutex:
            # No call comes between these, so `Interrupted` cannot either.
            self._buffer += data
            self._end += size
            del self._buffer[:-MAX_BUFFERED]

    def unsent_size(self) -> int:
        with self._mutex:
            return min(self._end - self._send_from, len(self._buffer))

    def unsent(self, most: int) -> tuple[int, bytes, bool]:
        """Gives a position, the bytes from there on, and whether they are the last so far."""
        with self._mutex:
            start = self._end - len(self._buffer)
            position = max(self._send_from, start)
            data = bytes(self._buffer[position - start : position - start + most])
            return position, data, position + len(data) >= self._end

    def acknowledge(self, received: int, stored: int) -> None:
        with self._mutex:
            self._send_from = received
            del self._buffer[: max(stored - (self._end - len(self._buffer)), 0)]

    def rewind(self) -> None:
        """What a node has received and not stored may have died with it."""
        with self._mutex:
            self._send_from = 0


class Checkpoints:
    """A run's checkpoints, numbered from 1. Only the latest is sent, and stands for the others."""

    def __init__(self, send_now: Callable[[], None]) -> None:
        self.changed = Notifier()
        self._send_now = send_now
        self._mutex = threading.Lock()
        self._latest: Json = {"number": 0}
        self._stored = 0
        self._refused: tuple[float, str] = (0, "")

    def offer(self, value: object) -> int:
        try:
            copy = snapshot(value)
        except ValueError as error:
            raise Permanent(f"the checkpoint cannot be sent as JSON: {error}") from None
        with self._mutex:
            number: int = self._latest["number"] + 1
            self._latest = {"number": number, "value": copy}
        self._send_now()
        return number

    def is_stored(self, number: int) -> bool:
        """Raises `Permanent` if it never will be."""
        if self._stored < number <= self._refused[0]:
            raise Permanent(f"the checkpoint was not saved: {self._refused[1]}")
        return number <= self._stored

    def unsent(self) -> Json | None:
        latest = self._latest
        return latest if latest["number"] > max(self._stored, self._refused[0]) else None

    def acknowledge(self, stored: int) -> None:
        self._stored = max(self._stored, stored)
        self.changed.notify()

    def refuse(self, up_to: float, why: str) -> None:
        self._refused = max(self._refused, (up_to, why))
        self.changed.notify()
