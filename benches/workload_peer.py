"""The peers' side of a workload: DuckDB, and Polars and moocore with their data in memory.

workload_peer.py FOLDER THREADS   takes each Parquet file in the folder as a table, and answers each
                                  line of JSON, a peer's name and its query, with one line
"""

import functools
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

FOLDER = Path(sys.argv[1])
os.environ["POLARS_MAX_THREADS"] = sys.argv[2]

import duckdb  # noqa: E402
import moocore  # type: ignore[import-untyped]  # noqa: E402
import numpy  # noqa: E402
import polars  # noqa: E402


@functools.cache
def database() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(FOLDER / "duck.db", config={"threads": sys.argv[2]})
    connection.execute("SET enable_progress_bar = false")
    for file in FOLDER.glob("*.parquet"):
        connection.execute(
            f'CREATE TABLE IF NOT EXISTS "{file.stem}" AS FROM read_parquet(?)', [str(file)]
        )
    return connection.execute("CHECKPOINT")


@functools.cache
def frame(table: str) -> polars.DataFrame:
    return polars.read_parquet(FOLDER / f"{table}.parquet").rechunk()


@functools.cache
def points(table: str) -> Any:
    return numpy.ascontiguousarray(frame(table).to_numpy())


def run(peer: str, query: str) -> Any:
    if peer == "duckdb":
        return database().sql(query).to_arrow_table()
    names = {"pl": polars, "moocore": moocore, "frame": frame, "points": points}
    return eval(f"({query})", names)


def digest(rows: polars.DataFrame) -> list[float]:
    """The row count, and for each column the sum of its numbers or of its texts' lengths."""
    sums = [float(rows.height)]
    for column in rows.get_columns():
        if isinstance(column.dtype, polars.List):
            column = column.explode()
        if column.dtype.is_numeric():
            sums.append(float(column.cast(polars.Float64).fill_nan(None).sum()))
        elif column.dtype == polars.String:
            sums.append(float(column.str.len_bytes().cast(polars.Int64).sum()))
    return sums


def main() -> None:
    for line in sys.stdin:
        peer, query = json.loads(line)
        started = time.perf_counter()
        rows = run(peer, query)
        elapsed_ms = (time.perf_counter() - started) * 1e3
        version = sys.modules[peer].__version__
        print(json.dumps([elapsed_ms, digest(polars.DataFrame(rows)), version]), flush=True)


if __name__ == "__main__":
    main()
