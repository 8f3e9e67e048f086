"""Python's values as the native layer takes them."""

import numbers
import sys
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def plain(value: Any) -> Any:
    """Turns a NumPy value into a built-in one, and a missing value of pandas into None."""
    pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if numpy and isinstance(value, numpy.generic | numpy.ndarray):
        is_time = value.dtype.kind in "mM"
        # With a finer unit, NumPy would give an integer.
        return (value.astype(f"{value.dtype.kind}8[us]") if is_time else value).tolist()
    return value


def nanoseconds(value: date | time | timedelta) -> int:
    """Counts from 1970 or, for a time of day, from midnight. A time without a zone is in UTC."""
    if isinstance(value, timedelta):
        return value // timedelta(microseconds=1) * 1000 + getattr(value, "nanoseconds", 0)
    if isinstance(value, time):
        value = datetime.combine(EPOCH, value)
    elif not isinstance(value, datetime):
        value = datetime.combine(value, time())
    return nanoseconds((value if value.tzinfo else value.replace(tzinfo=timezone.utc)) - EPOCH)


def parameter(given: object) -> object:
    """Passes booleans, text, bytes and lists on. Any other value becomes its SQL type and text."""
    match value := plain(given):
        case None:
            return ("NULL", "")
        case bool() | str() | bytes():
            return value
        case numbers.Integral():
            return ("NUMBER", str(int(value)))
        case Decimal() if value.is_finite():
            return ("NUMBER", f"{value:f}")
        case float() | Decimal():
            return ("DOUBLE", repr(float(value)))
        case datetime():
            return ("TIMESTAMPTZ" if value.tzinfo else "TIMESTAMP", value.isoformat())
        case date() | time():
            return ("DATE" if isinstance(value, date) else "TIME", value.isoformat())
        case timedelta():
            return (
                "INTERVAL",
                f"{value.days} days {value.seconds}.{value.microseconds:06} seconds",
            )
        case list() | tuple() | set() | frozenset() | range():
            return [parameter(item) for item in value]
    raise TypeError(f"a parameter cannot be of the type {type(given).__name__}")
