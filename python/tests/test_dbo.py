"""The installed package, as its users call it."""

import _thread
import datetime as dt
import multiprocessing
import random
import re
import signal
import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path

import dbo
import numpy
import pandas
import polars
import pyarrow
import pytest
from jupyter_client.manager import start_new_kernel

BY_MODE = "SELECT l_shipmode, sum(l_quantity) AS quantity FROM lineitem GROUP BY 1 ORDER BY 1"
# This query has estimates, and would take hours.
ENDLESS = "SELECT avg(a.l_tax) AS tax FROM lineitem a, lineitem b WHERE sin(a.l_tax * b.l_extendedprice) > 0"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("tpch")
    dbo.connect(path).tpch(0.05, seed=1)
    return path


@pytest.fixture
def db(directory):
    with dbo.connect(directory) as connection:
        yield connection


def test_the_examples_of_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DBO_DB", raising=False)
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(blocks) > 3
    exec("\n".join(blocks), {})


def test_an_estimate_has_bounds_as_columns_in_every_library(db):
    result = db.sql(BY_MODE, error=0.05, seed=1, twin=True)
    frame, truth = result.df(), db.sql(BY_MODE).df()
    assert not result.is_exact and frame.attrs["dbo_state"] == "stopped"
    assert list(frame) == result.pl().columns == result.arrow().column_names
    assert list(frame) == ["l_shipmode", "quantity", "quantity_low", "quantity_high"]
    assert list(truth) == ["l_shipmode", "quantity"] and truth.quantity.dtype == float
    assert truth.quantity.between(frame.quantity_low, frame.quantity_high).sum() >= 5
    assert result.finish().twin.df().equals(truth)
    assert (result.finish().engine, result.finish().twin.engine) == ("online", "exact")


def test_a_parameter_stays_text_in_a_view_and_a_profile(tmp_path):
    db = dbo.connect(tmp_path)
    for text in ["a''b", "\\' OR 1=1) AS v (c) --"]:
        db.sql("CREATE OR REPLACE VIEW v (c) AS SELECT ?", [text])
        assert db.sql("FROM v").pl().item() == text
        assert db.sql("SUMMARIZE SELECT ?", [text]).pl()["max"].item() == text


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_write_does_not_keep_the_lock(tmp_path):
    db, children = dbo.connect(tmp_path), []
    batch = pyarrow.record_batch({"x": [1]})

    def batches():
        children.append(multiprocessing.get_context("fork").Process(target=signal.pause))
        children[0].start()
        yield batch

    try:
        db.load("t", pyarrow.RecordBatchReader.from_batches(batch.schema, batches()))
        assert db.load("t", batch, append=True) == 1 and children[0].is_alive()
    finally:
        children[0].kill()


def test_leaving_the_loop_stops_the_query(db):
    result = db.sql(ENDLESS)
    for snapshot in result.snapshots():
        assert snapshot.state == "running"
        break
    assert result.finish().state == "stopped"
    states = [snapshot.state for snapshot in db.sql(BY_MODE).snapshots()]
    assert states[0] == "running" and states[-1] == "exact"


def test_an_interrupt_from_another_thread_keeps_the_estimate(db):
    # A shell starts a background job with SIGINT ignored, and Python then installs no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    result = db.sql(ENDLESS)
    snapshots = result.snapshots()
    next(snapshots)
    # The timer can run only because the engine has released the interpreter's lock.
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, _thread.interrupt_main).start()
        result.df()
    assert db.interrupted is result and not result.is_exact
    assert 0 < result.df().tax[0] < 0.08


def test_parameters_stay_values(db):
    values = [
        None,
        True,
        -5,
        2**63 - 1,
        0.1,
        float("inf"),
        Decimal("-1.50"),
        "'; DROP TABLE region; -- ? \\",
        b"\0'",
    ]
    values += [dt.date(2024, 2, 29), dt.datetime(2024, 2, 29, 1, 2, 3, 4), dt.time(1, 2), [1, 2]]
    items = ", ".join(f"? AS c{number}" for number in range(len(values)))
    assert list(db.sql(f"SELECT {items}", values).arrow().to_pylist()[0].values()) == values
    sql = "SELECT n_name FROM nation WHERE n_nationkey IN $keys AND n_name <> $name LIMIT $n"
    rows = db.sql(sql, {"keys": numpy.array([6, 7]), "name": "FRANCE", "n": 5})
    assert rows.pl()["n_name"].to_list() == ["GERMANY"]
    day = db.sql(
        "SELECT TIMESTAMP '2024-01-02' + ? = TIMESTAMP '2024-01-01 23:00'", [-dt.timedelta(hours=1)]
    )
    assert day.pl().item()
    for text, given in [("SELECT ?", []), ("SELECT 1", [1])]:
        with pytest.raises(dbo.SqlError, match="the parameter 1 has no"):
            db.sql(text, given)


def test_awkward_columns_and_parameters_keep_their_meaning(tmp_path):
    db, at = dbo.connect(tmp_path), pandas.Timestamp("2020-01-01 10:00", tz="Asia/Tokyo")
    db.load("t", pandas.DataFrame({"at": [at], "month": [pandas.Period("2020-02", "M")]}))
    sql = "SELECT month FROM t WHERE at = ? AND 'a' NOT IN ? AND NOT 1 IN ?"
    assert db.sql(sql, [at, [], []]).pl().item() == dt.datetime(2020, 2, 1)
    db.load("u", polars.DataFrame({"a": [None], "b": polars.Series([2**70], dtype=polars.Int128)}))
    assert db.sql("SELECT * FROM u").pl().row(0) == (None, 2**70)


def test_failures_carry_the_message_of_the_engine(db):
    with pytest.raises(dbo.SqlError, match="No field named nothing") as caught:
        db.sql("SELECT\n  nothing FROM nation")
    assert (caught.value.line, caught.value.column) == (2, 3)
    with pytest.raises(dbo.SettingError, match="above 0% and below 100%"):
        db.sql("SELECT 1", error=5)
    failing = db.sql("SELECT sum(l_orderkey * 9223372036854775807) FROM lineitem")
    for _ in range(2):
        with pytest.raises(dbo.Error, match="(?i)overflow"):
            failing.df()


def test_set_lasts_and_keywords_do_not(db):
    db.sql("SET confidence = '99%'", seed=1)
    last = db.sql(BY_MODE, fraction="10%").finish()
    assert last.confidence == 0.99 and last.seed != 1 and db.sql(BY_MODE).is_exact


def test_frames_of_every_library_come_back_as_they_went(tmp_path):
    db = dbo.connect(tmp_path)
    rows = {
        "id": [2**60 + 1, None, 3],
        "text": ["é", None, ""],
        "at": [dt.datetime(2024, 1, 1, 12), None, dt.datetime(1969, 1, 1)],
        "list": [[1.5], None, []],
    }
    table = pyarrow.table(rows)
    frame = table.to_pandas(types_mapper={pyarrow.int64(): pandas.Int64Dtype()}.get)
    frame = frame.astype({"text": "category"}).set_axis([7, 3, 5])
    for source in [table, table.to_reader(), polars.DataFrame(rows), polars.LazyFrame(rows), frame]:
        assert db.load("t", source, replace=True) == 3
        assert db.sql("SELECT * FROM t ORDER BY rowid").arrow().to_pydict() == rows
    assert db.sql("SELECT id FROM t ORDER BY rowid").df().id[0] == 2**60 + 1
    with pytest.raises(dbo.Error, match="exists already"):
        db.load("t", table)

    def broken():
        yield from table.to_batches()
        raise OSError("the source broke")

    with pytest.raises(dbo.Error, match="the source broke"):
        db.load("t", pyarrow.RecordBatchReader.from_batches(table.schema, broken()), append=True)
    assert db.sql("SELECT count(*) FROM t").pl().item() == 3


def test_it_needs_no_other_library(directory):
    script = f"""import sys
sys.modules.update(pandas=None, polars=None, pyarrow=None, numpy=None)
import dbo
dbo.connect({str(directory)!r}).sql({BY_MODE!r}, error=0.05).show()"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).count("±") == 8


def test_a_notebook_redraws_in_place_until_it_is_interrupted(directory):
    manager, client = start_new_kernel()
    try:
        sql = ENDLESS.replace("SELECT", "SELECT '<i>' AS label,")
        client.execute(f"import dbo\ndbo.connect({str(directory)!r}).sql({sql!r})")
        kinds, pages = [], []
        while (message := client.get_iopub_msg(timeout=60))["content"].get(
            "execution_state"
        ) != "idle" or not pages:
            assert message["msg_type"] != "error", message
            if "display_data" in message["msg_type"]:
                kinds.append(message["msg_type"])
                pages.append(message["content"]["data"]["text/html"])
                if len(pages) > 1 and sum("error bar" in page for page in pages[1:]) == 1:
                    manager.interrupt_kernel()
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert kinds[0] == "display_data" and set(kinds[1:]) == {"update_display_data"}
    assert "<progress" in pages[0] and "<progress" not in pages[-1] and "&lt;i&gt;" in pages[-1]


def test_the_sliding_skyline_is_that_of_brute_force():
    draw, rows, members = random.Random(1), [], []
    best = dbo.SlidingSkyline("x MIN, y MAX", [(1, 20), dt.timedelta(seconds=9)], by="t")
    best.subscribe(10)

    def brute_force(own):
        return [
            b for b in own if not any(a[0] <= b[0] and a[1] >= b[1] and a[:2] != b[:2] for a in own)
        ]

    for second in range(200):
        rows.append((2**70 + draw.randrange(9), Decimal(draw.randrange(9)) / 10, second))
        best.push(rows[-1])
        for change in best.changes():
            (members.append if change.change == "+" else members.remove)(change.row)
        assert best.skyline(10) == best.skyline(dt.timedelta(seconds=9)) == brute_force(rows[-10:])
        assert best.skyline(3, 20) == brute_force(rows[-20:-2])
        assert sorted(members) == sorted(best.skyline(10))
    with pytest.raises(dbo.Error, match="goes back"):
        best.push((1, 1, 0))


def test_the_sliding_skyline_takes_arrays_and_frames():
    columns = {"x": [1.0, float("nan"), 0.5, 2.0], "y": [1.0, 3.0, 1.0, 0.0]}
    frames = [pandas.DataFrame(columns), polars.DataFrame(columns), pyarrow.table(columns)]
    for source in [*frames, frames[0].to_numpy()]:
        best = dbo.SlidingSkyline("x MIN, y MAX", 3)
        best.extend(source)
        assert [row["y"] if isinstance(row, dict) else row[1] for row in best.skyline()] == [3, 1]
