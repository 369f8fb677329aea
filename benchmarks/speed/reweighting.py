"""Logistic fits over χ² and CVaR sets against dro."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import ambiset
from benchmarks.speed.fits import (
    describe_agreement,
    import_dro_model,
    make_linear_data,
    time_fit_command,
)
from benchmarks.timing import Race, name_peer, time_call, time_peer

SETS = (
    ({"type": "chi_square", "radius": 0.3}, "chi2_dro", "Chi2DRO", {"eps": 0.3}),
    ({"type": "cvar", "tail": 0.6}, "cvar_dro", "CVaRDRO", {"alpha": 0.6}),
)


def fit_dro(module: str, class_name: str, options: dict[str, float], x: Any, y: Any) -> Any:
    """Return each row's loss under dro's model."""
    import_dro_model()
    model_class = getattr(import_module(f"dro.linear_model.{module}"), class_name)
    model = model_class(x.shape[1], "logistic", solver="CLARABEL")
    model.update(options)
    fitted = model.fit(x, y)
    return np.logaddexp(0, -y * (x @ fitted["theta"] + fitted["b"]))


def iter_races() -> Iterator[Race]:
    x, y = make_linear_data(5000, 50, classes=True)
    for ambiguity, *peer in SETS:
        spec = {"task": "fit", "loss": "logistic", "ambiguity": ambiguity}
        seconds, result = time_call(partial(ambiset.run, spec, (x, y)))
        peer_seconds, losses = time_peer(
            partial(fit_dro, *peer, x, y), partial(fit_dro, *peer, x[:500], y[:500])
        )
        stress = ambiset.run(
            {"task": {"type": "worst_case", "losses": "loss"}, "ambiguity": ambiguity},
            {"loss": losses},
        )
        agrees = describe_agreement(result.values["objective"], stress.values["worst_case"])
        work = f"logistic fit over `{ambiguity['type']}`, 5,000 × 50"
        yield Race(
            work, name_peer("dro"), seconds, peer_seconds, agrees, time_fit_command(spec, x, y)
        )
