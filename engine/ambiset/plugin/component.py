"""The base class of everything that a plugin provides."""

from typing import Any, ClassVar

from ambiset.plugin.options import Options


class Component(Options):
    """A part that a spec selects by `type: <name>`. Its fields are its options."""

    name: ClassVar[str]
    kind: ClassVar[str]

    required_attributes: ClassVar[tuple[str, ...]] = ()
    """The class attributes, besides `kind` and `name`, that each component of a kind must set."""

    @classmethod
    def long_form(cls, value: Any) -> Any:
        """Expand a spec's entry to a mapping with `type`, or return it unchanged.

        A component overrides this to claim entries that name no component, such as a bare number.
        """
        return {"type": value} if isinstance(value, str) else value

    def dump(self) -> Any:
        """Return the spec entry that builds this component."""
        return {"type": self.name, **self.model_dump(exclude_none=True)}
