"""The fields of a spec that hold components."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from ambiset.plugin.component import Component
from ambiset.plugin.registry import load_registry


def build_component(kind: type[Component], value: Any, context: Any = None) -> Any:
    """Build the component of `kind` that a spec's entry names. `context` is pydantic's."""
    if isinstance(value, kind):
        return value
    registry = (context or {}).get("registry") or load_registry()
    entry = registry.expand_entry(kind, value)
    if not isinstance(entry, Mapping) or not isinstance(entry.get("type"), str):
        raise ValueError("expected a name, or a mapping with `type: <name>`")
    options = {name: option for name, option in entry.items() if name != "type"}
    return registry.find(kind, entry["type"]).model_validate(options, context=context)


if TYPE_CHECKING:
    type Slot[Kind] = Kind
else:

    class Slot:
        """The type of a field that holds a component: `loss: Slot[Loss]`."""

        def __class_getitem__(cls, kind: type[Component]) -> Any:
            def validate_entry(value: Any, info: ValidationInfo) -> Component:
                return build_component(kind, value, info.context)

            return Annotated[
                kind,
                PlainValidator(validate_entry),
                PlainSerializer(lambda component: component.dump()),
                WithJsonSchema({"x-slot": kind.kind}),
            ]
