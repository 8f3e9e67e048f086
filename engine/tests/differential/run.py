"""Compares dbo's answers to random queries with DuckDB's, on both of dbo's engines.

    python run.py path/to/dbo [--queries N] [--seed N] [--keep DIRECTORY]

Each round has fresh tables. Its seed is printed with any failure, and repeats it.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

import duckdb
import tables
from answers import Answer, Dbo, DuckDb, Rows, difference
from queries import Generator, Query

QUERIES_PER_ROUND = 500
# The manual lists this among the differences from DuckDB.
KNOWN_REFUSAL = "a subquery that refers to its outer query in this way"
# With fewer checked queries than these shares, the test would have stopped testing.
MIN_SHARES = {"agree on the online engine": 0.4, "agree on the exact engine": 0.8}


def verdict(
    query: Query, found: Answer | str, expected: Rows | duckdb.Error, peer: DuckDb
) -> tuple[str, str | None]:
    """What to count the query as, and what is wrong if it failed."""
    if isinstance(expected, duckdb.Error):
        return (
            ("fail in both", None)
            if isinstance(found, str)
            else ("failed", f"it has an answer, but DuckDB says: {expected}")
        )
    if isinstance(found, str):
        return (
            ("are refused as the manual says", None)
            if KNOWN_REFUSAL in found
            else ("failed", found)
        )
    problem = difference(found.rows, expected, query)
    if problem is None:
        return f"agree on the {found.engine} engine", None
    # DuckDB's optimiser has faults of its own.
    plain = peer.answer(query, is_optimised=False)
    if not isinstance(plain, duckdb.Error) and difference(found.rows, plain, query) is None:
        return "agree only without DuckDB's optimiser", None
    return "failed", f"the {found.engine} engine gives {problem}"


def run_round(command: str, seed: int, count: int, directory: Path, counts: Counter[str]) -> None:
    random, dbo, peer = Random(seed), Dbo(command, directory), DuckDb()
    statements = tables.statements(random)
    dbo.change(statements)
    peer.change(statements)
    cases: list[tuple[Query, Rows | duckdb.Error]] = []
    while len(cases) < count:
        query = Generator(random).statement()
        expected = peer.answer(query)
        if isinstance(expected, duckdb.InternalException | duckdb.FatalException):
            peer = DuckDb()
            peer.change(statements)
        if isinstance(expected, duckdb.Error) and not query.may_overflow:
            counts["were drawn again, as DuckDB refused them"] += 1
        else:
            cases.append((query, expected))
    for options in (["--seed", str(seed)] + ["--no-index"] * (seed % 3 == 0), ["--exact"]):
        answers = dbo.answers([query for query, _ in cases], options)
        for (query, expected), found in zip(cases, answers, strict=True):
            name, problem = verdict(query, found, expected, peer)
            counts[name] += 1
            if problem:
                print(f"--seed {seed}, with {options[0]}: {problem}\n    {query.sql}\n", flush=True)
        # What the exact engine has answered already is not asked of it again.
        cases = [
            case
            for case, found in zip(cases, answers, strict=True)
            if isinstance(found, str) or found.engine != "exact"
        ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dbo", help="the command to test")
    parser.add_argument("--queries", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=1, help="that of the first round")
    parser.add_argument(
        "--keep", type=Path, help="a new directory that keeps each round's database"
    )
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    for seed, done in enumerate(range(0, arguments.queries, QUERIES_PER_ROUND), arguments.seed):
        with tempfile.TemporaryDirectory() as scratch:
            directory = (arguments.keep or Path(scratch)) / str(seed)
            run_round(
                arguments.dbo,
                seed,
                min(QUERIES_PER_ROUND, arguments.queries - done),
                directory,
                counts,
            )
    failed = counts.pop("failed", 0)
    for name, count in counts.most_common():
        print(f"{count} {name}")
    for name, share in MIN_SHARES.items():
        if counts[name] < share * arguments.queries:
            print(f"too few {name}")
            failed += 1
    print(
        f"{sum(count for name, count in counts.items() if name.startswith('agree'))} passed, {failed} failed"
    )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
