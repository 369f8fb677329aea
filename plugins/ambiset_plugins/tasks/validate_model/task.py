"""The share of the data that does not follow a model, and the columns and rows that do not."""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ambiset import (
    Answer,
    Array,
    Context,
    Distribution,
    Exhibit,
    Needs,
    Positive,
    Sample,
    Spec,
    SpecError,
    allow_keywords,
    format_value,
)
from ambiset.problems.transport import TransportProblem
from ambiset_plugins.statistics.contamination.observations import Observations
from ambiset_plugins.tasks.contamination.base import (
    ContaminationTest,
    format_percent,
    get_stated_level,
    make_observations,
    require_clusters,
)
from ambiset_plugins.tasks.contamination.distances import (
    DistanceCurve,
    draw_subset,
    encode_indicators,
    make_curve_tables,
)
from ambiset_plugins.tasks.contamination.marginals import Marginal
from ambiset_plugins.tasks.contamination.report import Report
from ambiset_plugins.tasks.validate_model.model import (
    FittedDistribution,
    make_families,
    prepare_sample,
)


class ValidateModel(ContaminationTest):
    """Find the share of rows to set aside so that the rest follow a distribution."""

    name = "validate_model"

    level_penalty: Positive | None = Field(
        None,
        description="Estimate the level as the minimiser of the trimmed cost plus this price "
        "times the level. By default it is the share that the best witness set shows.",
    )
    resolution: Annotated[
        Literal["auto"] | float, allow_keywords(Annotated[float, Field(ge=0)], "auto")
    ] = Field(
        "auto",
        description="The step to which the data were rounded, or 0 if they were not. auto reads "
        "each column's step from its repeated values.",
    )

    def complete(self, spec: Spec) -> Spec:
        if not isinstance(spec.reference, Distribution):
            raise SpecError(
                "expected a distribution, as in {distribution: normal}",
                "reference",
                hint="to compare two tables, use the task 'similarity_test'",
            )
        if spec.cost and math.isinf(spec.cost.order):
            raise SpecError("expected a finite order", "cost.order", hint="use 1 or 2")
        for key in ("scale", "matrix"):
            if _estimates_scale(spec.reference) and getattr(spec.cost, key, "auto") != "auto":
                raise SpecError(
                    "the model's scale is estimated, and sets the units",
                    f"cost.{key}",
                    hint="remove this key, or give the reference its scale",
                )
        return super().complete(spec)

    def needs(self, spec: Spec) -> Needs:
        return Needs(uses_codes=_get_distribution(spec).probabilities is not None)

    def pose(self, context: Context) -> None:
        """Check the data. The transport problems depend on the fit, so none is posed before it."""
        assert context.spec.cost
        sample = prepare_sample(context.sample, _get_distribution(context.spec), context.spec)
        context.spec.cost.metric(sample, "none")

    def answer(self, problem: None, context: Context) -> Answer:
        from ambiset_plugins.statistics.contamination.one_sample import compare_with_model

        distribution = _get_distribution(context.spec)
        sample = prepare_sample(context.sample, distribution, context.spec)
        observations, dimension = make_observations(sample), len(sample.features)
        require_clusters(sample, observations)
        families = make_families(distribution, dimension)
        comparison = compare_with_model(
            observations,
            families,
            (distribution.location(dimension), distribution.factor(dimension)),
            None if self.resolution == "auto" else self.resolution,
            self.make_settings(context.spec),
            context.rng("clean samples"),
        )
        result, cells = comparison.result, comparison.cells
        if comparison.frame:
            model = FittedDistribution.from_normal(comparison.frame, context.rng("model points"))
        else:
            model = FittedDistribution.from_family(
                distribution, families[0], comparison.parameters[0]
            )

        reference = Sample(model.points, model.mass, np.arange(len(model.mass)), sample.encoding)
        curve, scales = self._make_curve(sample, observations, reference, model, context)
        if curve and self.level_penalty:
            level = curve.minimize_penalized_cost(self.level_penalty)
            result = replace(result, overall=replace(result.overall, level=level))
        claim, level = get_stated_level(context.spec), result.overall.level
        steps = {n: c.step for n, c in zip(sample.features, cells, strict=True) if c.step}
        values = _compute_distances(curve, level, sample) | {
            "parameters": model.parameters,
            "resolution": {} if distribution.is_discrete else steps,
            "scales": scales,
            "rows_used": len(sample.rows),
            "rows_dropped": sample.rows_dropped,
        }
        if values["resolution"]:
            grid = ", ".join(f"'{name}' to {step:g}" for name, step in steps.items())
            context.note(f"The data lie on a grid, so the model is rounded too: {grid}.")
        rounded = np.column_stack(
            [c.round_to_grid(x) for c, x in zip(cells, model.points.T, strict=True)]
        )
        pair = sample, reference if distribution.is_discrete else replace(reference, x=rounded)
        marginals = [Marginal.from_samples(pair, j, "model") for j in range(dimension)]
        report = Report(result, [sample], [observations], marginals, claim, self.significance)
        name = distribution.distribution
        headline = f"The data fit the {name} model with no row set aside."
        if level:
            headline = (
                f"The data depart from the {name} model{report.describe_subject()}: an estimated "
                f"{format_percent(level)} of the rows is set aside."
            )
        own = Answer(
            headline,
            values,
            curve.solve(level) if curve else None,
            [_make_parameter_exhibit(distribution, families[0].free, model, sample)],
            make_curve_tables(curve, max(level, claim or 0)),
            guarantee="local" if families[0].free else "estimate",
        )
        return report.make_answer(own)

    def _make_curve(
        self,
        sample: Sample,
        observations: Observations,
        reference: Sample,
        model: FittedDistribution,
        context: Context,
    ) -> tuple[DistanceCurve | None, dict[str, float]]:
        """Return the distances to the fitted model, unless they are infinite, and their units."""
        cost, distribution = context.spec.cost, _get_distribution(context.spec)
        assert cost
        if not model.has_moment(cost.order):
            cause = (
                f"the tails of '{distribution.distribution}' are too heavy for a finite distance "
                f"at order {cost.order:g}"
            )
            if self.level_penalty:
                raise SpecError(cause, "cost.order", hint="lower it, or remove task.level_penalty")
            context.note(f"No distances are given: {cause}.")
            return None, {}
        subset = draw_subset(sample, observations, self.max_rows, context.rng("transported rows"))
        pair, units = encode_indicators([subset, reference]), np.ones(1)
        if _estimates_scale(distribution):
            pair = [replace(s, x=model.frame.standardize(s.x)) for s in pair]
            units = model.frame.scales
        metric = cost.metric(pair[1], "standard" if distribution.is_normal else "robust")
        x, y = (metric.embed(s.x) for s in pair)
        problem = TransportProblem(x, subset.mass, y, reference.mass, metric.cost)
        scales = dict(zip(pair[0].features, metric.scales * units, strict=True))
        return DistanceCurve(problem, False, max(round(subset.size), 1), context), scales


def _get_distribution(spec: Spec) -> Distribution:
    assert isinstance(spec.reference, Distribution)
    return spec.reference


def _estimates_scale(distribution: Distribution) -> bool:
    return not distribution.is_discrete and distribution.factor(1) is None


def _compute_distances(curve: DistanceCurve | None, level: float, sample: Sample) -> dict[str, Any]:
    if curve is None:
        return dict.fromkeys(("distance", "trimmed_distance", "threshold"))
    problem, rng = curve.problem, curve.context.rng("clean distances")
    size = max(round(curve.row_count * (1 - level)), 1)

    def draw_clean() -> TransportProblem:
        if len(sample.features) == 1:
            mass = rng.multinomial(size, problem.reference_mass) / size
            return replace(problem, x=problem.y[mass > 0], mass=mass[mass > 0])
        # Draws from the model's own points would match them exactly, so fresh ones are normal.
        covariance = np.cov(problem.y.T)
        x: Array = rng.multivariate_normal(
            problem.y.mean(axis=0), covariance, min(size, len(problem.x))
        )
        return replace(problem, x=x, mass=np.full(len(x), 1 / len(x)))

    return curve.compute_values(level, draw_clean)


def _make_parameter_exhibit(
    distribution: Distribution, free: tuple[str, ...], model: FittedDistribution, sample: Sample
) -> Exhibit:
    def format_label(name: str, scipy_name: str) -> str:
        return f"{name} ({'estimated' if scipy_name in free else 'given'})"

    if distribution.probabilities:
        return Exhibit([])
    if distribution.is_normal:
        rows = list(zip(sample.features, model.frame.location, model.frame.scales, strict=True))
        return Exhibit(
            rows, ["column", format_label("mean", "loc"), format_label("sd", "scale")], "The model"
        )
    facts = [
        (format_label(name, name), format_value(value)) for name, value in model.parameters.items()
    ]
    return Exhibit(facts, title="The model")
