"""Plugins as users get them: installed packages, found through their entry points."""

import os
import re
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest

from tests.support import DATA, ROOT, SPECS, parse_strict_json

EXAMPLE = ROOT / "plugins" / "example"


def run_python(site, *arguments):
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )


def compute_values(site, spec, *settings):
    result = run_python(
        site, "-m", "ambiset", "run", spec, "--json", *(f"--set={s}" for s in settings)
    )
    assert result.returncode == 0, result.stderr
    return parse_strict_json(result.stdout)["values"]


def install_package(package, site):
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, package], check=True)
    return site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return install_package(EXAMPLE, tmp_path_factory.mktemp("site"))


def test_the_examples_set_agrees_with_its_conic_dual(site):
    table = np.loadtxt(DATA / "stackloss.csv", delimiter=",", skiprows=1)
    x, y = np.column_stack([table[:, :3] - table[:, :3].mean(axis=0), np.ones(21)]), table[:, 3]
    beta, losses, caps, level, multiplier = (
        cp.Variable(4),
        cp.Variable(21),
        cp.Variable(21),
        cp.Variable(),
        cp.Variable(),
    )
    constraints = [
        losses >= cp.square(y - x @ beta),
        cp.ExpCone(losses - level, multiplier * np.ones(21), caps),
        cp.sum(caps) <= 21 * multiplier,
    ]
    expected = cp.Problem(cp.Minimize(level + 0.1 * multiplier), constraints).solve(cp.CLARABEL)
    values = compute_values(
        site,
        EXAMPLE / "specs" / "kullback_leibler.yaml",
        f"data={DATA / 'stackloss.csv'}",
        "data.target=stack_loss",
    )
    assert values["objective"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "spec", sorted((EXAMPLE / "specs").glob("*.yaml")), ids=lambda path: path.stem
)
def test_the_examples_specs_run(site, spec):
    values = compute_values(site, spec)
    assert values["objective"] > values["empirical_risk"] > 0


def test_the_examples_loss_works_under_trimming_and_in_a_region(site):
    spec = EXAMPLE / "specs" / "log_cosh.yaml"
    assert compute_values(site, spec, "ambiguity=trimming")["trimmed_rows"] == [1, 3, 4, 21]
    low, high = compute_values(site, spec, "ambiguity=", "task=confidence_region")["intervals"][
        "air_flow"
    ]
    assert 0 < low < high


def test_the_example_passes_the_conformance_kit(site):
    program = "import ambiset.testing as kit, ambiset_example as plugin\n"
    program += "for component in plugin.ambiset_components(): kit.check_component(component)"
    result = run_python(site, "-c", program)
    assert result.returncode == 0, result.stderr


def write_distribution(directory, source):
    (directory / "acme.py").write_text(source)
    (info := directory / "acme_losses-2.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-losses\nVersion: 2.0\n")
    (info / "entry_points.txt").write_text("[ambiset]\nacme = acme\n")
    return directory


HOOK = "import ambiset\n@ambiset.hookimpl\ndef ambiset_components():\n    return [Mine]\n"
LOSS = HOOK + "class Mine(ambiset.ResidualLoss):\n    lipschitz = curvature = 1.0\n"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise ImportError('no GPU')", "no GPU"),
        (HOOK, "NameError"),
        (LOSS + "    name = 'mine'", "`convex`"),
    ],
)
def test_a_broken_plugin_logs_one_warning(tmp_path, source, cause):
    result = run_python(
        write_distribution(tmp_path, source), "-m", "ambiset", "run", SPECS / "fit.yaml"
    )
    (warning,) = result.stderr.splitlines()
    assert result.returncode == 0
    assert "acme-losses 2.0" in warning and cause in warning


def test_a_name_clash_names_both_and_affects_no_other_spec(tmp_path):
    write_distribution(tmp_path, LOSS + "    name = 'huber'\n    convex = True")
    result = run_python(tmp_path, "-m", "ambiset", "run", SPECS / "fit.yaml", "--set", "loss=huber")
    assert result.returncode == 2
    assert "acme-losses 2.0" in result.stderr and "ambiset 0." in result.stderr
    assert compute_values(tmp_path, SPECS / "fit.yaml")["rows_used"] == 1030


def test_a_plugins_crash_is_a_message(tmp_path):
    source = LOSS + "    name = 'mine'\n    convex = True\n"
    source += "    def value(self, u):\n        print('noise')\n        return 1 / 0\n"
    source += "    derivative = second_derivative = value"
    result = run_python(
        write_distribution(tmp_path, source),
        "-m",
        "ambiset",
        "run",
        SPECS / "fit.yaml",
        "--set",
        "loss=mine",
        "--json",
    )
    assert result.returncode == 4 and "Traceback" not in result.stderr
    assert "ZeroDivisionError in acme" in parse_strict_json(result.stdout)["error"]["message"]


def test_the_tutorial_goes_from_an_empty_directory_to_a_solved_spec(tmp_path):
    page = (ROOT / "docs" / "plugins.md").read_text()
    for name, contents in re.findall(r"```\w+\n# (\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(contents)
    site = install_package(tmp_path / "acme", tmp_path / "site")
    run_python(site, "-m", "ambiset", "init", "fit", "--out", tmp_path)
    assert compute_values(site, tmp_path / "acme.yaml")["radius_rule"] == "profile"
    assert "1 passed" in run_python(site, "-m", "pytest", tmp_path / "test_acme.py").stdout
