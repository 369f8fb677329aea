"""Time a function of R's robustbase, which must be installed."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

_PROGRAM = """
suppressMessages(library(robustbase))
table <- matrix(readBin("table", "double", {size}), {row_count}, byrow = TRUE)
times <- c()
while (length(times) < 7 && sum(times) < 2) {{
  set.seed(1)
  start <- Sys.time()
  fit <- {call}
  times <- c(times, as.numeric(Sys.time() - start, "secs"))
}}
cat(median(times), format(c({output}), digits = 17), as.character(packageVersion("robustbase")))
"""


def time_in_r(table: np.ndarray, call: str, output: str) -> tuple[float, np.ndarray, str]:
    """Return the median seconds of `fit <- call`, the numbers in `output`, and the version."""
    program = _PROGRAM.format(size=table.size, row_count=len(table), call=call, output=output)
    with tempfile.TemporaryDirectory() as directory:
        table.tofile(Path(directory, "table"))
        Path(directory, "race.R").write_text(program)
        process = subprocess.run(
            ["Rscript", "race.R"], cwd=directory, check=True, capture_output=True, text=True
        )
    seconds, *numbers, version = process.stdout.split()
    return float(seconds), np.array(numbers, dtype=float), version
