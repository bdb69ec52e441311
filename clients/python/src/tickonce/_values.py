"""Durations, times and JSON, as the server reads them."""

import json
import math
import re
from datetime import date, timedelta
from typing import Any, TypeAlias

Duration: TypeAlias = str | timedelta
Json: TypeAlias = dict[str, Any]

# Above the server's own limit, so that it gives the verdict on any value of a sane size.
MAX_VALUE_BYTES = 64 * 1024
# A request can be 128 levels deep, and a heartbeat takes some of those.
MAX_VALUE_DEPTH = 120

_UNITS = {
    name: size
    for names, size in [
        ("ms msec msecs milli millis millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86_400),
        ("w wk wks week weeks", 604_800),
    ]
    for name in names.split()
}
_PART = rf"(\d+(?:\.\d+)?) *({'|'.join(_UNITS)})(?![a-z])[, ]*"


def seconds(duration: Duration | float) -> float:
    """Reads a duration that the client has to count itself. All others go to the server as text."""
    if isinstance(duration, timedelta):
        return max(duration.total_seconds(), 0)
    if not isinstance(duration, str):
        return max(float(duration), 0)
    text = duration.strip().lower().removeprefix("pt")
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f'{duration!r} is not a duration, such as "30s" or "1h30m"')
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, text))


def duration_text(length: float) -> str:
    return f"{math.ceil(round(length * 1000, 3))}ms"


def settings(**keys: Any) -> Json:
    """Leaves out the keys that are None, and writes durations and times as text."""
    given = {key: value for key, value in keys.items() if value is not None}
    written: Json = json.loads(json.dumps(given, default=_as_text))
    return written


def _as_text(value: object) -> str:
    if isinstance(value, timedelta):
        return duration_text(value.total_seconds())
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


def encode(value: object) -> bytes:
    # Without `ensure_ascii`, a lone surrogate fails here and not at the server.
    return json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode()


def snapshot(value: object) -> Any:
    """Copies a result or a checkpoint, or raises `ValueError`.

    All of a worker's runs share a heartbeat, so nothing may get in that has it refused as a whole.
    """
    try:
        encoded = encode(value)
        if len(encoded) > MAX_VALUE_BYTES:
            raise ValueError(f"it is too large, at {len(encoded)} bytes")
        copy = json.loads(encoded)
        _check_range(copy, MAX_VALUE_DEPTH)
    except Exception as error:
        raise ValueError(str(error)) from None
    return copy


def _check_range(value: object, levels: int) -> None:
    if isinstance(value, int):
        float(value)  # Overflows where the server's parser would.
    elif isinstance(value, list | dict):
        if levels == 0:
            raise ValueError(f"it is more than {MAX_VALUE_DEPTH} levels deep")
        for item in value.values() if isinstance(value, dict) else value:
            _check_range(item, levels - 1)
