"""What the client raises, and what a job's function raises to steer its run."""

from ._values import Duration, seconds


class Error(Exception):
    """The base of the client's errors."""


class Refused(Error):
    """The server said no, as to a wrong token or key. Asking again will not help."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Unavailable(Error):
    """No address gave a usable answer in time. A change may still have been made."""


class Busy(Error):
    """Another holder has the lock, so the block was not entered."""


class LockLost(Error):
    """The lock was lost, or reached `at_most`, before its block ended."""


class Interrupted(BaseException):
    """Raised in a thread whose time is up. `except Exception` does not swallow it."""


class Permanent(Exception):
    """Raise this to fail a run with no further attempt."""


class Postpone(Exception):
    """Raise this to have the run start again after `wait`, without using up an attempt."""

    def __init__(self, wait: Duration) -> None:
        super().__init__(wait)
        # Read here, so that a bad duration fails its own run and never reaches a heartbeat.
        self.seconds = seconds(wait)
