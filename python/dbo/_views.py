"""A snapshot as text and as HTML."""

import importlib
import math
import sys
from html import escape
from typing import Any

from . import _native

SHOWN_ROWS = 30
SHOWN_CHARACTERS = 60
BAR_PIXELS = 90


class Display:
    """Shows a query. A notebook redraws each snapshot in place; elsewhere the last is printed."""

    def __init__(self) -> None:
        shell = sys.modules.get("IPython") and sys.modules["IPython"].get_ipython()
        self._is_notebook = hasattr(shell, "kernel")
        self._handle: Any = None

    def draw(self, snapshot: object, is_last: bool) -> None:
        if self._handle:
            self._handle.update(snapshot)
        elif self._is_notebook:
            self._handle = importlib.import_module("IPython.display").display(
                snapshot, display_id=True
            )
        elif is_last:
            print(snapshot)


def _cut(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else text[: SHOWN_CHARACTERS - 1] + "…"


def _footer(snapshot: _native.Snapshot, facts: dict[str, Any]) -> list[str]:
    if not facts["columns"]:
        return list(facts["notes"])
    hidden = facts["row_count"] - SHOWN_ROWS
    return [f"… and {hidden:,} more rows"] * (hidden > 0) + snapshot.summary().splitlines()


def _marks(facts: dict[str, Any]) -> list[str]:
    undecided = set(facts["undecided"][:SHOWN_ROWS])
    return ["undecided" * (row in undecided) for row in range(min(facts["row_count"], SHOWN_ROWS))]


def as_text(snapshot: _native.Snapshot) -> str:
    facts = snapshot.facts()
    named = zip(facts["columns"], snapshot.cells(SHOWN_ROWS), strict=True)
    columns = [[_cut(name), *(_cut(text) for text, _ in cells)] for name, cells in named]
    padded = [[text.rjust(max(map(len, texts))) for text in texts] for texts in columns]
    lines = ["  ".join(row).rstrip() for row in zip(*padded, ["", *_marks(facts)], strict=True)]
    return "\n".join((lines if columns else []) + _footer(snapshot, facts))


def _bar(bar: tuple[float, float, float] | None, reach: float) -> str:
    """Draws the bounds around an estimate, on a scale that its whole column shares."""
    if bar is None or not math.isfinite(bar[1]):
        return ""
    middle = BAR_PIXELS / 2
    low, high = (
        middle + (middle - 2) * max(-1.1, min(1.1, (end - bar[1]) / reach))
        for end in (bar[0], bar[2])
    )
    return (
        f' <svg width="{BAR_PIXELS}" height="12" role="img" aria-label="error bar">'
        f'<path d="M{low:.1f} 1v10m0-5H{high:.1f}m0-5v10" fill="none" stroke="currentColor"/>'
        f'<circle cx="{middle}" cy="6" r="2.5" fill="#3b7ddd"/></svg>'
    )


def as_html(snapshot: _native.Snapshot) -> str:
    facts = snapshot.facts()
    columns = []
    for cells in snapshot.cells(SHOWN_ROWS):
        bars = [bar for _, bar in cells if bar]
        reaches = [abs(end - value) for low, value, high in bars for end in (low, high)]
        # Bars shrink as the bounds pass below a twentieth of the values.
        reaches += [abs(value) / 20 for _, value, _ in bars]
        reach = max(filter(math.isfinite, reaches), default=0) or 1
        columns.append([f"<td>{escape(_cut(text))}{_bar(bar, reach)}</td>" for text, bar in cells])
    head = "".join(f"<th>{escape(name)}</th>" for name in facts["columns"])
    marks = [f"<td><i>{mark}</i></td>" if mark else "" for mark in _marks(facts)]
    body = "".join(f"<tr>{''.join(row)}</tr>" for row in zip(*columns, marks, strict=True))
    progress = f'<progress value="{facts["progress"]}"></progress> ' * (facts["state"] == "running")
    footer = "<br>".join(map(escape, _footer(snapshot, facts)))
    # The classes keep dollar signs in the data from being taken for mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><table><thead><tr>{head}</tr></thead>'
        f"<tbody>{body}</tbody></table><p>{progress}{footer}</p></div>"
    )
