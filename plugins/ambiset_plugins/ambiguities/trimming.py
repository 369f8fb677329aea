"""The trimmings of a sample."""

from typing import Any

from ambiset import (
    Context,
    Level,
    LevelRule,
    Settled,
    SpecError,
    StochasticProblem,
    TrimmingSet,
)


class Trimming(TrimmingSet):
    """Every distribution that is left when a fraction of the sample's mass is set aside."""

    name = "trimming"

    def check(self, problem: Any) -> None:
        if not isinstance(problem, StochasticProblem):
            return
        if self.reference_level:
            raise SpecError(
                "this task has no reference", "ambiguity.reference_level", hint="remove this key"
            )
        if self.level == "penalised" and problem.classes is None:
            raise SpecError("'penalised' is for classifiers", "ambiguity.level", hint="use 'auto'")
        if self.inner:
            self.inner.check(problem.over(self.inner))

    def settle(self, problem: StochasticProblem, context: Context) -> Settled:
        """Choose the level first, and then settle `then` on the rows that the level keeps."""
        level = Level(self.level, "as given") if isinstance(self.level, float) else None
        if level is None:
            rule = context.registry.find(LevelRule, str(self.level)).model_validate({})
            pilot = problem.make_pilot(self.with_inner(None))
            if objections := rule.objections(pilot):
                raise SpecError(f"'{rule.name}' {'; '.join(objections)}", "ambiguity.level")
            level = rule.choose(pilot, context)
        trimming = self.with_size(level.value)
        values = {"level": trimming.alpha, "level_reason": level.reason, **level.values}
        if self.then is None:
            return Settled(trimming, values, level.start)
        inner_problem = problem.over(self.then)
        if self.then.size is None:
            pilot = problem.make_pilot(trimming.with_inner(None))
            point = context.solve(pilot, level.start).point
            kept = trimming.with_inner(None).compute_kept(pilot, point)
            inner_problem = trimming.restrict(problem, kept)
            if self.ball and self.ball.bounds:
                self.ball.check_rows_in_bounds(context.sample)
            context = context.with_sample(context.sample.take(kept.nonzero()[0]))
        inner = self.then.settle(inner_problem, context)
        return Settled(trimming.with_inner(inner.ambiguity), values | inner.values, level.start)
