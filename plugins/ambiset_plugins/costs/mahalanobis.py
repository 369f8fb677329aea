"""A Euclidean cost that accounts for correlated columns."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ambiset import (
    Array,
    Cost,
    DataError,
    FilePath,
    Metric,
    Sample,
    Scale,
    SpecError,
    allow_keywords,
    read_matrix,
    require_memory,
    weighted_gram,
)
from ambiset_plugins.costs.norm import LpCost


class Mahalanobis(LpCost):
    """Moving a row by Δ costs (ΔᵀMΔ) ^ (order / 2)."""

    name = "mahalanobis"

    matrix: Annotated[
        Literal["auto"] | Path | list[list[float]],
        allow_keywords(list[list[float]] | FilePath, "auto"),
    ] = Field(
        "auto",
        description="M, in the features' order: a file, a list of rows, or auto for the inverse "
        "covariance.",
    )

    @property
    def lp_norm(self) -> float:
        return 2.0

    def metric(self, sample: Sample, default_scale: Scale) -> Metric:
        feature_count = len(sample.features)
        require_memory(
            40.0 * feature_count**2, "a Mahalanobis cost", "use fewer features, or `cost: norm`"
        )
        scales, whitening = (
            self._estimate_whitening(sample)
            if self.matrix == "auto"
            else self._factor_matrix(sample)
        )
        return Metric(self, scales, np.ones(feature_count, dtype=bool), whitening)

    def as_fitted(self, metric: Metric, sample: Sample) -> Cost:
        factor = metric.embed(np.eye(len(metric.scales)))
        return self.model_copy(update={"matrix": (factor @ factor.T).tolist()})

    def _estimate_whitening(self, sample: Sample) -> tuple[Array, Array]:
        scales = sample.scales("standard")[0]
        correlation = weighted_gram((sample.x - sample.moments[0]) / scales, sample.mass)
        variances, axes = np.linalg.eigh(correlation)
        if variances[0] < 1e-12:
            raise DataError(
                f"{sample.origin}: the covariance has no inverse, because "
                f"'{sample.features[np.abs(axes[:, 0]).argmax()]}' is constant or a linear "
                "function of other columns; exclude it, or give cost.matrix"
            )
        return scales, axes / np.sqrt(variances)

    def _factor_matrix(self, sample: Sample) -> tuple[Array, Array]:
        rows = read_matrix(self.matrix) if isinstance(self.matrix, Path) else self.matrix
        feature_count = len(sample.features)
        if [len(row) for row in rows] != [feature_count] * feature_count:
            raise SpecError(
                f"expected a {feature_count} × {feature_count} matrix, one row for each feature",
                "cost.matrix",
            )
        matrix = np.asarray(rows, dtype=float)
        if np.isfinite(matrix).all() and (matrix.diagonal() > 0).all():
            scales = matrix.diagonal() ** -0.5
            normalized = matrix * np.outer(scales, scales)
            if np.allclose(normalized, normalized.T) and np.linalg.eigvalsh(normalized)[0] > 1e-14:
                return scales, np.linalg.cholesky(normalized)
        raise SpecError("must be symmetric and positive definite", "cost.matrix")
