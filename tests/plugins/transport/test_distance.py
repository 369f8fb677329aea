"""The task `distance`, through `ambiset.run`."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ambiset
from tests.plugins.transport.reference import SOLVERS

PENGUINS = Path(__file__).parents[3] / "specs/data/penguins.csv"
X, Y = {"v": [0, 1, 2, 10]}, {"v": [0, 1, 2, 3]}


def run_distance(data=X, reference=Y, **spec):
    return ambiset.run({"task": "distance", **spec}, data=data, reference=reference)


def make_trimming(level=0.0, reference_level=0.0):
    return {"type": "trimming", "level": level, "reference_level": reference_level}


@pytest.fixture
def write_matrix(tmp_path):
    def write_costs(rows, **options):
        np.savetxt(tmp_path / "costs.csv", rows, delimiter=",")
        return {"type": "matrix", "path": tmp_path / "costs.csv", **options}

    return write_costs


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize(
    ("levels", "cost"), [((0, 0), 12.25), ((0.25, 0), 0.5), ((0.25, 0.25), 0), ((0.1, 0.1), 49 / 6)]
)
def test_closed_form_values(solver, levels, cost):
    result = run_distance(ambiguity=make_trimming(*levels), solver=solver)
    assert result.values["cost"] == pytest.approx(cost, rel=1e-12)
    assert result.values["distance"] == pytest.approx(cost**0.5, rel=1e-12)
    assert result.guarantee == "exact"


@pytest.mark.parametrize("solver", SOLVERS)
def test_tables_name_the_files_rows(solver):
    data = {"name": list("abcde"), "v": [5, 0, 1, 2, 10], "w": [0, 1, 1, 1, 1]}
    spec = {"task": "distance", "data": {"id": "name", "weights": "w"}, "solver": solver}
    result = ambiset.run(spec | {"ambiguity": make_trimming(0.25)}, data=data, reference=Y)
    plan, rows, columns = (result.tables[name] for name in ("plan", "rows", "reference_rows"))
    assert result.values["trimmed_rows"] == [5]
    assert rows.select("row", "name", "kept").rows() == [
        (2, "b", 1),
        (3, "c", 1),
        (4, "d", 1),
        (5, "e", 0),
    ]
    assert plan["reference_row"].to_list() == [1, 2, 2, 3, 3, 4]
    assert plan["mass"].dot(plan["cost"]) == pytest.approx(0.5)
    f, g = rows["potential"].to_numpy(), columns["potential"].to_numpy()
    assert (f[:, None] + g <= np.subtract.outer(X["v"], Y["v"]) ** 2 + 1e-12).all()
    assert [f[:3].mean(), g.mean()] == pytest.approx([0.25, 0.25])


def test_counts_equal_repeated_rows():
    rng = np.random.default_rng(0)
    x, y, counts = rng.normal(size=(30, 2)), rng.normal(size=(20, 2)), rng.integers(0, 4, 30)
    spec = {"task": "distance", "ambiguity": make_trimming(0.2)}
    counted = ambiset.run(
        spec | {"data": {"counts": "n"}},
        data={"x0": x[:, 0], "x1": x[:, 1], "n": counts},
        reference=y,
    )
    repeated = ambiset.run(spec, data=x.repeat(counts, axis=0), reference=y)
    assert counted.values["cost"] == pytest.approx(repeated.values["cost"], rel=1e-10)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([1, 2, "inf"]), st.sampled_from([0, 0.15]))
def test_units_row_order_and_column_order_do_not_matter(seed, order, level):
    rng = np.random.default_rng(seed)
    x, y = rng.standard_t(3, (2, 40, rng.integers(1, 4)))
    units, columns = 10.0 ** rng.integers(-8, 8, x.shape[1]), rng.permutation(x.shape[1])
    spec = {"cost": {"order": order, "scale": "standard"}, "ambiguity": make_trimming(level)}
    changed = (units * (rng.permutation(side)[:, columns] + 100) for side in (x, y))
    expected = run_distance(x, y, **spec).values["distance"]
    assert run_distance(*changed, **spec).values["distance"] == pytest.approx(expected, rel=1e-9)


def test_cost_shares_agree_with_the_similarity_test():
    x, y = np.random.default_rng(0).normal(size=(2, 60, 3)) * [1, 2, 3]
    spec = {"cost": {"scale": "none", "norm": 1}}
    expected = run_distance(x, y, task="similarity_test", **spec).values["cost_shares"]
    assert run_distance(x, y, **spec).values["cost_shares"] == pytest.approx(expected)


def test_order_inf_is_the_longest_move():
    x, y = [[0, 0], [0, 1], [9, 9]], [[3, 4], [0, 1], [9, 8]]
    result = run_distance(np.array(x), np.array(y), cost={"order": "inf"})
    assert result.values["cost"] == result.values["distance"] == pytest.approx(18**0.5)
    assert result.tables["rows"]["potential"].is_null().all()


def test_a_mahalanobis_cost_is_a_change_of_coordinates():
    x, y = np.random.default_rng(0).normal(size=(2, 40, 2))
    factor = np.array([[2.0, 0], [1, 1]])
    cost = {"type": "mahalanobis", "matrix": (factor @ factor.T).tolist()}
    expected = run_distance(x @ factor, y @ factor).values["cost"]
    assert run_distance(x, y, cost=cost).values["cost"] == pytest.approx(expected)


class Stretched(ambiset.ScaledCost):
    """The ℓ2 norm with the first column doubled, of which the solvers know nothing."""

    name = "stretched"

    def length(self, moves):
        return np.hypot(2 * moves[..., 0], moves[..., 1])


@pytest.mark.parametrize("solver", SOLVERS)
def test_third_party_cost_matches_rescaled_norm(solver):
    x, y = np.random.default_rng(0).normal(size=(2, 250, 2))
    expected = run_distance(x * [2, 1], y * [2, 1]).values["cost"]
    assert run_distance(x, y, cost=Stretched(), solver=solver).values["cost"] == pytest.approx(
        expected
    )


def test_a_dominant_column_is_noted():
    features = ["bill_length_mm", "flipper_length_mm", "body_mass_g"]
    source = {"path": PENGUINS, "missing": "drop"}
    spec = {
        "task": "distance",
        "data": source | {"where": {"year": 2009}, "features": features},
        "reference": source | {"where": {"year": 2007}},
    }
    raw = ambiset.run(spec)
    assert "'body_mass_g' holds 9" in raw.notes[0]
    assert not ambiset.run(spec | {"cost": {"scale": "standard"}}).notes


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_matrix_needs_no_tables_and_inf_forbids_a_pair(write_matrix, solver):
    result = run_distance(None, None, cost=write_matrix([[1, np.inf], [0, 5]]), solver=solver)
    assert result.values["cost"] == result.values["distance"] == pytest.approx(3)
    assert result.tables["plan"]["reference_row"].to_list() == [1, 2]
    assert ambiset.run(result.spec).values == result.values


@pytest.mark.parametrize("solver", SOLVERS)
def test_tables_give_a_matrix_its_weights(write_matrix, solver):
    spec = {"task": "distance", "cost": write_matrix([[1, 2], [0, 0]]), "solver": solver}
    assert ambiset.run(spec | {"data": {"weights": "w"}}, data={"w": [1, 0]}).values["cost"] == 1.5
    by_columns = ambiset.run(spec | {"reference": {"weights": "w"}}, reference={"w": [0, 3]})
    assert by_columns.values["cost"] == 1
    with pytest.raises(ambiset.DataError, match=r"has 2 rows, but .* has 3 rows"):
        ambiset.run(spec | {"data": {"weights": "w"}}, data={"w": [1, 1, 1]})


@pytest.mark.parametrize("solver", SOLVERS)
def test_trimming_restores_feasibility(write_matrix, solver):
    cost = write_matrix([[1, 2], [np.inf, np.inf]])
    with pytest.raises(ambiset.SolveError, match="no plan avoids"):
        run_distance(None, None, cost=cost, solver=solver)
    result = run_distance(None, None, cost=cost, solver=solver, ambiguity=make_trimming(0.5))
    assert result.values["cost"] == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("rows", "location"),
    [
        ([[np.inf, np.inf]] * 2, "row 1, column 1"),
        ([[1, 2], [np.nan, 3]], "row 2, column '?1"),
        ([[1, -np.inf], [2, 3]], "row 1, column 2"),
    ],
)
def test_bad_cells_of_a_matrix_are_named(write_matrix, rows, location):
    with pytest.raises(ambiset.DataError, match=location):
        run_distance(None, None, cost=write_matrix(rows))


def test_a_matrix_beyond_memory_is_refused_with_the_estimate(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1e8))
    np.lib.format.open_memmap(tmp_path / "large.npy", "w+", np.int8, (6000, 6000))
    with pytest.raises(ambiset.SolveError, match=r"needs about 0\.3 GB"):
        run_distance(None, None, cost={"type": "matrix", "path": tmp_path / "large.npy"})


def test_costs_beyond_a_floats_range_are_refused():
    with pytest.raises(ambiset.DataError, match=r"row 2, column 'v'.*overflows"):
        run_distance({"v": [0, 1e200]})
    with pytest.raises(ambiset.SolveError, match="too small"):
        run_distance(1e-9 * np.eye(2), np.zeros((1, 2)), cost={"order": 50})


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"ambiguity": "trimming"}, "ambiguity.level: 'distance' needs a number"),
        ({"ambiguity": make_trimming() | {"per_class": False}}, "ambiguity.per_class"),
        ({"ambiguity": make_trimming() | {"then": "wasserstein"}}, "ambiguity.then"),
        ({"cost": {"fixed": "v"}}, "cost.fixed"),
        ({"cost": {"label": 1}}, "cost.label"),
        ({"reference": None}, "reference: the task 'distance' needs this key"),
    ],
)
def test_options_that_would_be_ignored_are_refused(spec, message):
    with pytest.raises(ambiset.SpecError, match=message):
        run_distance(**spec)


def test_the_reference_alone_can_be_trimmed():
    result = run_distance(Y, X, ambiguity={"type": "trimming", "reference_level": 0.25})
    assert result.values["cost"] == pytest.approx(0.5)
    assert result.values["reference_trimmed_rows"] == [4]
