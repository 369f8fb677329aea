"""A probability distribution as the `reference`."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from ambiset.errors import SpecError, format_names, suggest_match
from ambiset.numerics.arrays import Array
from ambiset.plugin.options import Label, Options, Positive

_SUM_TOLERANCE = 0.011
"""Probabilities typed to two digits, such as three of 0.33, are rescaled to sum to 1."""


class Distribution(Options):
    """`normal`, `categorical`, or any distribution of `scipy.stats` with its own parameters."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float] = Field(init=False)

    distribution: str = Field(description="normal, categorical, or a name from scipy.stats.")
    mean: float | list[float] | None = Field(None, description="The mean of `normal`.")
    sd: Positive | None = Field(None, description="The s.d. of `normal`, in each dimension.")
    covariance: list[list[float]] | None = Field(None, description="The covariance of `normal`.")
    probabilities: dict[Label, Annotated[float, Field(ge=0, le=1)]] | None = Field(
        None, description="{level: probability}, for `categorical`."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.is_normal:
            self._check_normal()
        elif self.distribution == "categorical":
            self._check_categorical()
        else:
            self._check_scipy()
        return self

    def _check_normal(self) -> None:
        for key in sorted(self._given_names - {"mean", "sd", "covariance"}):
            raise ValueError(
                f"unknown option '{key}'; {suggest_match(key, ['mean', 'sd', 'covariance'])}"
            )
        if self.covariance is None:
            return
        if self.sd is not None:
            raise ValueError("give `sd` or `covariance`, not both")
        size = len(self.covariance) if self.mean is None else np.size(self.mean)
        if [len(row) for row in self.covariance] != [size] * size:
            raise ValueError(f"`covariance` must have {size} rows of {size} numbers")
        matrix = np.array(self.covariance)
        if not np.allclose(matrix, matrix.T, atol=0) or np.linalg.eigvalsh(matrix)[0] <= 0:
            raise ValueError("`covariance` must be symmetric and positive definite")

    def _check_categorical(self) -> None:
        if self._given_names != {"probabilities"} or not self.probabilities:
            raise ValueError("'categorical' takes only `probabilities`, as in {a: 0.2, b: 0.8}")
        if abs((total := sum(self.probabilities.values())) - 1) > _SUM_TOLERANCE:
            raise ValueError(f"expected `probabilities` that sum to 1, got {total:.6g}")

    def _check_scipy(self) -> None:
        from scipy import stats

        kinds = stats.rv_continuous, stats.rv_discrete
        if not isinstance(getattr(stats, self.distribution, None), kinds):
            known = [name for name, value in vars(stats).items() if isinstance(value, kinds)]
            hint = suggest_match(self.distribution, ["normal", "categorical", *known])
            raise ValueError(f"'{self.distribution}' is not a distribution; {hint}")
        if self._given_names - set(self.parameter_names):
            raise ValueError(f"'{self.distribution}' takes {format_names(self.parameter_names)}")
        if not self.missing_shapes and np.isnan(self.generator.support(**self.parameters)[0]):
            raise ValueError(f"these parameters are outside the range of '{self.distribution}'")

    @property
    def _given_names(self) -> set[str]:
        return self.model_dump(exclude_none=True).keys() - {"distribution"}

    @property
    def generator(self) -> Any:
        """The unfrozen `scipy.stats` distribution. A categorical one is on its levels' indices."""
        from scipy import stats

        if self.probabilities:
            weights = np.array(list(self.probabilities.values()))
            return stats.rv_discrete(values=(np.arange(len(weights)), weights / weights.sum()))
        return getattr(stats, "norm" if self.is_normal else self.distribution)

    @property
    def is_discrete(self) -> bool:
        return not self.is_normal and not hasattr(self.generator, "pdf")

    @property
    def parameters(self) -> dict[str, float]:
        """The given parameters of a `scipy.stats` distribution."""
        return dict(self.model_extra or {})

    @property
    def parameter_names(self) -> list[str]:
        shapes = (self.generator.shapes or "").replace(",", " ").split()
        return [*shapes, "loc"] if self.is_discrete else [*shapes, "loc", "scale"]

    @property
    def missing_shapes(self) -> list[str]:
        if self.is_normal:
            return []
        return [n for n in self.parameter_names if n not in {"loc", "scale", *self.parameters}]

    def require_continuous(self) -> None:
        """Raise SpecError unless this is a continuous distribution whose shapes are all given."""
        if self.is_discrete:
            raise SpecError(
                f"expected a continuous distribution, got '{self.distribution}'",
                "reference",
                hint="the task 'validate_model' takes discrete ones",
            )
        if self.missing_shapes:
            raise SpecError(
                f"'{self.distribution}' needs {format_names(self.missing_shapes)}",
                "reference",
                hint="give each one, or estimate them with the task 'validate_model'",
            )

    @property
    def is_normal(self) -> bool:
        return self.distribution == "normal"

    @property
    def dimension(self) -> int | None:
        """None for a normal distribution whose parameters fit any number of columns."""
        if self.covariance is not None:
            return len(self.covariance)
        return len(self.mean) if isinstance(self.mean, list) else None if self.is_normal else 1

    def location(self, dimension: int) -> Array | None:
        """The shift of the standard distribution, or None if it was left out."""
        given = self.mean if self.is_normal else self.parameters.get("loc")
        return None if given is None else np.broadcast_to(given, dimension).astype(float)

    def factor(self, dimension: int) -> Array | None:
        """L such that draws are location + standard @ Lᵀ, or None if it was left out."""
        if self.covariance is not None:
            return np.linalg.cholesky(self.covariance)
        given = self.sd if self.is_normal else self.parameters.get("scale")
        return None if given is None else given * np.eye(dimension)

    def law(self, standard: bool = False) -> Any:
        """The frozen `scipy.stats` distribution, in one dimension. What was left out is 0 and 1."""
        self.require_continuous()
        shapes = {k: v for k, v in self.parameters.items() if k not in ("loc", "scale")}
        location, factor = (None, None) if standard else (self.location(1), self.factor(1))
        return self.generator(
            **shapes,
            loc=0.0 if location is None else location.item(),
            scale=1.0 if factor is None else factor.item(),
        )

    def draw(self, rng: np.random.Generator, size: int, dimension: int) -> Array:
        """`size` rows. What was left out is 0 and the identity."""
        if not self.is_normal:
            return np.asarray(self.law().rvs((size, 1), random_state=rng))
        draws = rng.standard_normal((size, dimension))
        location, factor = self.location(dimension), self.factor(dimension)
        draws = draws if factor is None else draws @ factor.T
        return draws if location is None else draws + location
