"""Random queries, each of which has one right answer."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from random import Random

from expressions import Column, Expressions, relative
from tables import COLUMNS, LITERALS, ROWS, Kind

# No FROM clause makes more rows than this, so that thousands of queries run in a minute.
MAX_ROWS = 100_000
SMALL_TABLES = ["users", "orders", "items"]

# Templates of calls, each with the kind of its result. With none, that is the kind of `{same}`.
Calls = list[tuple[str, Kind | None]]

_JOINS = [
    "JOIN",
    "JOIN",
    "LEFT JOIN",
    "LEFT JOIN",
    "RIGHT JOIN",
    "FULL JOIN",
    "SEMI JOIN",
    "ANTI JOIN",
]
# `@` marks where FILTER and OVER go. The casts and the `nullif` hide differences that the manual lists.
_AGGREGATES: Calls = [
    ("count(*)@", Kind.INTEGER), ("count({one})@", Kind.INTEGER), ("count(DISTINCT {one})@", Kind.INTEGER),
    ("CAST(sum({integer})@ AS BIGINT)", Kind.HUGE), ("CAST(sum({huge})@ AS DECIMAL(30, 2))", Kind.WIDE), ("CAST(sum({decimal})@ AS DECIMAL(30, 2))", Kind.WIDE),
    ("sum({tame})@", Kind.TAME), ("sum(DISTINCT {tame})@", Kind.TAME), ("sum({wide})@", Kind.ROUNDED),
    *[("min({same})@", None), ("max({same})@", None)] * 2, ("quantile_disc({same}, 0.5)@", None),
    ("bool_or({boolean})@", Kind.BOOLEAN), ("median({tame})@", Kind.ROUNDED), ("avg({integer})@", Kind.ROUNDED), ("avg({huge})@", Kind.ROUNDED),
    ("avg({wide})@", Kind.ROUNDED), ("avg({decimal})@", Kind.ROUNDED), ("avg({tame})@", Kind.ROUNDED),
    ("avg(DISTINCT {integer})@", Kind.ROUNDED), ("sum(least(abs({wild}), 1e300))@", Kind.ROUNDED),
    ("median({integer})@", Kind.ROUNDED), ("stddev({tame})@", Kind.ROUNDED), ("var_pop({decimal})@", Kind.ROUNDED),
    ("covar_samp({decimal}, {integer})@", Kind.ROUNDED), ("nullif(corr({integer}, {tame})@, 'nan'::DOUBLE)", Kind.ROUNDED),
]  # fmt: skip
# These have one value only if no two rows tie in the window's order.
_POSITIONAL: Calls = [
    ("row_number()@", Kind.INTEGER), ("ntile(3)@", Kind.INTEGER), ("lag({same})@", None), ("lead({same}, 2)@", None),
    ("lag({integer}, 1, 0)@", Kind.INTEGER), ("first_value({same})@", None), ("last_value({same})@", None),
    ("nth_value({same}, 2)@", None), ("first_value({same} IGNORE NULLS)@", None),
]  # fmt: skip
_RANKS: Calls = [
    ("rank()@", Kind.INTEGER), ("dense_rank()@", Kind.INTEGER), ("percent_rank()@", Kind.ROUNDED),
    ("cume_dist()@", Kind.ROUNDED),
]  # fmt: skip
_REACHES = {
    Kind.INTEGER: "2", Kind.DECIMAL: "1.25", Kind.TAME: "1.5", Kind.DATE: "INTERVAL '2 days'",
    Kind.TIMESTAMP: "INTERVAL '51 hours'",
}  # fmt: skip
_DIRECTIONS = ["", "", " DESC", " NULLS FIRST", " DESC NULLS FIRST"]


@dataclass
class Query:
    sql: str
    kinds: list[Kind]
    max_rows: int
    is_ordered: bool = False
    # Whether an overflow in DuckDB must be one in dbo too.
    may_overflow: bool = False
    # The select list, if the query is one SELECT whose columns are c0, c1 and so on.
    items: list[str] | None = None


@dataclass
class Source:
    """A FROM clause, or a part of one."""

    sql: str
    # What `*` shows, by name.
    shown: list[tuple[str, Column]]
    qualified: list[Column]
    max_rows: int
    # Expressions in which no two rows agree, if there are any.
    unique: list[str] | None

    def single(self) -> dict[str, Column]:
        """The columns that a name alone means."""
        counts = Counter(name for name, _ in self.shown)
        return {name: column for name, column in self.shown if counts[name] == 1}

    def columns(self) -> list[Column]:
        return self.qualified + [
            replace(column, sql=name) for name, column in self.single().items()
        ]


class Generator:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.aliases = 0
        self.with_queries: dict[str, Query] = {}

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def statement(self) -> Query:
        if self.chance(0.02):
            return self._arithmetic_on_extremes()
        if not self.chance(0.1):
            return self._query(self.random.choice([0, 1, 1, 2]))
        self.with_queries["shared"] = shared = self._query(0, is_inner=True)
        query = self._query(1)
        return replace(query, sql=f"WITH shared AS ({shared.sql}) {query.sql}")

    def _arithmetic_on_extremes(self) -> Query:
        template, kind = self.random.choice([
            ("{huge} + {huge}", Kind.HUGE), ("{huge} * {huge}", Kind.HUGE), ("{huge} - {huge}", Kind.HUGE),
            ("abs({huge}) << abs({integer})", Kind.HUGE), ("{wide} * {wide}", Kind.WIDE),
            ("CAST({huge} AS INTEGER)", Kind.HUGE), ("CAST({wild} AS BIGINT)", Kind.HUGE),
            ("CAST({wide} AS DECIMAL(9, 1))", Kind.DECIMAL), ("CAST({text} AS DATE)", Kind.DATE),
        ])  # fmt: skip
        source = self._table("events")
        value = Expressions(self.random, source.qualified).fill(template, kind, 0)
        sql = f"SELECT {value} AS c0 FROM {source.sql} WHERE id = {self.random.randrange(ROWS['events'])}"
        return Query(sql, [kind], 1, may_overflow=True)

    def _query(self, depth: int, is_inner: bool = False) -> Query:
        query = self._select(depth, is_inner)
        if Kind.ROUNDED in query.kinds:
            return query
        if self.chance(0.12):
            query = self._set_operation(query)
        if self.chance(0.25):
            positions = self.random.sample(range(1, len(query.kinds) + 1), len(query.kinds))
            keys = (self._order_key(query, position) for position in positions)
            order = ", ".join(key + self.random.choice(_DIRECTIONS) for key in keys)
            limit = self.random.choice(["", " LIMIT 5", " LIMIT 1", " LIMIT 7 OFFSET 3"])
            return Query(
                f"{query.sql} ORDER BY {order}{limit}",
                query.kinds,
                7 if limit else query.max_rows,
                True,
            )
        return query

    def _order_key(self, query: Query, position: int) -> str:
        """A column's position, its name, or its expression if that cannot be read in another way."""
        forms = [str(position)]
        if query.items:
            item = query.items[position - 1]
            is_plain = re.search(r"[a-z]\d\.", item) and not re.search(r"SELECT|(?<!\.)\bc\d", item)
            forms += [f"c{position - 1}"] + [item] * bool(is_plain)
        return self.random.choice(forms)

    def _set_operation(self, left: Query) -> Query:
        source = self._table(self.random.choice(SMALL_TABLES))
        values = Expressions(self.random, source.qualified)
        widened = {
            Kind.TAME: Kind.INTEGER,
            Kind.WILD: Kind.DECIMAL,
            Kind.TIMESTAMP: Kind.DATE,
            Kind.WIDE: Kind.HUGE,
        }
        kinds = [widened.get(kind, kind) if self.chance(0.3) else kind for kind in left.kinds]
        items = ", ".join(f"{values.of(kind, 1)} AS c{at}" for at, kind in enumerate(kinds))
        sides = [left.sql, f"SELECT {items} FROM {source.sql}"]
        self.random.shuffle(sides)
        operator = self.random.choice(["UNION", "UNION ALL", "INTERSECT", "EXCEPT"])
        return Query(f" {operator} ".join(sides), left.kinds, left.max_rows + source.max_rows)

    def _select(self, depth: int, is_inner: bool) -> Query:
        source = self._from(depth)
        if not is_inner and self.chance(0.08):
            where = self._where(source, depth)
            kinds = [column.kind for _, column in source.shown]
            return Query(f"SELECT * FROM {source.sql}{where}", kinds, source.max_rows)
        values = self._values(source, depth)
        rest, shape = self._where(source, depth), self.random.random()
        count = self.random.randint(1, 3)
        is_windowed = 0.4 <= shape < 0.62 and source.max_rows <= ROWS["events"]
        if shape < 0.4:
            items, grouping = self._aggregation(source, count, is_inner)
            rest += grouping
        else:
            items = [
                Column(values.of(kind, 2), kind)
                for kind in [values.some_kind() for _ in range(count)]
            ]
            if is_windowed:
                items[1:] = [
                    self._window(source, is_inner) for _ in range(self.random.randint(1, 2))
                ]
        kinds = [item.kind for item in items]
        distinct = "DISTINCT " if Kind.ROUNDED not in kinds and self.chance(0.12) else ""
        if is_windowed and items[-1].kind != Kind.ROUNDED and self.chance(0.2):
            test = Expressions(self.random, []).fill("{compare} {same}", items[-1].kind, 0)
            rest += f" QUALIFY {items[-1].sql} {test}"
        listed = ", ".join(f"{item.sql} AS c{at}" for at, item in enumerate(items))
        return Query(
            f"SELECT {distinct}{listed} FROM {source.sql}{rest}",
            kinds,
            source.max_rows * 4 if shape < 0.4 else source.max_rows,
            items=[item.sql for item in items],
        )

    def _values(self, source: Source, depth: int) -> Expressions:
        def subquery(kind: Kind) -> str | None:
            is_wanted = depth > 0 and self.chance(0.3 if kind == Kind.BOOLEAN else 0.04)
            return self._subquery(kind, source, depth - 1) if is_wanted else None

        return Expressions(self.random, source.columns(), subquery)

    def _where(self, source: Source, depth: int) -> str:
        conditions = [
            self._values(source, depth).of(Kind.BOOLEAN, self.random.randint(1, 2))
            for _ in range(self.random.choice([0, 0, 1, 1, 2]))
        ]
        return f" WHERE {' AND '.join(conditions)}" if conditions else ""

    def _call(
        self,
        templates: Calls,
        values: Expressions,
        is_exact: bool,
        suffix: str = "",
    ) -> Column:
        template, own_kind = self.random.choice(
            [own for own in templates if not (is_exact and own[1] == Kind.ROUNDED)]
        )
        kind = own_kind or values.some_kind()
        if templates is _AGGREGATES and self.chance(0.15):
            suffix = f" FILTER (WHERE {values.of(Kind.BOOLEAN, 1)}){suffix}"
        return Column(
            values.fill(template, kind, self.random.randint(0, 1)).replace("@", suffix), kind
        )

    def _keys(self, source: Source, most: int) -> list[Column]:
        """Distinct expressions, each of which uses a column."""
        values, keys = Expressions(self.random, source.qualified), {}
        for _ in range(self.random.randint(0, most)):
            kind = self.random.choice(source.qualified).kind
            key = values.of(kind, self.random.randint(0, 1))
            if any(column.sql in key for column in source.qualified):
                keys[key] = Column(key, kind)
        return list(keys.values())

    def _aggregation(self, source: Source, count: int, is_exact: bool) -> tuple[list[Column], str]:
        values, keys = Expressions(self.random, source.columns()), self._keys(source, 3)
        items = keys + [self._call(_AGGREGATES, values, is_exact) for _ in range(count)]
        if source.unique and source.max_rows < 1000 and self.chance(0.1):
            order = ", ".join(key + self.random.choice(_DIRECTIONS) for key in source.unique)
            items.append(
                Column(f"string_agg({values.of(Kind.TEXT, 1)}, ',' ORDER BY {order})", Kind.TEXT)
            )
        listed = ", ".join(key.sql for key in keys)
        if keys and self.chance(0.3):
            sets = f"GROUPING SETS (({listed}), ({keys[-1].sql}), ())"
            items.append(Column(f"grouping({keys[0].sql})", Kind.INTEGER))
            listed = self.random.choice([f"ROLLUP ({listed})", f"CUBE ({listed})", sets])
        elif self.chance(0.3):
            listed = ", ".join(str(position + 1) for position in range(len(keys)))
        clauses = f" GROUP BY {listed}" if keys else ""
        if self.chance(0.2):
            tested = self._call(_AGGREGATES, values, is_exact=True)
            constant = Expressions(self.random, []).fill("{compare} {same}", tested.kind, 0)
            clauses += f" HAVING {tested.sql} {constant}"
        return items, clauses

    def _window(self, source: Source, is_exact: bool) -> Column:
        partition, order = self._keys(source, 2), self._keys(source, 2)
        keys = [key.sql + self.random.choice(_DIRECTIONS) for key in order]
        templates, frame = self.random.choice([_AGGREGATES, _AGGREGATES, _RANKS]), ""
        if source.unique and self.chance(0.5):
            keys += source.unique
            templates, frame = (
                self.random.choice([_AGGREGATES, _POSITIONAL]),
                self._frame("ROWS", "1", "3"),
            )
        elif len(order) == 1 and order[0].kind in _REACHES and self.chance(0.5):
            frame = self._frame("RANGE", _REACHES[order[0].kind], _REACHES[order[0].kind])
        elif order and self.chance(0.5):
            frame = self._frame("GROUPS", "1", "2")
        if source.max_rows > 1000:
            # Some aggregates take time in proportion to each row's frame.
            templates = templates[:2] if templates is _AGGREGATES and keys else templates
        clauses = f"PARTITION BY {', '.join(key.sql for key in partition)} " if partition else ""
        clauses += f"ORDER BY {', '.join(keys)}{frame}" if keys else ""
        return self._call(
            templates, Expressions(self.random, source.columns()), is_exact, f" OVER ({clauses})"
        )

    def _frame(self, unit: str, near: str, far: str) -> str:
        edges = [
            f"{far} PRECEDING",
            f"{near} PRECEDING",
            "CURRENT ROW",
            f"{near} FOLLOWING",
            f"{far} FOLLOWING",
        ]
        first = self.random.randrange(len(edges))
        start = "UNBOUNDED PRECEDING" if self.chance(0.2) else edges[first]
        end = "UNBOUNDED FOLLOWING" if self.chance(0.2) else self.random.choice(edges[first:])
        return "" if self.chance(0.2) else f" {unit} BETWEEN {start} AND {end}"

    def _subquery(self, kind: Kind, outer: Source, depth: int) -> str:
        inner = self._factor(depth, max_rows=min(ROWS["events"], 5 * MAX_ROWS // outer.max_rows))
        own, around = (Expressions(self.random, side.qualified) for side in (inner, outer))
        conditions = [self._link(outer, inner) for _ in range(self.random.choice([0, 1, 1, 1, 2]))]
        if self.chance(0.4):
            conditions.append(self._values(inner, depth).of(Kind.BOOLEAN, 1))
        rows = f"FROM {inner.sql}" + (f" WHERE {' AND '.join(conditions)}" if conditions else "")
        if kind != Kind.BOOLEAN and inner.unique and self.chance(0.15):
            return f"(SELECT {own.of(kind, 1)} {rows} ORDER BY {', '.join(inner.unique)} LIMIT 1)"
        if kind != Kind.BOOLEAN:
            is_count = kind == Kind.INTEGER and self.chance(0.6)
            value = (
                "count(*)"
                if is_count
                else f"{self.random.choice(['min', 'max'])}({own.of(kind, 1)})"
            )
            return f"(SELECT {value} {rows})"
        sought = own.some_kind()
        if self.chance(0.35):
            return f"({self.random.choice(['', 'NOT '])}EXISTS (SELECT 1 {rows}))"
        test = self.random.choice(["IN", "IN", "NOT IN", "NOT IN", "= ANY", "< ANY", ">= ALL"])
        return f"({around.of(relative(self.random, sought), 1)} {test} (SELECT {own.of(sought, 1)} {rows}))"

    def _link(self, left: Source, right: Source) -> str:
        """A condition between the columns of two sources."""
        keys = [column for column in right.qualified if column.kind == Kind.INTEGER]
        own = self.random.choice(keys if keys and self.chance(0.3) else right.qualified)
        kind = relative(self.random, own.kind)
        other = Expressions(self.random, left.qualified).of(kind, int(self.chance(0.2)))
        operator = self.random.choice(["="] * 9 + ["<", "<>", "IS NOT DISTINCT FROM"])
        if own.kind in (Kind.INTEGER, Kind.TAME) and kind != Kind.HUGE and self.chance(0.1):
            return f"({own.sql} BETWEEN {other} - 1 AND {other} + 1)"
        return f"({own.sql} {operator} {other})"

    def _from(self, depth: int) -> Source:
        source = self._factor(depth, ROWS["events"])
        for _ in range(self.random.choice([0, 0, 0, 1, 1, 2])):
            if source.max_rows * ROWS["users"] > MAX_ROWS:
                break
            if depth > 0 and self.chance(0.06):
                return self._lateral(source)
            source = self._join(source, self._factor(depth, MAX_ROWS // source.max_rows))
        return source

    def _join(self, left: Source, right: Source) -> Source:
        join, shown = self.random.choice(_JOINS), left.shown + right.shown
        left_names, right_names = left.single(), right.single()
        keys = [
            name
            for name, own in right_names.items()
            if name in left_names and _meet(left_names[name].kind, own.kind)
        ]
        shared = {name for name, _ in left.shown} & {name for name, _ in right.shown}
        if keys and self.chance(0.55):
            if set(keys) == shared and self.chance(0.2):
                sql = f"{left.sql} NATURAL {join} {right.sql}"
            else:
                keys = self.random.sample(keys, min(len(keys), self.random.choice([1, 1, 1, 2])))
                sql = f"{left.sql} {join} {right.sql} USING ({', '.join(keys)})"
            merged = {name: _merged(join, left_names[name], right_names[name]) for name in keys}
            shown = [(name, merged.get(name, column)) for name, column in left.shown]
            shown += [(name, column) for name, column in right.shown if name not in keys]
        elif self.chance(0.08):
            join, sql = "CROSS JOIN", f"{left.sql} CROSS JOIN {right.sql}"
        else:
            conditions = [self._link(left, right) for _ in range(self.random.choice([1, 1, 2]))]
            if self.chance(0.3):
                conditions.append(
                    Expressions(self.random, left.qualified + right.qualified).of(Kind.BOOLEAN, 1)
                )
            sql = f"{left.sql} {join} {right.sql} ON {' AND '.join(conditions)}"
        if join in ("SEMI JOIN", "ANTI JOIN"):
            return replace(left, sql=sql)
        unique = left.unique + right.unique if left.unique and right.unique else None
        return Source(
            sql, shown, left.qualified + right.qualified, left.max_rows * right.max_rows, unique
        )

    def _lateral(self, left: Source) -> Source:
        inner = self._table(self.random.choice(SMALL_TABLES))
        if self.chance(0.6):
            item = self._call(
                _AGGREGATES[:9], Expressions(self.random, inner.qualified), is_exact=True
            )
        else:
            item = self.random.choice(inner.qualified)
        query = Query(
            f"SELECT {item.sql} AS c0 FROM {inner.sql} WHERE {self._link(left, inner)}",
            [item.kind],
            inner.max_rows,
        )
        right = self._derived(query, f"LATERAL ({query.sql})")
        form = self.random.choice(["{}, {}", "{} CROSS JOIN {}", "{} LEFT JOIN {} ON true"])
        return Source(
            form.format(left.sql, right.sql),
            left.shown + right.shown,
            left.qualified + right.qualified,
            left.max_rows * right.max_rows,
            None,
        )

    def _factor(self, depth: int, max_rows: int) -> Source:
        query = None
        if self.with_queries and self.chance(0.5):
            sql, query = "shared", self.with_queries["shared"]
        elif depth > 0 and self.chance(0.35):
            query = self._query(depth - 1, is_inner=True)
            sql = f"({query.sql})"
        elif self.chance(0.04):
            kinds = self.random.sample(list(LITERALS), 2)
            rows = [
                ", ".join(Expressions(self.random, []).of(kind, 1) for kind in kinds)
                for _ in range(3)
            ]
            query = Query(
                f"SELECT * FROM (VALUES ({'), ('.join(rows)})) v(c0, c1)", kinds, len(rows)
            )
            sql = f"({query.sql})"
        if query and query.max_rows <= max_rows:
            return self._derived(query, sql)
        table = self._table(
            "events"
            if max_rows >= ROWS["events"] and self.chance(0.2)
            else self.random.choice(SMALL_TABLES)
        )
        if depth > 0 and self.chance(0.12):
            # The same columns under the same alias, through a subquery.
            name, alias = table.sql.split()[0], table.sql.split()[-1]
            rest = self.random.choice(
                ["ORDER BY id LIMIT 9", "ORDER BY k DESC, id LIMIT 9", "WHERE k > 1", "ORDER BY s"]
            )
            return replace(table, sql=f"(SELECT * FROM {name} {rest}) {alias}")
        return table

    def _alias(self) -> str:
        self.aliases += 1
        return f"{self.random.choice('atz')}{self.aliases}"

    def _table(self, name: str) -> Source:
        is_aliased = self.aliases > 0 or self.chance(0.7)
        alias = self._alias()
        alias = alias if is_aliased else name
        shown = [(own, Column(f"{alias}.{own}", kind)) for own, kind in COLUMNS[name].items()]
        sql = f"{name} {alias}" if is_aliased else name
        return Source(sql, shown, [column for _, column in shown], ROWS[name], [f"{alias}.id"])

    def _derived(self, query: Query, sql: str) -> Source:
        alias = self._alias()
        shown = [
            (f"c{at}", Column(f"{alias}.c{at}", kind, is_stored=False))
            for at, kind in enumerate(query.kinds)
        ]
        return Source(
            f"{sql} {alias}", shown, [column for _, column in shown], query.max_rows, None
        )


# Pairs of kinds that USING may join. The second holds the values of both.
_WIDENINGS = [(Kind.DECIMAL, Kind.TAME), (Kind.DATE, Kind.TIMESTAMP), (Kind.HUGE, Kind.WIDE)]


def _meet(a: Kind, b: Kind) -> bool:
    return a == b or (a, b) in _WIDENINGS or (b, a) in _WIDENINGS


def _merged(join: str, left: Column, right: Column) -> Column:
    kind = right.kind if join == "RIGHT JOIN" else left.kind
    if join == "FULL JOIN" and left.kind != right.kind:
        kind = right.kind if (left.kind, right.kind) in _WIDENINGS else left.kind
        kind = Kind.WILD if kind == Kind.TAME else kind
    return Column(left.sql, kind, left.is_stored and right.is_stored)
