"""Functions of several columns whose distribution is known if the rows are jointly normal."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ambiset import Array, check_time_limit
from ambiset_plugins.statistics.contamination.observations import Observations
from ambiset_plugins.statistics.contamination.parametric_family import Family
from ambiset_plugins.statistics.location_scatter import (
    AffineTransform,
    fit_inlier_moments,
    fit_moments,
    is_inlier,
)

_MAX_READMISSIONS = 10
_OUTLIER_PROBABILITY = 1e-3
_LARGE_SAMPLE_ROWS_PER_COLUMN = 2000
_PAIR_COUNT = 2
_RADIUS_WEIGHT = 0.6


class DerivedVariable(NamedTuple):
    columns: tuple[int, ...]
    values: Array
    family: Family
    weight: float
    margin: float
    """The most by which the rounding of the columns changes a value."""


@dataclass(frozen=True)
class MultivariateNormal:
    sample: Observations
    mean: Array | None
    factor: Array | None
    """The Cholesky factor of the covariance. It and `mean` are None if they are estimated."""
    steps: Array
    """The width to which each column was rounded."""

    def iter_variables(self, weight: float) -> Iterator[DerivedVariable]:
        yield self._make_radius(weight * _RADIUS_WEIGHT)
        yield from self._iter_projections(weight * (1 - _RADIUS_WEIGHT))

    def fit(self, kept: Array) -> AffineTransform:
        """Return the given parameters, and the moments of the kept mass for the others."""
        mass = self.sample.mass * kept
        rows = mass > 0
        estimate = fit_moments(self.sample.x[rows], mass[rows] / mass.sum())
        mean = estimate.location if self.mean is None else self.mean
        if self.factor is not None or self.mean is None:
            return AffineTransform(mean, estimate.factor if self.factor is None else self.factor)
        offset = estimate.standardize(mean[None])
        return AffineTransform(
            mean, estimate.factor @ np.linalg.cholesky(np.eye(len(mean)) + offset.T @ offset)
        )

    def compute_mean_statistics(self) -> Array:
        """Return independent standard normal statistics of the mean, if exact ones exist."""
        if self.mean is None or self.factor is None or self.steps.any():
            return np.empty(0)
        mean = (self.sample.mass @ self.sample.x)[None]
        return np.asarray(
            AffineTransform(self.mean, self.factor).standardize(mean)[0] * self.sample.count**0.5
        )

    @cached_property
    def _bulk(self) -> tuple[AffineTransform, Array]:
        """The moments of the rows that are not outliers, and each row's radius, distributed as χ.

        A radius from moments that leave the row out is an F variable, whatever the sample's size.
        """
        from scipy.special import chdtri, fdtrc

        x, mass, dimension = self.sample.x, self.sample.mass, self.sample.x.shape[1]
        is_kept = is_inlier(fit_inlier_moments(x, mass).compute_radii(x), dimension)
        for _ in range(_MAX_READMISSIONS):
            check_time_limit()
            if (size := int(self.sample.counts @ is_kept)) < 2 * dimension + 4:
                is_kept, size = np.ones(len(x), dtype=bool), self.sample.count
            frame = fit_moments(x[is_kept], mass[is_kept] / mass[is_kept].sum())
            squares, freedom = frame.compute_radii(x) ** 2, max(size - dimension - 1, 1)
            squares *= freedom / np.where(is_kept, (size - 1 - squares).clip(1e-9), size + 1)
            if size < _LARGE_SAMPLE_ROWS_PER_COLUMN * dimension:
                tails = fdtrc(dimension, freedom, squares / dimension)
                squares = np.where(tails > 1e-300, chdtri(dimension, tails), squares)
            was_kept, is_kept = is_kept, squares <= chdtri(dimension, _OUTLIER_PROBABILITY)
            if (was_kept == is_kept).all():
                break
        return frame, np.sqrt(squares)

    def _make_radius(self, weight: float) -> DerivedVariable:
        from scipy.stats import chi

        fixed = {"df": float(len(self.steps)), "loc": 0.0}
        if self.factor is None:
            frame, radii = self._bulk
        else:
            frame = AffineTransform(
                self._bulk[0].location if self.mean is None else self.mean, self.factor
            )
            radii = frame.compute_radii(self.sample.x)
        is_given = self.mean is not None and self.factor is not None
        family = (
            Family(chi, fixed | {"scale": 1.0}, ()) if is_given else Family(chi, fixed, ("scale",))
        )
        margin = np.linalg.norm(np.abs(np.linalg.inv(frame.factor)) @ self.steps / 2)
        return DerivedVariable((), radii, family, weight, float(margin))

    def _iter_projections(self, weight: float) -> Iterator[DerivedVariable]:
        """Yield the sum and the difference of the most informative pairs of standardised columns.

        Those are the pairs furthest from a given correlation, or else the most correlated. Every
        pair is charged its share of the significance, so the choice costs no validity.
        """
        from scipy.stats import norm

        bulk = self._bulk[0]
        model = AffineTransform(
            bulk.location if self.mean is None else self.mean,
            bulk.factor if self.factor is None else self.factor,
        )
        correlations = [_get_correlations(frame) for frame in (bulk, model)]
        deviations = np.abs(correlations[0] - (0 if self.factor is None else correlations[1]))
        first, second = np.triu_indices(len(self.steps), 1)
        for k in np.argsort(-deviations[first, second].round(9), kind="stable")[:_PAIR_COUNT]:
            pair = [int(first[k]), int(second[k])]
            for sign in (1, -1):
                direction = np.array([1, sign]) / model.scales[pair]
                fixed = {} if self.mean is None else {"loc": 0.0}
                if self.factor is not None:
                    fixed["scale"] = float(np.linalg.norm(direction @ self.factor[pair]))
                yield DerivedVariable(
                    tuple(pair),
                    (self.sample.x[:, pair] - model.location[pair]) @ direction,
                    Family(norm, fixed, tuple(n for n in ("loc", "scale") if n not in fixed)),
                    weight / (2 * len(first)),
                    float(np.abs(direction) @ self.steps[pair] / 2),
                )


def _get_correlations(frame: AffineTransform) -> Array:
    root = frame.factor / frame.scales[:, None]
    return np.asarray(root @ root.T)
