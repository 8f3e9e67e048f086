"""Random expressions of a given kind, none of which can fail or has more than one right value.

An expression is made from a template, in which `{integer}` stands for any expression of that kind.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from tables import LITERALS, Kind


@dataclass(frozen=True)
class Column:
    sql: str
    kind: Kind
    is_stored: bool = True


# These give a value of the same kind as their operands.
_CHOICES = [
    "coalesce({same}, {same})",
    "nullif({same}, {same})",
    "CASE WHEN {boolean} THEN {same} ELSE {same} END",
    "CASE WHEN {boolean} THEN {same} END",
    "CASE {one} WHEN {like} THEN {same} WHEN {like} THEN {same} END",
]
# The manual lists those of intervals among the differences from DuckDB.
_EXTREMES = ["greatest({same}, {same})", "least({same}, {same})"]
# Equal intervals can be written in several ways, and a group may show any of them. So `{span}`, which is
# added to dates or made text, is only ever a literal or a stored value. Adding 0e0 settles a zero's sign.
_TEMPLATES = {
    Kind.INTEGER: [
        "({integer} + {integer})", "({integer} - {integer})", "(({integer} + {integer}) * 2)", "(- {integer})",
        "({integer} % nullif({integer}, 0))", "({integer} // nullif({integer}, 0))", "abs({integer})",
        "length({text})", "strpos({text}, {text})", "CAST({decimal} AS INTEGER)", "CAST({boolean} AS INTEGER)",
        "TRY_CAST({text} AS SMALLINT)", "TRY_CAST({tame} AS SMALLINT)", "TRY_CAST({wild} AS TINYINT)",
        "TRY_CAST({huge} AS SMALLINT)", "TRY_CAST({wide} AS SMALLINT)", "({huge} % 7)", "year({date})",
        "extract({part} FROM {date})", "extract({part} FROM {timestamp})", "date_part('{part}', {zoned})",
        "extract({span_part} FROM {span})", "(extract({span_part} FROM {timestamp} - {timestamp}) % 1000)",
        "(({date} - {date}) % 1000)",
    ],
    Kind.HUGE: [
        "({huge} // 2)", "(- {huge})", "abs({huge})", "({huge} >> 3)", "TRY_CAST({wide} AS BIGINT)",
        "coalesce({huge}, {integer})", "({date} - {date})", "TRY_CAST({text} AS BIGINT)",
    ],
    Kind.DECIMAL: [
        "({decimal} + {decimal})", "({decimal} - {integer})", "({decimal} * 2)", "round({decimal}, 1)",
        "round({decimal})", "floor({decimal})", "ceil({decimal})", "abs({decimal})", "(- {decimal})",
        "({decimal} % 0.75)", "TRY_CAST({text} AS DECIMAL(6, 2))", "TRY_CAST({tame} AS DECIMAL(6, 1))",
        "CAST({decimal} AS DECIMAL(12, 1))", "coalesce({decimal}, {integer})", "TRY_CAST({wide} AS DECIMAL(6, 1))",
    ],
    Kind.WIDE: [
        "({wide} + {decimal})", "({wide} - {wide})", "({wide} + 1)", "abs({wide})", "round({wide}, 1)",
        "coalesce({wide}, {huge})", "CAST({huge} AS DECIMAL(30, 2))",
    ],
    Kind.TAME: [
        "({tame} + {tame})", "({tame} - {integer})", "({tame} * {tame})", "({tame} / 2)", "(- {tame})", "abs({tame})",
        "round({tame})", "floor({tame})", "ceil({tame})", "CAST({integer} AS DOUBLE)", "({integer} / 4)",
        "({integer} / 0)", "coalesce({tame}, 0.5)", "CASE WHEN {boolean} THEN {integer} ELSE {tame} END",
    ],
    Kind.WILD: [
        "({wild} + {wild})", "({wild} * {tame})", "({wild} - {decimal})", "({wild} / ({tame} + 0e0))",
        "({integer} / ({integer} + 0e0))", "({decimal} / 3)", "round({wild})", "sqrt({wild})", "(- {wild})",
        "CAST({huge} AS DOUBLE)", "CAST({float} AS DOUBLE)", "TRY_CAST({text} AS DOUBLE)", "coalesce({decimal}, {wild})",
        "floor(log(abs({integer}) * 10))", "extract(epoch FROM {date})", "extract(epoch FROM {span})",
        "round(extract(epoch FROM {timestamp} - {timestamp}) / 86400)", "({tame} % 2)", "{tame}",
    ],
    Kind.FLOAT: ["(- {float})", "({float} + {float})", "CAST({tame} AS FLOAT)", "abs({float})"],
    Kind.TEXT: [
        "({text} || {text})", "concat({text}, {date})", "upper({text})", "trim({text})", "replace({text}, {text}, 'x')",
        "substr({text}, {integer})", "substr({text}, {integer}, {integer})", "left({text}, {integer})",
        "right({text}, {integer})", "CAST({integer} AS VARCHAR)", "CAST({boolean} AS VARCHAR)", "CAST({huge} AS VARCHAR)",
        "CAST(CAST({decimal} AS DECIMAL(12, 2)) AS VARCHAR)", "CAST(CAST({date} AS DATE) AS VARCHAR)",
        "CAST({timestamp} AS VARCHAR)", "CAST({zoned} AS VARCHAR)", "CAST({span} AS VARCHAR)", "({text} || {timestamp})",
        "CAST({timestamp} - {timestamp} AS VARCHAR)", "replace(CAST({wild} + 0e0 AS VARCHAR), '-nan', 'nan')",
    ],
    Kind.BOOLEAN: [
        *["({one} {compare} {like})"] * 8,
        "({one} {not}BETWEEN {like} AND {like})", "({one} {not}IN ({like}, {like}))",
        "({one} {not}IN ({like}, {like}, {like}, {like}, NULL))", "({one} IS {not}DISTINCT FROM {like})",
        "({one} IS {not}NULL)", "({boolean} AND {boolean})", "({boolean} OR {boolean})", "(NOT {boolean})",
        "({boolean} IS {not}TRUE)", "({text} {not}LIKE {text})", "({text} LIKE 'a%')", "isnan({wild})",
        "({date} {compare} '2020-01-03')", "({timestamp} {compare} '9999-12-31')", "({timestamp} {compare} now())",
        "({date} {compare} now())", "TRY_CAST({text} AS BOOLEAN)",
    ],
    Kind.DATE: [
        "({date} + CAST({integer} AS INTEGER))", "({date} - 30)", "CAST({timestamp} AS DATE)", "CAST({zoned} AS DATE)",
        "TRY_CAST({text} AS DATE)", "CAST({date} + {span} AS DATE)", "CAST(date_trunc('{unit}', {date}) AS DATE)",
    ],
    Kind.TIMESTAMP: [
        "({timestamp} + {span})", "({timestamp} - {span})", "({date} + INTERVAL 36 HOUR)", "CAST({date} AS TIMESTAMP)",
        "date_trunc('{unit}', {timestamp})", "date_trunc('{unit}', {date})", "TRY_CAST({text} AS TIMESTAMP)",
        "coalesce({timestamp}, {date})", "CAST({zoned} AS TIMESTAMP)", "({timestamp} + ({placed} - {placed}))",
    ],
    Kind.ZONED: ["({zoned} + INTERVAL 90 MINUTE)", "date_trunc('day', {zoned})"],
    Kind.INTERVAL: [
        "({timestamp} - {timestamp})", "({date} - {timestamp})", "({interval} + {interval})",
        "({interval} - {interval})", "(- {interval})",
    ],
}  # fmt: skip
_WORDS = {
    "compare": ["=", "=", "<>", "<", "<=", ">", ">="],
    "not": ["", "NOT "],
    "part": ["year", "quarter", "month", "week", "day", "dow", "isodow", "doy", "hour", "minute", "second", "century", "decade"],
    "span_part": ["year", "month", "day", "hour", "minute", "second"],
    "unit": ["year", "quarter", "month", "week", "day", "hour", "minute", "second", "century"],
    "placed": LITERALS[Kind.TIMESTAMP][:4],
}  # fmt: skip

# The kinds that can be compared with one another.
FAMILIES = [
    [Kind.INTEGER, Kind.DECIMAL, Kind.TAME, Kind.WILD],
    [Kind.INTEGER, Kind.HUGE, Kind.DECIMAL, Kind.WIDE],
    [Kind.TAME, Kind.FLOAT, Kind.INTEGER],
    [Kind.DATE, Kind.TIMESTAMP],
    [Kind.TIMESTAMP, Kind.ZONED],
]


def relative(random: Random, kind: Kind) -> Kind:
    """Mostly `kind` itself, and otherwise one that it can be compared with."""
    families = [family for family in FAMILIES if kind in family]
    return random.choice(random.choice(families)) if families and random.random() < 0.3 else kind


class Expressions:
    """Makes expressions of some `columns`. `subquery` may give one of a kind in place of any part."""

    def __init__(
        self,
        random: Random,
        columns: list[Column],
        subquery: Callable[[Kind], str | None] = lambda kind: None,
    ) -> None:
        self.random = random
        self.columns = [column for column in columns if column.kind != Kind.ROUNDED]
        self.subquery = subquery

    def some_kind(self) -> Kind:
        if self.columns and self.random.random() < 0.9:
            return self.random.choice(self.columns).kind
        return self.random.choice(list(LITERALS))

    def of(self, kind: Kind, depth: int) -> str:
        if depth > 0 and (subquery := self.subquery(kind)):
            return subquery
        if depth == 0 or (kind != Kind.BOOLEAN and self.random.random() < 0.4):
            return self._leaf(kind, self.columns)
        choices = _CHOICES + _EXTREMES * (kind != Kind.INTERVAL)
        is_choice = self.random.random() < (0.05 if kind == Kind.BOOLEAN else 0.25)
        return self.fill(
            self.random.choice(choices if is_choice else _TEMPLATES[kind]), kind, depth - 1
        )

    def fill(self, template: str, same: Kind, depth: int) -> str:
        one = self.some_kind()
        kinds = {"same": same, "one": one, "like": relative(self.random, one)}

        def part(match: re.Match[str]) -> str:
            name = match[1]
            if name in _WORDS:
                return self.random.choice(_WORDS[name])
            if name == "span":
                return self._leaf(Kind.INTERVAL, [own for own in self.columns if own.is_stored])
            return self.of(kinds.get(name) or Kind[name.upper()], depth)

        return re.sub(r"\{(\w+)\}", part, template)

    def _leaf(self, kind: Kind, columns: list[Column]) -> str:
        fitting = [column.sql for column in columns if column.kind == kind]
        if fitting and self.random.random() < 0.75:
            return self.random.choice(fitting)
        if self.random.random() < 0.04:
            return f"CAST(NULL AS {kind.value})"
        return self.random.choice(LITERALS[kind])
