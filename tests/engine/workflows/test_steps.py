import shutil

import jsonschema
import pytest
import yaml

import ambiset
from ambiset.result.schema import build_result_schema
from tests.support import DATA, make_fit_spec, write_spec

TRAIN = make_fit_spec("train.csv", "stack_loss")
SCORE = {"task": {"type": "predict", "model": {"step": "train"}}, "data": "new.csv"}
REFIT = {
    "task": "fit",
    "loss": "squared",
    "data": {"step": "score", "table": "predictions", "target": "prediction", "features": []},
}
STEPS = {"train": TRAIN, "score": SCORE, "refit": REFIT}


@pytest.fixture(autouse=True)
def data_files(tmp_path, monkeypatch, skip_figures):
    monkeypatch.chdir(tmp_path)
    for name in "train.csv", "new.csv":
        shutil.copy(DATA / "stackloss.csv", name)


def append_row(path):
    with open(path, "a") as file:
        file.write("70,20,85,90\n")


@pytest.mark.parametrize("out", [None, "out"])
def test_steps_pass_models_and_tables(out):
    result = ambiset.run({"steps": STEPS}, out=out)
    training_risk = ambiset.run(TRAIN).values["empirical_risk"]
    assert result["score"].values["mean_loss"] == pytest.approx(training_risk)
    # Least-squares predictions have the mean of the target.
    assert result["refit"].values["intercept"] == pytest.approx(368 / 21)
    jsonschema.validate(result.to_dict(), build_result_schema())


def test_a_second_run_repeats_only_what_changed(tmp_path):
    def list_reused(steps=STEPS):
        return ambiset.run({"steps": steps}, out="out").reused

    first = ambiset.run({"steps": STEPS}, out="out")
    second = ambiset.run({"steps": STEPS}, out="out")
    assert (first.reused, second.reused) == ([], ["train", "score", "refit"])
    assert second.to_dict() == first.to_dict()
    append_row("new.csv")
    assert list_reused() == ["train"]
    (tmp_path / "out" / "score" / "predictions.csv").unlink()
    assert list_reused() == ["train", "refit"]
    assert list_reused(STEPS | {"refit": REFIT | {"loss": "absolute"}}) == ["train", "score"]
    append_row("train.csv")
    assert list_reused() == []


def test_a_failed_requirement_stops_later_steps(cli, tmp_path):
    spec = write_spec(tmp_path / "s.yaml", {"steps": STEPS})
    arguments = ("run", spec, "--out", "out", "--set", "steps.score.require.rmse.max=1")
    result = cli(*arguments, "--json")
    assert (result.status, list(result.json["steps"])) == (5, ["train", "score"])
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["score", "train"]
    resumed = cli(*arguments)
    assert resumed.status == 5 and "score (unchanged)" in resumed.out
    assert (resumed.out + resumed.err).count("Requirement failed") == 1
    assert "Not run: 'refit'" in resumed.out


def test_an_error_names_its_step_and_keeps_earlier_ones(tmp_path):
    with pytest.raises(ambiset.DataError, match=r"^step 'score': .*absent\.csv"):
        ambiset.run({"steps": STEPS | {"score": SCORE | {"data": "absent.csv"}}}, out="out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["train"]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"steps": {}}, "steps: expected"),
        ({"steps": STEPS, "seed": 1}, "seed: .*move this one into a step"),
        ({"steps": {"../a": TRAIN}}, "use letters"),
        ({"steps": {"a": TRAIN, "A": TRAIN}}, "another case"),
        ({"steps": {"a": "fit.yaml"}}, "expected a spec"),
        ({"steps": {"score": SCORE, "train": TRAIN}}, r"s\.yaml:6:9: .*no earlier step"),
        (
            {"steps": STEPS | {"last": TRAIN | {"loss": "sqared"}}},
            r"steps\.last\.loss: .*'squared'",
        ),
        ({"steps": STEPS | {"train": TRAIN | {"sweep": {"seed": [1]}}}}, "is a sweep"),
        (
            {"steps": STEPS | {"last": REFIT | {"data": {"step": "train", "path": "a"}}}},
            "cannot go",
        ),
        (SCORE, "valid only inside `steps`"),
    ],
)
def test_invalid_steps_are_refused_before_any_runs(cli, tmp_path, entries, message):
    spec = write_spec(tmp_path / "s.yaml", entries)
    with pytest.raises(ambiset.SpecError, match=message):
        ambiset.run(spec, out="out")
    assert not (tmp_path / "out").exists()
    assert cli("validate", spec).status == 2


def test_an_unknown_table_names_the_others():
    refit = REFIT | {"data": REFIT["data"] | {"table": "prediction"}}
    with pytest.raises(ambiset.SpecError, match=r"refit\.data\.table.*did you mean 'predictions'"):
        ambiset.run({"steps": STEPS | {"refit": refit}})


def test_in_memory_data_serves_the_steps_without_a_source():
    columns = {"x": [0, 1, 2], "y": [1, 3, 5]}
    line = {"task": "fit", "loss": "squared", "data": {"target": "y"}}
    swept = {"task": {"type": "predict", "model": {"step": "line"}}, "sweep": {"seed": [1, 2]}}
    spec = {"steps": {"train": TRAIN, "line": line, "swept": swept}}
    result = ambiset.run(spec, columns, out="out")
    assert result["train"].values["rows_used"] == 21
    assert result["swept"].summary["rmse"].to_list() == pytest.approx([0, 0], abs=1e-9)
    assert ambiset.run(spec, columns, out="out").reused == ["train", "line"]
    assert ambiset.run(spec, columns | {"y": [1, 3, 6]}, out="out").reused == ["train"]


def test_a_result_is_a_model_and_its_spec_runs_again(tmp_path):
    models = [ambiset.run(TRAIN | {"loss": loss}) for loss in ("squared", "absolute")]
    expected = [model.values["empirical_risk"] for model in models]
    result = ambiset.run(SCORE | {"task": {"type": "predict", "model": models[0]}})
    assert result.values["mean_loss"] == pytest.approx(expected[0])
    (tmp_path / "again.yaml").write_text(yaml.safe_dump(result.spec))
    assert ambiset.run("again.yaml").values == result.values
    swept = ambiset.run(SCORE | {"task": "predict", "sweep": {"task.model": models}})
    assert swept.summary["mean_loss"].to_list() == pytest.approx(expected)
