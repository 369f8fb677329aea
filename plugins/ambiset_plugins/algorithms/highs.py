"""HiGHS models that log nothing, and that stop at `time_limit` and on Ctrl-C."""

import math
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import highspy

from ambiset import Context

_POLL_SECONDS = 0.1


def create_model(**options: Any) -> Any:
    """Return an empty `highspy.Highs` with logging disabled and the given HiGHS options."""
    model = highspy.Highs()
    for option, value in {"output_flag": False, **options}.items():
        model.setOptionValue(option, value)
    return model


def solve_model(model: Any, context: Context, interruptible: bool = True) -> bool:
    """Solve `model`, and return whether HiGHS reports an optimum. Callers verify the solution.

    An `interruptible` solve runs in a worker thread, so that this thread can receive Ctrl-C.
    Pass False for a solve that takes milliseconds. Different models can be solved concurrently.
    """
    context.checkpoint()
    if math.isfinite(context.seconds_left):
        model.setOptionValue("time_limit", model.getRunTime() + context.seconds_left + 0.01)
    if interruptible:
        _run_interruptibly(model, context)
    else:
        model.run()
    context.checkpoint()
    return bool(model.getModelStatus() == highspy.HighsModelStatus.kOptimal)


def _run_interruptibly(model: Any, context: Context) -> None:
    # `Highs.startSolve` does the same, but all instances share its locks.
    model.HandleUserInterrupt = True
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(_run_and_release_scheduler, model)
        try:
            while not wait([future], _POLL_SECONDS).done:
                context.checkpoint()
        except BaseException:
            model.cancelSolve()
            raise
    future.result()


def _run_and_release_scheduler(model: Any) -> None:
    model.run()
    # The scheduler is thread-local, and on Windows its destructor can deadlock at thread exit.
    highspy.Highs.resetThreadScheduler(False)
