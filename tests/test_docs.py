"""The manual's examples run, its links resolve, and its references are current."""

import re
import shlex
import sys
from types import ModuleType

import pytest

import ambiset
from docs.api import build_api_reference
from docs.reference import build_spec_reference
from tests.support import ROOT, SPECS, write_spec

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def list_blocks(language, pattern):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
        )
        if re.search(pattern, block, re.MULTILINE)
        and not block.startswith(
            ("# acme", "# test_acme")
        )  # the tutorial's own test installs these
    ]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A directory that looks like both specs/ and the repository's root."""
    for name, target in (("data", SPECS / "data"), ("models", SPECS / "models"), ("specs", SPECS)):
        (tmp_path / name).symlink_to(target)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("block", list_blocks("yaml", r"^(task|steps):"))
def test_spec_runs_and_meets_its_requirements(block, workspace):
    result = ambiset.run(write_spec(workspace / "spec.yaml", block))
    assert str(result)
    assert result.exit_status == (5 if "# fails" in block else 0)


@pytest.mark.parametrize("block", list_blocks("python", ""))
def test_program_runs(block, workspace, monkeypatch):
    monkeypatch.setitem(sys.modules, "manual", module := ModuleType("manual"))
    exec(block, vars(module))


@pytest.mark.parametrize("block", list_blocks("sh", r"^ambiset (?!.*(acme|scheduler))"))
def test_commands_run(block, workspace, cli):
    for line in block.splitlines():
        if line.startswith("ambiset "):
            words = shlex.split(line.partition(" >")[0], comments=True)
            assert cli(*words[1:]).status in (0, 5), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{target}#{anchor}"


@pytest.mark.parametrize(
    ("name", "build_page"), [("reference", build_spec_reference), ("api", build_api_reference)]
)
def test_the_reference_is_current(name, build_page):
    assert (ROOT / "docs" / f"{name}.md").read_text() == build_page(), f"run python -m docs.{name}"
