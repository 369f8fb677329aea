"""Linear regression with endogenous features."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from ambiset import (
    INTERCEPT_NAME,
    Array,
    EstimatingEquation,
    Metric,
    Names,
    Needs,
    Sample,
    SpecError,
    format_names,
    weighted_gram,
)
from ambiset.problems.projection import compute_inverse_root
from ambiset_plugins.statistics.inference.estimating_equations import MIN_STRENGTH


class InstrumentalVariables(EstimatingEquation):
    """Two-stage least squares: the residual is uncorrelated with the instruments."""

    name = "instrumental_variables"

    endogenous: Names = Field(
        min_length=1, description="Features that may be correlated with the residual."
    )
    instruments: Names = Field(
        min_length=1,
        description="Columns that affect the target only through `endogenous`. They get no slope. "
        "Every other feature is exogenous.",
    )
    fit_intercept: bool = Field(True, description="Whether the model has an intercept.")

    @model_validator(mode="after")
    def _check_disjoint(self) -> Self:
        if both := [name for name in self.instruments if name in self.endogenous]:
            raise ValueError(f"{format_names(both)} cannot be both endogenous and an instrument")
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.endogenous, *self.instruments)

    def get_needs(self, has_target: bool) -> Needs:
        if not has_target:
            raise SpecError(f"the equation '{self.name}' needs this key", "data.target")
        return replace(super().get_needs(has_target), features="required")

    def _build_mask(self, option: str, sample: Sample) -> Array:
        mask = np.zeros(len(sample.features), dtype=bool)
        for name in getattr(self, option):
            mask[sample.positions(name, f"task.equation.{option}")] = True
        return mask

    def get_parameter_names(self, sample: Sample) -> tuple[str, ...]:
        is_instrument = self._build_mask("instruments", sample)
        if is_instrument.sum() < (count := self._build_mask("endogenous", sample).sum()):
            raise SpecError(
                f"{count} endogenous features need as many instruments, got {is_instrument.sum()}",
                "task.equation.instruments",
                hint="add instruments",
            )
        names = [sample.features[index] for index in np.flatnonzero(~is_instrument)]
        return (*names, INTERCEPT_NAME) if self.fit_intercept else tuple(names)

    def _select_columns(self, x: Array, excluded: Array, center: Array | float = 0.0) -> Array:
        if not self.fit_intercept:
            return np.asarray(x[:, ~excluded])
        return np.column_stack([(x - center)[:, ~excluded], np.ones(len(x))])

    def _build_matrices(self, x: Array, sample: Sample) -> tuple[Array, Array]:
        """Return the regressors and the instruments. Centring these keeps the same solutions."""
        return (
            self._select_columns(x, self._build_mask("instruments", sample)),
            self._select_columns(x, self._build_mask("endogenous", sample), sample.moments[0]),
        )

    def compute_factors(self, x: Array, theta: Array, sample: Sample) -> tuple[Array, Array]:
        regressors, instruments = self._build_matrices(x, sample)
        return instruments, sample.y - regressors @ theta

    def value(self, x: Array, theta: Array, sample: Sample) -> Array:
        instruments, residuals = self.compute_factors(x, theta, sample)
        return np.asarray(instruments * residuals[:, None])

    def jacobian(self, theta: Array, sample: Sample) -> Array:
        regressors, instruments = self._build_matrices(sample.x, sample)
        return np.asarray(-(instruments.T * sample.mass) @ regressors)

    def compute_profile_matrix(self, theta: Array, sample: Sample, metric: Metric) -> Array:
        """Only the target moves, so A is proportional to E[zzᵀ]: two-stage least squares."""
        unit = metric.label_reach or metric.target_scale
        return unit**2 * weighted_gram(self._build_matrices(sample.x, sample)[1], sample.mass)

    def list_notes(self, sample: Sample) -> list[str]:
        """Name each endogenous feature whose first-stage F statistic is small."""
        is_endogenous = self._build_mask("endogenous", sample)
        excluded = is_endogenous | self._build_mask("instruments", sample)
        endogenous, residual_squares, ranks = sample.x[:, is_endogenous], [], []
        for mask in (excluded, is_endogenous):
            columns = self._select_columns(sample.x, mask, sample.moments[0])
            columns = columns @ compute_inverse_root(weighted_gram(columns, sample.mass))
            residuals = endogenous - columns @ ((columns.T * sample.mass) @ endogenous)
            residual_squares.append(sample.mass @ residuals**2)
            ranks.append(columns.shape[1])
        explained = (residual_squares[0] - residual_squares[1]) / max(ranks[1] - ranks[0], 1)
        statistics = explained * (sample.size - ranks[1]) / (residual_squares[1] + 1e-300)
        return [
            f"The instruments are weak for '{sample.features[index]}' (first-stage F = "
            f"{statistic:.2g}), so its estimate is biased and its interval is unreliable."
            for index, statistic in zip(np.flatnonzero(is_endogenous), statistics, strict=True)
            if statistic < MIN_STRENGTH
        ]
