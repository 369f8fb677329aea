"""The plugin hook, and the registry of the components that plugins return from it."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import Any

import pluggy

from ambiset.errors import format_names, suggest_match
from ambiset.plugin.component import Component

hookimpl = pluggy.HookimplMarker("ambiset")
log = logging.getLogger("ambiset")


class _Hooks:
    @pluggy.HookspecMarker("ambiset")
    def ambiset_components(self) -> Iterable[type[Component]]:
        """Return the component classes that this plugin provides."""
        return ()


@dataclass(frozen=True)
class Entry:
    component: type[Component]
    origin: str
    """The name and version of the distribution that provides it."""


@dataclass(eq=False)
class Registry:
    """Components by kind and name. A name that two plugins claim fails only where it is used."""

    _entries: dict[tuple[str, str], list[Entry]] = field(default_factory=dict)

    def add(self, components: Iterable[type[Component]], origin: str) -> None:
        """Add all of a plugin's components, or none if one is malformed."""
        components = list(components)
        for component in components:
            check_declaration(component)
        for component in components:
            entries = self._entries.setdefault((component.kind, component.name), [])
            if all(entry.component is not component for entry in entries):
                entries.append(Entry(component, origin))

    def entries(self) -> list[Entry]:
        return [entry for key in sorted(self._entries) for entry in self._entries[key]]

    def of_kind[Kind: Component](self, kind: type[Kind]) -> list[type[Kind]]:
        kind_name = kind.kind
        keys = sorted(key for key in self._entries if key[0] == kind_name)
        components = (entry.component for key in keys for entry in self._entries[key])
        return [component for component in components if issubclass(component, kind)]

    def find[Kind: Component](self, kind: type[Kind], name: str) -> type[Kind]:
        """Return the component of `kind` called `name`, or raise ValueError."""
        label = kind.kind.replace("_", " ")
        entries = self._entries.get((kind.kind, name), [])
        if len(entries) > 1:
            raise ValueError(
                f"{label} '{name}' is provided by both {entries[0].origin} and "
                f"{entries[1].origin}; uninstall one or rename the component"
            )
        if entries and issubclass(component := entries[0].component, kind):
            return component
        names = [component.name for component in self.of_kind(kind)]
        if entries:
            raise ValueError(f"{label} '{name}' does not fit here; use {format_names(names, 20)}")
        raise ValueError(f"unknown {label} '{name}'; {suggest_match(name, names)}")

    def expand_entry(self, kind: type[Component], value: Any) -> Any:
        """Expand a short form. One that names no component goes to the first that claims it."""
        entry = kind.long_form(value)
        if self._names_component(kind, entry):
            return entry
        claims = (component.long_form(value) for component in self.of_kind(kind))
        return next((claim for claim in claims if self._names_component(kind, claim)), entry)

    def _names_component(self, kind: type[Component], entry: Any) -> bool:
        return isinstance(entry, Mapping) and (kind.kind, str(entry.get("type"))) in self._entries


def check_declaration(component: object) -> None:
    """Raise TypeError unless `component` is a component class with its required attributes."""
    if not (isinstance(component, type) and issubclass(component, Component)):
        raise TypeError(f"{component!r} is not a component class")
    for attribute in "kind", "name", *component.required_attributes:
        if not hasattr(component, attribute):
            raise TypeError(f"{component.__name__} does not set `{attribute}`")


@cache
def load_registry() -> Registry:
    """Load every plugin in the entry-point group `ambiset`. A broken one logs a warning."""
    registry = Registry()
    for point in sorted(entry_points(group="ambiset"), key=lambda point: point.value):
        origin = f"{point.dist.name} {point.dist.version}" if point.dist else point.value
        # One manager per plugin, since pluggy's bulk calls do not report which one failed.
        manager = pluggy.PluginManager("ambiset")
        manager.add_hookspecs(_Hooks)
        try:
            manager.register(point.load())
            manager.check_pending()
            for components in manager.hook.ambiset_components():
                registry.add(components, origin)
        except (Exception, SystemExit) as error:
            log.warning("plugin %s was not loaded: %s: %s", origin, type(error).__name__, error)
    return registry
