"""The output of `ambiset explain`."""

import textwrap
from typing import Any

from ambiset.result.serialization import to_json_compatible, to_yaml
from ambiset.result.summary import LINE_WIDTH, format_table
from ambiset.runner import PreparedRun
from ambiset.solving.solver import Solver
from ambiset.task import Exhibit


def build_explanation(run: PreparedRun, run_count: int) -> dict[str, Any]:
    spec, problem, selection = run.spec, run.problem, run.selection
    explanation = {
        "spec": to_json_compatible(spec.dump(), strict=True),
        "runs": run_count,
        "problem": problem.describe() if problem else (spec.task.__doc__ or "").partition("\n")[0],
        "solver": selection.solver.name if selection else None,
        "guarantee": selection.solver.guarantee(problem) if selection else None,
    }
    if selection is None:
        return explanation | {"passed_over": {}}
    is_named = spec.solver.name == selection.solver.name
    reason = "the spec names" if is_named else "it ranks after"
    no_objection = f"could solve it, but {reason} '{selection.solver.name}'"
    passed_over = {
        solver.name: selection.objections.get(solver.name, ["solves other kinds of problem"])
        or [no_objection]
        for solver in run.context.registry.of_kind(Solver)
        if solver.solves and solver.name != selection.solver.name
    }
    return explanation | {"passed_over": passed_over}


def format_explanation(explanation: dict[str, Any]) -> str:
    spec = to_yaml(explanation["spec"])
    qualifier = f" (the first of {explanation['runs']} runs)" if explanation["runs"] > 1 else ""
    blocks = [
        f"Spec{qualifier}\n{textwrap.indent(spec.rstrip(), '  ')}",
        f"Problem\n{textwrap.indent(textwrap.fill(explanation['problem'], LINE_WIDTH - 2), '  ')}",
    ]
    if explanation["solver"] is None:
        return "\n\n".join([*blocks, "Solver\n  None: the task poses no main problem."])
    reasons = [
        (name, "; ".join(objections)) for name, objections in explanation["passed_over"].items()
    ]
    blocks.append(f"Solver\n  {explanation['solver']} (guarantee: {explanation['guarantee']})")
    return "\n\n".join([*blocks, f"Passed over\n{format_table(Exhibit(reasons))}"])
