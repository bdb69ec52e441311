"""When the holder of a lock, or a run, must stop; and the one timer that sees to it."""

import math
from collections import deque
from collections.abc import Callable

from ._threads import Keeper, Notifier, now


class Deadline:
    """The holder is told to stop at one time, and must have stopped at a later one.

    Once the first has come, nothing puts off either: the work may already be winding down.
    """

    def __init__(self) -> None:
        self.stop_at = math.inf
        self.expires_at = math.inf
        self.changed = Notifier()
        self._reason = ""
        self._closed_at = math.inf
        self._actions: deque[Callable[[], None]] = deque()

    def reason(self) -> str | None:
        """Why the holder must stop, if it must. It reads the clock, as the timer may be late."""
        with _timer.mutex:
            return self._reason if self.stop_at <= min(now(), self._closed_at) else None

    def is_due(self) -> bool:
        return self.reason() is not None

    def move(self, stop_at: float, expires_at: float, reason: str) -> None:
        with _timer.mutex:
            # A stop order counts from before its request, so it could predate the work's end.
            if now() < min(self.stop_at, self._closed_at):
                self.stop_at, self.expires_at, self._reason = stop_at, expires_at, reason
        _timer.wake()

    def stop(self, reason: str, grace: float = math.inf) -> None:
        """Tells the holder now, and leaves it at most `grace`."""
        with _timer.mutex:
            if (time := now()) < self.stop_at:
                self.stop_at, self._reason = time, reason
            self.expires_at = min(self.expires_at, time + grace)
        _timer.wake()

    def watch(self, on_stop: Callable[[], None], on_expiry: Callable[[], None]) -> None:
        """Has the timer's thread call each once, so they must neither block nor log."""
        self._actions.extend([on_stop, on_expiry])
        _timer.add(self)

    def close(self) -> None:
        """The work has ended, so `reason` stays as it is."""
        with _timer.mutex:
            self._closed_at = min(self._closed_at, now())
        _timer.discard(self)

    def act(self) -> float:
        """Does what is due, and says when to come back."""
        if len(self._actions) == 2:
            if not self.is_due():
                return self.stop_at
            self.changed.notify()
            self._actions.popleft()()
        if now() < self.expires_at:
            return self.expires_at
        _timer.discard(self)
        self._actions.popleft()()
        return math.inf


def _keep_time(deadlines: set[Deadline]) -> float:
    return min((deadline.act() for deadline in deadlines), default=math.inf)


# All deadlines share its mutex, which a forked child gets unlocked.
_timer = Keeper("timer", _keep_time)
