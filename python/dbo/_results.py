"""What a query gives."""

from __future__ import annotations

import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Literal

from . import _native, _views

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

    from ._connection import Connection

FRAME_SECONDS = 0.1


class Snapshot:
    """The answer to a query at one moment. Its attributes are those of the command's JSON.

    In its frames, each estimated column is followed by `NAME_low` and `NAME_high`, unless the
    answer is exact and no stop rule was given. A side that has no bound is null.
    """

    state: Literal["running", "stopped", "exact"]
    engine: Literal["online", "exact"]
    elapsed_ms: float
    progress: float
    seed: int
    confidence: float
    level: int
    levels: int
    lucky: int
    columns: list[str]
    row_count: int
    undecided: list[int]
    notes: list[str]

    def __init__(self, native: _native.Snapshot) -> None:
        self._native = native
        vars(self).update(native.facts())

    @property
    def is_exact(self) -> bool:
        """Whether this is the whole answer."""
        return self.state == "exact"

    @property
    def relative_error(self) -> float | None:
        """The widest reach of any cell's bounds as a share of it, unless some cell has none."""
        return self._native.relative_error()

    @property
    def twin(self) -> Snapshot | None:
        """The exact answer, on the last snapshot of a query with `twin=True`."""
        twin = self._native.twin()
        return twin and Snapshot(twin)

    def arrow(self) -> pyarrow.Table:
        """A pyarrow table, with the state as `dbo_state` in its schema's metadata."""
        import pyarrow

        return pyarrow.RecordBatchReader.from_stream(self._native.rows(False)).read_all()

    def pl(self) -> polars.DataFrame:
        """A Polars frame."""
        import polars

        return polars.DataFrame(self._native.rows(True))

    def df(self) -> pandas.DataFrame:
        """A pandas frame, with decimals as floats, and the state as `dbo_state` in its `attrs`."""
        import pandas
        import pyarrow

        table = self.arrow()
        columns = [
            own.cast("float64") if pyarrow.types.is_decimal(own.type) else own
            for own in table.columns
        ]
        # As floats, which pandas would make of integers with nulls, large ones would change.
        wide: Any = {pyarrow.int64(): pandas.Int64Dtype(), pyarrow.uint64(): pandas.UInt64Dtype()}
        series = [
            own.to_pandas(date_as_object=False, types_mapper=wide.get if own.null_count else None)
            for own in columns
        ]
        frame = pandas.DataFrame(dict(enumerate(series)), copy=False).set_axis(
            table.column_names, axis=1
        )
        frame.attrs["dbo_state"] = self.state
        return frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._native.rows(False).__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return _views.as_text(self._native)

    def _repr_html_(self) -> str:
        return _views.as_html(self._native)


class Result:
    """A query, which works only while it is read. Its last snapshot is kept.

    A KeyboardInterrupt stops it. Reading it again then gives its last estimate.
    """

    def __init__(self, query: _native.Query | None, connection: Connection) -> None:
        self._query = query
        self._connection = connection
        self._failure: Exception = _native.Error("this statement has no result")

    def _advance(self, to_the_end: bool) -> bool:
        query = self._query
        try:
            return query is not None and query.advance(to_the_end)
        except KeyboardInterrupt:
            self._connection.interrupted = self
            self.stop()
            raise
        except _native.Error as failure:
            self._query, self._failure = None, failure
            raise

    def _latest(self) -> Snapshot:
        latest = self._query and self._query.latest
        if latest is None:
            raise (
                self._failure
                if self._query is None
                else _native.Error("it was stopped before there was any estimate")
            )
        return Snapshot(latest)

    def snapshots(self) -> Generator[Snapshot, None, None]:
        """Ever better snapshots, of which the last is stopped or exact. Leaving the loop stops it."""
        try:
            if not self._advance(False):
                yield from [self._latest()] if self._query and self._query.latest else []
                return
            yield self._latest()
            while self._advance(False):
                yield self._latest()
        finally:
            self.stop()

    def finish(self) -> Snapshot:
        """Runs it to its end, and gives the last snapshot."""
        self._advance(True)
        return self._latest()

    def stop(self) -> None:
        """Ends it on its last estimate. Any thread may call this."""
        if self._query:
            self._query.cancel()

    def show(self) -> None:
        """Runs it, redrawn in place in Jupyter. A KeyboardInterrupt leaves the estimate there."""
        place, drawn = _views.Place(), 0.0
        try:
            for snapshot in self.snapshots():
                if snapshot.state != "running" or time.monotonic() - drawn > FRAME_SECONDS:
                    place.draw(snapshot, is_last=snapshot.state != "running")
                    drawn = time.monotonic()
        except KeyboardInterrupt:
            self._connection.interrupted = self
            self.stop()
            place.draw(self.finish(), is_last=True)

    @property
    def is_exact(self) -> bool:
        """Runs it to its end, and says whether that is the whole answer."""
        return self.finish().is_exact

    def df(self) -> pandas.DataFrame:
        """Runs it to its end; see `Snapshot.df`."""
        return self.finish().df()

    def pl(self) -> polars.DataFrame:
        """Runs it to its end; see `Snapshot.pl`."""
        return self.finish().pl()

    def arrow(self) -> pyarrow.Table:
        """Runs it to its end; see `Snapshot.arrow`."""
        return self.finish().arrow()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.finish().__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        latest = self._query and self._query.latest
        return (
            repr(Snapshot(latest))
            if latest
            else "<dbo.Result with no snapshot; see show(), df() and snapshots()>"
        )

    def _ipython_display_(self, **_: Any) -> None:
        self.show()
