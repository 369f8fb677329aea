"""Time Evidently's drift preset on the two tables in a .npy file, and print JSON."""

import json
import sys
import time

import evidently
import numpy as np
import pandas as pd
from evidently.presets import DataDriftPreset


def find_drifted_columns(data: pd.DataFrame, reference: pd.DataFrame) -> list[str]:
    """Above 1,000 rows the preset's scores are distances, which drift above their threshold."""
    snapshot = evidently.Report([DataDriftPreset()]).run(data, reference)
    return [
        metric["config"]["column"]
        for metric in snapshot.dict()["metrics"]
        if "column" in metric["config"] and metric["value"] >= metric["config"]["threshold"]
    ]


if __name__ == "__main__":
    tables = [pd.DataFrame(x).add_prefix("x") for x in np.load(sys.argv[1])]
    find_drifted_columns(*(table.iloc[:1500, :2] for table in tables))
    start = time.perf_counter()
    columns = find_drifted_columns(*tables)
    seconds = time.perf_counter() - start
    print(json.dumps({"version": evidently.__version__, "seconds": seconds, "columns": columns}))
