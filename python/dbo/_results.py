"""The result of a query, its snapshots and its batches."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

from . import _native, _views

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

    from ._connection import Connection

FRAME_SECONDS = 0.1


class Rows:
    """Some rows in memory: a snapshot, or one batch of a large result."""

    def __init__(self, source: _native.Snapshot | _native.Batch, row_count: int) -> None:
        self._source = source
        self.row_count = row_count

    def arrow(self) -> pyarrow.Table:
        """A pyarrow table, with the state as `dbo_state` in its schema's metadata."""
        import pyarrow

        return pyarrow.RecordBatchReader.from_stream(self._source.rows(False)).read_all()

    def pl(self) -> polars.DataFrame:
        """A Polars frame."""
        import polars

        return polars.DataFrame(self._source.rows(True))

    def df(self) -> pandas.DataFrame:
        """A pandas frame, with decimals as floats, and the state as `dbo_state` in its `attrs`."""
        import pandas
        import pyarrow

        table = self.arrow()
        columns = [
            column.cast("float64") if pyarrow.types.is_decimal(column.type) else column
            for column in table.columns
        ]
        # pandas would turn integers with nulls into floats, which changes large values.
        wide: Any = {pyarrow.int64(): pandas.Int64Dtype(), pyarrow.uint64(): pandas.UInt64Dtype()}
        series = [
            column.to_pandas(
                date_as_object=False, types_mapper=wide.get if column.null_count else None
            )
            for column in columns
        ]
        frame = pandas.DataFrame(dict(enumerate(series)), copy=False).set_axis(
            table.column_names, axis=1
        )
        metadata = table.schema.metadata or {}
        frame.attrs["dbo_state"] = metadata[b"dbo_state"].decode()
        return frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._source.rows(False).__arrow_c_stream__(requested_schema)


class Snapshot(Rows):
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
    undecided: list[int]
    notes: list[str]

    def __init__(self, native: _native.Snapshot) -> None:
        facts = native.facts()
        super().__init__(native, facts["row_count"])
        self._native = native
        vars(self).update(facts)

    @property
    def is_exact(self) -> bool:
        """Whether this is the whole answer."""
        return self.state == "exact"

    @property
    def relative_error(self) -> float | None:
        """The widest bounds of any cell, as a share of its value. None if a cell has no bounds."""
        return self._native.relative_error()

    @property
    def twin(self) -> Snapshot | None:
        """The exact answer, on the last snapshot of a query with `twin=True`."""
        twin = self._native.twin()
        return twin and Snapshot(twin)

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

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Remembers a KeyboardInterrupt or a failure, for whoever reads the result again."""
        try:
            yield
        except KeyboardInterrupt:
            self._connection.interrupted = self
            self.stop()
            raise
        except _native.Error as failure:
            self._query = None
            self._failure = failure
            raise

    def _advance(self, to_the_end: bool) -> bool:
        query = self._query
        with self._working():
            return query is not None and query.advance(to_the_end)

    def _batches(self) -> _native.Batches | None:
        """Gives None unless the result is large and the query has not begun."""
        query = self._query
        with self._working():
            return query and query.batches()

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
        """Gives ever better snapshots, up to the last. Leaving the loop stops the query."""
        try:
            if not self._advance(False):
                if self._query and self._query.latest:
                    yield self._latest()
                return
            yield self._latest()
            while self._advance(False):
                yield self._latest()
        finally:
            self.stop()

    def batches(self) -> Iterator[Rows]:
        """Gives the final rows a few megabytes at a time, so that a result may be of any size.

        A small result is one batch, which is its last snapshot. A large one is not kept, and
        reading it again runs the query again.
        """
        batches = self._batches()
        if batches is None:
            yield self.finish()
            return
        while True:
            with self._working():
                batch = batches.read()
            if batch is None:
                return
            yield Rows(batch, batch.row_count)

    def finish(self) -> Snapshot:
        """Runs the query to its end, and gives the last snapshot."""
        self._advance(True)
        return self._latest()

    def stop(self) -> None:
        """Ends the query on its last estimate. Any thread may call this."""
        if self._query:
            self._query.cancel()

    def show(self) -> None:
        """Runs the query, redrawn in place in Jupyter. A KeyboardInterrupt leaves the estimate."""
        display = _views.Display()
        drawn = 0.0
        try:
            for snapshot in self.snapshots():
                if snapshot.state != "running" or time.monotonic() - drawn > FRAME_SECONDS:
                    display.draw(snapshot, is_last=snapshot.state != "running")
                    drawn = time.monotonic()
        except KeyboardInterrupt:
            self._connection.interrupted = self
            self.stop()
            display.draw(self.finish(), is_last=True)

    @property
    def is_exact(self) -> bool:
        """Runs the query to its end, and says whether that is the whole answer."""
        streamed = self._query and self._query.was_streamed_whole
        return self.finish().is_exact if streamed is None else streamed

    def df(self) -> pandas.DataFrame:
        """Runs the query to its end; see `Snapshot.df`."""
        return self.finish().df()

    def pl(self) -> polars.DataFrame:
        """Runs the query to its end; see `Snapshot.pl`."""
        return self.finish().pl()

    def arrow(self) -> pyarrow.Table:
        """Runs the query to its end; see `Snapshot.arrow`."""
        return self.finish().arrow()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Streams a large result in bounded memory, as `batches` does."""
        batches = self._batches()
        return batches.stream() if batches else self.finish().__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        latest = self._query and self._query.latest
        return (
            repr(Snapshot(latest))
            if latest
            else "<dbo.Result with no snapshot; see show(), df() and snapshots()>"
        )

    def _ipython_display_(self, **_: Any) -> None:
        self.show()
