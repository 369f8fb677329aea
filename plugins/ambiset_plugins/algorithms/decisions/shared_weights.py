"""Stronger cuts for a risk that reweights the rows of a separable loss.

A cut for the weights q linearises Σ qᵢgᵢ in all the variables at once. But recent weights have most
of their mass in common: q = αb + r, with a distribution b and r ≥ 0. The mean under b is separable,
so its terms get their own variables and sparse cuts, and only the remainder r is linearised.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from ambiset import Array
from ambiset.problems.decision import Monomials
from ambiset_plugins.algorithms.decisions.cuts import RiskCuts
from ambiset_plugins.algorithms.decisions.evaluator import Risk
from ambiset_plugins.algorithms.decisions.master import MasterProblem
from ambiset_plugins.algorithms.decisions.terms import Cuts, Maximizers

_MIN_VARIABLE_COUNT = 12
_HISTORY_LENGTH = 8
_MIN_REMAINDER_RATIO = 3.0
"""b is replaced once that would divide the remainder by this factor."""
_NEGLIGIBLE_REMAINDER = 1e-3
_RANGE_MARGIN = 0.5
"""Each weight of b lies this fraction of its recent range below its recent minimum."""


class SharedWeightCuts(RiskCuts):
    """The cuts of an objective for which `applies_to` holds."""

    def __init__(self, risk: Risk, master: MasterProblem) -> None:
        super().__init__(risk, master)
        self.master = master
        self.shared: RiskCuts | None = None
        """The mean under b."""
        self.recent: deque[tuple[Array, Array]] = deque(maxlen=_HISTORY_LENGTH)
        """The symbols' values and the weights of the latest rounds, since b was replaced."""

    @staticmethod
    def applies_to(risk: Risk, variable_count: int) -> bool:
        is_separable = risk.function.has_small_terms and not risk.function.has_recourse
        return bool(risk.reweighting) and is_separable and variable_count >= _MIN_VARIABLE_COUNT

    def update_model(self) -> None:
        if len(self.recent) < _HISTORY_LENGTH:
            return
        points, weights = zip(*self.recent, strict=True)
        common = np.maximum(np.min(weights, axis=0) - _RANGE_MARGIN * np.ptp(weights, axis=0), 0.0)
        total = weights[-1].sum()
        limit = _MIN_REMAINDER_RATIO * (total - common.sum()) + _NEGLIGIBLE_REMAINDER
        if total - self._compute_shared_mass(weights[-1]) > limit:
            mean = replace(self.risk, mass=common / common.sum(), tail=1.0, reweighting=None)
            self.shared = RiskCuts(mean, self.master)
            for point in points:
                self.master.add_rows(self.shared.evaluate_cuts(point)[1][0], is_removable=True)
            self.recent.clear()

    def _compute_shared_mass(self, weights: Array) -> float:
        """Return the largest α with αb ≤ `weights`."""
        if self.shared is None:
            return 0.0
        mass = self.shared.risk.mass
        return float((weights[mass > 0] / mass[mass > 0]).min())

    def _cut_weighted_rows(
        self, values: Array, multiplier: float
    ) -> tuple[float, list[Cuts], list[Maximizers]]:
        value, weights, maximizers = self._weigh_rows(values, multiplier)
        self.recent.append((values.copy(), weights))
        if self.shared is None:
            return value, [self._cut_whole_rows(maximizers, weights)], maximizers
        shared_mass = self._compute_shared_mass(weights)
        remainder = np.maximum(weights - shared_mass * self.shared.risk.mass, 0.0)
        parts = [
            self._cut_whole_rows(maximizers, remainder).monomials,
            Monomials.build(0, self.shared.symbols, 0, shared_mass),
        ]
        if self.threshold:
            parts.append(Monomials.build(0, self.threshold, 0, -shared_mass))
        total = Cuts(Monomials.concatenate(parts), unit=self.unit)
        return value, [total, *self.shared.evaluate_cuts(values)[1]], maximizers
