"""Write reference.md from the installed components: `python -m docs.reference`."""

from itertools import groupby
from pathlib import Path
from typing import Any

import ambiset
from ambiset.cli.plugin_listing import describe_components, describe_options, format_default
from ambiset.spec.model import Steps

INTRODUCTION = """# Spec reference

Generated from the components by `python -m docs.reference`. `ambiset plugins` lists the same for
whatever is installed, and `ambiset schema` gives it to an editor.

A component is written `{type: NAME, option: value}`, or just `NAME` when it takes no options. An
unknown key is an error, and so is one that the task would ignore. Paths start from the spec's
directory. `inf` is infinity, and an empty value means that the key is left out.
"""
KINDS = {
    "task": "Tasks",
    "loss": "Losses",
    "cost": "Costs",
    "ambiguity": "Ambiguity sets",
    "radius_rule": "Radius rules",
    "level_rule": "Level rules",
    "reader": "Readers",
    "transform": "Transforms",
    "splitter": "Splitters",
    "equation": "Estimating equations",
    "moment": "Moment conditions",
    "solver": "Solvers",
}


def format_options(described: dict[str, dict[str, Any]]) -> str:
    rows = [
        f"| `{name}` | {format_default(option)} | {option['description'].replace('|', '&#124;')} |"
        for name, option in described.items()
    ]
    return "\n".join(["| key | default | meaning |", "|---|---|---|", *rows, ""])


def build_spec_reference() -> str:
    parts = [INTRODUCTION, "## Top level\n", format_options(describe_options(ambiset.Spec))]
    parts += [
        "A job of [steps](jobs.md#steps) has these in place of them:\n",
        format_options(describe_options(Steps)),
    ]
    parts += ["## data and reference\n", format_options(describe_options(ambiset.Source))]
    parts += [
        "A `reference` may be a distribution instead:\n",
        format_options(describe_options(ambiset.Distribution)),
    ]
    built_in = [
        c
        for c in describe_components(ambiset.load_registry())
        if c["origin"].startswith("ambiset ")
    ]
    by_kind = {kind: list(group) for kind, group in groupby(built_in, key=lambda c: c["kind"])}
    shared = describe_options(ambiset.Solver)
    for kind in dict.fromkeys([*KINDS, *by_kind]):
        parts.append(f"## {KINDS.get(kind, kind.replace('_', ' ').capitalize() + 's')}\n")
        parts += ["Every solver takes these:\n", format_options(shared)] if kind == "solver" else []
        for component in by_kind[kind]:
            own = {
                k: v for k, v in component["options"].items() if kind != "solver" or k not in shared
            }
            parts.append(f"### {component['name']}\n\n{component['description']}\n")
            parts += [format_options(own)] if own else []
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(build_spec_reference(), encoding="utf-8")
