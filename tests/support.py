"""Shared test helpers."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

import ambiset
from ambiset.runner import prepare_run
from ambiset.spec.document import Document

ROOT = Path(__file__).parents[1]
SPECS = ROOT / "specs"
DATA = SPECS / "data"


def make_fit_spec(path, target, loss="squared", **data):
    return {"task": "fit", "loss": loss, "data": {"path": str(path), "target": target, **data}}


def load_sample(spec, data=None):
    return prepare_run(Document.open(spec), ambiset.load_registry(), data).context.sample


def write_spec(path, spec):
    path.write_text(spec if isinstance(spec, str) else yaml.safe_dump(spec, sort_keys=False))
    return path


def parse_strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return parse_strict_json(self.out)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was not met in {timeout} s"
        time.sleep(0.01)


def make_registry(*components):
    """Return a registry of the installed components and `components`."""
    registry = ambiset.Registry()
    for entry in ambiset.load_registry().entries():
        registry.add([entry.component], entry.origin)
    registry.add(components, "tests")
    return registry
