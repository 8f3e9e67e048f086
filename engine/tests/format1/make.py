"""Writes `database/` with the dbo whose path is the argument."""

import math
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

HERE = Path(__file__).parent
NANOSECONDS = 1_614_823_200_123_456_789  # 2021-03-04 02:00:00.123456789 UTC
POINT = pa.struct([("x", pa.int32()), ("Label", pa.string())])

TYPES: dict[str, tuple[pa.DataType, object, object]] = {
    "flag": (pa.bool_(), False, True),
    **{
        f"i{n}": (getattr(pa, f"int{n}")(), -(2 ** (n - 1)), 2 ** (n - 1) - 1)
        for n in (8, 16, 32, 64)
    },
    **{f"u{n}": (getattr(pa, f"uint{n}")(), 0, 2**n - 1) for n in (8, 16, 32, 64)},
    "f32": (pa.float32(), -1.5, 0.1),
    "f64": (pa.float64(), -1e-300, 0.1),
    "narrow": (pa.decimal128(18, 3), Decimal("-999999999999999.999"), Decimal("0.001")),
    "wide": (pa.decimal128(38, 2), Decimal("-" + "9" * 36 + ".99"), Decimal("1" + "0" * 20)),
    "widest": (pa.decimal256(50, 5), Decimal("-" + "9" * 45), Decimal("0.00001")),
    "words": (pa.string(), "", "it's é😀"),
    "bytes": (pa.binary(), b"", b"\x00\xff"),
    "fixed": (pa.binary(2), b"ab", b"\x00\xff"),
    "date32": (pa.date32(), -719_162, 2_932_896),
    "date64": (pa.date64(), -86_400_000, 86_400_000),
    "time_s": (pa.time32("s"), 0, 86_399),
    "time_ms": (pa.time32("ms"), 0, 86_399_999),
    "time_us": (pa.time64("us"), 0, 86_399_999_999),
    "time_ns": (pa.time64("ns"), 0, 86_399_999_999_999),
    "at_s": (pa.timestamp("s"), -1, NANOSECONDS // 10**9),
    "at_ms": (pa.timestamp("ms"), -1, NANOSECONDS // 10**6),
    "at_us": (pa.timestamp("us"), -1, 253_402_300_799_999_999),
    "at_ns": (pa.timestamp("ns"), -1, NANOSECONDS),
    "at_utc": (pa.timestamp("us", "+00:00"), -1, NANOSECONDS // 10**3),
    "at_new_york": (pa.timestamp("ns", "America/New_York"), -1, NANOSECONDS),
    **{f"lasted_{unit}": (pa.duration(unit), -1, 183_600) for unit in ("s", "ms", "us", "ns")},
    "span": (pa.month_day_nano_interval(), (-1, 0, 0), (14, 3, 1_000)),
    "list": (pa.list_(pa.int64()), [], [1, None, 3]),
    "point": (POINT, {"x": None, "Label": "a"}, {"x": 7, "Label": "b"}),
    "map": (pa.map_(pa.string(), pa.float64()), [], [("a", 1.5), ("b", None)]),
    "deep": (pa.list_(pa.list_(POINT)), [[]], [[{"x": 1, "Label": "c"}, None], None]),
}

ODD_FLOATS = [-0.0, math.nan, math.copysign(math.nan, -1), math.inf, -math.inf]


def dbo(*arguments: object, stdin: bytes = b"") -> None:
    command = [sys.argv[1], "--db", HERE / "database", *arguments]
    subprocess.run(list(map(str, command)), input=stdin, check=True)


def load(name: str, columns: dict[str, pa.Array]) -> None:
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    dbo(
        "load", "-", "--format", "arrow", "--table", name, "--seed", 1, stdin=bytes(sink.getvalue())
    )


load("types", {name: pa.array([*ends, None], kind) for name, (kind, *ends) in TYPES.items()})
floats = [ODD_FLOATS[row // 100 % 5] if row % 100 == 0 else row % 9 / 2 - 2 for row in range(4500)]
load("floats", {"f": pa.array(floats, pa.float64()), "g": pa.array(floats, pa.float32())})
dbo("query", "--seed", 1, "-f", HERE / "make.sql")
(HERE / "database" / "lock").unlink()
