"""Small tables of awkward values, as statements that both systems run."""

from enum import Enum
from random import Random


class Kind(Enum):
    """The kinds of value. Several may share an SQL type, and differ in what is safe to do with them."""

    INTEGER = "INTEGER"  # So small that arithmetic cannot overflow.
    HUGE = "BIGINT"
    DECIMAL = "DECIMAL(9, 2)"
    WIDE = "DECIMAL(30, 2)"
    TAME = (
        "DOUBLE"  # Quarters, whose sums are the same in any order; also -0.0, NaN and infinities.
    )
    WILD = "DOUBLE PRECISION"  # Of any size.
    FLOAT = "FLOAT"
    TEXT = "VARCHAR"
    BOOLEAN = "BOOLEAN"
    DATE = "DATE"
    TIMESTAMP = "TIMESTAMP"
    ZONED = "TIMESTAMPTZ"
    INTERVAL = "INTERVAL"
    ROUNDED = "rounded"  # A double whose last digits depend on the order of the rows.


def _texts(*values: str) -> list[str]:
    return [f"'{value}'" for value in values]


def _typed(name: str, *values: str) -> list[str]:
    return [f"{name} {text}" for text in _texts(*values)]


_SPECIAL = [
    "'nan'::DOUBLE",
    "(0e0 / 0e0)",
    "'inf'::DOUBLE",
    "'-inf'::DOUBLE",
    "'-0.0'::DOUBLE",
    "0e0",
]
_INSTANTS = (
    "2020-01-01 00:00:00", "2020-01-03 03:00:00", "2020-02-29 23:59:59.999999", "2021-01-01 12:30:00.5",
    "1969-12-31 23:00:00.25", "9999-12-31 23:59:59", "1600-03-01 06:00:00", "2019-12-31 00:00:00",
)  # fmt: skip

LITERALS = {
    Kind.INTEGER: ["0", "1", "2", "3", "4", "5", "7", "12", "100", "(-1)", "(-3)"],
    Kind.HUGE: [
        f"({number})::BIGINT"
        for number in (0, 1, -1, 3, 2**31, -(2**31), 2**53 + 1, 2**53, 2**63 - 1, 1 - 2**63, 10**18)
    ],
    Kind.DECIMAL: ["0.00", "0.10", "0.50", "1.00", "1.25", "2.50", "3.00", "99.99", "(-0.50)", "(-2.50)"],
    Kind.WIDE: [
        f"({number})::DECIMAL(30, 2)"
        for number in (0, 3, "0.01", "1.25", 10**20, -(10**20), 10**27, "-2.50")
    ],
    Kind.TAME: ["1e0", "2e0", "3e0", "25e-2", "5e-1", "25e-1", "(-25e-2)", "(-15e-1)", "1e2"] * 2 + _SPECIAL,
    Kind.WILD: ["1e-20", "1e20", "(-1e20)", "1e300", "5e-324", "1e-1", "3e-1", "1e0", "9007199254740992e0", "(-2e-1)"] + _SPECIAL,
    Kind.FLOAT: [f"'{text}'::FLOAT" for text in ("0", "-0.0", "1", "0.5", "2.5", "-1.5", "0.1", "nan", "inf", "16777216")],
    Kind.TEXT: _texts(
        "", " ", "a", "A", "ab", "a b", "b", "é", "a''b", "a%", "a\\b", "NULL", "12", "12.0", "-2.5", " 7 ",
        "1e2", "true", "2020-01-03", "2013/01/05", "2020-01-03 03:00:00", "9999-12-31",
        "a rather longer text than twelve bytes",
    ),
    Kind.BOOLEAN: ["true", "false"],
    Kind.DATE: _typed(
        "DATE", "2020-01-01", "2020-01-03", "2020-01-31", "2020-02-29", "2021-01-01", "1970-01-01",
        "1969-12-31", "9999-12-31", "0001-01-01", "1600-03-01",
    ),
    Kind.TIMESTAMP: _typed("TIMESTAMP", *_INSTANTS, "0001-01-01 00:00:00"),
    Kind.ZONED: _typed("TIMESTAMPTZ", *_INSTANTS, "2020-01-03 05:00:00+02"),
    Kind.INTERVAL: _typed(
        "INTERVAL", "1 day", "24 hours", "1 month", "30 days", "1 year", "360 days", "90 minutes", "0 days",
        "-1 day", "51 hours", "2 days 3 hours", "1.5 seconds",
    ),
}  # fmt: skip

_SHARED = {"id": Kind.INTEGER, "k": Kind.INTEGER, "f": Kind.TAME, "s": Kind.TEXT}

# In each table `id` is unique. The other shared names give USING and NATURAL their keys.
COLUMNS = {
    "users": _SHARED | {
        "n": Kind.INTEGER, "h": Kind.HUGE, "m": Kind.DECIMAL, "g": Kind.WILD, "d": Kind.DATE,
        "ts": Kind.TIMESTAMP, "iv": Kind.INTERVAL, "b": Kind.BOOLEAN,
    },
    "orders": {"amount": Kind.DECIMAL} | _SHARED | {
        "w": Kind.WIDE, "g": Kind.WILD, "d": Kind.DATE, "placed": Kind.TIMESTAMP, "iv": Kind.INTERVAL,
        "tz": Kind.ZONED, "r": Kind.FLOAT,
    },
    "items": {"s": Kind.TEXT, "k": Kind.INTEGER, "id": Kind.INTEGER, "m": Kind.TAME, "ts": Kind.DATE, "w": Kind.HUGE},
    # It has too many rows to be read as one block, several segments, and indexes.
    "events": _SHARED | {
        "user_id": Kind.INTEGER, "g": Kind.WILD, "amount": Kind.DECIMAL, "w": Kind.WIDE, "d": Kind.DATE,
        "ts": Kind.TIMESTAMP, "iv": Kind.INTERVAL, "h": Kind.HUGE,
    },
}  # fmt: skip
ROWS = {"users": 20, "orders": 18, "items": 13}
ROWS["events"] = ROWS["users"] * ROWS["orders"] * ROWS["items"]

_EVENTS = """
    INSERT INTO events SELECT (u.id * 18 + o.id) * 13 + i.id, (u.id * o.id + i.id) % 1500, o.f, i.s, u.id, u.g,
        o.amount, o.w, u.d, o.placed, u.iv, u.h FROM users u, orders o, items i WHERE u.id {}"""


def statements(random: Random) -> list[str]:
    """Makes and fills all the tables. A column has no NULLs, few, or many."""
    made = []
    for table, columns in COLUMNS.items():
        declared = ", ".join(f"{name} {kind.value}" for name, kind in columns.items())
        made.append(f"CREATE TABLE {table} ({declared}, PRIMARY KEY (id))")
        if table == "events":
            made += [
                _EVENTS.format("< 18"),
                _EVENTS.format(">= 18"),
                "CREATE INDEX by_user ON events (user_id)",
            ]
            continue
        nulls = {name: random.choice([0, 0.1, 0.1, 0.4]) for name in columns}
        rows = []
        for number in range(ROWS[table]):
            cells = {
                name: "NULL" if random.random() < nulls[name] else random.choice(LITERALS[kind])
                for name, kind in columns.items()
            }
            rows.append(f"({', '.join((cells | {'id': str(number)}).values())})")
        made.append(f"INSERT INTO {table} VALUES {', '.join(rows)}")
    return made
