"""Coordinates in which a problem is well conditioned."""

import numpy as np

from ambiset import Array, StochasticProblem
from ambiset.problems.fit import LinearModelProblem

_MIN_GRAM_EIGENVALUE = 1e-10
_MIN_SINGULAR_VALUE = 1e-11
_MIN_PENALIZED_SINGULAR_VALUE = 0.1


def compute_basis(problem: StochasticProblem, size: int) -> Array:
    """Return B, of `size` rows, such that steps B·z change a linear model's scores isotropically.

    Without a penalty, the directions that change no score are left out.
    """
    if not isinstance(problem, LinearModelProblem):
        return np.eye(size)
    design = problem.design
    eigenvalues, axes = np.linalg.eigh(design.gram)
    if problem.penalty:
        scales = np.sqrt(np.maximum(eigenvalues, _MIN_PENALIZED_SINGULAR_VALUE**2))
    elif eigenvalues[0] > _MIN_GRAM_EIGENVALUE:
        scales = np.sqrt(eigenvalues)
    else:  # the Gram matrix has lost the small singular values
        rows = design.x * np.sqrt(design.mass)[:, None]
        _, scales, transposed = np.linalg.svd(rows, full_matrices=False)
        axes, scales = (
            transposed[scales > _MIN_SINGULAR_VALUE].T,
            scales[scales > _MIN_SINGULAR_VALUE],
        )
    return np.kron(np.eye(size // design.length), axes / scales)
