"""Formulas have NumPy's meaning, are never executed, and fail with a location."""

import numpy as np
import pytest

import ambiset
from ambiset_plugins.formula import MAX_FORMULA_LENGTH, MAX_NESTING_DEPTH
from tests.plugins.optimize.support import make_spec, run_optimize

RNG = np.random.default_rng(0)
X, VECTOR, MATRIX, PARAMETER = (
    RNG.normal(size=(4, 3)),
    *(RNG.normal(size=s) for s in (3, (2, 3), (3, 2))),
)
TASK = {
    "parameters": {"a": PARAMETER, "k": 2},
    "variables": {"v": {"size": 3}, "m": {"size": [2, 3]}},
}
NUMPY_NAMES = {"sum": np.sum, "max": np.max, "min": np.min, "abs": np.abs, "maximum": np.maximum}
NUMPY_NAMES |= {"minimum": np.minimum, "a": PARAMETER, "k": 2, "v": VECTOR, "m": MATRIX}


@pytest.mark.parametrize(
    "expression",
    [
        "x @ v / k - 1e-1 * +v[-1]",
        "sum(m @ a) + sum(a @ m @ x) + (x @ a)[0]",
        "sum(maximum(m, x), axis=0)[1] + max(sum(m * x, 1))",
        "-min(m - x, axis=-1)[0] - k * sum(minimum(v[::2], x[1:]))",
        "sum(abs(v[:, None] - x[None, :]))",
        "max(abs(m[0] - x) + maximum(v, 0)) + sum(abs(v))",
        "[1, 2] @ m[:, [0, 2]] @ x[:2] + m[1][2] + sum(max(a, axis=0))",
        "maximum(maximum(x[0] - v[0], 0) + x[1] - v[1], 0)\n  + abs(x[2])  # a comment",
        " + ".join(["v[0] * x[1]"] * 300),
    ],
    ids=range(9),
)
def test_values_match_numpy(expression):
    result = run_optimize(X, expression, decision={"v": VECTOR, "m": MATRIX}, **TASK)
    expected = [eval(f"({expression}\n)", NUMPY_NAMES | {"x": row}) for row in X]
    assert result.tables["distribution"]["loss"].to_numpy() == pytest.approx(expected)


def test_columns_answer_to_their_names():
    data = {"rye bread": [1.0, 3.0], "milk": [10.0, 30.0]}
    expression = 'x["rye bread"] + milk * t + sum(x[["milk", "rye bread"]])'
    result = run_optimize(data, expression, variables={"t": {}}, decision={"t": 2})
    assert result.values["objective"] == pytest.approx(2 + 40 + 22)


@pytest.mark.parametrize(
    ("expression", "message_pattern"),
    [
        ("x @ v + kk", "`kk` at character 9: unknown name; did you mean 'k'"),
        ("1 + x[:2] @ v", r"`x\[:2\] @ v` at character 5: .*shapes \(2,\) and \(3,\)"),
        ("sum(m + x[:2])", r"`m \+ x\[:2\]` at character 5: .*do not broadcast"),
        ("x - v", r"has the shape \(3,\), and must be one number"),
        ("1 + sum(minimum(v, x))", r"`minimum\(v, x\)` at character 9 is not convex"),
        ("max(1 - abs(v))", r"`abs\(v\)` at character 9 is not convex"),
        ("2 + v @ v", "`v @ v` at character 5: is not convex"),
        ("x @ x", "multiplies two columns"),
        ("x @ abs(v)", "multiplies a column by a maximum"),
        ("sum(x / v)", "`x / v` at character 5: .*divides by a variable"),
        ("v[0] / (k - 2)", "divides by 0"),
        ("v[0] ** 2", "takes a power"),
        ("v[3]", "cannot index"),
        ("v[0.5]", "`0.5` at character 3: expected an integer"),
        ('x["cake"]', "has no column 'cake'"),
        ("sum(m, axis=2)", "has no axis 2"),
        ("max(x - v, 0)", r"use maximum\(a, b\)"),
        ("exp(v[0])", "unknown function"),
        ("1e999 * v[0]", "not a finite number"),
        ("x @ v +* 2", "cannot parse .* at character 8"),
        ("v[0]) + (v[1]", "cannot parse"),
        ("", "cannot parse"),
        ("sum(v) = 1", "compare with `==`"),
        ("abs(" * MAX_NESTING_DEPTH + "v[0]" + ")" * MAX_NESTING_DEPTH, "nested deeper"),
        ("(" * 500 + "k" + ")" * 500, "nested deeper"),
        ("-" * 9000 + "k", "nested deeper"),
        ("k+" * MAX_FORMULA_LENGTH + "k", "the limit is 10,000"),
        (
            "sum(" + "+".join(f"v[:{', None' * j}]" for j in range(15)) + ")",
            "the limit is 2,000,000",
        ),
    ],
    ids=range(28),
)
def test_errors_point_at_the_subexpression(expression, message_pattern):
    with pytest.raises(ambiset.SpecError, match=f"loss.expression: .*{message_pattern}"):
        run_optimize(X, expression, **TASK)


@pytest.mark.parametrize(
    "template",
    [
        "open({!r}, 'w')",
        "__import__('os').mkdir({!r})",
        "v[open({!r}, 'w')]",
        "(lambda: open({!r}, 'w'))()",
    ],
)
def test_a_formula_is_not_executed(template, tmp_path):
    with pytest.raises(ambiset.SpecError):
        run_optimize(X, template.format(str(tmp_path / "created")), **TASK)
    assert not list(tmp_path.iterdir())


def test_an_error_in_a_file_has_its_line(tmp_path):
    (tmp_path / "spec.yaml").write_text(
        "task:\n  type: optimize\n  variables:\n    t:\n  constraints:\n    - t >= 0\n"
        "    - abs(t) >= 1\nloss: {type: formula, expression: t}\n"
    )
    with pytest.raises(ambiset.SpecError, match=r"spec.yaml:7:\d+: task.constraints.1: `abs\(t\)`"):
        ambiset.run(tmp_path / "spec.yaml", data=X)


def test_parameters_come_from_files_and_bound_variables(tmp_path):
    (tmp_path / "limits.csv").write_text("product,limit\nbread,1\nrolls,2\ncake,4\n")
    variables = {"v": {"size": 3, "max": "limit"}}
    result = run_optimize(
        X, "-sum(v)", parameters={"limit": tmp_path / "limits.csv"}, variables=variables
    )
    assert result.values["variables"] == {"v": [1, 2, 4]}
    assert any("limits.csv" in name for name in result.to_dict()["provenance"]["inputs"])


@pytest.mark.parametrize(
    ("task", "message_pattern"),
    [
        ({"variables": {"x": {}}}, "'x' is the row of the data"),
        ({"variables": {"x0": {}}}, "both a column and a variable"),
        ({"variables": {"t": {"size": 2, "min": [1, 2, 3]}}}, r"min: has the shape \(3,\)"),
        ({"variables": {"t": {"min": 0.2, "max": 0.8, "integer": True}}}, "no whole number"),
        ({"variables": {"t": {}}, "parameters": {"t": 1}}, "has this name"),
        ({"variables": {"t": {}}, "parameters": {"p": [[1], [2, 3]]}}, "equal lengths"),
        ({"variables": {"t": {}}, "recourse": {"y": {"integer": True}}}, "unknown option"),
        ({"variables": {"t": {}}, "constraints": "t < 1"}, "must compare with <=, >= or =="),
        ({"variables": {"t": {}}, "tail": 0.1}, "risk: cvar"),
    ],
)
def test_invalid_options_raise(task, message_pattern):
    with pytest.raises(ambiset.SpecError, match=message_pattern):
        run_optimize(X, "x0", **task)


def test_a_formula_is_no_loss_for_a_fit():
    spec = make_spec("x0") | {"task": "fit", "data": {"target": "x1"}}
    with pytest.raises(ambiset.SpecError, match="use it with the task 'optimize'"):
        ambiset.run(spec, data=X)
