"""The check of an estimating equation."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ambiset.model.equation import INTERCEPT_NAME, EstimatingEquation
from ambiset.runner import execute_run
from ambiset.spec.document import Document
from ambiset.testing.assertions import assert_close, assert_rule, build_instance, build_registry
from ambiset.testing.cases import Case

_JACOBIAN_TOLERANCE = 1e-4


def check_equation(
    equation: EstimatingEquation | type[EstimatingEquation],
    spec: Mapping[str, Any] | None = None,
    data: Any = None,
) -> None:
    """Check h and its Jacobian, and that a test accepts the equation's own estimate.

    `spec` and `data` replace the default table: positive numbers in the target `y`, and in the
    equation's `columns` or else in `x0`, `x1` and `x2`.
    """
    equation = build_instance(equation)
    registry = build_registry(equation)
    if spec is None and data is None:
        rng, names = np.random.default_rng(0), equation.columns or ("x0", "x1", "x2")
        common = rng.random(200)
        data = {name: 1 + common + rng.random(200) for name in (*names, "y")}
        spec = {"data": {"target": "y"}}

    def build_document(**task: Any) -> Document:
        return Document({**(spec or {}), "task": {**task, "equation": equation}})

    document = build_document(type="confidence_region")
    sample = Case(document, (data, None)).make_context(registry).sample
    names, start = equation.get_parameter_names(sample), equation.compute_start(sample)
    is_distinct = len(set(names)) == len(names) == len(start)
    assert_rule(equation, is_distinct, "each entry of `compute_start` must have its own name")
    moments = equation.compute_moments(start, sample)
    has_shape = (
        moments.ndim == 2 and len(moments) == len(sample.x) and moments.shape[1] >= len(names)
    )
    assert_rule(equation, has_shape, "`value` must give each row an equation for each parameter")
    assert_rule(equation, np.isfinite(moments).all(), "`value` must be finite at `compute_start`")
    values = execute_run(document, registry, data).values
    estimate = values["center"] | {INTERCEPT_NAME: values["intercept"]}
    theta = np.array([estimate[name] for name in names])
    expected = EstimatingEquation.jacobian(equation, theta, sample)
    scales, actual = np.abs(expected).max(axis=0), equation.jacobian(theta, sample)
    rule = "`jacobian` must be the mean derivative of `value` in θ"
    assert_rule(equation, np.shape(actual) == expected.shape, f"{rule} (the shapes differ)")
    assert_close(equation, actual / scales, expected / scales, rule, _JACOBIAN_TOLERANCE)
    test = build_document(type="profile_test", coefficients={names[0]: float(theta[0])})
    p_value = execute_run(test, registry, data).values["p_value"]
    assert_rule(
        equation, p_value > 0.99, f"a test must accept its own estimate (p = {p_value:.3g})"
    )
