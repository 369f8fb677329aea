"""Parse the option `event` into a union of half-spaces."""

from collections.abc import Sequence

import numpy as np

from ambiset import SpecError
from ambiset.problems.decision import SymbolTable
from ambiset.problems.worst_case import Event
from ambiset_plugins.algorithms.decisions.expansion import MAX_PIECE_COUNT, Expander
from ambiset_plugins.formula import Formula


def parse_event(texts: Sequence[str], features: tuple[str, ...]) -> Event:
    """Return the event that any of the inequalities `texts` holds."""
    blocks, is_strict = [], []
    for index, text in enumerate(texts):
        table, key = SymbolTable(), f"task.event.{index}" if len(texts) > 1 else "task.event"
        expression, is_open = Formula(text, key, {"x": table.build_row(features)}).build_event()
        expander, monomials = Expander(table), expression.monomials
        if not (
            expansion := expander.expand_expression(
                monomials, expander.list_maxima(monomials.symbols)
            )
        ):
            raise SpecError(f"is a union of more than {MAX_PIECE_COUNT:,} half-spaces", key)
        pieces, count = expansion
        block = np.zeros((count, len(features) + 1))
        np.add.at(block, (pieces.rows, pieces.columns), pieces.coefficients)
        blocks.append(block)
        is_strict += [is_open] * count
    matrix = np.concatenate(blocks)
    return Event(matrix[:, 1:], matrix[:, 0], np.array(is_strict))
