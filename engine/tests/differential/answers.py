"""Running queries on both systems, and bringing their values to one form."""

import json
import math
import re
import struct
import subprocess
from collections import Counter
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
from queries import Query
from tables import Kind

# Dates, times and intervals are microseconds. NaN is the text "NaN", so that it equals itself.
Value = None | bool | str | int | float | Decimal
Rows = list[tuple[Value, ...]]

MICROSECONDS_PER_DAY = 86_400_000_000
_MICROSECONDS = {
    "mons": 30 * MICROSECONDS_PER_DAY,
    "days": MICROSECONDS_PER_DAY,
    "hours": 3_600_000_000,
    "mins": 60_000_000,
    "secs": 1_000_000,
}
_INSTANTS = (Kind.DATE, Kind.TIMESTAMP, Kind.ZONED)
_FLOATS = (Kind.TAME, Kind.WILD, Kind.FLOAT, Kind.ROUNDED)
BATCH_SECONDS = 300


@dataclass
class Answer:
    rows: Rows
    engine: str


class Dbo:
    def __init__(self, command: str, directory: Path) -> None:
        self.command = [command, "query", "--db", str(directory), "--format", "json"]

    def change(self, statements: list[str]) -> None:
        subprocess.run(
            self.command, input=";\n".join(statements), text=True, check=True, capture_output=True
        )

    def answers(self, queries: list[Query], options: list[str]) -> list[Answer | str]:
        """Each query's answer or error. A script ends at an error, so the rest are then sent again."""
        answers: list[Answer | str] = []
        while len(answers) < len(queries):
            rest = queries[len(answers) : len(answers) + 100]
            script = ";\n".join(query.sql for query in rest)
            done = subprocess.run(
                self.command + options,
                input=script,
                text=True,
                capture_output=True,
                timeout=BATCH_SECONDS,
            )
            for query, line in zip(rest, done.stdout.splitlines(), strict=False):
                snapshot = json.loads(line, parse_float=Decimal)
                rows = [tuple(map(_from_dbo, row, query.kinds)) for row in snapshot["rows"]]
                is_as_wide = len(snapshot["columns"]) == len(query.kinds)
                answers.append(
                    Answer(rows, snapshot["engine"])
                    if is_as_wide
                    else f"it has the columns {snapshot['columns']}"
                )
            if done.returncode != 0:
                answers.append(
                    done.stderr[done.stderr.rfind("error:") :].strip()
                    if done.returncode == 1
                    else f"exit status {done.returncode}"
                )
        return answers


def _from_dbo(value: Any, kind: Kind) -> Value:
    if value is None or kind in _FLOATS:
        return _float(value, kind)
    if kind in _INSTANTS and (
        parts := re.fullmatch(r"([-+]?\d+)-(\d+)-(\d+)(?:T(\d+):(\d+):([\d.]+)Z?)?", str(value))
    ):
        year, month, day, hours, minutes, seconds = (Decimal(part or 0) for part in parts.groups())
        # The calendar repeats every 400 years, which takes Python's past its years 1 to 9999.
        eras, year_of_era = divmod(int(year) - 2000, 400)
        days = (
            date(2000 + year_of_era, int(month), int(day)) - date(1970, 1, 1)
        ).days + eras * 146_097
        return days * MICROSECONDS_PER_DAY + ((hours * 60 + minutes) * 60 + seconds) * 1_000_000
    if kind == Kind.INTERVAL:
        # A difference of times is written like -PT1.5S, and any other interval like 1 days 2 hours.
        text = re.sub(r"^P0D$", "0 secs", re.sub(r"PT(.*)S", r"\1 secs", value))
        return sum(
            Decimal(count) * _MICROSECONDS[unit] for count, unit in re.findall(r"(\S+) (\w+)", text)
        )
    return _exact(value)


def _float(value: Any, kind: Kind) -> Value:
    if value is None:
        return None
    number = float(value)
    if kind == Kind.FLOAT:
        (number,) = struct.unpack("f", struct.pack("f", number))
    return "NaN" if math.isnan(number) else number + 0.0


def _exact(value: Any) -> Value:
    return value if value is None or isinstance(value, bool | str) else Decimal(value)


class DuckDb:
    def __init__(self) -> None:
        self.connection = duckdb.connect(config={"threads": 1})
        self.connection.execute("SET TimeZone = 'UTC'")

    def change(self, statements: list[str]) -> None:
        for statement in statements:
            self.connection.execute(statement)

    def answer(self, query: Query, is_optimised: bool = True) -> Rows | duckdb.Error:
        def column(position: int, kind: Kind) -> str:
            name = f"c{position}"
            if kind == Kind.INTERVAL:
                months = f"(year({name}) * 12 + month({name}))"
                return f"{months} * 30 * {MICROSECONDS_PER_DAY} + epoch_us({name} - to_months({months}::INTEGER))"
            return f"epoch_us({name})" if kind in _INSTANTS else name

        names = ", ".join(f"c{position}" for position in range(len(query.kinds)))
        columns = ", ".join(column(*each) for each in enumerate(query.kinds))
        self.connection.execute(f"PRAGMA {'enable' if is_optimised else 'disable'}_optimizer")
        try:
            rows = self.connection.execute(
                f"SELECT {columns} FROM ({query.sql}) answer({names})"
            ).fetchall()
        except duckdb.Error as error:
            return error
        return [
            tuple(
                _float(value, kind) if kind in _FLOATS else _exact(value)
                for value, kind in zip(row, query.kinds, strict=True)
            )
            for row in rows
        ]


def difference(found: Rows, expected: Rows, query: Query) -> str | None:
    """The first thing in which two answers differ, if there is any."""

    def place(row: tuple[Value, ...]) -> list[tuple[bool, str, Any]]:
        # Rounded values come last, and are cut to the digits that are sure.
        cells = [
            (
                kind == Kind.ROUNDED,
                type(value).__name__,
                float(f"{round(value, 6):.6g}")
                if kind == Kind.ROUNDED and isinstance(value, float)
                else value or 0
                if value is None
                else value,
            )
            for value, kind in zip(row, query.kinds, strict=True)
        ]
        return sorted(cells, key=lambda cell: cell[0])

    def agree(a: Value, b: Value, kind: Kind) -> bool:
        if kind == Kind.ROUNDED and isinstance(a, float) and isinstance(b, float):
            return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-6)
        return a == b

    if len(found) != len(expected):
        return f"{len(found)} rows, not {len(expected)}"
    if not query.is_ordered:
        # Only the rows that have no equal are paired off by sorting.
        counts = Counter(found), Counter(expected)
        found, expected = ([*(own - other).elements()] for own, other in (counts, counts[::-1]))
        found, expected = sorted(found, key=place), sorted(expected, key=place)
    for row, other in zip(found, expected, strict=True):
        if row != other and not all(map(agree, row, other, query.kinds)):
            return f"the row {row}, not {other}"
    return None
