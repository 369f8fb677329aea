"""Present a transport solution in the user's rows and columns."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from ambiset import (
    Answer,
    Array,
    Context,
    Cost,
    Exhibit,
    Guarantee,
    Sample,
    Solution,
    format_value,
    is_trimmed,
    qualify_value,
)
from ambiset.problems.semidiscrete import Partition, SemidiscreteProblem
from ambiset.problems.transport import Plan, TransportProblem, compute_kept_fractions
from ambiset_plugins.statistics.cost_shares import compute_cost_shares
from ambiset_plugins.tasks.distance import figures

_DOMINANT_SHARE = 0.9
_COST_SHARE_DRAWS = 256
_FACT_LABELS = {
    "distance": "distance",
    "distance_standard_error": "its standard error",
    "cost": "transport cost",
}


def report_plan(
    problem: TransportProblem,
    solution: Solution[Plan],
    samples: tuple[Sample, Sample],
    context: Context,
) -> Answer:
    plan, (data, reference) = solution.point, samples
    marginal, reference_marginal = problem.kept(plan)
    kept = compute_kept_fractions(marginal, data.mass, problem.level)
    reference_kept = compute_kept_fractions(
        reference_marginal, reference.mass, problem.reference_level
    )
    f, g = _center_potentials(plan, marginal, reference_marginal)
    values = {
        **_get_cost_values(solution.objective, problem.cost),
        **_get_trimming_values("", problem.level, data, kept),
        **_get_trimming_values("reference_", problem.reference_level, reference, reference_kept),
    }
    exhibits: list[Any] = [partial(_make_facts, values)]
    for prefix, sample in (("", data), ("reference_", reference)):
        values[f"{prefix}rows_used"] = len(sample.rows)
        values[f"{prefix}rows_dropped"] = sample.rows_dropped
    if len(data.features) > 1 and (shares := _attribute_cost(problem, plan, context)):
        values["cost_shares"] = shares
        exhibits.append(
            lambda: _make_column_table(shares, marginal @ data.x, reference_marginal @ reference.x)
        )
    return Answer(
        _make_headline(values, problem.cost, "the reference", solution.guarantee),
        values,
        solution,
        exhibits,
        tables={
            "plan": partial(_make_plan_table, problem, plan, data, reference),
            "rows": partial(_make_rows_table, data, kept, f),
            "reference_rows": partial(_make_rows_table, reference, reference_kept, g),
        },
        figures=figures.make_plan_figures(problem, plan, samples, (kept, reference_kept)),
    )


def report_partition(
    problem: SemidiscreteProblem, solution: Solution[Partition], context: Context
) -> Answer:
    partition, data = solution.point, context.sample
    distribution, metric = problem.reference, problem.metric
    kept = compute_kept_fractions(partition.kept, data.mass, problem.level)
    values = _get_cost_values(solution.objective, metric.cost)
    if (error := partition.standard_error) is not None:
        values["standard_error"] = error
        values["distance_standard_error"] = (
            values["distance"] * error / values["cost"] / metric.order
        )
    values |= _get_trimming_values("", problem.level, data, kept)
    dimension = len(data.features)
    if distribution.location(dimension) is None or distribution.factor(dimension) is None:
        context.note(
            "the reference's location or scale was left out, and is that of the standard "
            "distribution; the task 'validate_model' estimates them instead"
        )
    if dimension > 1 and partition.potentials is not None:
        _attribute_cost(*_draw_plan(problem, partition.potentials, context), context)
    target_name = f"the {distribution.distribution} distribution"
    return Answer(
        _make_headline(values, metric.cost, target_name, solution.guarantee),
        values,
        solution,
        [partial(_make_facts, values)],
        tables={"rows": partial(_make_rows_table, data, kept, partition.potentials)},
        figures=figures.make_distribution_figures(data, kept, distribution),
    )


def _draw_plan(
    problem: SemidiscreteProblem, potentials: Array, context: Context
) -> tuple[TransportProblem, Plan]:
    """Return the plan that `potentials` induce on random draws from the distribution."""
    metric, count = problem.metric, _COST_SHARE_DRAWS
    x = metric.embed(problem.x)
    y = metric.embed(problem.reference.draw(context.rng("distance"), count, x.shape[1]))
    rows = [(metric.cost.pairwise(x, point[None])[:, 0] - potentials).argmin() for point in y]
    mass = np.full(count, 1 / count)
    plan = Plan(np.array(rows), np.arange(count), mass)
    return TransportProblem(x, problem.mass, y, mass, metric.cost), plan


def _get_cost_values(objective: float, cost: Cost) -> dict[str, Any]:
    return {"cost": objective, "distance": float(cost.as_distance(objective))}


def _get_trimming_values(prefix: str, level: float, sample: Sample, kept: Array) -> dict[str, Any]:
    if not level:
        return {}
    trimmed_rows = np.sort(sample.rows[is_trimmed(kept)])
    return {f"{prefix}level": level, f"{prefix}trimmed_rows": trimmed_rows.tolist()}


def _center_potentials(
    plan: Plan, marginal: Array, reference_marginal: Array
) -> tuple[Array | None, Array | None]:
    """Return f − s and g + s, for the shift s that gives each side half of the cost."""
    if plan.potentials is None:
        return None, None
    f, g = plan.duals
    shift = (marginal @ f - reference_marginal @ g) / 2
    return f - shift, g + shift


def _attribute_cost(problem: TransportProblem, plan: Plan, context: Context) -> dict[str, float]:
    """Return each column's share of the cost, and add a note if one column dominates."""
    metric, features = context.metric, context.sample.features
    shares = compute_cost_shares(problem, plan, metric)
    if shares.max() > _DOMINANT_SHARE:
        note = f"'{features[shares.argmax()]}' holds {shares.max():.1%} of the cost"
        if problem.has_norm_costs and metric.whitening is None and (metric.scales == 1).all():
            note += "; if that comes from its units, set `cost: {scale: standard}`"
        context.note(note)
    return dict(zip(features, shares.tolist(), strict=True)) if shares.any() else {}


def _make_headline(
    values: dict[str, Any], cost: Cost, target_name: str, guarantee: Guarantee
) -> str:
    trimmed = " and ".join(
        f"{100 * values[key]:.4g}% of the {side}"
        for key, side in (("level", "data"), ("reference_level", "reference"))
        if key in values
    )
    quantity = f"order-{cost.order:g} Wasserstein distance"
    if cost.is_precomputed and cost.order == 1:
        quantity = "least mean cost of transport"
    value = qualify_value(format_value(values["distance"]), guarantee)
    suffix = f", with {trimmed} set aside" if trimmed else ""
    return f"The {quantity} from the data to {target_name} is {value}{suffix}."


def _make_facts(values: dict[str, Any]) -> Exhibit:
    facts = [(label, values[key]) for key, label in _FACT_LABELS.items() if key in values]
    for key, label in (("trimmed_rows", "rows"), ("reference_trimmed_rows", "reference rows")):
        if key in values:
            facts.append((f"count of {label} set aside", len(values[key])))
            if values[key]:
                facts.append(("their row numbers", values[key]))
    return Exhibit(facts)


def _make_column_table(shares: dict[str, float], means: Array, reference_means: Array) -> Exhibit:
    rows = zip(shares, means, reference_means, shares.values(), strict=True)
    return Exhibit(
        [(*row[:3], round(100 * row[3], 1)) for row in sorted(rows, key=lambda row: -row[3])],
        header=("column", "data mean", "reference mean", "% of the cost"),
    )


def _make_rows_table(sample: Sample, kept: Array, potentials: Array | None) -> pl.DataFrame:
    column = pl.Series([None] * len(kept) if potentials is None else potentials, dtype=pl.Float64)
    return sample.table({"kept": kept, "potential": column})


def _make_plan_table(
    problem: TransportProblem, plan: Plan, data: Sample, reference: Sample
) -> pl.DataFrame:
    order = np.lexsort((plan.reference_rows, plan.rows))
    rows, reference_rows = plan.rows[order], plan.reference_rows[order]
    columns = {
        "reference_row": reference.rows[reference_rows],
        **{f"reference.{name}": tag[reference_rows] for name, tag in reference.tags.items()},
        "mass": plan.mass[order],
        "cost": problem.paired(rows, reference_rows),
    }
    return data.table(columns, at=rows)
