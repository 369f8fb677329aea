"""Every task gives the same answer from a frame and from each file format."""

import pandas as pd
import pytest
import yaml

import ambiset
from tests.support import SPECS

TASKS = [task.name for task in ambiset.load_registry().of_kind(ambiset.Task)]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "parquet": lambda frame, path: frame.to_parquet(path, index=True),
    "xlsx": lambda frame, path: frame.to_excel(path, engine="xlsxwriter"),
}


def flatten_values(value, prefix=""):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {
            k: v for key, item in items for k, v in flatten_values(item, f"{prefix}.{key}").items()
        }
    return {prefix: value}


@pytest.mark.parametrize("task", [task for task in TASKS if (SPECS / f"{task}.yaml").exists()])
def test_file_format_does_not_change_answer(tmp_path, monkeypatch, task):
    monkeypatch.chdir(SPECS)
    spec = yaml.safe_load((SPECS / f"{task}.yaml").read_text())
    frames = {}
    for key in {"data", "reference"} & spec.keys():
        spec[key] = {"path": spec[key]} if isinstance(spec[key], str) else spec[key]
        if "path" in spec[key]:
            frames[key] = pd.read_csv(spec[key]["path"])
    expected = {
        key: pytest.approx(value, rel=1e-6) if isinstance(value, float) else value
        for key, value in flatten_values(ambiset.run(spec, **frames).values).items()
    }
    for suffix, write in WRITERS.items():
        for key, frame in frames.items():
            spec[key]["path"] = tmp_path / f"{key}.{suffix}"
            write(frame, spec[key]["path"])
        assert flatten_values(ambiset.run(spec).values) == expected, suffix
