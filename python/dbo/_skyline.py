"""Skylines of the recent parts of a stream."""

import sys
from collections.abc import Iterable, Mapping
from copy import copy
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from . import _native
from ._values import nanoseconds, plain

Window = int | tuple[int, int] | timedelta


class Change(NamedTuple):
    """A row came into the skyline of a window ("+") or left it ("-"), at an arrival from 1."""

    last: Window
    arrival: int
    change: str
    row: Any


def _window(window: Window) -> int | tuple[int, ...]:
    """Gives a window as the native layer takes it, where a time is a tuple of one number."""
    sizes = (nanoseconds(window),) if isinstance(window, timedelta) else window
    if min(sizes if isinstance(sizes, tuple) else [sizes]) < 0:
        raise _native.SettingError("a window cannot be negative")
    return sizes


def _named(row: dict[Any, object], name: str) -> object:
    if name in row:
        return row[name]
    for key, value in row.items():
        if str(key).lower() == name.lower():
            return value
    raise _native.Error(f"the row has no {name}")


def _value(given: object) -> object:
    value = given if type(given) in (int, float, str) else plain(given)
    if isinstance(value, date | time | timedelta):
        return nanoseconds(value)
    return int(value) if isinstance(value, bool) else value


def _moment(given: object) -> int:
    """Gives the time of a row in nanoseconds."""
    value = plain(given)
    is_missing = value != value
    if not isinstance(value, date | time | timedelta | int | float | Decimal) or is_missing:
        raise _native.Error(f"{value!r} is no date, time or number of seconds")
    if isinstance(value, date | time | timedelta):
        return nanoseconds(value)
    return int(Decimal(str(value)).scaleb(9))


class SlidingSkyline:
    """The best among the latest rows, for any window that reaches no further back than `last`.

    `of` is as in "price MIN, volume MAX". A window is a number of rows, a pair (n1, n2) for the
    n1-th to the n2-th last, or a timedelta. `last` is a window or a list of them. Pairs can be asked
    for only if it has a pair. `by` names the time of each row: a date, a time, or seconds.
    """

    def __init__(self, of: str, last: Window | list[Window], *, by: str | None = None) -> None:
        self._reach = list(last) if isinstance(last, list) else [last]
        if not self._reach or (
            by is None and any(isinstance(window, timedelta) for window in self._reach)
        ):
            raise _native.SettingError("give a window, and for a window of time also `by`")
        self._native = _native.Skyline(of, [_window(window) for window in self._reach])
        self._names = self._native.dimensions + ([] if by is None else [by])
        self._has_time = by is not None
        self._subscribed: list[Window] = []
        self._changes: list[Change] = []

    def push(self, row: Any) -> None:
        """Adds a row: a mapping by name, or a sequence of the dimensions and then any time."""
        # The row is copied, as the caller may change its dict or list later.
        row = (
            dict(row) if isinstance(row, Mapping) else row if isinstance(row, tuple) else copy(row)
        )
        given = [_named(row, name) for name in self._names] if isinstance(row, dict) else list(row)
        moment = _moment(given.pop()) if self._has_time else None
        for number, is_added, changed in self._native.push(
            [_value(value) for value in given], moment, row
        ):
            self._changes.append(
                Change(self._subscribed[number], self.arrivals, "+" if is_added else "-", changed)
            )

    def extend(self, rows: Iterable[Any]) -> None:
        """Adds the rows of a list, a NumPy array or, as dicts, a pandas, Polars or Arrow table."""
        source: Any = rows
        if (pandas := sys.modules.get("pandas")) and isinstance(rows, pandas.DataFrame):
            rows = (
                dict(zip(source.columns, row, strict=True))
                for row in source.itertuples(index=False, name=None)
            )
        elif hasattr(rows, "iter_rows"):
            rows = source.iter_rows(named=True)
        elif hasattr(rows, "to_pylist"):
            rows = source.to_pylist()
        for row in plain(rows):
            self.push(row)

    def skyline(self, n: Window | None = None, n2: int | None = None) -> list[Any]:
        """The rows in the skyline of a window, from the oldest. The default is the first of `last`."""
        window = (
            self._reach[0] if n is None else (n, n2) if isinstance(n, int) and n2 is not None else n
        )
        return self._native.skyline(_window(window))

    def subscribe(self, window: Window | None = None) -> None:
        """Starts to record the changes of this window, or by default of all those in `last`."""
        for wanted in self._reach if window is None else [window]:
            if wanted not in self._subscribed:
                self._native.subscribe(_window(wanted))
                self._subscribed.append(wanted)

    def changes(self) -> list[Change]:
        """Takes the changes that were recorded since the last call."""
        if not self._subscribed:
            raise _native.SettingError("call subscribe() before pushing, to have changes kept")
        changes, self._changes = self._changes, []
        return changes

    @property
    def arrivals(self) -> int:
        """How many rows have been pushed."""
        return self._native.arrivals()

    @property
    def kept(self) -> int:
        """How many rows are kept, as a window could still need them."""
        return self._native.kept()
