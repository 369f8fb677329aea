"""The values, text and figure of `risk_bound`."""

import math
from functools import partial
from typing import TYPE_CHECKING

from ambiset import Answer, Exhibit, Figure, format_value
from ambiset_plugins.statistics.inference.risk_bounds import Bound

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_INDEPENDENCE = "the rows are independent draws from the distribution of new data"


def build_answer(
    observed: dict[str, float], bounds: dict[str, Bound], inapplicable: set[str], confidence: float
) -> Answer:
    """`observed` has the risks on the rows, and `inapplicable` names bounds that do not hold."""
    entries = {
        name: {
            "value": bound.value,
            "of": bound.quantity,
            "assumptions": [_INDEPENDENCE, *bound.assumptions],
            "vacuous": bound.is_vacuous,
            "applies": name not in inapplicable,
        }
        for name, bound in bounds.items()
    }
    headline = "No bound is informative here; the table gives the reasons."
    for name, bound in bounds.items():
        if not bound.is_vacuous and name not in inapplicable:
            headline = (
                f"With {100 * confidence:g}% confidence the {bound.quantity} on new data is at "
                f"most {format_value(bound.value)}, by the {name} bound, provided that "
                f"{bound.assumptions[0]}."
            )
            break
    rows = [(name, _describe_bound(bound, name in inapplicable)) for name, bound in bounds.items()]
    exhibits = [
        Exhibit([(key.replace("_", " "), value) for key, value in observed.items()]),
        Exhibit([*rows, ("all assume", _INDEPENDENCE)]),
    ]
    finite = {name: bound for name, bound in bounds.items() if math.isfinite(bound.value)}
    figure = Figure("Each bound, against its trivial value", partial(_draw_bounds, finite))
    values = {**observed, "bounds": entries}
    return Answer(headline, values, exhibits=exhibits, figures=[figure] if finite else ())


def _describe_bound(bound: Bound, is_inapplicable: bool) -> str:
    if bound.unavailable_reason:
        return f"none: {bound.unavailable_reason}"
    claim = f"{bound.quantity} ≤ {format_value(bound.value)}"
    if is_inapplicable:
        return f"does not apply, as the model was fitted on these rows (it would give {claim})"
    if bound.is_vacuous:
        return f"{claim}. Vacuous: it can never exceed {format_value(bound.trivial_value)} anyway"
    if bound.quantity == "error rate" and bound.value >= 0.5:
        claim += " (no better than random guessing)"
    return f"{claim}, if {'; '.join(bound.assumptions)}"


def _draw_bounds(bounds: dict[str, Bound], axes: Axes) -> None:
    labels = [f"{name}\n({bound.quantity})" for name, bound in bounds.items()]
    axes.barh(labels, [bound.value for bound in bounds.values()], height=0.5, label="bound")
    limits = [bound.trivial_value for bound in bounds.values()]
    limits = [limit if math.isfinite(limit) else math.nan for limit in limits]
    axes.plot(limits, labels, "|", color="C3", markersize=30, label="vacuous from here")
    axes.set_xscale("log")
    axes.invert_yaxis()
    axes.legend(markerscale=0.4)
