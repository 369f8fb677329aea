"""Checks of tasks and moment conditions, by running them."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ambiset.plugin.component import Component
from ambiset.problems.moment import Moment
from ambiset.runner import execute_run
from ambiset.spec.document import Document, SpecLike
from ambiset.task import Task
from ambiset.testing.assertions import assert_close, assert_rule, build_instance, build_registry
from ambiset.testing.cases import Case


def check_task(
    task: Task | type[Task],
    spec: SpecLike | None = None,
    components: Iterable[type[Component]] = (),
) -> None:
    """Run `spec`, or the task's example, and check the result and its files.

    `components` are others that the spec needs, if they are not installed.
    """
    cls = task if isinstance(task, type) else type(task)
    spec = spec or cls.example()
    assert_rule(cls, spec is not None, "it must have an `example`, or be given a spec")
    assert spec is not None
    assert_rule(
        cls, cls.requires <= cls.reads, "it must list in `reads` each key that it `requires`"
    )
    registry = build_registry(cls, *components)
    document = Document.open(spec)
    assert_rule(
        cls,
        isinstance(build_instance(document.resolve(registry).task), cls),
        "the spec must run this task",
    )
    result = execute_run(document, registry)
    assert_rule(cls, result.headline.strip(), "it must give a headline")
    try:
        stored = json.loads(json.dumps(result.to_dict()))
    except TypeError as error:
        assert_rule(cls, False, f"its values must be plain data ({error})")
    assert_rule(
        cls,
        all(re.fullmatch(r"\w+", name) for name in result.tables),
        "a table's name must suit a file",
    )
    assert_rule(cls, str(result) and result.files(), "its summary, tables and figures must build")
    again = execute_run(Document(stored["spec"]), registry)
    assert_rule(
        cls, again.values == result.values, "the result's spec must run again to the same values"
    )


def check_moment(
    moment: Moment | type[Moment], spec: Mapping[str, Any] | None = None, data: Any = None
) -> None:
    """Check h and its slopes, and test it. `spec` and `data` replace three columns of noise."""
    moment = build_instance(moment)
    registry = build_registry(moment)
    if spec is None and data is None:
        data = np.random.default_rng(0).normal(size=(60, 3))
    document = Document({**(spec or {}), "task": {"type": "profile_test", "moment": moment}})
    if type(moment).value is not Moment.value:
        sample = Case(document, (data, None)).make_context(registry).sample
        scores = moment.value(sample.x, sample)
        is_valid = len(scores) == len(sample.x) and np.isfinite(scores).all()
        assert_rule(moment, is_valid, "`value` must give finite numbers for each row")
        slopes = Moment.jacobian(moment, sample.x, sample)
        assert_close(
            moment,
            moment.jacobian(sample.x, sample),
            slopes,
            "`jacobian` must be the slopes of `value`",
            1e-4,
        )
    values = execute_run(document, registry, data).values
    assert_rule(
        moment,
        values["projection"] >= 0 and 0 <= values["p_value"] <= 1,
        "its test must give a p-value",
    )
