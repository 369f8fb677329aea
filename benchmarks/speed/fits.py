"""Wasserstein fits against dro, and the square-root lasso against skglm."""

import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np

import ambiset
from benchmarks.timing import Race, name_peer, time_call, time_command, time_peer

ROW_COUNT, FEATURE_COUNT, RADIUS = 20_000, 50, 0.05


def make_linear_data(
    row_count: int, feature_count: int, classes: bool, nonzero_count: int | None = None
) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((row_count, feature_count))
    slopes = (
        rng.standard_normal(nonzero_count or feature_count)
        * 2
        / np.sqrt(nonzero_count or feature_count)
    )
    y = x[:, : len(slopes)] @ slopes + rng.standard_normal(row_count)
    return x, np.where(y > 0, 1.0, -1.0) if classes else y


def make_fit_spec(loss: str, radius: float = RADIUS, **cost: Any) -> dict[str, Any]:
    return {
        "task": "fit",
        "loss": loss,
        "cost": {"scale": "none", **cost},
        "ambiguity": {"type": "wasserstein", "radius": radius},
    }


def time_fit_command(spec: dict[str, Any], x: Any, y: Any) -> float:
    columns = {f"x{j}": column for j, column in enumerate(x.T)}
    return time_command(spec | {"data": {"target": "y"}}, data=columns | {"y": y})


def describe_agreement(objective: float, peer_objective: float, tolerance: float = 1e-5) -> str:
    """Assert that `objective` is as low as the peer's, and the peer's not far above it."""
    difference = (peer_objective - objective) / abs(objective)
    assert -tolerance < difference < 100 * tolerance, (objective, peer_objective)
    return f"objectives differ by {abs(difference):.0e}"


def import_dro_model() -> Any:
    """Import only dro's linear model, since its packages' `__init__` modules import PyTorch."""
    for package in "dro", "dro.linear_model":
        if package not in sys.modules:
            sys.modules[package] = module_from_spec(find_spec(package))
    return import_module("dro.linear_model.wasserstein_dro").WassersteinDRO


def solve_with_dro(model_type: str, x: Any, y: Any, eps: float, kappa: float | str) -> float:
    model = import_dro_model()(x.shape[1], model_type, solver="CLARABEL")
    model.update({"eps": eps, "p": 2, "kappa": kappa})
    model.fit(x, y)
    return float(model.robust_obj)


def race_dro() -> Iterator[Race]:
    from sklearn.linear_model import LinearRegression, LogisticRegression

    plain = {"squared": LinearRegression(), "logistic": LogisticRegression(alpha=0, tol=1e-6)}
    for loss, model_type, order, label in (
        ("squared", "ols", 2, np.inf),
        ("logistic", "logistic", 1, np.inf),
        ("hinge", "svm", 1, np.inf),
        ("absolute", "lad", 1, np.inf),
        ("logistic", "logistic", 1, 1.0),
    ):
        x, y = make_linear_data(ROW_COUNT, FEATURE_COUNT, loss in ("logistic", "hinge"))
        spec = make_fit_spec(loss, order=order, label=float(label))
        seconds, result = time_call(lambda: ambiset.run(spec, data=(x, y)))  # noqa: B023
        settings = RADIUS**order, label if label < np.inf else "inf"
        peer_seconds, value = time_peer(
            lambda: solve_with_dro(model_type, x, y, *settings),  # noqa: B023
            lambda: solve_with_dro(model_type, x[:200], y[:200], *settings),  # noqa: B023
        )
        flips = ", label flips" if label < np.inf else ""
        work = f"{loss} fit{flips}, {ROW_COUNT:,} × {FEATURE_COUNT}"
        agreement = describe_agreement(result.values["objective"], value**order)
        yield Race(
            work, name_peer("dro"), seconds, peer_seconds, agreement, time_fit_command(spec, x, y)
        )
        if label == np.inf and loss in plain:
            peer_seconds, _ = time_peer(lambda: plain[loss].fit(x, y))  # noqa: B023
            yield Race(
                work,
                f"{name_peer('scikit-learn')}, not robust",
                seconds,
                peer_seconds,
                "an easier problem",
            )


def race_skglm() -> Race:
    from skglm.experimental.sqrt_lasso import SqrtLasso

    (x, y), radius = make_linear_data(1000, 10_000, False, nonzero_count=50), 0.08
    spec = make_fit_spec("squared", radius, norm="inf") | {
        "task": {"type": "fit", "fit_intercept": False}
    }
    seconds, result = time_call(lambda: ambiset.run(spec, data=(x, y)))
    peer, columns = SqrtLasso(radius * np.sqrt(len(y)), tol=1e-4, fit_intercept=False), x.copy("F")
    peer_seconds, slopes = time_peer(lambda: peer.fit(columns, y).coef_)
    value = (np.sqrt(np.mean((y - x @ slopes) ** 2)) + radius * np.abs(slopes).sum()) ** 2
    agreement = describe_agreement(result.values["objective"], value)
    return Race(
        "square-root lasso, 1,000 × 10,000",
        name_peer("skglm"),
        seconds,
        peer_seconds,
        agreement,
        time_fit_command(spec, x, y),
    )


def iter_races() -> Iterator[Race]:
    yield from race_dro()
    yield race_skglm()
