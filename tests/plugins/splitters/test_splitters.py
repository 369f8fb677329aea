import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ambiset
from ambiset.runner import prepare_run
from ambiset.spec.document import Document


def list_splits(validation, row_count=12, loss="squared", **columns):
    """Each keyword is a column, whose role is its name."""
    table = {"x": np.sin(np.arange(row_count)), "target": np.arange(row_count)} | columns
    roles = {role: role for role in table if role != "x"}
    spec = {"task": "fit", "loss": loss, "data": roles, "validation": validation}
    return prepare_run(Document(spec), ambiset.load_registry(), table).splits


def list_ranges(splits):
    return [(s.training[0], s.training[-1] + 1, s.held_out[0], s.held_out[-1] + 1) for s in splits]


@settings(max_examples=25)
@given(folds=st.integers(2, 6), extra_count=st.integers(0, 20), is_timed=st.booleans())
def test_folds_partition_the_rows_evenly(folds, extra_count, is_timed):
    count = folds + extra_count
    columns = {"time": np.arange(count)} if is_timed else {}
    splits = list_splits({"type": "k_fold", "folds": folds}, count, **columns)
    assert sorted(np.concatenate([split.held_out for split in splits])) == list(range(count))
    assert len(splits) == folds and np.ptp([len(split.held_out) for split in splits]) <= 1
    for split in splits:
        assert sorted([*split.training, *split.held_out]) == list(range(count))
        assert not is_timed or np.ptp(split.held_out) == len(split.held_out) - 1


@pytest.mark.parametrize("validation", ["k_fold", "holdout"])
def test_random_splits_are_stratified_and_keep_clusters_whole(validation):
    is_positive, clusters = np.arange(50) < 5, np.arange(50) % 10
    for split in list_splits(validation, 50, "logistic", target=is_positive):
        assert (len(split.held_out), is_positive[split.held_out].sum()) == (10, 1)
    for split in list_splits(validation, 50, cluster=clusters):
        assert len(split.held_out) == 10
        assert not set(clusters[split.held_out]) & set(clusters[split.training])


def test_folds_divide_the_observations_of_counted_rows():
    for split in list_splits("k_fold", 2, counts=[600, 400]):
        assert split.held_out_mass == pytest.approx([0.12, 0.08], abs=0.03)
        assert split.held_out_mass + split.training_mass == pytest.approx([0.6, 0.4])


def test_a_timed_holdout_takes_the_latest_whole_periods():
    splits = list_splits({"type": "holdout", "fraction": 0.3}, time=np.arange(12)[::-1] // 3)
    assert list_ranges(splits) == [(0, 9, 9, 12)] and splits[0].name == "holdout"


@pytest.mark.parametrize(
    ("options", "times", "expected"),
    [
        ({"window": 5, "step": 4}, range(12), [(0, 5, 5, 9), (4, 9, 9, 12)]),
        ({"window": 5, "step": 4, "expanding": True}, range(12), [(0, 5, 5, 9), (0, 9, 9, 12)]),
        ({"window": 5, "step": 4}, np.arange(12) // 2, [(0, 6, 6, 10), (4, 10, 10, 12)]),
        ({"window": 2, "unit": "times"}, np.arange(12) // 3, [(0, 6, 6, 9), (3, 9, 9, 12)]),
    ],
    ids=["sliding", "expanding", "tied times", "in times"],
)
def test_rolling_windows(options, times, expected):
    assert list_ranges(list_splits({"type": "rolling", **options}, time=list(times))) == expected


@pytest.mark.parametrize(
    ("validation", "message"),
    [
        ({"type": "k_fold", "folds": 13}, r"validation\.folds: 13 folds need as many rows"),
        ({"type": "rolling", "window": 12}, r"validation\.window: .*nothing to hold out"),
        ({"type": "rolling", "unit": "times"}, r"needs `data\.time`"),
        ({"type": "holdout", "where": {"id": 1}}, r"validation\.where: matches 12 of 12"),
        ({"type": "holdout", "where": {"id": 1}, "fraction": 0.1}, "not both"),
        ({"type": "leave_group_out", "column": "id"}, "expected 2 to 1,000 groups in 'id', got 1"),
        ({"type": "leave_group_out", "column": "idd"}, "did you mean 'id'"),
    ],
)
def test_invalid_splits_name_the_option(validation, message):
    with pytest.raises((ambiset.SpecError, ambiset.DataError), match=message):
        list_splits(validation, id=np.ones(12))


@pytest.mark.parametrize("is_trimmed", [False, True])
def test_cross_validation_by_group_tunes_for_the_shift(is_trimmed):
    """One indicator per group fits that group's offset, which a new group does not share."""
    rng, groups = np.random.default_rng(0), np.arange(300) % 6
    features = rng.normal(size=(6, 4))[groups] + 0.1 * rng.normal(size=(300, 4))
    table = dict(zip("abcd", features.T, strict=True))
    table |= {"g": groups, "y": rng.normal(size=6)[groups] + 0.1 * rng.normal(size=300)}

    def choose_radius(splits):
        rule = {"type": "cross_validation", "radii": [0.001, 3], "splits": splits}
        ball = {"type": "wasserstein", "radius": rule}
        ambiguity = {"type": "trimming", "level": 0.02, "then": ball} if is_trimmed else ball
        spec = {"task": "fit", "loss": "squared", "data": {"target": "y", "id": "g"}}
        return ambiset.run(spec | {"ambiguity": ambiguity}, table).values["radius"]

    assert choose_radius("k_fold") == 0.001
    assert choose_radius({"type": "leave_group_out", "column": "g"}) == 3
