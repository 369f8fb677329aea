import json
import math

import jsonschema
import pytest
import yaml
from pydantic import Field

import ambiset
from ambiset.spec.document import Document
from ambiset.spec.schema import build_spec_schema
from tests.support import DATA, SPECS, make_registry, write_spec

FIT = f"task: fit\ndata: {{path: '{DATA / 'stackloss.csv'}', target: stack_loss}}\nloss: squared\n"


def resolve_spec(tmp_path, text, *settings):
    document = Document.open(write_spec(tmp_path / "s.yaml", text))
    for setting in settings:
        document = document.with_setting(setting)
    return document.resolve(ambiset.load_registry())


def test_every_error_comes_at_once_in_file_order(tmp_path):
    text = (
        "task: fit\n"
        "data: {path: a.csv, target: y, mising: drop}\n"
        "loss:\n  type: huber\n  treshold: 2\n"
        "cost: {norm: 0.5, scale: standrd}\n"
        "ambiguity: {type: wasserstein, radius: profil}\n"
        "reference: b.csv\n"
        "seed: 1\nseed: 2\n"
    )
    with pytest.raises(ambiset.SpecError) as caught:
        resolve_spec(tmp_path, text)
    lines = [
        line.removeprefix(f"{tmp_path / 's.yaml'}:") for line in str(caught.value).splitlines()
    ]
    assert [line.split(": ")[0] for line in lines] == [
        "2:32",
        "5:3",
        "6:8",
        "6:19",
        "7:32",
        "8:1",
        "10:1",
    ]
    assert lines[1] == "5:3: loss.treshold: unknown option; did you mean 'threshold'?"
    for line, hint in zip(
        lines,
        ("'missing'", "'threshold'", "1", "'standard'", "'profile'", "remove", "line 9"),
        strict=True,
    ):
        assert hint in line


def test_scalars_take_their_fields_types(tmp_path):
    spec = resolve_spec(
        tmp_path,
        "task: fit\ndata: {path: a.csv, target: no, features: [1, on], id: ~}\nloss: hinge\n"
        "cost: {norm: .inf, order: inf}\nambiguity: {type: wasserstein, radius: 1e-3}\n",
    )
    assert (spec.data.target, spec.data.features, spec.data.id) == ("no", ("1", "on"), None)
    assert (spec.cost.norm, spec.cost.order, spec.ambiguity.epsilon) == (math.inf, math.inf, 0.001)
    assert spec.data.path == tmp_path / "a.csv"


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(30)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ambiset init"),
        ("- a\n", "ambiset init"),
        ("task: fit\ndata:\n\tpath: a.csv\n", r"s\.yaml:3:1:.*tabs"),
        ("task: [fit\n", "not valid YAML"),
        ("task: &a [*a]\n", "aliases"),
        (ALIAS_BOMB, "aliases"),
        ("task: " + "[" * 3000 + "]" * 3000, "levels"),
        ("task: !!python/object/apply:os.getcwd []\n", "expected a name"),
        (FIT + "cost: {<<: [1]}\n", "4:8: `<<` takes a mapping"),
        (FIT + "? [a]\n: b\n", "plain name"),
        (FIT + "ambiguity: {type: wasserstein, radius: -1}\n", r"4:32: ambiguity\.radius"),
        (FIT + "ambiguity: {type: wasserstein, radius: .nan}\n", r"ambiguity\.radius"),
        (FIT + "ambiguity: {type: wasserstein, radius: 1, confidence: 0.9}\n", "no use for"),
        (FIT + "ambiguity: {type: trimming, level: 1}\n", "less than 1"),
        (FIT + "ambiguity: {type: trimming, then: trimming}\n", "cannot follow"),
        (FIT + "cost: {order: inf, label: 1}\n", "label price"),
        (FIT.replace("loss: squared\n", ""), "loss: the task 'fit' needs this key"),
    ],
    ids=lambda value: value[-30:],
)
def test_invalid_specs_name_the_cause(tmp_path, text, message):
    with pytest.raises(ambiset.SpecError, match=message):
        resolve_spec(tmp_path, text)


def test_errors_found_while_running_have_a_line_too(tmp_path):
    with pytest.raises(ambiset.SpecError, match=r"s\.yaml:4:8: cost\.fixed.*'air_flow'"):
        ambiset.run(write_spec(tmp_path / "s.yaml", FIT + "cost: {fixed: airflow}\n"))


def test_settings_expand_short_forms_and_start_paths_from_the_working_directory(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(DATA)
    text = FIT.replace("squared", "huber") + "ambiguity: wasserstein\n"
    spec = resolve_spec(
        tmp_path,
        text,
        "loss.threshold=3",
        "ambiguity.radius=0.2",
        "data=b.csv",
        "solver.time_limit=9",
        "cost.fixed=[a, b]",
    )
    assert (spec.loss.threshold, spec.ambiguity.epsilon, spec.solver.time_limit) == (3, 0.2, 9)
    assert (spec.data.path, spec.data.target, spec.cost.fixed) == (
        DATA / "b.csv",
        "stack_loss",
        ("a", "b"),
    )
    assert (
        resolve_spec(tmp_path, text, "require.coefficients.a.max=2").require["coefficients.a"].max
        == 2
    )
    assert resolve_spec(tmp_path, text, "ambiguity=").ambiguity is None
    with pytest.raises(ambiset.SpecError, match=r"--set loss\.treshold=3: .*'threshold'"):
        resolve_spec(tmp_path, text, "loss.treshold=3")


def test_a_spec_object_and_component_instances_run():
    entries = yaml.safe_load(FIT)
    loss = ambiset.load_registry().find(ambiset.Loss, "squared")()
    assert (
        ambiset.run(ambiset.Spec(**entries | {"loss": loss})).values == ambiset.run(entries).values
    )


def test_the_schema_accepts_the_examples_and_refuses_mistakes():
    validator = jsonschema.Draft202012Validator(build_spec_schema(ambiset.load_registry()))
    validator.check_schema(validator.schema)
    for path in SPECS.glob("*.yaml"):
        validator.validate(yaml.safe_load(path.read_text()))
    for mistake in ({"loss": "sqared"}, {"loss": {"type": "huber", "treshold": 1}}, {"sed": 1}):
        assert not validator.is_valid(yaml.safe_load(FIT) | mistake)


def test_earlier_mappings_of_a_merge_list_win(tmp_path):
    merge = "cost: {<<: [{norm: 1, order: 1}, {norm: 2, scale: none}], order: 2}"
    cost = resolve_spec(tmp_path, FIT + merge).cost
    assert (cost.norm, cost.order, cost.scale) == (1, 2, "none")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_indented_with_tabs_is_a_spec(tmp_path, encoding):
    entries = yaml.safe_load(FIT) | {"cost": {"fixed": ["a\tb", "\U0001f600"]}}
    (tmp_path / "s.json").write_text(json.dumps(entries, indent="\t"), encoding)
    document = Document.open(tmp_path / "s.json")
    assert document.entries == entries
    assert document.positions["loss",] == (7, 2)


def test_a_setting_nested_past_the_limit_is_refused(tmp_path):
    with pytest.raises(ambiset.SpecError, match="3,000 levels, and the limit is 40"):
        resolve_spec(tmp_path, FIT, ".".join("a" * 3000) + "=1")


class Kernel(ambiset.Component):
    kind = "kernel"


class Rbf(Kernel):
    name = "rbf"
    gamma: float = 0.5


class Smooth(ambiset.Task):
    name = "smooth"
    requires = frozenset({"data.time"})
    kernel: ambiset.Slot[Kernel] = Field("rbf", validate_default=True)
    others: tuple[ambiset.Slot[Kernel], ...] = ()
    prices: dict[str, float] = {}

    def answer(self, problem, context):
        gammas = [kernel.gamma for kernel in (self.kernel, *self.others)]
        return ambiset.Answer("Done.", {"gammas": gammas, "prices": self.prices})


@pytest.mark.parametrize("task", ["smooth", {"type": "smooth", "kernel": "rbf"}])
def test_a_sweep_reaches_into_a_plugins_short_forms_and_mappings(task):
    sweep = {
        "task.kernel.gamma": [1, 2],
        "task.others": [["rbf"]],
        "task.others.0.gamma": [7],
        "task.prices.BRK.B": [3],
    }
    spec = {"task": task, "data": {"time": "t"}, "sweep": sweep}
    runs = ambiset.run(spec, registry=make_registry(Rbf, Smooth)).runs
    assert [run.outcome.values["gammas"] for run in runs] == [[1, 7], [2, 7]]
    assert runs[0].outcome.values["prices"] == {"BRK.B": 3}


def test_a_task_may_require_any_key():
    with pytest.raises(ambiset.SpecError, match=r"data\.time: the task 'smooth' needs this key"):
        ambiset.run({"task": "smooth"}, registry=make_registry(Rbf, Smooth))


@pytest.mark.parametrize(
    ("setting", "key", "expected"),
    [
        ("data.where.a.b.min=1", "data", {"where": {"a.b": {"min": "1"}}}),
        ("data.where.min=1", "data", {"where": {"min": "1"}}),
        ("sweep.loss.level=[1]", "sweep", {"loss.level": ["1"]}),
        ("require.validation.r2.min=0", "require", {"validation.r2": {"min": "0"}}),
        ("cost.scale.a.b=2", "cost", {"scale": {"a.b": "2"}}),
        ("reference.id=a", "reference", {"id": "a"}),
        ("solver.time_limit=1", "solver", {"type": "auto", "time_limit": "1"}),
    ],
)
def test_dots_in_a_users_names_are_kept(setting, key, expected):
    assert Document({}).with_setting(setting).entries == {key: expected}
