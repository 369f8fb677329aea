"""The assertions that all checks share, and the rules that hold for every component."""

import numpy as np
from pydantic import ValidationError

from ambiset.numerics.arrays import Array
from ambiset.plugin.component import Component
from ambiset.plugin.registry import Registry, load_registry
from ambiset.plugin.slot import build_component


class ConformanceError(AssertionError):
    """A component or a problem violates a rule of its kind."""


def assert_rule(subject: object, holds: object, rule: str) -> None:
    """Raise ConformanceError, naming `subject` and `rule`, unless `holds`."""
    if holds:
        return
    cls = subject if isinstance(subject, type) else type(subject)
    name = f"{cls.kind} '{cls.name}'" if issubclass(cls, Component) else cls.__name__
    raise ConformanceError(f"{name} breaks a rule: {rule}")


def assert_close(
    subject: object,
    actual: Array | float,
    expected: Array | float,
    rule: str,
    tolerance: float = 1e-8,
) -> None:
    """Raise ConformanceError, with the first mismatch, unless the two arrays agree."""
    assert_rule(subject, np.shape(actual) == np.shape(expected), f"{rule} (the shapes differ)")
    differs = ~np.isclose(actual, expected, rtol=tolerance, atol=tolerance)
    if differs.any():
        first, second = (np.asarray(values)[differs][0] for values in (actual, expected))
        assert_rule(subject, False, f"{rule} (got {first:.8g}, expected {second:.8g})")


def build_registry(*components: Component | type[Component]) -> Registry:
    """Return the installed components, with these replacing any of the same kind and name."""
    under_test = [each if isinstance(each, type) else type(each) for each in components]
    replaced = {(cls.kind, cls.name) for cls in under_test}
    registry = Registry()
    for entry in load_registry().entries():
        if (entry.component.kind, entry.component.name) not in replaced:
            registry.add([entry.component], entry.origin)
    registry.add(under_test, "under test")
    return registry


def build_instance[Kind: Component](component: Kind | type[Kind]) -> Kind:
    """Return an instance of `component`, after checking the rules that hold for every kind."""
    cls = component if isinstance(component, type) else type(component)
    try:
        Registry().add([cls], "under test")
        instance = cls.model_validate({}) if isinstance(component, type) else component
    except TypeError as error:
        raise ConformanceError(f"a component must declare itself: {error}") from None
    except ValidationError:
        raise ConformanceError(f"'{cls.name}' has required options; pass an instance") from None
    reloaded = build_component(cls, instance.dump(), {"registry": build_registry(instance)})
    rule = "its dumped options must load to the same component"
    assert_rule(instance, reloaded.dump() == instance.dump(), rule)
    return instance
