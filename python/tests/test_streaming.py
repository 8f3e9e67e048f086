"""Results that are too large to hold, and so are read batch by batch."""

import _thread
import threading

import dbo
import duckdb
import polars
import pyarrow
import pytest

ROWS = 100_000
# The rows of this query take 40 MB.
LARGE = "SELECT i, lpad(i::VARCHAR, 400, '.') AS s FROM t ORDER BY i"
EXPECTED = {"i": list(range(ROWS)), "s": [str(i).rjust(400, ".") for i in range(ROWS)]}
ENDLESS = "SELECT a.i, b.i AS j FROM t a, t b"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("numbers")
    dbo.connect(path).load("t", pyarrow.table({"i": range(ROWS)}))
    return path


@pytest.fixture
def cramped(directory):
    return dbo.connect(directory, memory="32MB")


def test_a_result_larger_than_the_memory_limit_is_read_by_every_library(cramped):
    result = cramped.sql(LARGE)
    table = pyarrow.table(result)
    assert table.to_pydict() == EXPECTED and table["i"].num_chunks > 1
    assert table.schema.metadata[b"dbo_state"] == b"exact" and result.is_exact
    assert polars.DataFrame(result).to_dict(as_series=False) == EXPECTED
    pairs = "SELECT count(*), sum(length(b.s)) FROM result a JOIN result b USING (i)"
    assert duckdb.sql(pairs).fetchall() == [(ROWS, 400 * ROWS)]
    with pytest.raises(dbo.OutOfMemoryError):
        result.df()


def test_batches_are_frames_of_every_library(cramped):
    batches = list(cramped.sql(LARGE).batches())
    assert len(batches) > 1 and sum(batch.row_count for batch in batches) == ROWS
    assert pyarrow.concat_tables(batch.arrow() for batch in batches).to_pydict() == EXPECTED
    assert polars.concat(batch.pl() for batch in batches).to_dict(as_series=False) == EXPECTED
    assert batches[0].df().i[1] == 1 and batches[0].df().attrs["dbo_state"] == "exact"


def test_a_small_result_is_one_batch_and_is_kept(cramped):
    result = cramped.sql("SELECT sum(2 * i) AS x FROM t", fraction=0.2)
    [batch] = result.batches()
    assert batch.arrow().column_names == ["x", "x_low", "x_high"] and not result.is_exact
    assert batch.arrow() == pyarrow.table(result) == result.arrow()
    assert batch.elapsed_ms == result.finish().elapsed_ms


def test_a_streamed_result_reads_the_same_tables_again(tmp_path):
    db = dbo.connect(tmp_path)
    db.load("t", pyarrow.table({"i": range(ROWS)}))
    result = db.sql(LARGE)
    reader = pyarrow.RecordBatchReader.from_stream(result)
    first = reader.read_next_batch()
    db.sql("DELETE FROM t WHERE i > 5")
    assert result.arrow().to_pydict() == EXPECTED
    assert first.num_rows + reader.read_all().num_rows == ROWS


def test_an_endless_result_works_only_while_it_is_read(cramped):
    result = cramped.sql(ENDLESS)
    reader = pyarrow.RecordBatchReader.from_stream(result)
    assert reader.read_next_batch().num_rows > 0
    result.stop()
    with pytest.raises(pyarrow.ArrowException, match="stopped before all its rows"):
        reader.read_all()


def test_a_failure_after_some_rows_is_raised(directory):
    db = dbo.connect(directory, threads=1)
    sql = f"""SELECT repeat('x', 400) FROM range({ROWS}) r(i)
              WHERE (CASE WHEN i = {ROWS - 1} THEN 'oops' ELSE '1' END)::INTEGER = 1"""
    batches = db.sql(sql).batches()
    assert next(batches).row_count > 0
    with pytest.raises(dbo.Error, match="oops"):
        list(batches)
    with pytest.raises(pyarrow.ArrowException, match="oops"):
        pyarrow.table(db.sql(sql))


@pytest.mark.parametrize("read", [dbo.Result.batches, pyarrow.RecordBatchReader.from_stream])
def test_an_interrupt_ends_the_reading_of_batches(cramped, read):
    batches = iter(read(cramped.sql(ENDLESS)))
    next(batches)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, _thread.interrupt_main).start()
        try:
            for _ in batches:
                pass
        except pyarrow.ArrowException:
            # The library reports the broken stream, and the interrupt follows.
            threading.Event().wait(60)


def test_an_interrupt_before_the_first_batch_keeps_the_estimate(cramped):
    result = cramped.sql("SELECT avg(a.i) FROM t a, t b WHERE sin(a.i * b.i) > 0")
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(2, _thread.interrupt_main).start()
        pyarrow.table(result)
    assert cramped.interrupted is result


def test_an_interrupt_reaches_a_statement_that_is_still_being_bound(cramped):
    # The wrong name is found only at the end of binding, which the interrupt must not wait for.
    wide = f"SELECT {', '.join(f'i + {column} AS c{column}' for column in range(2000))} FROM t"
    sql = " UNION ALL ".join([wide] * 100 + ["SELECT nothing"])
    with pytest.raises(KeyboardInterrupt) as caught:
        threading.Timer(0.2, _thread.interrupt_main).start()
        cramped.sql(sql)
    assert not isinstance(caught.value.__context__, dbo.SqlError)
