"""Scheduled jobs that fire once across machines, and self-renewing distributed locks."""

from ._client import AddedTask, Client
from ._errors import Busy, Error, Interrupted, LockLost, Permanent, Postpone, Refused, Unavailable
from ._lock import Lease, Lock
from ._run import Run
from ._values import Duration
from ._worker import Task, Worker

__all__ = [
    "AddedTask",
    "Busy",
    "Client",
    "Duration",
    "Error",
    "Interrupted",
    "Lease",
    "Lock",
    "LockLost",
    "Permanent",
    "Postpone",
    "Refused",
    "Run",
    "Task",
    "Unavailable",
    "Worker",
]
