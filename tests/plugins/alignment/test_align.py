import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from ambiset import DataError, SpecError
from tests.plugins.contamination.support import run

SHIFTS, SCALES = np.array([0, 2, -3, 5, 1]), np.array([1, 1.5, 0.7, 2, 1.2])


def run_align(samples, level=None, cost=None, extra=None, source=None, **options):
    x = np.concatenate([np.reshape(sample, (len(sample), -1)) for sample in samples])
    columns = {f"x{j}": column for j, column in enumerate(x.T)} | (extra or {})
    columns["g"] = np.repeat(list("edcba"[: len(samples)]), list(map(len, samples)))
    source = {"group": "g"} | (source or {})
    return run("align", columns, level=level, options=options, source=source, cost=cost or {})


def get_parameters(result, key):
    return np.array([parameters[key] for parameters in result.values["parameters"].values()])


def measure_error(rows, seed, contaminated=(), level=None):
    rng = np.random.default_rng(seed)
    templates = rng.gamma(9, 1 / 3, (5, rows)) - 3
    for group in contaminated:
        templates[group, : rows // 10] = rng.normal(10 + group, 1, rows // 10)
    result = run_align(SHIFTS[:, None] + SCALES[:, None] * templates, level)
    errors = np.r_[
        get_parameters(result, "shift") - SHIFTS, get_parameters(result, "scale") - SCALES
    ]
    return np.sqrt(np.mean(errors**2)), result


def test_the_error_falls_like_the_root_of_the_rows():
    small_error, large_error = (
        np.mean([measure_error(rows, seed)[0] for seed in range(20)]) for rows in (100, 2500)
    )
    assert 3.3 < small_error / large_error < 7.5


@pytest.mark.parametrize("contaminated", [(), (2,), range(5)])
def test_each_group_sets_aside_its_own_outliers(contaminated):
    robust, result = measure_error(1000, 0, contaminated, level=0.2)
    assert robust < 0.1 and not result.notes
    levels = list(result.values["levels"].values())
    assert levels == pytest.approx([0.1 * (group in contaminated) for group in range(5)], abs=0.01)
    assert not contaminated or measure_error(1000, 0, contaminated)[0] > 2 * robust


@pytest.mark.parametrize("zero_fraction", [0.75, 0.97])
def test_mostly_tied_groups_are_not_trimmed_to_a_constant(zero_fraction):
    rng = np.random.default_rng(0)
    counts = rng.geometric(0.2, 300) * (rng.random(300) > zero_fraction)
    result = run_align([counts, 5 + 2 * rng.permutation(counts)], level="auto")
    assert result.values["level"] < 0.02
    assert get_parameters(result, "scale")[1] == pytest.approx(2, rel=0.01)


def test_a_cap_that_is_too_low_is_reported():
    result = measure_error(500, 0, contaminated=[2], level=0.05)[1]
    assert result.values["level"] == 0.05 and "'c'" in result.notes[0]


def test_on_the_line_the_optimum_is_an_eigenvector():
    rng = np.random.default_rng(1)
    samples = [rng.normal(size=30), rng.exponential(size=20), rng.random(12)]
    quantiles = np.array([np.repeat(np.sort(x), 60 // len(x)) for x in samples])
    values, vectors = np.linalg.eigh(np.corrcoef(quantiles))
    scales = quantiles.std(axis=1) / vectors[:, -1]
    result = run_align(samples)
    assert get_parameters(result, "scale") == pytest.approx(scales / scales[0], rel=1e-6)
    assert result.values["after"] == pytest.approx(3 / values[-1] - 1)
    center = quantiles.mean(axis=0)
    assert result.values["before"] == pytest.approx(
        np.mean((quantiles - center) ** 2) / center.var()
    )
    assert result.guarantee == "exact"

    to_second = run_align(samples, to="d")
    slope, intercept = np.polyfit(quantiles[0], quantiles[1], 1)
    assert get_parameters(to_second, "scale")[:2] == pytest.approx([1 / slope, 1])
    assert get_parameters(to_second, "shift")[:2] == pytest.approx([-intercept / slope, 0])


@pytest.mark.parametrize(
    ("deformation", "key", "matrix"),
    [
        ("shift", "scale", np.eye(2)),
        ("location_scale", "scale", np.diag([1e3, 1e-3])),
        ("rigid", "rotation", np.array([[-0.8, -0.6], [0.6, -0.8]])),
        ("rigid", "rotation", Rotation.from_rotvec([1, -2, 0.5]).as_matrix()),
        ("affine", "matrix", np.array([[0.5, 2], [1, -1]])),
    ],
)
def test_a_deformed_copy_is_recovered_exactly(deformation, key, matrix):
    rng = np.random.default_rng(2)
    template = rng.gamma(2, size=(70, len(matrix)))
    result = run_align([template, 7 + template @ matrix.T], deformation=deformation)
    assert get_parameters(result, key)[1] == pytest.approx(
        np.diag(matrix) if key == "scale" else matrix
    )
    assert get_parameters(result, "shift")[1] == pytest.approx(7)
    assert result.values["after"] < 1e-15 < result.values["before"]
    aligned = result.tables["aligned"].select("^x.$").to_numpy()
    assert aligned == pytest.approx(np.vstack([template, template]))


def test_affine_maps_neither_shrink_nor_flatten_the_groups():
    samples = np.random.default_rng(3).standard_normal((2, 60, 4))
    aligned = run_align(samples, deformation="affine", to="e").tables["aligned"]
    moved = aligned.filter(g="d").select("^x.$").to_numpy()
    assert np.cov(moved.T) == pytest.approx(np.cov(samples[0].T))


def test_a_rotation_is_found_past_outliers_and_beyond_the_subset(tmp_path):
    rng = np.random.default_rng(4)
    first, second = rng.gamma([2, 1.5], [2, 1], (2, 1000, 2))
    second[:100] += 1e3
    rotation = Rotation.from_euler("z", 140, degrees=True).as_matrix()[:2, :2]
    result = run_align([first, second @ rotation.T], 0.25, deformation="rigid", max_rows=200)
    assert get_parameters(result, "angle")[1] == pytest.approx(140, abs=8)
    assert set(result.values["trimmed_rows"]) >= set(range(1001, 1101))
    assert get_parameters(result, "shift")[1] == pytest.approx(0, abs=1)
    result.save(tmp_path)


def test_counts_and_weights_equal_repeated_rows():
    rng = np.random.default_rng(5)
    samples, counts = rng.gamma(2, size=(2, 30)), rng.integers(1, 4, (2, 30))
    expected = run_align(list(map(np.repeat, samples, counts, strict=True)))
    for role in ("counts", "weights"):
        result = run_align(samples, extra={"n": counts.ravel()}, source={role: "n"})
        assert get_parameters(result, "scale") == pytest.approx(get_parameters(expected, "scale"))


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([1e-9, 1e6]), st.sampled_from([None, 0.2]))
def test_units_row_order_and_column_order_do_not_matter(seed, unit, level):
    rng = np.random.default_rng(seed)
    samples = rng.gamma(2, size=(3, 40, rng.integers(1, 3)))
    samples[1, :3] += 50
    expected = run_align(samples, level)
    for other in (unit * samples, samples + 1e6, samples[:, rng.permutation(40)]):
        result = run_align(other, level)
        assert result.values.get("levels") == pytest.approx(expected.values.get("levels"))
        assert get_parameters(result, "scale") == pytest.approx(get_parameters(expected, "scale"))
    mirrored = get_parameters(run_align(samples[..., ::-1], cost={"scale": "robust"}), "scale")
    plain = get_parameters(run_align(samples), "scale")
    assert mirrored.reshape(3, -1)[:, ::-1] == pytest.approx(plain.reshape(3, -1))


def test_invalid_input_raises():
    samples = np.random.default_rng(7).random((2, 9))
    with pytest.raises(SpecError, match="no group 'z'"):
        run_align(samples, to="z")
    with pytest.raises(SpecError, match="least squares"):
        run_align(samples, cost={"order": 1})
    with pytest.raises(DataError, match="two groups"):
        run_align(samples[:1])
    with pytest.raises(DataError, match="group 'd' has no scale"):
        run_align([samples[0], np.ones(5)])
    with pytest.raises(DataError, match="text such as 'word'"):
        run_align(samples, extra={"word": ["u", "v"] * 9})
