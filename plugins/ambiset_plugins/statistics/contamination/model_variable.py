"""One variable against a parametric family: its lower bound, its fit, and its rows' scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ambiset import Array, mean_and_sd
from ambiset_plugins.statistics.contamination import binning
from ambiset_plugins.statistics.contamination.cells import Cells
from ambiset_plugins.statistics.contamination.deficit import DeficitSets
from ambiset_plugins.statistics.contamination.evidence import (
    MIN_P_VALUE,
    Evidence,
    Settings,
    rate_witnesses,
)
from ambiset_plugins.statistics.contamination.observations import Observations
from ambiset_plugins.statistics.contamination.parametric_family import Family, Parameters

_START_TRIMS = ((0.0, 0.1), (0.1, 0.0), (0.0, 0.35), (0.35, 0.0), (0.15, 0.15))
"""The shares cut from the lower and the upper tail, for the fits that start the search."""
_SIMPLEX_SIZES = (0.05, 0.01)
_MAX_EVALUATIONS_PER_PARAMETER = 60
_MAX_REFITS = 4
_MIN_PROBABILITY = 1e-16
_MAX_EXCLUDED_COUNT = 0.05
_GROSS_EXPECTED_COUNT = 1e-9
_FINE_STEP = 0.5
"""In standard deviations. Finer rounding hardly changes the moments."""


@dataclass(frozen=True)
class ModelVariable:
    columns: tuple[int, ...]
    cells: Cells
    family: Family
    sample: Observations
    weight: float
    """Its fraction of the significance."""
    settings: Settings

    def compute_evidence(self, null_weight: float) -> Evidence:
        """Return the p-values and the bound at the parameters most favourable to the model.

        The true parameters are among those searched, so estimating them costs no validity.
        """
        claim = self.settings.claim
        candidates = [self._least_rejected, self.plain_fit, self.trimmed_fit]
        for tested in sorted({0.0, claim}) if self.family.free else ():
            p_value = self._compute_p_value(candidates, tested)
            if MIN_P_VALUE < p_value <= self.settings.significance:
                limits = self._sets.compute_upper_limits(p_value)
                candidates.append(self._minimize_bound(candidates[0], limits))
        return Evidence(
            self.columns,
            self._compute_p_value(candidates, 0.0) / null_weight,
            self._compute_p_value(candidates, claim),
            max(min(map(self._compute_bound, candidates)), 0.0),
            self._estimate_level(self.trimmed_fit),
            lambda: [self._score_rows()],
            self._compute_gross_share(),
        )

    @cached_property
    def plain_fit(self) -> Parameters:
        return self._fit_kept_bins(np.ones(len(self._bin_mass)), self._robust_fit)

    @cached_property
    def trimmed_fit(self) -> Parameters:
        """Alternate trimming and fitting, as long as the data allow the fit at that level."""
        if self._compute_bound(self.plain_fit) <= 0:
            return self.plain_fit
        parameters = self._least_rejected
        for _ in range(_MAX_REFITS if self.family.free else 0):
            level = self._estimate_level(parameters)
            refit = self._fit_kept_bins(self._thin_bins(parameters, level), parameters)
            if self._compute_bound(refit) > level:
                break
            parameters = refit
        return parameters

    @cached_property
    def _sets(self) -> DeficitSets:
        return DeficitSets.from_cells(self.cells, self.sample, self.weight)

    @cached_property
    def _upper_limits(self) -> Array:
        return self._sets.compute_upper_limits(self.settings.significance)

    @cached_property
    def _cuts(self) -> Array:
        return np.asarray(self._sets.limits[:, 1:-1].mean(axis=0))

    @cached_property
    def _bin_mass(self) -> Array:
        return np.add.reduceat(self.cells.mass, self._sets.edges[:-1])

    def _get_model_shares(self, parameters: Parameters) -> Array:
        return self._sets.get_model_shares(self.family.compute_cdf(self._sets.limits, parameters))

    def _get_bin_probabilities(self, parameters: Parameters) -> Array:
        cdf = self.family.compute_cdf(self._cuts, parameters)
        return np.asarray(np.diff(np.r_[0, cdf, 1]).clip(_MIN_PROBABILITY))

    def _compute_bound(self, parameters: Parameters, limits: Array | None = None) -> float:
        limits = self._upper_limits if limits is None else limits
        bound = 1 - (limits / self._get_model_shares(parameters)).min()
        return 1.0 if np.isnan(bound) else float(bound)

    def _compute_p_value(self, candidates: list[Parameters], claim: float) -> float:
        shares = (self._get_model_shares(parameters) for parameters in candidates)
        p_values = (self._sets.compute_p_values(s, claim) for s in shares if not np.isnan(s).any())
        return max((float(p.min()) for p in p_values), default=0.0)

    def _estimate_level(self, parameters: Parameters) -> float:
        """Return 1 − P(A)/Q(A) at the set with the best bound, or else the least p-value."""
        sets, shares = self._sets, self._get_model_shares(parameters)
        bounds, estimates = 1 - self._upper_limits / shares, 1 - sets.shares / shares
        if bounds.max() > 0:
            return float(estimates[rate_witnesses(bounds, estimates).argmax()])
        return max(float(estimates[sets.compute_p_values(shares, 0.0).argmin()]), 0.0)

    @cached_property
    def _robust_fit(self) -> Parameters:
        initial = self.family.make_initial_parameters(self.cells.values, self.cells.mass)
        return self._match_cdf(initial, 0.0, 0.0)

    def _match_cdf(self, start: Parameters, lower_trim: float, upper_trim: float) -> Parameters:
        below = np.cumsum(self._bin_mass)[:-1] / self._bin_mass.sum()
        target = ((below - lower_trim) / (1 - lower_trim - upper_trim)).clip(0, 1)
        if not len(target):
            return start
        return self.family.solve_least_squares(
            lambda parameters: self.family.compute_cdf(self._cuts, parameters) - target, start
        )

    @cached_property
    def _least_rejected(self) -> Parameters:
        """The parameters with the least lower bound, or any whose bound is 0."""
        best = min(self.plain_fit, self._robust_fit, key=self._compute_bound)
        if not self.family.free or self._compute_bound(best) <= 0:
            return best
        starts = (self._match_cdf(self._robust_fit, *trims) for trims in _START_TRIMS)
        return self._minimize_bound(min(best, *starts, key=self._compute_bound), self._upper_limits)

    def _minimize_bound(self, start: Parameters, limits: Array) -> Parameters:
        """Run Nelder-Mead in coordinates in which each unit moves the cdf by about as much."""
        from scipy.optimize import minimize

        def compute_objective(point: Array, center: Parameters, basis: Array) -> float:
            bound = self._compute_bound(self.family.move_parameters(center, basis @ point), limits)
            return -float(np.log1p(-min(bound, 1 - 1e-15)))

        dimension = len(self.family.free)
        for size in _SIMPLEX_SIZES if len(self._cuts) else ():
            jacobian = self.family.differentiate_cdf(self._cuts, start)
            variances, axes = np.linalg.eigh(jacobian.T @ jacobian / len(jacobian))
            basis = axes / np.sqrt(variances.clip(0) + 1e-4) @ axes.T
            options = {
                "initial_simplex": size * np.eye(dimension + 1, dimension, -1),
                "maxfev": _MAX_EVALUATIONS_PER_PARAMETER * dimension,
                "xatol": 1e-4,
                "fatol": 1e-5,
            }
            solution = minimize(
                compute_objective,
                np.zeros(dimension),
                (start, basis),
                "Nelder-Mead",
                options=options,
            )
            start = self.family.move_parameters(start, basis @ solution.x)
        return start

    def _thin_bins(self, parameters: Parameters, level: float) -> Array:
        """Return each bin's kept share, when the density ratio is capped to remove `level`."""
        probabilities = self._get_bin_probabilities(parameters)
        ratios = self._bin_mass / probabilities
        caps = np.r_[0, np.sort(ratios)]
        kept = np.minimum(self._bin_mass, caps[:, None] * probabilities).sum(axis=1)
        cap = np.interp((1 - level) * (1 - 1e-9), kept, caps)
        # A bin that the model all but excludes goes whole: a remnant would drag the moments.
        is_excluded = (probabilities * self.sample.count < _MAX_EXCLUDED_COUNT) & (cap < ratios)
        if self._bin_mass @ is_excluded >= level:
            return np.where(is_excluded, 0.0, 1.0)
        return np.where(is_excluded, 0.0, np.minimum(cap / ratios, 1.0))

    def _fit_kept_bins(self, kept: Array, start: Parameters) -> Parameters:
        family, cells = self.family, self.cells
        if not family.free or np.count_nonzero(kept) < 2:
            return start
        if not family.is_normal or cells.step > _FINE_STEP * start["scale"]:
            shares = self._bin_mass * kept
            return family.maximize_likelihood(self._cuts, shares / shares.sum(), start)
        mass = cells.mass * kept[binning.get_value_bins(self._sets.edges)]
        mean, sd = mean_and_sd(cells.values[mass > 0, None], mass[mass > 0] / mass.sum())
        loc = family.fixed.get("loc", mean.item())
        return {"loc": loc, "scale": np.hypot(sd.item(), mean.item() - loc), **family.fixed}

    def _compute_gross_share(self) -> float:
        """Return the share of rows in tails that a union bound excludes, under any dependence."""
        if not self.sample.is_dependent:
            return 0.0
        below, above = self.family.compute_cdf(self._sets.limits, self._least_rejected)
        tails = np.minimum(below[1:], 1 - above[:-1])
        return float(self._bin_mass @ (tails * self.sample.count < _GROSS_EXPECTED_COUNT))

    def _score_rows(self) -> Array:
        count = self.sample.count
        observed, expected = (
            count * np.r_[0, np.cumsum(shares)]
            for shares in (self._bin_mass, self._get_bin_probabilities(self.trimmed_fit))
        )
        counts = observed - observed[:, None]
        lower = np.maximum(binning.bound_count_below(counts), counts / 20)
        ratios = lower / (expected - expected[:, None]).clip(_MIN_PROBABILITY * count)
        scores = binning.maximize_over_intervals(np.log(ratios))
        impossible = 1 - np.log(_MIN_PROBABILITY)
        by_value = np.append(scores[binning.get_value_bins(self._sets.edges)], impossible)
        return by_value[self.cells.codes]
