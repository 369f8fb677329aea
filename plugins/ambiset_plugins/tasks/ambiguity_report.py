"""How tasks present a settled ambiguity set."""

from typing import Any

from ambiset import Ambiguity, Solution, format_value, qualify_value


def describe_set_risk(ambiguity: Ambiguity, risk: float, solution: Solution[Any] | None) -> str:
    """Return a phrase such as '0.2 at its maximum over a Wasserstein ball of radius 0.1'."""
    text = format_value(risk)
    if solution and solution.guarantee == "local":
        text = qualify_value(text, solution.guarantee)
    extremum = "minimum" if ambiguity.trims else "maximum"
    return f"{text} at its {extremum} over {ambiguity.describe()}"


def list_ambiguity_facts(values: dict[str, Any]) -> list[tuple[str, Any]]:
    """Return the level and the radius in a result's `values`, each with its reason."""
    facts = []
    if "level_reason" in values:
        facts.append(("level", f"{format_value(values['level'])} ({values['level_reason']})"))
    if "radius_rule" in values:
        reason = f"{values['radius_rule']}: {values['radius_reason']}".removeprefix("fixed: ")
        facts.append(("radius", f"{format_value(values['radius'])} ({reason})"))
    return facts
