"""The drift gate against Evidently's drift preset.

Evidently needs an older pandas, so it runs under the interpreter that EVIDENTLY_PYTHON names.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ambiset
from benchmarks.timing import Race, time_call, time_command

ROW_COUNT, COLUMN_COUNT = 50_000, 30
GATE = {
    "task": {"type": "similarity_test", "significance": 0.01},
    "ambiguity": {"type": "trimming", "level": 0.05},
}


def run_evidently(interpreter: str, tables: np.ndarray) -> dict:
    """Return Evidently's version, its seconds and the columns in which it finds drift."""
    with tempfile.TemporaryDirectory() as directory:
        np.save(path := Path(directory, "tables.npy"), tables)
        command = [interpreter, "-I", str(Path(__file__).with_name("_evidently.py")), str(path)]
        environment = os.environ | {"DO_NOT_TRACK": "1"}
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout
    return json.loads(output.splitlines()[-1])


def iter_races() -> Iterator[Race]:
    if not (interpreter := os.environ.get("EVIDENTLY_PYTHON")):
        print("drift: skipped; set EVIDENTLY_PYTHON to a Python with Evidently", file=sys.stderr)
        return
    tables = np.random.default_rng(0).standard_normal((2, ROW_COUNT, COLUMN_COUNT))
    tables[0, :, 3] += 0.5
    seconds, result = time_call(lambda: ambiset.run(GATE, *tables))
    peer = run_evidently(interpreter, tables)
    data, reference = ({f"x{j}": column for j, column in enumerate(x.T)} for x in tables)
    drifted = result.values["drifted_columns"]
    yield Race(
        f"drift, {ROW_COUNT:,} × {COLUMN_COUNT} a side",
        f"Evidently {peer['version']}",
        seconds,
        peer["seconds"],
        "the same column" if drifted == peer["columns"] else f"{drifted} against {peer['columns']}",
        time_command(GATE, data=data, reference=reference),
    )
