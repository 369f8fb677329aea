"""The reference distribution: its check against the data, its families, and its fitted form."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ambiset import Array, DataError, Distribution, Sample, Spec, SpecError, format_names
from ambiset_plugins.statistics.contamination.parametric_family import Family, Parameters
from ambiset_plugins.statistics.location_scatter import AffineTransform, find_degenerate_column

_QUANTIZER_POINT_COUNT = 500
_SOBOL_POINT_COUNT = 512
_MAX_EXTREME_COST_SHARE = 0.02
_BOOLEANS = {"false": 0.0, "true": 1.0}


def prepare_sample(sample: Sample, distribution: Distribution, spec: Spec) -> Sample:
    """Check that the model can describe the columns. Number a categorical model's levels first."""
    dimension = len(sample.features)
    if distribution.probabilities is None and sample.encoding.levels:
        raise DataError(
            f"text such as {format_names(sample.encoding.levels)} cannot follow "
            f"'{distribution.distribution}'",
            location=sample.origin,
            hint="list the numeric columns in data.features, or use `distribution: categorical`",
        )
    if distribution.dimension not in (None, dimension):
        raise SpecError(
            f"describes {distribution.dimension} column(s), but the data has {dimension}: "
            f"{format_names(sample.features)}",
            "reference",
            hint="list the right ones in data.features",
        )
    if distribution.probabilities:
        return _recode_levels(_drop_missing(sample, spec), list(distribution.probabilities))
    family = make_families(distribution, dimension)[0]
    if family.is_discrete and not ((sample.x - family.fixed["loc"]) % 1 == 0).any():
        raise DataError(
            f"'{sample.features[0]}' holds no integer, but the distribution is discrete",
            location=sample.origin,
            hint="use a continuous distribution",
        )
    if family.free:
        _require_estimable(sample, needs_scale="scale" in family.free)
    return sample


def make_families(distribution: Distribution, dimension: int) -> list[Family]:
    """Return each column's family. A discrete distribution's `loc` is 0 unless it is given."""
    generator, names = distribution.generator, distribution.parameter_names
    if distribution.is_discrete:
        fixed = [{"loc": 0.0} | distribution.parameters]
    else:
        location, factor = distribution.location(dimension), distribution.factor(dimension)
        given = {
            "loc": location,
            "scale": None if factor is None else np.linalg.norm(factor, axis=1),
        }
        fixed = [
            distribution.parameters | {k: float(v[j]) for k, v in given.items() if v is not None}
            for j in range(dimension)
        ]
    free = tuple(name for name in names if name not in fixed[0])
    return [Family(generator, own, free, distribution.is_discrete) for own in fixed]


@dataclass(frozen=True)
class FittedDistribution:
    parameters: dict[str, Any]
    """By the names that a spec's `reference` takes."""
    points: Array
    mass: Array
    """With `points`, a discrete approximation of the model."""
    frame: AffineTransform
    """The location and scale."""

    @classmethod
    def from_family(
        cls, distribution: Distribution, family: Family, fit: Parameters
    ) -> FittedDistribution:
        """Approximate by quantiles, spaced as in the optimal quantiser of a normal distribution."""
        from scipy.special import ndtr, ndtri

        fit = {name: float(value) for name, value in fit.items()}
        frame = AffineTransform(np.array([fit["loc"]]), np.array([[fit.get("scale", 1.0)]]))
        if distribution.probabilities:
            mass = np.array(list(distribution.probabilities.values()))
            points = np.flatnonzero(mass)[:, None] * 1.0
            given = {"probabilities": distribution.probabilities}
            return cls(given, points, mass[mass > 0] / mass.sum(), frame)
        probabilities = ndtr(np.sqrt(3) * ndtri(np.linspace(0, 1, 2 * _QUANTIZER_POINT_COUNT + 1)))
        quantiles = family.compute_quantiles(probabilities[1::2], fit)
        is_finite = np.isfinite(quantiles)
        points, inverse = np.unique(quantiles[is_finite], return_inverse=True)
        mass = np.bincount(inverse, np.diff(probabilities[::2])[is_finite])
        named = {"mean": fit["loc"], "sd": fit["scale"]} if distribution.is_normal else fit
        return cls(named, points[:, None], mass / mass.sum(), frame)

    @classmethod
    def from_normal(cls, frame: AffineTransform, rng: np.random.Generator) -> FittedDistribution:
        from scipy.special import ndtri
        from scipy.stats.qmc import Sobol

        uniform = Sobol(len(frame.location), rng=rng).random(_SOBOL_POINT_COUNT) + 2.0**-32
        named = {"mean": frame.location, "covariance": frame.factor @ frame.factor.T}
        mass = np.full(_SOBOL_POINT_COUNT, 1 / _SOBOL_POINT_COUNT)
        return cls(named, frame.transform(ndtri(uniform)), mass, frame)

    def has_moment(self, order: float) -> bool:
        """Return False if the outermost quantiles carry much of the moment."""
        median = self.points[np.searchsorted(np.cumsum(self.mass), 0.5)]
        lengths = np.abs(self.points - median).max(axis=1)
        costs = self.mass * (lengths / (lengths.max() or 1.0)) ** order
        ends = np.array([0, -1])[self.mass[[0, -1]] < 1e-5]
        return bool(costs[ends].sum() <= _MAX_EXTREME_COST_SHARE * costs.sum())


def _drop_missing(sample: Sample, spec: Spec) -> Sample:
    is_missing = np.isnan(sample.x[:, 0])
    if is_missing.any() and spec.data.missing != "drop":
        row = sample.rows[is_missing.argmax()]
        raise DataError(
            "the cell is missing",
            location=f"{sample.origin}, row {row}, column '{sample.features[0]}'",
            hint=f"fill it in, or set `missing: drop` to leave out {is_missing.sum()} row(s)",
        )
    return sample.drop_incomplete_rows()


def _recode_levels(sample: Sample, labels: list[str]) -> Sample:
    """Return codes that index `labels`, and after them the levels that the model lacks."""
    name, column = sample.features[0], sample.x[:, 0]
    distinct, inverse = np.unique(column, return_inverse=True)
    if (levels := sample.encoding.levels.get(name)) is not None:
        observed = [levels[int(code)] for code in distinct]
    else:
        by_value = {_parse_number(label): label for label in labels}
        observed = [by_value.get(value, f"{value:.15g}") for value in distinct.tolist()]
    codes = {label: code for code, label in enumerate(dict.fromkeys([*labels, *observed]))}
    x = np.array([codes[label] for label in observed], dtype=float)[inverse, None]
    return replace(sample, x=x, encoding=replace(sample.encoding, levels={name: tuple(codes)}))


def _parse_number(label: str) -> float | None:
    try:
        return float(label)
    except ValueError:
        return _BOOLEANS.get(label.lower())


def _require_estimable(sample: Sample, needs_scale: bool) -> None:
    alternative = "or give the reference its parameters"
    if round(sample.size) < (minimum := 2 * len(sample.features) + 4):
        raise DataError(
            f"estimating the model takes at least {minimum} rows, and there are {sample.size:.3g}",
            location=sample.origin,
            hint=f"use more, {alternative}",
        )
    if needs_scale and (name := find_degenerate_column(sample)):
        raise DataError(
            f"no scale can be estimated, as '{name}' is constant or follows from other columns",
            location=sample.origin,
            hint=f"exclude it, {alternative}",
        )
