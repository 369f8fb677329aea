"""The table of speed ratios: `python -m benchmarks [AREA ...]`. Run it while nothing else runs."""

import argparse
import os
import platform
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from benchmarks.markdown import print_table
from benchmarks.timing import Race, format_seconds, name_peer

AREAS = sorted(path.stem for path in Path(__file__).with_name("speed").glob("[a-z]*.py"))
HEADER = ["work", "peer", "ambiset", "the peer", "ratio", "command line", "agreement"]
RUN_COUNT, MAX_REPEATED_SECONDS = 3, 90


def run_races(area: str) -> list[Race]:
    """Run a short area several times, and keep each race's run of median ratio."""
    module, start_time = import_module(f"benchmarks.speed.{area}"), time.perf_counter()
    runs = [list(module.iter_races())]
    if time.perf_counter() - start_time < MAX_REPEATED_SECONDS:
        runs += [list(module.iter_races()) for _ in range(RUN_COUNT - 1)]
    return [
        sorted(races, key=lambda race: race.ratio)[len(races) // 2]
        for races in zip(*runs, strict=True)
    ]


def iter_rows(areas: list[str]) -> Iterator[list[str]]:
    for area in areas:
        for race in run_races(area):
            ratio = race.ratio
            yield [
                race.work,
                race.peer,
                format_seconds(race.seconds),
                format_seconds(race.peer_seconds),
                f"**{ratio:,.0f}×**" if ratio >= 9.95 else f"**{ratio:.2g}×**",
                format_seconds(race.command_seconds) if race.command_seconds else "",
                race.agreement,
            ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"any of {', '.join(AREAS)}")
    areas = parser.parse_args().areas or AREAS
    libraries = ", ".join(map(name_peer, ("numpy", "numba", "highspy")))
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {libraries}")
    print_table(HEADER, iter_rows(areas))
