"""Every example spec runs, and its result, its files and its page are sound."""

import html
import os
import re
import shutil
import subprocess

import jsonschema
import pytest

import ambiset
from ambiset.result.schema import build_result_schema
from tests.support import ROOT, SPECS, parse_strict_json

CHROMIUM = shutil.which("chromium")
STORED = sorted((ROOT / "tests" / "stored").glob("format-*/*/"))

# Loaded beside the page, it reports what a reader would see.
PROBE = """<iframe src="report.html" style="width: 900px" onload="
const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
document.body.textContent = JSON.stringify({
  headline: page.querySelector('h1').textContent,
  figure_heights: all('figure svg').map((svg) => Math.round(svg.getBoundingClientRect().height)),
  scripts: page.scripts.length,
  overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  text: page.body.textContent,
})"></iframe>"""


def render_in_browser(directory):
    (directory / "probe.html").write_text(PROBE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += (
        " --disable-background-networking --disable-component-update --allow-file-access-from-files"
    )
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    command = [
        CHROMIUM,
        *flags.split(),
        f"--user-data-dir={directory / 'profile'}",
        (directory / "probe.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return parse_strict_json(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


@pytest.mark.parametrize("spec", sorted(SPECS.glob("*.yaml")), ids=lambda path: path.stem)
def test_example_runs_and_writes_valid_output(spec, tmp_path):
    assert spec.read_text().startswith("#")
    result = ambiset.run(spec, out=tmp_path)
    jsonschema.validate(result.to_dict(), build_result_schema())
    pages = list(tmp_path.rglob("report.html"))
    assert pages and not any(
        re.search(r'(src|href)="(?!#|data:)', page.read_text()) for page in pages
    )
    assert not any("mathdefault" in page.read_text() for page in pages)  # raw TeX on a log axis
    if spec.stem == getattr(result, "task", None):
        if not CHROMIUM:
            pytest.skip("the report was not rendered: needs chromium on the PATH")
        rendered = render_in_browser(tmp_path)
        assert (rendered["headline"], rendered["overflows"]) == (result.headline, False)
        assert rendered["figure_heights"] and min(rendered["figure_heights"]) > 200


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")
def test_markup_in_a_name_is_shown_and_not_run(tmp_path):
    name = "</svg><script>1</script>"
    ambiset.run(
        {"task": "fit", "loss": "squared", "data": {"target": "y"}},
        {name: [1, 2, 4], "y": [1, 2, 3]},
        out=tmp_path,
    )
    rendered = render_in_browser(tmp_path)
    assert rendered["scripts"] == 0 and rendered["text"].count(name) >= 2


def test_every_task_has_a_stored_result():
    assert {task.name for task in ambiset.load_registry().of_kind(ambiset.Task)} <= {
        path.name for path in STORED
    }


@pytest.mark.parametrize("directory", STORED, ids=lambda path: f"{path.parent.name} {path.name}")
def test_stored_output_still_opens(directory):
    """These directorys are never rewritten. A new format adds its own beside them."""
    if (directory / "sweep.json").exists():
        sweep = ambiset.SweepResult.load(directory)
        assert sweep.summary.write_csv() == (directory / "summary.csv").read_text()
        return
    result = ambiset.Result.load(directory)
    assert result.to_dict() == parse_strict_json((directory / "result.json").read_text())
    jsonschema.validate(result.to_dict(), build_result_schema())
    assert result.headline[:30] in str(result)
    assert all(table.width for table in result.tables.values())


def test_a_stored_model_still_predicts():
    stored = ROOT / "tests" / "stored" / "format-1" / "fit"
    data = {"path": SPECS / "data" / "stackloss.csv"}
    predicted = ambiset.run(
        {"task": {"type": "predict", "model": stored / "result.json"}, "data": data}
    )
    assert predicted.values["mean_loss"] == pytest.approx(
        ambiset.Result.load(stored).values["empirical_risk"]
    )
