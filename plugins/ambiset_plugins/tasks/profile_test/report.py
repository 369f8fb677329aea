"""The answer of `profile_test`."""

from functools import cache

from ambiset import Answer, Figure, Solution
from ambiset.problems.projection import Relocation
from ambiset_plugins.tasks.projection_report import MovedSample, Verdict


def build_answer(verdict: Verdict, claim: str, solution: Solution[Relocation] | None) -> Answer:
    """Without a `solution`, the projection is a first-order estimate and has no distribution."""
    headline = verdict.write_headline(claim)
    figures = [Figure("The statistic and its distribution under the claim", verdict.draw_null)]
    if solution is None:
        exhibits = [verdict.build_exhibit("about ")]
        return Answer(headline, verdict.values, None, exhibits, {}, figures, "estimate")
    get_moved = cache(lambda: MovedSample.from_relocation(solution.point))
    qualifier = "" if solution.guarantee == "exact" else "at most "
    return Answer(
        headline,
        verdict.values,
        solution,
        [verdict.build_exhibit(qualifier), lambda: get_moved().build_exhibit()],
        {"distribution": lambda: get_moved().build_table()},
        figures,
        "estimate" if verdict.null.monte_carlo_error else "exact",
    )
