"""A newsvendor against the modelling library RSOME, which takes about a minute."""

from collections.abc import Iterator

import numpy as np

from benchmarks.speed.decisions import MAX_DEMAND, Newsvendor
from benchmarks.timing import Race, name_peer, time_call, time_command, time_peer


def solve_with_rsome(newsvendor: Newsvendor) -> float:
    """Use a scenario for each row and an affine decision rule, which bounds the worst case."""
    import rsome
    from rsome import dro, lpg_solver

    row_count, item_count = newsvendor.demand.shape
    model = dro.Model(row_count)
    demand, distance = model.rvar(item_count), model.rvar()
    ambiguity = model.ambiguity()
    for row, observed in enumerate(newsvendor.demand):
        is_near = rsome.norm(demand - observed, 1) <= distance
        ambiguity[row].suppset(demand >= 0, demand <= MAX_DEMAND, is_near)
    ambiguity.exptset(rsome.E(distance) <= newsvendor.radius)
    ambiguity.probset(model.p == np.full(row_count, 1 / row_count))
    order, unsold = model.dvar(item_count), model.dvar(item_count)
    unsold.adapt(demand)
    unsold.adapt(distance)
    for row in range(row_count):
        unsold.adapt(row)
    margin = newsvendor.price - newsvendor.cost
    model.minsup(-margin @ order + rsome.E(newsvendor.price @ unsold), ambiguity)
    model.st(unsold >= 0, unsold >= order - demand, order >= 0)
    model.st(newsvendor.cost @ order <= newsvendor.budget)
    model.solve(lpg_solver, display=False)
    return float(model.get())


def iter_races() -> Iterator[Race]:
    newsvendor = Newsvendor(200, 10)
    seconds, objective = time_call(newsvendor.solve)
    peer_seconds, bound = time_peer(
        lambda: solve_with_rsome(newsvendor), lambda: solve_with_rsome(Newsvendor(5, 2))
    )
    agreement = f"an exact {objective:.1f}; the peer's bound is {bound:.1f}"
    command_seconds = time_command(newsvendor.spec, data=newsvendor.columns)
    work = "newsvendor with bounds, 200 × 10"
    yield Race(work, name_peer("rsome"), seconds, peer_seconds, agreement, command_seconds)
