"""Parallel solves, and the time limit in threads."""

import math
import threading
import time

import numpy as np
import ot
import pytest

import ambiset
from ambiset.problems.transport import TransportProblem
from ambiset_plugins.costs.norm import Norm
from ambiset_plugins.solvers.network_simplex import NetworkSimplex


@pytest.fixture
def context(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr("ambiset.context._MIN_PARALLEL_SOLVE_SECONDS", 0)
    return ambiset.Context(ambiset.Spec(task="distance"))


@pytest.fixture
def callers(monkeypatch):
    """The thread of each solve, and the cores that it was offered."""
    records, solve = set(), NetworkSimplex.solve

    def record_caller(self, problem, context, start=None):
        records.add((threading.current_thread() is threading.main_thread(), context.cores))
        return solve(self, problem, context, start)

    monkeypatch.setattr(NetworkSimplex, "solve", record_caller)
    return records


def make_problems(count):
    mass = np.full(150, 1 / 150)
    pairs = np.random.default_rng(0).normal(size=(count, 2, 150, 3))
    return [TransportProblem(x, mass, y, mass, Norm(order=2)) for x, y in pairs]


@pytest.mark.parametrize(
    ("is_safe", "expected"), [(True, {(True, 3), (False, 1)}), (False, {(True, 3)})]
)
def test_solutions_come_in_order(context, callers, monkeypatch, is_safe, expected):
    monkeypatch.setattr(NetworkSimplex, "is_thread_safe", is_safe)
    problems = make_problems(37)
    expected_costs = [ot.emd2(p.mass, p.mass, ot.dist(p.x, p.y)) for p in problems]
    assert [solution.objective for solution in context.solve_each(problems)] == pytest.approx(
        expected_costs
    )
    assert callers == expected
    assert context.guarantees == {"exact"}


def poll_time_limit(_):
    for _ in range(1000):
        ambiset.check_time_limit()
        time.sleep(0.005)


def test_workers_inherit_the_time_limit():
    expected_error = pytest.raises(ambiset.TimeLimitError, match=r"after 0\.05 s")
    with expected_error, ambiset.limit_time(0.05), ambiset.thread_map(2) as run:
        list(run(poll_time_limit, range(4)))
    assert ambiset.get_seconds_left() == math.inf


def test_an_interrupt_cancels_running_workers():
    started, errors = threading.Event(), []

    def record_error(item):
        started.set()
        try:
            poll_time_limit(item)
        except ambiset.TimeLimitError as error:
            errors.append(error)

    def interrupt_pool():
        with ambiset.thread_map(2) as run:
            run(record_error, range(20))
            started.wait()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupt_pool()
    assert 1 <= len(errors) <= 2


def test_an_inner_limit_cannot_extend_the_outer_one():
    with ambiset.limit_time(5), ambiset.limit_time(60), ambiset.limit_time(None):
        assert 0 < ambiset.get_seconds_left() <= 5


@pytest.mark.parametrize(
    ("setting", "expected"), [("3", 3), ("4,2", 4), ("auto", 7), ("0", 7), ("-1", 7), ("", 7)]
)
def test_core_count_follows_a_valid_omp_num_threads(monkeypatch, setting, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    monkeypatch.setattr("os.process_cpu_count", lambda: 7)
    assert ambiset.get_core_count() == expected
