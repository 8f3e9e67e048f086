"""The speed of each way into dbo. It needs the package, DuckDB, pyarrow, psutil and playwright.

interfaces.py python|page|processes DBO DATA   DBO is the binary, and DATA the folder of `speed`
"""

import contextlib
import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import dbo
import duckdb
import psutil
from playwright.sync_api import sync_playwright

BINARY = sys.argv[2]
DATA = Path(sys.argv[3])
DEMOS = [path.read_text() for path in sorted(Path(__file__).parents[1].glob("tpch/queries/*.sql"))]


def median_ms(
    work: Callable[[], object], runs: int = 5, before: Callable[[], object] = int
) -> float:
    times = []
    for _ in range(runs + 1):
        before()
        started = time.perf_counter()
        kept = work()
        times.append((time.perf_counter() - started) * 1e3)
        del kept
    return statistics.median(times[1:])


def python() -> None:
    db = dbo.connect(DATA / "dbo-10")
    for name, sql in [("a count of 25 rows", "SELECT count(*) FROM nation"), ("d1", DEMOS[0])]:
        gaps = []
        for _ in range(51):
            started = time.perf_counter()
            engine_ms = db.sql(sql).finish().elapsed_ms
            gaps.append((time.perf_counter() - started) * 1e3 - engine_ms)
        print(f"{name}: {statistics.median(gaps):.2f} ms more than the engine's {engine_ms:.1f}")

    columns = "l_orderkey, l_partkey, l_extendedprice::DOUBLE AS price, l_shipdate, l_shipmode"
    for name, more in [("5 columns", ""), ("with free text", ", l_comment")]:
        frame = db.sql(f"SELECT {columns}{more} FROM lineitem LIMIT 10000000").arrow()
        with tempfile.TemporaryDirectory(dir=DATA) as folder:
            own, peer = dbo.connect(f"{folder}/dbo"), duckdb.connect(f"{folder}/duck.db")
            peer.register("frame", frame)
            loads = [
                median_ms(partial(own.load, "t", frame, replace=True), 3),
                median_ms(
                    partial(peer.execute, "CREATE OR REPLACE TABLE t AS FROM frame; CHECKPOINT"), 3
                ),
            ]
            fetches = [
                median_ms(lambda own=own: own.sql("FROM t").arrow()),  # type: ignore[misc]
                median_ms(lambda peer=peer: peer.sql("FROM t").to_arrow_table()),  # type: ignore[misc]
            ]
        for what, (ours, theirs) in [("load", loads), ("fetch", fetches)]:
            print(
                f"{what} 10M rows, {name}: {ours:.0f} ms, DuckDB {theirs:.0f}, {theirs / ours:.1f}x"
            )


@contextlib.contextmanager
def server() -> Iterator[tuple[str, psutil.Process]]:
    command = [BINARY, "serve", "--port", "0", "--db", str(DATA / "dbo-10")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        try:
            yield process.stdout.readline().strip(), psutil.Process(process.pid)
        finally:
            process.kill()


# This measures the time from the click to the frame after the first row is in the table.
FIRST_ESTIMATE = """() => new Promise((done) => {
  const table = document.getElementById("result"), started = performance.now();
  const watch = new MutationObserver(() => table.querySelector("tbody tr") &&
    requestAnimationFrame(() => setTimeout(() => done(performance.now() - started))));
  table.replaceChildren();
  watch.observe(table, { childList: true });
  document.getElementById("run").click();
})"""


def page() -> None:
    with server() as (address, process):
        with sync_playwright() as playwright:
            tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            tab.goto(address)
            for number, sql in enumerate(DEMOS, 1):
                tab.fill("#sql", sql)
                times = []
                for _ in range(5):
                    time.sleep(0.7)
                    times.append(tab.evaluate(FIRST_ESTIMATE))
                print(
                    f"d{number} is on the page after {statistics.median(times):.0f} ms, at most {max(times):.0f}"
                )

        url = urllib.parse.urlsplit(address)
        queries = DEMOS + [dbo.tpch_query(number, 10) for number in range(1, 23)]

        def abandon(seed: int, end: float) -> None:
            draw = random.Random(seed)
            while time.monotonic() < end:
                body = json.dumps(
                    {"sql": draw.choice(queries), "options": {"twin": draw.random() < 0.2}}
                )
                head = f"POST /api/query?{url.query} HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: {len(body)}"
                with socket.create_connection(("127.0.0.1", url.port or 0)) as connection:
                    connection.sendall(f"{head}\r\n\r\n{body}".encode())
                    time.sleep(draw.random() / 3)

        for turn in range(1, 9):
            clients = [
                threading.Thread(target=abandon, args=(20 * turn + i, time.monotonic() + 15))
                for i in range(20)
            ]
            for client in clients:
                client.start()
            for client in clients:
                client.join()
            time.sleep(1)
            busy = process.cpu_percent(interval=1)
            memory = process.memory_info()
            running = json.load(urllib.request.urlopen(address.replace("/?", "/api/catalog?")))[
                "running"
            ]
            held = (memory.rss - memory.shared) / 1e6
            print(
                f"after {15 * turn} s: {running} running, {busy}% of a core, {held:.0f} MB, {process.num_threads()} threads"
            )


def evict(path: Path) -> None:
    for file in path.iterdir() if path.is_dir() else [path]:
        with open(file) as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def processes() -> None:
    """DuckDB's time leaves out the start of Python."""
    own, theirs = DATA / "dbo-10", DATA / "duckdb-10.db"

    def peer(sql: str) -> None:
        with duckdb.connect(theirs, read_only=True) as connection:
            connection.execute(sql).fetchall()

    print(
        "| Query | Cache | `--time 0s` | `--error 5%` | Exact | DuckDB |\n|---|---|--:|--:|--:|--:|"
    )
    for is_cold in (False, True):
        for number, sql in enumerate(DEMOS, 1):
            command = [BINARY, "query", "--db", str(own), sql]
            runs = 1 if is_cold else 5
            times = [
                median_ms(
                    partial(subprocess.run, command + rule, capture_output=True, check=True),
                    runs,
                    partial(evict, own) if is_cold else int,
                )
                for rule in (["--time", "0s"], ["--error", "5%"], [])
            ]
            times.append(
                median_ms(partial(peer, sql), runs, partial(evict, theirs) if is_cold else int)
            )
            print(
                f"| d{number} | {'cold' if is_cold else 'warm'} |",
                *(f"{ms:.0f} |" for ms in times),
            )


if __name__ == "__main__":
    {"python": python, "page": page, "processes": processes}[sys.argv[1]]()
