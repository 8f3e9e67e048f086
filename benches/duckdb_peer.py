"""DuckDB's side of the benchmarks.

duckdb_peer.py DATABASE THREADS load TABLE   reads an Arrow stream from standard input
duckdb_peer.py DATABASE THREADS serve        answers each line of JSON-quoted SQL with one line
"""

import json
import sys
import time

import duckdb
import pyarrow.ipc


def load(connection: duckdb.DuckDBPyConnection, table: str) -> None:
    with open(sys.stdin.fileno(), "rb") as stream:
        connection.from_arrow(pyarrow.ipc.open_stream(stream)).create(table)
    connection.execute("CHECKPOINT")


def serve(connection: duckdb.DuckDBPyConnection) -> None:
    for line in sys.stdin:
        sql = json.loads(line)
        started = time.perf_counter()
        rows = connection.execute(sql).fetchall()
        elapsed_ms = (time.perf_counter() - started) * 1e3
        texts = [["" if value is None else str(value) for value in row] for row in rows]
        print(json.dumps({"elapsed_ms": elapsed_ms, "rows": texts}), flush=True)


def main() -> None:
    database, threads, command, *rest = sys.argv[1:]
    with duckdb.connect(database, config={"threads": threads}) as connection:
        connection.execute("SET enable_progress_bar = false")
        if command == "load":
            load(connection, rest[0])
        else:
            serve(connection)


if __name__ == "__main__":
    main()
