"""The conformance kit: each check raises an error that names the rule that a component breaks.

A check takes a component, or its class if it has no required option. It need not be installed.
"""

from collections.abc import Callable
from typing import Any

from ambiset.plugin.component import Component
from ambiset.testing.ambiguity_checks import check_ambiguity, check_level_rule, check_radius_rule
from ambiset.testing.assertions import ConformanceError, build_instance, build_registry
from ambiset.testing.data_checks import check_reader, check_transform
from ambiset.testing.equation_checks import check_equation
from ambiset.testing.integration_checks import check_moment, check_task
from ambiset.testing.numerical_checks import check_cost, check_loss
from ambiset.testing.problem_checks import check_problem
from ambiset.testing.solvers import check_solver

__all__ = [
    "ConformanceError",
    "build_registry",
    "check_ambiguity",
    "check_component",
    "check_cost",
    "check_equation",
    "check_level_rule",
    "check_loss",
    "check_moment",
    "check_problem",
    "check_radius_rule",
    "check_reader",
    "check_solver",
    "check_task",
    "check_transform",
]

_CHECKS: dict[str, Callable[[Any], None]] = {
    "ambiguity": check_ambiguity,
    "cost": check_cost,
    "equation": check_equation,
    "level_rule": check_level_rule,
    "loss": check_loss,
    "moment": check_moment,
    "radius_rule": check_radius_rule,
    "reader": check_reader,
    "solver": check_solver,
    "task": check_task,
    "transform": check_transform,
}


def check_component(component: Component | type[Component]) -> None:
    """Run the check of the component's kind."""
    instance = build_instance(component)
    if check := _CHECKS.get(instance.kind):
        check(instance)
