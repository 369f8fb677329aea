"""A solved fit, in the user's units."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ambiset import (
    Ambiguity,
    Array,
    Ball,
    Context,
    FitProblem,
    FittedModel,
    Metric,
    Penalty,
    ReweightingSet,
    Sample,
    Solution,
    SolveError,
    SpecError,
    Training,
    TransportBall,
    TrimmingSet,
    get_loss_family,
    is_trimmed,
    weighted_median,
)
from ambiset.problems.fit import LinearModelProblem
from ambiset_plugins.algorithms.wasserstein.risk import compute_sensitivity
from ambiset_plugins.statistics.calibration import fit_calibration
from ambiset_plugins.statistics.outlyingness import (
    compute_margin_outlyingness,
    compute_residual_outlyingness,
)
from ambiset_plugins.statistics.temperature import fit_inverse_temperature

_MIN_RELATIVE_SCALE = 1e-9


@dataclass(frozen=True)
class FitResult:
    problem: LinearModelProblem
    solution: Solution[Array]
    ambiguity: Ambiguity | None
    """As settled. `problem` has none if it came to contain only the sample."""
    sample: Sample
    metric: Metric
    context: Context

    @property
    def point(self) -> Array:
        return self.solution.point

    @property
    def trimming(self) -> TrimmingSet | None:
        return self.ambiguity if isinstance(self.ambiguity, TrimmingSet) else None

    @property
    def inner(self) -> Ambiguity | None:
        """The set over which the risk is maximised: the one around the rows that are kept."""
        return self.trimming.inner if self.trimming else self.problem.ambiguity

    @property
    def ball(self) -> Ball | None:
        return self.inner if isinstance(self.inner, Ball) else None

    @cached_property
    def kept(self) -> Array:
        """The fraction of each row's mass that trimming keeps."""
        if self.trimming is None:
            return np.ones(len(self.sample.rows))
        return self.trimming.compute_kept(self.problem, self.point)

    @cached_property
    def kept_problem(self) -> LinearModelProblem:
        """The problem on the kept rows, over `inner`."""
        return self.trimming.restrict(self.problem, self.kept) if self.trimming else self.problem

    @cached_property
    def scores(self) -> Array:
        return self.problem.compute_scores(self.point)

    @cached_property
    def losses(self) -> Array:
        return self.problem.loss.compute_losses(self.problem.design.y, self.scores)

    @property
    def empirical_risk(self) -> float:
        return float(self.problem.row_mass @ self.losses)

    @cached_property
    def ordinary_point(self) -> Array | None:
        """The fit with no ambiguity and no penalty, if it is unique and is not this fit."""
        problem, design = self.problem, self.problem.design
        if not (problem.ambiguity or problem.penalty) or design.width >= len(design.y):
            return None
        try:
            plain = replace(problem, ambiguity=None, penalty=Penalty())
            return self.context.solve(plain, self.solution).point
        except SolveError, SpecError:
            return None

    @cached_property
    def model(self) -> FittedModel:
        loss, metric, sample = self.problem.loss, self.metric, self.sample
        return FittedModel(
            sample.encoding,
            *self.problem.restore_point(self.point),
            family=get_loss_family(loss),
            components={
                "loss": loss.dump(),
                "cost": metric.cost.as_fitted(metric, sample).dump(),
                "ambiguity": self.ambiguity.dump() if self.ambiguity else None,
            },
            exposure=self.context.spec.data.exposure,
            calibration=self._fit_calibration(),
            training=Training(
                effective_sample_size=sample.size, mean_gradient=self._compute_mean_gradient()
            ),
        )

    def build_values(self, settled_values: dict[str, Any]) -> dict[str, Any]:
        stored = self.model.to_values()
        model = stored.pop("model")
        values = stored | {
            "objective": self.solution.objective,
            "empirical_risk": self.empirical_risk,
        }
        is_transport = self.inner is None or isinstance(self.inner, TransportBall)
        if is_transport and isinstance(problem := self.kept_problem, FitProblem):
            values["sensitivity"] = compute_sensitivity(problem.design, problem.loss, self.point)
        values |= settled_values
        if self.trimming:
            values["trimmed_rows"] = np.sort(self.sample.rows[is_trimmed(self.kept)])
        return values | {"model": model}

    def build_rows_table(self) -> pl.DataFrame:
        columns = {"loss": self.losses, "kept": self.kept, "outlyingness": self.outlyingness}
        if isinstance(ambiguity := self.kept_problem.ambiguity, ReweightingSet):
            columns["worst_case_mass"] = np.zeros(len(self.kept))
            columns["worst_case_mass"][self.kept > 0] = ambiguity.compute_worst_weights(
                self.losses[self.kept > 0], self.kept_problem.row_mass
            )
        return self.sample.table(columns)

    @cached_property
    def outlyingness(self) -> Array:
        """The size of the residual, or how far the margin is below the median, in robust s.d."""
        design = self.problem.design
        if design.is_margin:
            return compute_margin_outlyingness(
                self._compute_margins(), design.mass, _MIN_RELATIVE_SCALE
            )
        sizes = np.abs(design.y)
        unit = weighted_median(sizes, design.mass) or sizes.max() or 1.0
        if design.is_residual:
            residuals = design.y - self.scores
        else:  # deviance residuals
            residuals, unit = np.sqrt(np.maximum(self.losses, 0.0)), 1.0
        return compute_residual_outlyingness(residuals, design.mass, _MIN_RELATIVE_SCALE * unit)

    def compute_worst_risk(self, point: Array, radius: float) -> float | None:
        """Return the risk of `point` on the kept rows over `ball` with another `radius`."""
        problem = self.kept_problem
        assert problem.ambiguity is not None
        return problem.over(problem.ambiguity.with_size(radius)).worst_risk(point)

    def _compute_margins(self) -> Array:
        y, scores = self.problem.design.y, self.scores
        if scores.ndim == 1:
            return np.asarray(y * scores)
        is_own = y[:, None] == np.arange(scores.shape[1])
        return np.asarray(scores[is_own] - np.where(is_own, -np.inf, scores).max(axis=1))

    def _fit_calibration(self) -> dict[str, float] | None:
        """Trimming inflates the scores, so map them to log-odds that suit all the rows."""
        loss, design = self.problem.loss, self.problem.design
        if not self.trimming or loss.probability(self.scores[:1]) is None:
            return None
        if self.scores.ndim > 1:
            slope = fit_inverse_temperature(self.scores, design.y, design.mass, design.size)
            return {"slope": slope, "intercept": 0.0}
        return asdict(fit_calibration(self.scores, design.y, design.mass, design.size))

    def _compute_mean_gradient(self) -> Array | None:
        loss, design = self.problem.loss, self.problem.design
        if not loss.has_derivative or self.scores.ndim > 1 or design.width >= len(design.y):
            return None
        weights = design.mass * loss.compute_gradients(design.y, self.scores)
        return np.append(weights @ self.sample.x, weights.sum())
