"""The distance from the data to a second sample, or to a distribution."""

from ambiset import (
    Answer,
    Context,
    Distribution,
    Needs,
    Sample,
    Scale,
    Solution,
    SolveError,
    Spec,
    SpecError,
    TrimmingSet,
)
from ambiset.problems.semidiscrete import SemidiscreteProblem
from ambiset.problems.transport import Plan, TransportProblem
from ambiset_plugins.tasks.base import BuiltinTask
from ambiset_plugins.tasks.distance import problems, report

_MIN_COST = 1e-290


class Distance(BuiltinTask):
    """The Wasserstein distance to a second sample or a distribution, trimmed or not."""

    name = "distance"
    reads = frozenset({"cost", "ambiguity", "reference"})
    ambiguities = (TrimmingSet,)

    def complete(self, spec: Spec) -> Spec:
        if spec.cost and spec.cost.is_precomputed:
            if isinstance(spec.reference, Distribution):
                raise SpecError("a matrix holds costs to rows, not to a distribution", "reference")
        elif spec.reference is None:
            raise SpecError("the task 'distance' needs this key", "reference")
        if isinstance(spec.reference, Distribution):
            spec.reference.require_continuous()
        if spec.cost and spec.cost.fixed_columns:
            raise SpecError(
                "'distance' moves every column; exclude this one, and compare the samples at each "
                "of its values with `where`",
                "cost.fixed",
            )
        if not isinstance(spec.ambiguity, TrimmingSet):
            return spec
        return spec.model_copy(update={"ambiguity": _complete_trimming(spec.ambiguity, spec)})

    def needs(self, spec: Spec) -> Needs:
        return Needs(features="none") if spec.cost and spec.cost.is_precomputed else Needs()

    def default_scale(self, spec: Spec) -> Scale:
        return "none"

    def pose(self, context: Context) -> TransportProblem | SemidiscreteProblem:
        cost, reference = context.spec.cost, context.spec.reference
        if cost and cost.is_precomputed:
            return problems.pose_from_matrix(cost, context)
        if isinstance(reference, Distribution):
            return problems.pose_to_distribution(reference, context)
        return problems.pose_between_samples(context)

    def answer(self, problem: TransportProblem | SemidiscreteProblem, context: Context) -> Answer:
        if isinstance(problem, SemidiscreteProblem):
            return report.report_partition(problem, context.solve(problem), context)
        solution = context.solve(problem)
        if problem.cost.is_precomputed:
            samples = problems.load_matrix_samples(problem.shape, context)
        else:
            assert isinstance(context.reference, Sample)
            samples = context.sample, context.reference
            _check_underflow(problem, solution)
        return report.report_plan(problem, solution, samples, context)


def _check_underflow(problem: TransportProblem, solution: Solution[Plan]) -> None:
    plan = solution.point
    is_tiny = problem.has_norm_costs and solution.objective < _MIN_COST
    if is_tiny and (problem.x[plan.rows] != problem.y[plan.reference_rows]).any():
        raise SolveError(
            "the cost is too small for a float", hint="lower cost.order, or set cost.scale"
        )


def _complete_trimming(trimming: TrimmingSet, spec: Spec) -> TrimmingSet:
    """Check the trimming, and set its `level` to 0 if only `reference_level` was given."""
    for key, is_set in (("then", trimming.then), ("per_class", not trimming.per_class)):
        if is_set:
            raise SpecError("the task 'distance' does not use this; remove it", f"ambiguity.{key}")
    if trimming.reference_level and isinstance(spec.reference, Distribution):
        raise SpecError(
            "only a sample can be trimmed, not a distribution", "ambiguity.reference_level"
        )
    if "level" not in trimming.model_fields_set and trimming.reference_level:
        return trimming.with_size(0.0)
    if isinstance(trimming.level, str):
        raise SpecError(
            "'distance' needs a number here, as in `level: 0.1`; to estimate the level, use the "
            "task 'similarity_test' or 'validate_model'",
            "ambiguity.level",
        )
    return trimming
