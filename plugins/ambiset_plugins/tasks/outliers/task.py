"""Rank the rows of a table by how wrong they look."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from ambiset import (
    Answer,
    Array,
    Context,
    DataError,
    Needs,
    Result,
    ResultInput,
    Sample,
    Spec,
    SpecError,
    TrimmingSet,
    WeightedSample,
    compute_trimming_weights,
    require_memory,
)
from ambiset.problems.covariance import CovarianceProblem
from ambiset_plugins.ambiguities.trimming import Trimming
from ambiset_plugins.statistics.outliers.cutoff import convert_to_counts
from ambiset_plugins.statistics.outliers.fitting import choose_cutoff, fit_outlier_model
from ambiset_plugins.statistics.outliers.model import CodedTable, OutlierModel
from ambiset_plugins.tasks.base import BuiltinTask
from ambiset_plugins.tasks.outliers.report import OutlierResult, build_answer

_CORE_LEVEL = 0.25
_MAX_CORE_LEVEL = 0.5
_MIN_ROW_COUNT = 3
_BYTES_PER_COLUMN_PAIR = 400


class Outliers(BuiltinTask):
    """Score every row of any table, set aside the outliers, and name the cell to blame in each."""

    name = "outliers"
    reads = frozenset({"ambiguity"})
    ambiguities = (TrimmingSet,)

    model: ResultInput | None = Field(
        None, description="An earlier result of this task, whose model then scores these rows."
    )

    @cached_property
    def stored_model(self) -> OutlierModel | None:
        if self.model is None:
            return None
        result = Result.load(self.model)
        try:
            return TypeAdapter(OutlierModel).validate_python(result.values.get("model"))
        except ValidationError:
            raise SpecError(
                f"this result of '{result.task}' has no outlier model",
                "task.model",
                hint="give the result.json of the task 'outliers'",
            ) from None

    def complete(self, spec: Spec) -> Spec:
        trimming = spec.ambiguity or Trimming()
        assert isinstance(trimming, TrimmingSet)
        for key in ("then", "reference_level"):
            if getattr(trimming, key):
                raise SpecError("the task 'outliers' has no use for it", f"ambiguity.{key}")
        if trimming.size is None and trimming.level != "auto":
            raise SpecError("the task 'outliers' takes a number or 'auto'", "ambiguity.level")
        data = spec.data
        if self.stored_model and not data.features:
            columns = tuple(self.stored_model.column_names)
            data = data.model_copy(update={"features": columns, "exclude": ()})
        return spec.model_copy(update={"ambiguity": trimming, "data": data})

    def needs(self, spec: Spec) -> Needs:
        return Needs(uses_codes=True)

    def pose(self, context: Context) -> None:
        sample = context.sample
        if self.stored_model:
            _check_columns(self.stored_model, sample)
        elif sample.size < _MIN_ROW_COUNT:
            raise DataError(
                f"expected at least {_MIN_ROW_COUNT} rows to compare, got {sample.size:.3g}",
                location=sample.origin,
            )
        column_count = len(sample.features)
        subject = f"the joint model of {column_count:,} columns"
        require_memory(
            _BYTES_PER_COLUMN_PAIR * column_count**2, subject, "list fewer data.features"
        )

    def answer(self, problem: None, context: Context) -> Answer:
        sample, trimming = context.sample, context.spec.ambiguity
        assert isinstance(trimming, TrimmingSet)
        if context.spec.data.missing == "drop":
            sample = sample.drop_incomplete_rows()
        table = CodedTable(sample.x, sample.features, sample.encoding.levels)
        counts, level = convert_to_counts(sample.mass, sample.size), trimming.size
        core_level = float(np.clip(level or 0.0, _CORE_LEVEL, _MAX_CORE_LEVEL))
        find_core = partial(_find_core, trimming.with_size(core_level), context)
        rng = context.rng("outliers")
        model = self.stored_model or fit_outlier_model(table, counts, find_core, rng)
        outlyingness, blamed = model.score_table(table)
        if level is None and self.stored_model:
            reason = "auto: the share beyond the stored model's cutoff"
        else:
            cutoff = choose_cutoff(outlyingness, counts, len(sample.features), level)
            model = replace(model, cutoff=cutoff)
            reason = (
                "auto: the share beyond the tail of the others" if level is None else "as given"
            )
        if level is None:
            kept = (outlyingness <= model.cutoff).astype(float)
            level = float(np.round(sample.mass @ (1 - kept), 15))
        else:
            kept = compute_trimming_weights(outlyingness, sample.mass, level)
        result = OutlierResult(sample, model, outlyingness, blamed, kept)
        return build_answer(result, {"level": level, "level_reason": reason})


def _find_core(
    trimming: TrimmingSet, context: Context, x: Array, counts: Array, ridge: Array
) -> Array:
    """Return a mask of the rows that the minimum covariance determinant keeps."""
    problem = CovarianceProblem(WeightedSample(x, counts / counts.sum(), counts), ridge, trimming)
    return np.asarray(trimming.compute_kept(problem, context.solve(problem).point) > 0)


def _check_columns(model: OutlierModel, sample: Sample) -> None:
    """Raise DataError unless `sample` has the model's columns, each of the same type."""
    numeric = {column.name for column in model.numeric}
    for name in model.column_names:
        if name not in sample.features:
            raise DataError(
                f"the model needs the column '{name}'",
                location=sample.origin,
                hint="remove data.features",
            )
        is_empty = np.isnan(sample.x[:, sample.features.index(name)]).all()
        if (name in sample.encoding.levels) == (name in numeric) and not is_empty:
            expected, actual = ("numbers", "text") if name in numeric else ("text", "numbers")
            raise DataError(
                f"the model expects {expected}, got {actual}",
                location=f"{sample.origin}, column '{name}'",
                hint="correct the cells, or list the column in data.categorical in both runs",
            )
