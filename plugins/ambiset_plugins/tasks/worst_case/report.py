"""The headline, exhibits and figures of `worst_case`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ambiset import (
    Ambiguity,
    Answer,
    Context,
    Exhibit,
    Figure,
    SolveError,
    TrimmingSet,
    format_value,
    qualify_value,
)
from ambiset_plugins.tasks.ambiguity_report import list_ambiguity_facts
from ambiset_plugins.tasks.loss_figures import draw_loss_tails
from ambiset_plugins.tasks.worst_case.results import WorstCaseResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LISTED_ROWS = 5
_MAX_CURVE_PAIRS = 4e6
"""The curve solves the problem at each size, which is too slow for more rows × support points."""


def make_answer(
    result: WorstCaseResult, ambiguity_values: dict[str, Any], context: Context
) -> Answer:
    values = result.compute_values() | ambiguity_values
    if not values["attained"]:
        context.note(
            "No distribution attains this worst case: it is the limit as less mass moves farther. "
            "The table shows a distribution that is within the tolerance."
        )
    return Answer(
        _format_headline(result, values),
        values,
        result.solution,
        _list_exhibits(result, values),
        {"distribution": result.make_table},
        _list_figures(result, context),
    )


def _describe_objective(result: WorstCaseResult) -> str:
    if result.problem.event:
        return "probability of the event"
    if (model := result.problem.model) is None:
        return "mean loss"
    if model.loss.counts_errors:
        return "error rate"
    return f"mean {model.loss.name.replace('_', ' ')} loss"


def _format_headline(result: WorstCaseResult, values: dict[str, Any]) -> str:
    empirical = format_value(values["empirical_risk"])
    on_sample = f"The {_describe_objective(result)} is {empirical} on the sample"
    if (ambiguity := result.problem.ambiguity) is None:
        return f"{on_sample}, which is the only distribution considered."
    worst = qualify_value(format_value(values["worst_case"]), result.solution.guarantee, True)
    headline = f"{on_sample}. Its maximum over {ambiguity.describe()} is {worst}"
    if "best_case" in values:
        headline += f"; trimming can also lower it to {format_value(values['best_case'])}"
    return f"{headline}."


def _list_exhibits(
    result: WorstCaseResult, values: dict[str, Any]
) -> list[Exhibit | Callable[[], Exhibit]]:
    facts = [("worst case", values["worst_case"]), ("on the sample", values["empirical_risk"])]
    if "best_case" in values:
        facts.append(("best case", values["best_case"]))
    if result.problem.ambiguity is None:
        return [Exhibit(facts)]
    facts += list_ambiguity_facts(values)
    if values["sensitivity"] is not None:
        slope = format_value(values["sensitivity"])
        facts.append(("sensitivity", f"{slope} per unit of radius, at radius 0"))
    facts.append(("mass moved", f"{100 * values['moved_mass']:.3g}%"))
    list_rows = _list_moved_rows if result.ball else _list_reweighted_rows
    return [Exhibit(facts), partial(list_rows, result)]


def _list_moved_rows(result: WorstCaseResult) -> Exhibit:
    stress = result.stress
    original_losses = result.problem.losses[stress.rows]
    return _list_largest_increases(
        result,
        stress.mass * (result.losses - original_losses),
        {
            "mass": stress.mass,
            "moved": result.distances,
            "loss": original_losses,
            "loss after": result.losses,
        },
    )


def _list_reweighted_rows(result: WorstCaseResult) -> Exhibit:
    stress, problem = result.stress, result.problem
    original_mass = problem.mass[stress.rows]
    excess_losses = result.losses - problem.mass @ problem.losses
    return _list_largest_increases(
        result,
        np.maximum(stress.mass - original_mass, 0) * excess_losses,
        {"loss": result.losses, "mass": original_mass, "mass after": stress.mass},
    )


def _list_largest_increases(
    result: WorstCaseResult, increases: Any, columns: dict[str, Any]
) -> Exhibit:
    """Return `columns` for the atoms that increase the mean loss most."""
    atoms = np.argsort(-increases, kind="stable")[:_MAX_LISTED_ROWS]
    columns = {"most harmful row": result.sample.rows[result.stress.rows], **columns}
    rows = [[column[k].item() for column in columns.values()] for k in atoms if increases[k] > 0]
    return Exhibit(rows, tuple(columns))


def _list_figures(result: WorstCaseResult, context: Context) -> list[Figure]:
    problem, ambiguity = result.problem, result.problem.ambiguity
    figures = [Figure("The tail of the losses", partial(_draw_tails, result))]
    if problem.support and len(problem.x) * len(problem.support.x) > _MAX_CURVE_PAIRS:
        return figures
    if isinstance(ambiguity, TrimmingSet) and (inner := ambiguity.inner) and inner.size:
        name, size, limit = "radius", inner.size, math.inf

        def resize_set(value: float) -> Ambiguity:
            return ambiguity.with_inner(inner.with_size(value))
    elif ambiguity and ambiguity.size:
        size, resize_set = ambiguity.size, ambiguity.with_size  # type: ignore[assignment]
        name, limit = ("level", (1 + size) / 2) if ambiguity.trims else ("radius", math.inf)
    else:
        return figures

    def compute_worst_case(value: float) -> float:
        try:
            return context.solve(replace(problem, ambiguity=resize_set(value))).objective
        except SolveError:  # the radius is too small to reach the support
            return math.nan

    def draw_curve(axes: Axes) -> None:
        sizes = min(2 * size, limit) * np.append(1e-6, np.linspace(0.1, 1, 10))
        axes.plot(sizes, [compute_worst_case(value) for value in sizes], color="C0")
        axes.axvline(size, color="C1", linestyle=":", label=f"the {name} used")
        axes.set(xlabel=name, ylabel=f"worst-case {_describe_objective(result)}")
        axes.legend()

    return [Figure(f"Worst case against the {name}", draw_curve), *figures]


def _draw_tails(result: WorstCaseResult, axes: Axes) -> None:
    curves = {"sample": (result.problem.losses, result.problem.mass)}
    draw_loss_tails(curves | {"worst case": (result.losses, result.stress.mass)}, axes)
