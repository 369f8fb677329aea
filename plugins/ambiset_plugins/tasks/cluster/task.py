"""Trimmed k-means."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from ambiset import (
    Answer,
    Context,
    DataError,
    Evaluation,
    Spec,
    SpecError,
    TrimmingSet,
    allow_keywords,
)
from ambiset.problems.cluster import ClusterProblem, find_nearest_centers
from ambiset_plugins.tasks.base import BuiltinTask
from ambiset_plugins.tasks.cluster.report import ClusterResult, build_answer
from ambiset_plugins.tasks.cluster.selection import choose_cluster_count
from ambiset_plugins.tasks.euclidean import get_center, standardize_sample


class Cluster(BuiltinTask):
    """Group the rows around centres by k-means; under trimming, outliers join no cluster."""

    name = "cluster"
    reads = frozenset({"cost", "ambiguity", "transforms"})
    ambiguities = (TrimmingSet,)

    clusters: Annotated[Literal["auto"] | int, allow_keywords(PositiveInt, "auto")] = Field(
        "auto", description="The number of clusters; auto chooses it, up to `max_clusters`."
    )
    max_clusters: int = Field(10, ge=2, description="The largest number that auto tries.")

    def complete(self, spec: Spec) -> Spec:
        if isinstance(spec.ambiguity, TrimmingSet) and spec.ambiguity.then:
            raise SpecError(
                "the task 'cluster' takes no `then`", "ambiguity.then", hint="remove it"
            )
        return spec

    def pose(self, context: Context) -> ClusterProblem:
        sample, count = standardize_sample(context), 1 if self.clusters == "auto" else self.clusters
        if count > len(sample.mass):
            raise DataError(
                f"{len(sample.mass):,} rows cannot form {count:,} clusters",
                location=context.sample.origin,
                hint="lower task.clusters",
            )
        problem = ClusterProblem(sample, count).over(context.spec.ambiguity)
        problem.check()
        return problem

    def answer(self, problem: ClusterProblem, context: Context) -> Answer:
        values: dict[str, Any] = {"level": 0.0}
        if self.clusters == "auto":
            count, scores = choose_cluster_count(problem, self.max_clusters, context)
            problem, values["cluster_scores"] = replace(problem, cluster_count=count), scores
        ambiguity, start = context.spec.ambiguity, None
        if ambiguity:
            settled = ambiguity.settle(problem, context)
            problem, start = problem.over(settled.ambiguity), settled.start
            values |= settled.values
        solution = context.solve(problem, start)
        scales = context.metric.scales
        result = ClusterResult.from_point(
            context.sample, problem, solution.point, get_center(context), scales
        )
        if empty_count := int((result.masses == 0).sum()):
            context.note(
                f"{empty_count} of the clusters are empty, as too few kept rows are distinct."
            )
        return build_answer(result, values, solution)

    def evaluate_answer(self, problem: Any, answer: Answer, held_out: Context) -> Evaluation:
        """The loss is the squared distance to the nearest centre, in units of `cost.scale`."""
        centers, scales = np.asarray(answer.values["centers"]), held_out.metric.scales
        x = (held_out.sample.x - centers[0]) / scales
        return Evaluation(find_nearest_centers(x, (centers - centers[0]) / scales)[1])
