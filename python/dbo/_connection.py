"""Opening a database, loading it, and running SQL."""

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal

from . import _native
from ._results import Result
from ._values import nanoseconds, parameter


def connect(
    directory: str | os.PathLike[str] | None = None,
    *,
    threads: int | None = None,
    memory: int | str | None = None,
) -> "Connection":
    """Opens a database, by default the one in $DBO_DB or in `dbo-data`. It need not exist yet.

    `memory` is in bytes, or a size such as "2GB". The defaults are every core and half the memory.
    """
    path = os.path.abspath(os.path.expanduser(directory or os.environ.get("DBO_DB") or "dbo-data"))
    return Connection(_native.Database(path, threads, None if memory is None else str(memory)))


class Connection:
    """A directory of tables, which any number of threads may query at once. See `connect`."""

    def __init__(self, native: _native.Database) -> None:
        self._native: _native.Database | None = native
        self._process = os.getpid()
        self.interrupted: Result | None = None
        """The last query that a KeyboardInterrupt stopped, with its estimate."""

    def _database(self) -> _native.Database:
        if self._native is None:
            raise _native.Error("the connection is closed")
        if self._process != os.getpid():
            raise _native.Error(
                "a forked process has none of the connection's threads; connect again"
            )
        return self._native

    def sql(
        self,
        text: str,
        parameters: Sequence[object] | Mapping[str, object] = (),
        *,
        error: float | str | None = None,
        time: float | str | timedelta | None = None,
        fraction: float | str | None = None,
        confidence: float | str | None = None,
        bounds: Literal["pointwise", "anytime"] | None = None,
        assume_range: bool | None = None,
        seed: int | None = None,
        exact: bool | None = None,
        twin: bool | None = None,
        no_index: bool | None = None,
    ) -> Result:
        """Runs statements. If the last is a query, it is checked now, and runs when it is read.

        `parameters` are the values for `?`, `$1` or `$name`. The query runs to its exact answer
        unless it reaches the relative `error`, the `time` in seconds, or the `fraction` of its
        work. The keywords are the command's options, and hold for this call alone. SET lasts.
        """
        if isinstance(parameters, str | bytes):
            raise TypeError("parameters must be a list or a dict")
        if isinstance(time, int | float | timedelta):
            time = f"{nanoseconds(time) if isinstance(time, timedelta) else round(time * 1e9)}ns"
        options = {
            "error": error,
            "time": time,
            "fraction": fraction,
            "confidence": confidence,
            "bounds": bounds,
            "assume_range": assume_range,
            "seed": seed,
            "exact": exact,
            "twin": twin,
            "no_index": no_index,
        }
        named = parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters, 1)
        query = self._database().start(
            text,
            {str(name): parameter(value) for name, value in named},
            [(name, str(value)) for name, value in options.items() if value is not None],
        )
        return Result(query, self)

    def load(
        self,
        table: str,
        source: Any,
        *,
        append: bool = False,
        replace: bool = False,
        keys: str | Sequence[str] = (),
        order_by: str | Sequence[str] = (),
        types: Mapping[str, str] | None = None,
        seed: int | None = None,
        format: Literal["csv", "parquet", "json", "arrow"] | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        header_lines: int | None = None,
        skip: int | None = None,
        null: str | None = None,
        date_format: str | None = None,
        decimal: Literal[".", ","] | None = None,
        encoding: str | None = None,
        quote: str = '"',
        escape: str | None = None,
    ) -> int:
        """Loads all or nothing into a table, and gives the number of rows added.

        The `source` is a path, a glob pattern, a list of those, or a pandas, Polars or Arrow
        object. `keys` are columns to index, `order_by` are columns to sort the rows by, and `types`
        has SQL types by column. The rest say how text files are written, as the options of
        `dbo load` do. Its notes become warnings.
        """
        keywords = {
            "table": table,
            "append": append,
            "replace": replace,
            "seed": seed,
            "format": format,
            "keys": [keys] if isinstance(keys, str) else list(keys),
            "order_by": [order_by] if isinstance(order_by, str) else list(order_by),
            "types": dict(types or {}),
            "delimiter": delimiter,
            "header": header,
            "header_lines": header_lines,
            "skip": skip,
            "null": null,
            "escape": escape,
            "date_format": date_format,
            "decimal": decimal,
            "encoding": encoding,
            "quote": quote or None,
        }
        paths = [source] if isinstance(source, str | os.PathLike) else source
        if isinstance(paths, list | tuple):
            rows, notes = self._database().load(
                [os.path.expanduser(path) for path in paths], None, keywords
            )
        else:
            rows, notes = self._database().load([], _arrow_source(source), keywords)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return rows

    def tpch(self, scale: float = 1.0, *, replace: bool = False, seed: int | None = None) -> None:
        """Makes the eight TPC-H tables. Others of their names are replaced only with `replace`."""
        self._database().tpch(scale, replace, seed)

    def close(self) -> None:
        """Frees the connection's threads and files, once its results are gone too."""
        self._native = self.interrupted = None

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _arrow_source(source: Any) -> object:
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if (pandas and isinstance(source, pandas.Series)) or (
        polars and isinstance(source, polars.Series)
    ):
        source = source.to_frame()
    if pandas and isinstance(source, pandas.DataFrame):
        # An index without a name is only the numbers of the rows.
        named = [
            name for name in source.index.names if name is not None and name not in source.columns
        ]
        source = (source.reset_index(level=named) if named else source).reset_index(drop=True)
        # Periods become timestamps, as Arrow would get only their ordinal numbers.
        for name, dtype in source.dtypes.items():
            if isinstance(dtype, pandas.PeriodDtype):
                source[name] = source[name].dt.to_timestamp()
    elif polars and isinstance(source, polars.DataFrame | polars.LazyFrame):
        # Polars exports these two types in layouts that are not standard Arrow.
        standard = {polars.Null: polars.String, polars.Int128: polars.Decimal(38, 0)}
        source = source.lazy().cast(standard).collect()
    if not hasattr(source, "__arrow_c_stream__"):
        raise TypeError(
            f"expected paths, or a pandas, Polars or Arrow object, not {type(source).__name__}"
        )
    return source
