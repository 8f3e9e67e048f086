"""Files that pyarrow and DuckDB write, as dbo reads them, and dbo's files as they read them."""

import datetime as dt
import gzip
import json
import os
import resource
import signal
import struct
import subprocess
import time
import uuid
import zipfile
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

DBO = os.environ["DBO"]


@pytest.fixture(autouse=True)
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DBO_DB", "db")


def dbo(*arguments: str, **keywords: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run([DBO, *arguments], capture_output=True, text=True, **keywords)


def query(sql: str) -> None:
    done = dbo("query", sql, "--format", "json")
    assert done.returncode == 0, done.stderr


def read(path: str, select: str = "*") -> pa.Table:
    """The rows of a file, which must be the same in place and once loaded."""
    loaded = dbo("load", path, "--table", "t", "--replace")
    assert loaded.returncode == 0, loaded.stderr
    query(f"COPY (SELECT {select} FROM t ORDER BY rowid) TO 'loaded.arrow'")
    query(f"COPY (SELECT {select} FROM '{path}') TO 'in_place.arrow'")
    loaded_rows, rows = map(pyarrow.feather.read_table, ["loaded.arrow", "in_place.arrow"])
    assert repr(loaded_rows.to_pydict()) == repr(rows.to_pydict())
    return rows


def test_int96_timestamps_keep_far_dates_and_nanoseconds() -> None:
    far = [dt.datetime(9999, 12, 31, 23, 59, 59, 999999), dt.datetime(1, 1, 1), None]
    fine = pa.array([1_600_000_000_123_456_789, -1, None], pa.timestamp("ns"))
    table = pa.table({"far": far, "fine": fine, "nested": [[{"at": at}] for at in far]})
    pq.write_table(table, "f.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    rows = read("f.parquet", "far, fine::BIGINT AS fine, nested")
    assert rows["far"].to_pylist() == far
    assert rows["fine"].to_pylist() == fine.cast(pa.int64()).to_pylist()
    assert rows["nested"].to_pylist() == table["nested"].to_pylist()


def test_intervals_and_uuids_of_duckdb() -> None:
    key = "00112233-4455-6677-8899-aabbccddeeff"
    interval = "INTERVAL '14 months 3 days 1000 hours'"
    duckdb.sql(
        f"COPY (SELECT {interval} i, [{interval}, NULL] l, '{key}'::UUID u, {{'u': '{key}'::UUID}} s)"
        " TO 'f.parquet'"
    )
    span = pa.MonthDayNano([14, 3, 3_600_000 * 10**9])
    expected = {"i": span, "l": [span, None], "u": key, "s": {"u": key}}
    assert read("f.parquet").to_pylist() == [expected]
    assert read("f.parquet", f"u = '{key}' AS ok")["ok"].to_pylist() == [True]
    keys = pa.table({"u": pa.array([uuid.UUID(key).bytes, None], pa.uuid())})
    pyarrow.feather.write_feather(keys, "f.arrow")
    assert read("f.arrow")["u"].to_pylist() == [key, None]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("column", ["n", "list", "struct"])
def test_a_flipped_bit_is_caught_by_the_checksum_of_its_page(version: str, column: str) -> None:
    numbers = range(10**12, 10**12 + 5000)
    values = {
        "n": list(numbers),
        "list": [[n] for n in numbers],
        "struct": [{"a": [1], "b": n} for n in numbers],
    }[column]
    pq.write_table(
        pa.table({"x": values}),
        "f.parquet",
        write_page_checksum=True,
        compression="none",
        use_dictionary=False,
        data_page_size=2000,
        write_batch_size=100,
        data_page_version=version,
    )
    assert read("f.parquet")["x"].to_pylist() == values
    data = bytearray(Path("f.parquet").read_bytes())
    data[data.index(struct.pack("<q", numbers[3333]))] ^= 1
    Path("f.parquet").write_bytes(data)
    for done in [dbo("load", "f.parquet"), dbo("query", "SELECT * FROM 'f.parquet'")]:
        assert done.returncode == 1 and "checksum" in done.stderr


@pytest.mark.parametrize(
    ("bits", "kind"),
    [
        (pa.array([0x7C01, 0xFE00, 0x7FFF, 0x3C00], pa.uint16()), pa.float16()),
        (pa.array([0x7F800001, 0xFFC00000, 0x7FFFFFFF, 0x3F800000], pa.uint32()), pa.float32()),
        (pa.array([0x7FF << 52 | 1, 0xFFF8 << 48, 2**63 - 1, 0x3FF << 52], "uint64"), pa.float64()),
    ],
)
def test_nans_of_every_bit_pattern_load(bits: pa.Array, kind: pa.DataType) -> None:
    pq.write_table(pa.table({"x": bits.view(kind)}), "f.parquet")
    assert read("f.parquet", "isnan(x) AS n")["n"].to_pylist() == [True, True, True, False]
    assert dbo("load", "f.parquet", "--type", "x=DOUBLE").returncode == 0


def test_parquet_of_times_and_intervals_is_read_by_others() -> None:
    at, clock = dt.datetime(2020, 1, 2, 3, 4, 5), dt.time(3, 4, 5)
    columns = {
        "at": pa.array([at], pa.timestamp("s")),
        "ats": pa.array([[at]], pa.list_(pa.timestamp("s"))),
        "clock": pa.array([clock], pa.time32("s")),
        "day": pa.array([at.date()], pa.date64()),
    }
    pyarrow.feather.write_feather(pa.table(columns), "f.arrow")
    query("COPY (SELECT *, INTERVAL '14 months 3 days 1 second' i FROM 'f.arrow') TO 'f.parquet'")
    expected = [at, [at], clock, at.date()]
    [row] = pq.read_table("f.parquet").to_pylist()
    assert list(row.values()) == [*expected, struct.pack("<3I", 14, 3, 1000)]
    [row] = duckdb.sql("SELECT * REPLACE (i::VARCHAR AS i) FROM 'f.parquet'").fetchall()
    assert list(row) == [*expected, "1 year 2 months 3 days 00:00:01"]


def test_duckdb_reads_what_copy_writes_as_csv() -> None:
    rows = [(1, "", b"\x00\xff=,\\x41"), (2, "NA", b""), (3, ' a,"b"\n', None), (None, None, None)]
    pq.write_table(pa.table(dict(zip("nsb", zip(*rows, strict=True), strict=True))), "f.parquet")
    for name, null in [("F.CSV.GZ", ""), ("f.csv.gz", "NA")]:
        query(f"COPY (SELECT * FROM 'f.parquet') TO '{name}' (FORMAT tsv, NULL '{null}')")
        assert gzip.decompress(Path(name).read_bytes()).startswith(b"n\ts\tb\n")
        options = f"compression='gzip', nullstr='{null}', allow_quoted_nulls=false, sep='\t'"
        columns = "{'n': 'BIGINT', 's': 'VARCHAR', 'b': 'BLOB'}"
        sql = f"FROM read_csv('{name}', {options}, header=true, columns={columns})"
        assert duckdb.sql(sql).fetchall() == rows


@pytest.mark.parametrize("indent", [None, 2])
def test_json_as_python_writes_it(indent: int | None) -> None:
    rows = [{"x": float("nan"), "s": "NaN}", "l": [float("-inf")]}, {"x": 1.5, "s": None, "l": []}]
    Path("f.json").write_text(json.dumps(rows, indent=indent))
    Path("f.jsonl").write_text("\n".join(json.dumps(row, indent=indent) for row in rows))
    for name in ["f.json", "f.jsonl"]:
        assert repr(read(name).to_pylist()) == repr(rows)


def test_an_archive_may_have_more_members_than_a_process_may_open_files() -> None:
    with zipfile.ZipFile("f.zip", "w") as archive:
        for number in range(1100):
            archive.writestr(f"{number}.csv", f"n\n{number}\n")
    done = dbo(
        "query",
        "SELECT count(*), sum(n) FROM 'f.zip'",
        "--format=json",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert json.loads(done.stdout)["rows"] == [[1100, sum(range(1100))]], done.stderr


def test_formulas_are_marked_with_a_message_unless_verbatim() -> None:
    marked, verbatim = (
        dbo("query", "SELECT '@ann' AS who", "--format", name) for name in ["csv", "verbatim_csv"]
    )
    assert marked.stdout == "who\n'@ann\n" and "--format verbatim_csv" in marked.stderr
    assert verbatim.stdout == "who\n@ann\n" and "apostrophe" not in verbatim.stderr


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux")
def test_a_draft_is_as_private_as_its_target_and_dies_with_its_writer() -> None:
    target = Path("out/f.csv").absolute()
    target.parent.mkdir()
    target.write_text("old")
    target.chmod(0o600)
    sql = "COPY (SELECT * FROM range(1000000000000)) TO 'out/f.csv'"
    with subprocess.Popen([DBO, "query", sql]) as writer:
        try:
            drafts: list[Path] = []
            while not drafts:
                assert writer.poll() is None
                time.sleep(0.01)
                files = Path(f"/proc/{writer.pid}/fd").iterdir()
                opened = {file: Path(os.path.realpath(file)) for file in files}
                drafts = [
                    file
                    for file, path in opened.items()
                    if path.parent == target.parent and path != target
                ]
            assert drafts[0].stat().st_mode & 0o777 == 0o600
        finally:
            writer.send_signal(signal.SIGKILL)
    assert list(target.parent.iterdir()) == [target] and target.read_text() == "old"
