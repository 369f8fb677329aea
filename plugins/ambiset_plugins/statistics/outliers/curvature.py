"""Evidence that a linear model is wrong for its inliers, and a curved model to replace it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ambiset import Array, check_time_limit, mean_and_sd, weighted_gram
from ambiset_plugins.statistics.outliers.cutoff import find_inliers
from ambiset_plugins.statistics.outliers.numeric import NumericColumn, fit_numeric_column

_SIGNIFICANCE = 0.05
_MAX_TERM_SCORE = 4.0
_MIN_RELATIVE_VARIANCE = 1e-8
_MIN_FEATURE_CUTOFF = 4.0
_ROUNDING_ERROR = 1e-15
_RELATIVE_RIDGE = 1e-11


@dataclass(frozen=True)
class LinearFit:
    """The least-squares fit to the inliers of a design matrix `x`."""

    x: Array
    origins: Array
    """The value in each column of `x` that stands for 0 in the data, as a logarithm needs it."""
    residuals: Array
    fitted: Array
    counts: Array
    is_inlier: Array
    training_rows: Array
    """The indices of the rows, inliers or not, from which anything is estimated."""

    def has_lack_of_fit(self) -> bool:
        """Test whether the inliers' residuals bend or spread with a column or the fitted value.

        Each term has its own F test, with Bonferroni's correction.
        """
        from scipy.special import fdtrc

        rows = self._inlier_rows
        x, counts, residuals = self.x[rows], self.counts[rows], self.residuals[rows]
        columns = _standardize_columns(x[:, self._numeric_indices], counts)
        columns, fitted = columns.clip(-_MAX_TERM_SCORE, _MAX_TERM_SCORE), self._fitted_scores[rows]
        terms = np.column_stack([fitted, fitted**2, fitted**3, columns, columns**2])
        squared_correlations = np.append(
            _correlate_partially(terms, residuals, x, counts),
            _correlate_partially(terms, np.abs(residuals), np.ones((len(rows), 1)), counts),
        )
        degrees_of_freedom = max(counts.sum() - x.shape[1] - 1, 1.0)
        largest = min(squared_correlations.max(initial=0.0), 1 - 1e-12)
        p_value = fdtrc(1, degrees_of_freedom, degrees_of_freedom * largest / (1 - largest))
        return bool(p_value * max(len(squared_correlations), 1) < _SIGNIFICANCE)

    def find_plausible_features(self) -> Array:
        """Return a mask of the rows with no feature beyond the tail of its transformed column."""
        sizes = np.zeros(len(self.x))
        for scores in self._iter_feature_scores(slice(None)):
            np.maximum(sizes, np.abs(scores), out=sizes)
        cutoff = max(_MIN_FEATURE_CUTOFF, np.median(sizes))
        return find_inliers(sizes, self.counts, sizes <= cutoff)

    def compute_curved_residuals(self, rows: Array) -> Array:
        """Return the residuals of `rows` under a fit to the inliers that has further terms.

        They are the transformed columns, and the square of the fitted value.
        """
        inliers = self._inlier_rows
        terms = self._build_curved_terms(inliers)
        coefficients = _fit_least_squares(
            terms, self.residuals[inliers, None], self.counts[inliers]
        )[:, 0]
        return np.asarray(self.residuals[rows] - self._build_curved_terms(rows) @ coefficients)

    def _build_curved_terms(self, rows: Array) -> Array:
        scores = self._iter_feature_scores(rows)
        return np.column_stack([self.x[rows], *scores, self._fitted_scores[rows] ** 2])

    def _iter_feature_scores(self, rows: Array | slice) -> Iterator[Array]:
        for index, column in self._transformations.items():
            yield np.nan_to_num(column.standardize_values(self._restore_column(index, rows)))

    def _restore_column(self, index: int, rows: Array | slice) -> Array:
        values, origin = self.x[rows, index] - self.origins[index], self.origins[index]
        return np.where(np.abs(values) > _ROUNDING_ERROR * abs(origin), values, 0.0)

    @cached_property
    def _inlier_rows(self) -> Array:
        return np.asarray(self.training_rows[self.is_inlier[self.training_rows]])

    @cached_property
    def _fitted_scores(self) -> Array:
        return _standardize_columns(self.fitted[:, None], self.counts * self.is_inlier)[:, 0]

    @cached_property
    def _numeric_indices(self) -> Array:
        """Those of the columns with over two values."""
        x = self.x[self.training_rows]
        return np.flatnonzero(((x > x.min(axis=0)) & (x < x.max(axis=0))).any(axis=0))

    @cached_property
    def _transformations(self) -> dict[int, NumericColumn]:
        rows, transformations = self.training_rows, {}
        for index in self._numeric_indices:
            check_time_limit()
            values = self._restore_column(index, rows)
            transformations[index] = fit_numeric_column("", values, self.counts[rows])
        return transformations


def _standardize_columns(x: Array, counts: Array) -> Array:
    mean, sd = mean_and_sd(x, counts / counts.sum())
    return np.asarray((x - mean) / np.where(sd > 0, sd, np.inf))


def _fit_least_squares(x: Array, targets: Array, counts: Array) -> Array:
    """Return the least-squares coefficients of each column of `targets`."""
    gram = weighted_gram(x, counts)
    ridge = _RELATIVE_RIDGE * gram.diagonal() + (gram.diagonal() == 0)
    return np.linalg.solve(gram + np.diag(ridge), x.T @ (targets * counts[:, None]))


def _correlate_partially(terms: Array, values: Array, controls: Array, counts: Array) -> Array:
    """Return the squared correlation of `values` with each term that `controls` do not span."""
    columns = np.column_stack([terms, values])
    min_variances = _MIN_RELATIVE_VARIANCE * (counts @ columns**2)
    columns -= controls @ _fit_least_squares(controls, columns, counts)
    variances, covariances = counts @ columns**2, (counts * columns[:, -1]) @ columns
    is_varying = variances > min_variances
    indices = np.flatnonzero(is_varying[:-1] & is_varying[-1])
    return np.asarray(covariances[indices] ** 2 / variances[indices] / variances[-1])
