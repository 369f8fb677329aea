"""A `scipy.stats` distribution of one variable, with some of its parameters left to estimate."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ambiset import Array, SpecError, check_time_limit, format_names, row_blocks

Parameters = dict[str, float]

_CONTINUOUS_SHAPE_STARTS = (1.3, 4.1, 0.45, 21.0, -0.3)
_DISCRETE_SHAPE_STARTS = (0.03, 0.2, 0.5, 0.8, 0.97, *3.0 ** np.arange(0.3, 14))
_MAX_START_COUNT = 400
_START_PROBABILITIES = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
_DIFFERENCE_STEP = 1e-4
_MAX_FIT_EVALUATIONS = 40
_INVALID_RESIDUAL = 1e3


@dataclass(frozen=True)
class Family:
    generator: Any
    fixed: Mapping[str, float]
    free: tuple[str, ...]
    is_discrete: bool = False

    @property
    def is_normal(self) -> bool:
        return bool(self.generator.name == "norm")

    def compute_cdf(self, x: Array, parameters: Parameters) -> Array:
        """Return NaN if the parameters are outside the family's range."""
        from scipy.special import ndtr

        if self.is_normal:
            check_time_limit()
            return np.asarray(ndtr((x - parameters["loc"]) / parameters["scale"]))
        return self._call_generator("cdf", x, parameters)

    def compute_quantiles(self, probabilities: Array, parameters: Parameters) -> Array:
        """Evaluate a few at a time, since many families invert their cdf by a slow search."""
        blocks = row_blocks(len(probabilities), 1, len(probabilities) if self.is_normal else 32)
        return np.concatenate(
            [self._call_generator("ppf", probabilities[b], parameters) for b in blocks]
        )

    def move_parameters(self, start: Parameters, steps: Array) -> Parameters:
        """Return the parameters at `steps` from `start`, in unit-free coordinates."""
        moved = dict(start)
        for name, step in zip(self.free, steps.clip(-50, 50), strict=True):
            if name == "loc":
                moved[name] += start["scale"] * step
            elif name == "scale":
                moved[name] *= np.exp(step)
            else:
                moved[name] += abs(start[name]) * np.sinh(step)
        return moved

    def differentiate_cdf(self, x: Array, parameters: Parameters) -> Array:
        """Return the cdf's Jacobian in the coordinates of `move_parameters`."""
        columns = [
            self.compute_cdf(x, self.move_parameters(parameters, step))
            - self.compute_cdf(x, self.move_parameters(parameters, -step))
            for step in _DIFFERENCE_STEP * np.eye(len(self.free))
        ]
        return np.nan_to_num(np.reshape(columns, (-1, len(x))).T / (2 * _DIFFERENCE_STEP))

    def solve_least_squares(
        self, compute_residuals: Callable[[Parameters], Array], start: Parameters
    ) -> Parameters:
        from scipy.optimize import least_squares

        def compute_finite_residuals(point: Array) -> Array:
            residuals = compute_residuals(self.move_parameters(start, point - 1))
            return np.nan_to_num(residuals, nan=_INVALID_RESIDUAL).clip(-1e6, 1e6)

        if not self.free:
            return start
        # Starting from 1 gives the trust region and the relative differences a usable size.
        with np.errstate(all="ignore"):
            solution = least_squares(
                compute_finite_residuals,
                np.ones(len(self.free)),
                diff_step=_DIFFERENCE_STEP / 10,
                ftol=1e-6,
                gtol=1e-12,
                max_nfev=_MAX_FIT_EVALUATIONS,
            )
        return self.move_parameters(start, solution.x - 1)

    def maximize_likelihood(self, cuts: Array, shares: Array, start: Parameters) -> Parameters:
        """Fit the shares of the bins between `cuts`, by least squares on deviance residuals."""
        from scipy.special import kl_div

        def compute_residuals(parameters: Parameters) -> Array:
            expected = np.diff(np.r_[0, self.compute_cdf(cuts, parameters), 1]).clip(1e-200)
            return np.asarray(
                np.sign(shares - expected) * np.sqrt(kl_div(shares, expected).clip(0))
            )

        return self.solve_least_squares(compute_residuals, start)

    def make_initial_parameters(self, values: Array, mass: Array) -> Parameters:
        """Return the shapes on a coarse grid that best match the quantiles, or the moments."""
        if not self.free:
            return dict(self.fixed)
        shapes = [name for name in self.free if name not in ("loc", "scale")]
        starts = _DISCRETE_SHAPE_STARTS if self.is_discrete else _CONTINUOUS_SHAPE_STARTS
        grid = list(product(starts, repeat=len(shapes)))
        candidates = [
            {**self.fixed, **dict(zip(shapes, point, strict=True))}
            for point in grid[:: 1 + len(grid) // _MAX_START_COUNT]
        ]
        match = self._match_moments if self.is_discrete else self._match_quantiles
        parameters = match(candidates, values, mass / mass.sum())
        if parameters is None:
            raise SpecError(
                f"cannot estimate {format_names(shapes)} of '{self.generator.name}'",
                "reference",
                hint="give the parameters that are integers or that limit one another",
            )
        return parameters

    def _match_quantiles(
        self, candidates: list[Parameters], values: Array, mass: Array
    ) -> Parameters | None:
        observed = np.quantile(values, _START_PROBABILITIES, weights=mass, method="inverted_cdf")
        spread = observed[3] - observed[1] or np.ptp(observed) or np.ptp(values) or 1.0
        best, least_error = None, np.inf
        for candidate in candidates:
            standard = self.compute_quantiles(
                _START_PROBABILITIES, candidate | {"loc": 0, "scale": 1}
            )
            if not standard[3] > standard[1]:
                continue
            scale = candidate.get("scale", spread / (standard[3] - standard[1]))
            loc = candidate.get("loc", observed[2] - scale * standard[2])
            if (error := np.abs(loc + scale * standard - observed).sum()) < least_error:
                best, least_error = candidate | {"loc": loc, "scale": scale}, error
        return best

    def _match_moments(
        self, candidates: list[Parameters], values: Array, mass: Array
    ) -> Parameters | None:
        low, high = np.quantile(values, [0.25, 0.75], weights=mass, method="inverted_cdf")
        bulk = values.clip(low - 2 * (high - low + 1), high + 2 * (high - low + 1))
        observed = np.array([mass @ bulk, mass @ (bulk - mass @ bulk) ** 2])

        def compute_residuals(parameters: Parameters) -> Array:
            check_time_limit()
            with warnings.catch_warnings(action="ignore"):
                moments = np.array(self.generator.stats(**parameters))
            return np.asarray((np.arcsinh(10 * moments) - np.arcsinh(10 * observed)) * [1, 0.01])

        errors = np.array([np.abs(compute_residuals(c)).sum() for c in candidates])
        if np.isnan(errors).all():
            return None
        return self.solve_least_squares(compute_residuals, candidates[int(np.nanargmin(errors))])

    def _call_generator(self, method: str, x: Array, parameters: Parameters) -> Array:
        check_time_limit()
        with warnings.catch_warnings(action="ignore"):  # some families overflow far from the data
            return np.asarray(getattr(self.generator, method)(x, **parameters), dtype=float)
