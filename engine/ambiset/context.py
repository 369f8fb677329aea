"""What a task, a radius rule or a solver can ask of the run."""

import copy
import logging
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np

from ambiset.data.columns import Column
from ambiset.data.dataset import Dataset
from ambiset.data.descriptors import iter_descriptors
from ambiset.data.distribution import Distribution
from ambiset.data.inputs import Inputs
from ambiset.data.sample import Sample
from ambiset.data.source import Source
from ambiset.errors import SpecError
from ambiset.model.cost import Metric
from ambiset.plugin.registry import Registry, load_registry
from ambiset.problems.base import Guarantee, Problem, Solution
from ambiset.runtime.progress import track_progress
from ambiset.runtime.threads import get_core_count, thread_map
from ambiset.runtime.time_limit import check_time_limit, get_seconds_left, limit_time
from ambiset.solving.selection import SolverSelection, choose
from ambiset.solving.splitter import Split, SplitInput, Splitter, list_splits
from ambiset.solving.verification import verify_solution
from ambiset.spec.model import Spec

log = logging.getLogger("ambiset")

_MIN_PARALLEL_SOLVE_SECONDS = 0.008
_SOLVES_PER_THREAD = 5


class Context:
    """One run: its spec, its samples, and the way to solve a problem.

    The runner loads `samples`: the data, and then the reference if it is a table. In `spec`, the
    loss and the ambiguity set are bound to the first of them.
    """

    def __init__(
        self,
        spec: Spec,
        registry: Registry | None = None,
        *,
        inputs: Inputs | None = None,
        dataset: Dataset | None = None,
        samples: Sequence[Sample] = (),
    ) -> None:
        self.spec = _bind_spec(spec, samples[0]) if samples else spec
        self.registry = registry or load_registry()
        self.inputs = inputs or Inputs(registry=self.registry)
        self.dataset = dataset
        self.samples = tuple(samples)
        self.notes: list[str] = []
        self.solvers_used: set[str] = set()
        self.guarantees: set[Guarantee] = set()
        self._solve_depth = 0

    @property
    def sample(self) -> Sample:
        if not self.samples:
            raise SpecError("give the path of a file or, in Python, pass `data=`", "data")
        return self.samples[0]

    @property
    def reference(self) -> Sample | Distribution | None:
        """A second sample with the features of the first, or a distribution."""
        if isinstance(self.spec.reference, Source):
            return (self.sample, *self.samples)[-1]
        return self.spec.reference

    @cached_property
    def metric(self) -> Metric:
        """The spec's cost on the data's columns. Two samples share the reference's scales."""
        if self.spec.cost is None:
            raise SpecError(f"the task '{self.spec.task.name}' must list `cost` in `reads`")
        sample = self.samples[1] if len(self.samples) > 1 else self.sample
        return self.spec.cost.metric(sample, self.spec.task.default_scale(self.spec))

    def with_sample(self, sample: Sample) -> Self:
        """Return a copy on other rows of the data, with this spec and this metric."""
        context = copy.copy(self)
        context.samples = (sample, *self.samples[1:])
        if self.spec.cost:
            context.metric = self.metric
        return context

    def read_descriptors(self) -> dict[str, Column]:
        """Return the table's own columns that describe the rows of `sample`, with missing cells."""
        return dict(iter_descriptors(self.dataset, self.spec.data)) if self.dataset else {}

    def list_splits(self, splitter: Splitter, key: str) -> list[Split]:
        """Divide the rows of `sample` with `splitter`, which is the spec's entry `key`."""
        sample = self.sample
        assert self.dataset is not None
        if splitter.is_random(sample):
            self.guarantees.add("estimate")
        return list_splits(splitter, SplitInput(sample, self.dataset, key), self.rng(key))

    def choose(self, problem: Problem[Any], main: bool = False) -> SolverSelection:
        """Select the solver. For the `main` problem, a named solver's objection is an error."""
        return choose(problem, self.spec.solver, self.registry, main)

    def solve[Point](
        self,
        problem: Problem[Point],
        start: Solution[Point] | None = None,
        tolerance: float | None = None,
    ) -> Solution[Point]:
        """Solve with the best solver that applies, and verify its solution.

        A step whose objective is only compared with others can pass a looser `tolerance`.
        """
        check_time_limit()
        solver = self.choose(problem).solver
        if tolerance:
            solver = solver.model_copy(update={"tolerance": tolerance})
        start_time = time.perf_counter()
        self._solve_depth += 1
        try:
            with limit_time(self.spec.solver.time_limit):  # for a Context made outside a run
                solution = solver.solve(problem, self, start)
        finally:
            self._solve_depth -= 1
        solution = verify_solution(solver, problem, solution)
        seconds = time.perf_counter() - start_time
        check_time_limit()
        if not self._solve_depth:
            self.guarantees.add(solution.guarantee)
        if solver.name not in self.solvers_used:
            self.solvers_used.add(solver.name)
            log.info("%s took %.3g s. %s", solver.name, seconds, problem.describe())
        return replace(solution, seconds=seconds)

    def solve_each[Point](self, problems: Iterable[Problem[Point]]) -> Iterator[Solution[Point]]:
        """Solve problems of one class in order: in parallel, if they are slow and thread-safe."""
        remaining = iter(problems)
        for problem in remaining:
            yield (solution := self.solve(problem))
            is_slow = solution.seconds > _MIN_PARALLEL_SOLVE_SECONDS
            if is_slow and self.cores > 1 and self.choose(problem).solver.is_thread_safe:
                batch = list(islice(remaining, _SOLVES_PER_THREAD * self.cores))
                with thread_map(self.cores) as map_in_threads:
                    # A copy has its own `_solve_depth`, and shares the notes and guarantees.
                    solutions = list(map_in_threads(lambda p: copy.copy(self).solve(p), batch))
                yield from solutions

    def note(self, text: str) -> None:
        """Add a note to the result, unless it is already there."""
        if text not in self.notes:
            self.notes.append(text)

    def rng(self, purpose: str) -> np.random.Generator:
        """Return a new generator that depends only on the spec's `seed` and on `purpose`."""
        return np.random.default_rng([self.spec.seed, zlib.crc32(purpose.encode())])

    @property
    def seconds_left(self) -> float:
        """The same as `ambiset.get_seconds_left()`."""
        return get_seconds_left()

    def checkpoint(self) -> None:
        """Raise TimeLimitError if the time limit has passed. Call it at least once a second."""
        check_time_limit()

    def progress[Item](self, items: Collection[Item], description: str) -> Iterator[Item]:
        """Yield each item after a checkpoint, with a progress bar if the loop is slow."""
        return track_progress(items, description)

    @property
    def cores(self) -> int:
        """The number of threads to use. Results must not depend on it."""
        return get_core_count()


def _bind_spec(spec: Spec, sample: Sample) -> Spec:
    """Resolve the loss's data-dependent options, and give the ambiguity set its columns."""
    return spec.model_copy(
        update={
            "loss": spec.loss and spec.loss.resolve(sample),
            "ambiguity": spec.ambiguity and spec.ambiguity.bind(sample),
        }
    )
