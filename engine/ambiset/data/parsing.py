"""Parse numbers, and normalize names and levels, as people write them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import polars as pl

_CURRENCY_SYMBOLS = "$€£¥₹₩"
_UNIT = rf"[%{_CURRENCY_SYMBOLS}]"
QUANTITY_PATTERN = (
    rf"^[-(]?({_UNIT}\s?-?[\d.,\s]+|[\d.,\s]*\d\s?{_UNIT}|\d+[.,]\d+\s?\pL{{1,3}})\)?$"
)
"""A number with a unit."""
INTERVAL_PATTERN = r"(?i)^([<>≤≥]=?\s?\d+|\d+\s?(\+|or \pL+|plus)|\d+\s?(-|–|to)\s?\d+)$"
"""A range of integers, such as `3+` or `1-4`."""


def parse_numbers(text: pl.Series, decimal_mark: str) -> pl.Series:
    """Return floats, and nulls for other cells. The other mark may only group thousands."""
    other_mark = "," if decimal_mark == "." else "."
    cell = pl.first().str.replace("−", "-", literal=True)
    group_marks = rf"[{other_mark}'’\s]"
    is_grouped = cell.str.contains(
        rf"^[-+]?[1-9]\d{{0,2}}({group_marks}\d{{3}})+([{decimal_mark}]\d*)?$"
    )
    cell = pl.when(is_grouped).then(cell.str.replace_all(group_marks, "")).otherwise(cell)
    cell = pl.when(~cell.str.contains(other_mark, literal=True)).then(cell)
    number = cell.str.replace(decimal_mark, ".", literal=True).cast(pl.Float64, strict=False)
    return text.to_frame().select(number).to_series()


def strip_unit(text: pl.Series) -> tuple[pl.Series, str | None]:
    """Remove the percent sign or currency symbol that most cells have, and return it too.

    Cells without that unit become null. An amount in parentheses is negative.
    """
    units = text.str.extract(_UNIT, 0).drop_nulls()
    if 2 * len(units) <= text.count():
        return text, None
    unit = str(units.mode().min())
    symbol, number = re.escape(unit), r"[\d.,'’\s]*\d[.,]?"
    amount = rf"({symbol}\s?[-−]?{number}|{number}\s?{symbol})"
    has_unit = text.str.contains(rf"^([-+−]?\s?{amount}|\({amount}\)|{symbol}\s?\({number}\))$")
    stripped = text.str.replace(rf"\s?{symbol}\s?", "").str.replace(r"^\((.*)\)$", "-$1")
    return stripped.set(~has_unit.fill_null(False), None), unit


def find_decimal_marks(text: pl.Series) -> set[str]:
    """Return each mark that some cell uses in a way that cannot be a grouping of thousands."""
    template = (
        r"^[-+−]?(\d*[M](\d\d?|\d{4,})|(0|\d{4,})[M]\d+|\d{1,3}([O]\d{3})+[M]\d+)([eE][-+]?\d+)?$"
    )
    text = text.str.strip_chars(f" \xa0()%{_CURRENCY_SYMBOLS}")
    return {
        mark
        for mark, other_mark in (".,", ",.")
        if text.str.contains(template.replace("M", mark).replace("O", other_mark)).any()
    }


def parse_number(text: str) -> float | None:
    """Return the finite number that `text` spells, or None."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def normalize_level(level: str) -> str:
    """Return one spelling for 1 and 1.0, and for TRUE and true. Codes such as 007 are kept."""
    if level.lower() in ("true", "false"):
        return level.lower()
    number = None if level.removeprefix("-").isdigit() else parse_number(level)
    if number is None:
        return level
    return str(int(number)) if number.is_integer() else str(number)


def normalize_levels(levels: list[str], has_decimal_commas: bool) -> list[str]:
    """Return `levels` in Unicode NFC, and respelled if all are numbers or booleans."""
    levels = [unicodedata.normalize("NFC", level) for level in levels]
    values = [level.replace(",", ".") for level in levels] if has_decimal_commas else levels
    if all(
        value.lower() in ("true", "false") or parse_number(value) is not None for value in values
    ):
        return [normalize_level(value) for value in values]
    return levels


def normalize_name(name: str) -> str:
    """Return `name` without its case, its spacing or a final full stop."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().removesuffix(".").split())


def sort_levels(levels: Iterable[str]) -> list[str]:
    """Return the distinct levels, by value if all are numbers and otherwise as text."""
    distinct = sorted(set(levels))
    return distinct if None in map(parse_number, distinct) else sorted(distinct, key=float)


def match_levels(value: str, levels: Sequence[str]) -> list[int]:
    """Return the indices of the `levels` that a spec means by `value`. An exact match wins."""
    if value in levels:
        return [levels.index(value)]
    normal_form = normalize_name(normalize_level(value.strip()))
    return [index for index, level in enumerate(levels) if normalize_name(level) == normal_form]


def find_ambiguous_levels(levels: Sequence[str]) -> list[str]:
    """Return the levels that differ from another only in case or spacing."""
    normal_forms = [normalize_name(level) for level in levels]
    counts = Counter(normal_forms)
    return [level for level, form in zip(levels, normal_forms, strict=True) if counts[form] > 1]
