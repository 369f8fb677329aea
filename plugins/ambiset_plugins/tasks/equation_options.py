"""How the tasks that take an `equation` complete their specs and read their data."""

from ambiset import EstimatingEquation, Needs, Spec, SpecError


def complete_equation_spec(equation: EstimatingEquation, spec: Spec) -> Spec:
    """Refuse the keys that `equation` does not use, and add its columns to `data.features`."""
    for key, value in {"loss": spec.loss, "data.exposure": spec.data.exposure}.items():
        if value is not None:
            raise SpecError("an `equation` does not use this key", key, hint="remove it")
    if spec.cost and (spec.cost.lp_norm != 2 or spec.cost.order != 2):
        cause = "an `equation` needs a Euclidean cost of order 2"
        raise SpecError(cause, "cost", hint="remove `norm` and `order`")
    get_equation_needs(equation, spec)  # reports a missing key before any data is read
    if spec.data.features is None:
        return spec
    features = tuple(dict.fromkeys((*spec.data.features, *equation.columns)))
    return spec.model_copy(update={"data": spec.data.model_copy(update={"features": features})})


def get_equation_needs(equation: EstimatingEquation, spec: Spec) -> Needs:
    needs = equation.get_needs(spec.data.target is not None)
    if spec.data.positive and needs.target != "class":
        cause = f"the equation '{equation.name}' has no classes"
        raise SpecError(cause, "data.positive", hint="remove it")
    return needs
