"""A result as plain text."""

import io
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from ambiset.task import Exhibit

LINE_WIDTH = 96
_MAX_TABLE_ROWS = 40
_MAX_LIST_ITEMS = 20
_GUARANTEE_LABELS = {
    "exact": "Exact",
    "bound": "A bound",
    "estimate": "An estimate",
    "local": "The best found, not proven optimal",
}


@dataclass(frozen=True)
class Summary:
    """The part of a result that both the terminal and the report show."""

    headline: str
    exhibits: Sequence[Exhibit]
    notes: Sequence[str]
    failures: Sequence[str]
    footer: str

    def __str__(self) -> str:
        tables = [format_table(exhibit) for exhibit in self.exhibits if len(exhibit.rows)]
        remarks = [*(f"Note: {note}" for note in self.notes), *self.failures, self.footer]
        return "\n\n".join(
            [_wrap_text(self.headline), *tables, "\n".join(map(_wrap_text, remarks))]
        )


def format_value(value: Any) -> str:
    """Format a value for display: numbers to four digits, and text without control characters."""
    if value is None:
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}" if abs(int(value)) > 9999 else str(value)
    if isinstance(value, Real):
        return f"{value:,.0f}" if 9999 < abs(float(value)) < 1e12 else f"{value:.4g}"
    if isinstance(value, list | tuple | np.ndarray):
        omitted_count = len(value) - _MAX_LIST_ITEMS
        suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        items = ", ".join(map(format_value, value[:_MAX_LIST_ITEMS]))
        return items + suffix if len(value) else "none"
    return "".join(character if character.isprintable() else " " for character in str(value))


def format_footer(guarantee: str, solver: Mapping[str, Any], values: Mapping[str, Any]) -> str:
    sentences = [_GUARANTEE_LABELS[guarantee]]
    if solver["name"]:
        gap = "" if solver["gap"] is None else f", gap {solver['gap']:.0e}".replace("0e+00", "0")
        sentences.append(f"Solver {solver['name']}{gap}")
    if used_count := values.get("rows_used"):
        dropped_count = values["rows_dropped"]
        dropped = f", {dropped_count:,} dropped for missing cells" if dropped_count else ""
        sentences.append(f"{used_count:,} rows used{dropped}")
    seconds = solver["seconds"]
    sentences.append(f"{seconds:,.0f} s" if seconds >= 10 else f"{seconds:.2g} s")
    return ". ".join(sentences) + "."


def format_table(exhibit: Exhibit, max_rows: int = _MAX_TABLE_ROWS) -> str:
    """Align a table: text to the left, numbers to the right. Without a header, wrap each value."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table

    rows = exhibit.rows[:max_rows]
    cells = [[format_value(cell) for cell in row] for row in rows]
    table = Table(box=None, padding=(0, 0, 0, 2), show_header=bool(exhibit.header))
    for index, name in enumerate(exhibit.header):
        is_text = any(isinstance(row[index], str) for row in rows)
        table.add_column(format_value(name), justify="left" if is_text else "right")
    if not exhibit.header:
        value_width = LINE_WIDTH - 4 - max((cell_len(row[0]) for row in cells), default=0)
        cells = [[label, _wrap_text(" ".join(rest), value_width)] for label, *rest in cells]
    for row in cells:
        table.add_row(*row)
    output = io.StringIO()
    Console(
        file=output,
        width=sys.maxsize,
        color_system=None,
        force_terminal=False,
        force_jupyter=False,
        markup=False,
        emoji=False,
    ).print(table)
    lines = [line.rstrip() for line in output.getvalue().splitlines()]
    if exhibit.title:
        lines.insert(0, _wrap_text(exhibit.title))
    if len(exhibit.rows) > max_rows:
        lines.append(f"  ... and {len(exhibit.rows) - max_rows:,} more")
    return "\n".join(lines)


def _wrap_text(text: str, width: int = LINE_WIDTH) -> str:
    return textwrap.fill(
        format_value(text), max(width, 1), break_long_words=False, break_on_hyphens=False
    )
