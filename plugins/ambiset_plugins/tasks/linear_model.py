"""The base class of tasks about a linear model that is given in the spec or stored by a fit."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from ambiset import (
    Array,
    DataError,
    FittedModel,
    Loss,
    Needs,
    Registry,
    Result,
    ResultInput,
    Sample,
    Spec,
    SpecError,
    build_feature_vector,
    format_class,
    get_loss_family,
)
from ambiset_plugins.tasks.base import BuiltinTask

MODEL_KEYS = frozenset({"loss", "data.target", "data.positive", "data.exposure"})

_FAMILY_DESCRIPTIONS = {
    "residual": "regression",
    "margin": "classification",
    "score": "regression through a link function",
    "multiclass": "classification with a score for each class",
}


class ModelTask(BuiltinTask):
    """A task about a model that is given, or that a fit stored."""

    model: ResultInput | None = Field(
        None, description="The result.json of a fit, its directory, or {step: NAME}."
    )
    coefficients: dict[str, float] | None = Field(
        None, description="In place of `model`: a slope for every feature, in the data's units."
    )
    intercept: float | None = Field(None, description="With `coefficients`. Default: 0.")

    _registry: Registry | None = None
    """That of the run, which has the plugins that the stored model names."""

    def model_post_init(self, context: Any) -> None:
        self._registry = (context or {}).get("registry")

    @model_validator(mode="after")
    def _check_single_model(self) -> Self:
        if self.model and (self.coefficients is not None or self.intercept is not None):
            raise ValueError("give `model`, or `coefficients` and `intercept`, but not both")
        return self

    @property
    def has_model(self) -> bool:
        return self.model is not None or self.coefficients is not None

    @cached_property
    def stored_model(self) -> FittedModel | None:
        """The model that `model` names."""
        if self.model is None:
            return None
        result = Result.load(self.model)
        if "model" not in result.values:
            raise DataError(
                f"this is the result of '{result.task}'",
                location="task.model" if isinstance(self.model, Result) else str(self.model),
                hint="`model` needs a fit's",
            )
        return FittedModel.from_values(result.values, result.spec["task"], self._registry)

    def complete(self, spec: Spec) -> Spec:
        """Take the loss, cost, ambiguity and exposure that the spec omits from the stored model."""
        if not self.has_model:
            raise SpecError("give `model` (a fit's result.json) or `coefficients`", "task")
        model = self.stored_model
        if model is None:
            if spec.loss and spec.loss.target_kind == "classes":
                raise SpecError(
                    f"'{spec.loss.name}' needs coefficients for each class",
                    "loss",
                    hint="give the `model` that a fit stored",
                )
            return spec
        if model.family == "multiclass" and not self.accepts_multiclass:
            raise SpecError(
                f"'{self.name}' needs a model with one score for each row",
                "task.model",
                hint="fit one class against the rest, with `loss: logistic` and data.positive",
            )
        spec = spec.model_copy(update=self._build_omitted_components(model, spec))
        if spec.loss and get_loss_family(spec.loss) != model.family:
            purpose = _FAMILY_DESCRIPTIONS[model.family]
            raise SpecError(f"the model is for {purpose}, and '{spec.loss.name}' is not", "loss")
        positive = model.encoding.positive
        if (
            spec.data.positive
            and spec.data.positive.casefold() != format_class(positive).casefold()
        ):
            raise SpecError(
                f"the model's positive class is '{positive}'",
                "data.positive",
                hint="remove this key",
            )
        if model.exposure and not spec.data.exposure:
            data = spec.data.model_copy(update={"exposure": model.exposure})
            return spec.model_copy(update={"data": data})
        return spec

    def _build_omitted_components(self, model: FittedModel, spec: Spec) -> dict[str, Any]:
        entries = {
            key: entry
            for key, entry in model.components.items()
            if key in self.reads and not getattr(spec, key)
        }
        try:
            built = Spec.model_validate(
                {"task": self} | entries, context={"registry": self._registry}
            )
        except ValidationError as error:
            raise SpecError(
                f"it needs a plugin that is not installed: {error.errors()[0]['msg']}", "task.model"
            ) from None
        return {key: getattr(built, key) for key in entries}

    def needs(self, spec: Spec) -> Needs:
        needs = Needs(features="optional", is_training=False)
        if (model := self.stored_model) is None:
            return replace(
                super().needs(spec), baseline=True, features="optional", is_training=False
            )
        if model.family == "multiclass":
            return replace(needs, target="classes", encoding=model.encoding)
        target: Any = "class" if model.encoding.classes else "number"
        return replace(needs, target=target, encoding=model.encoding)

    def get_model(self, sample: Sample, loss: Loss) -> FittedModel:
        """Return the stored model, or the one of `coefficients` on the features of `sample`."""
        return self.stored_model or FittedModel(
            sample.encoding, *self.get_coefficients(sample), get_loss_family(loss)
        )

    def get_coefficients(self, sample: Sample) -> tuple[Array, float]:
        """Return the slopes, in the order of the features of `sample`, and the intercept."""
        if model := self.stored_model:
            return model.coefficients, model.intercept
        slopes = build_feature_vector(self.coefficients or {}, sample, "task.coefficients")
        return slopes, self.intercept or 0.0
