"""The result of a run."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import polars as pl

from ambiset.errors import DataError
from ambiset.problems.base import Guarantee
from ambiset.result.csv_io import TableSchema, describe_schema, format_csv, read_csv
from ambiset.result.output_directory import REPORT_FILE, RESULT_FILE, write_files
from ambiset.result.serialization import FORMAT, restore_infinities, to_json, to_json_compatible
from ambiset.result.summary import Summary, format_footer
from ambiset.task import Exhibit, Figure

FAILED_REQUIREMENT_STATUS = 5
_STORED_FIELDS = ("task", "guarantee", "headline", "solver", "values", "notes", "spec")


class LazyTables(Mapping[str, pl.DataFrame]):
    """Polars frames, each built on first access."""

    def __init__(self, builders: Mapping[str, Callable[[], pl.DataFrame]]) -> None:
        self._builders = builders
        self._cache: dict[str, pl.DataFrame] = {}

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name not in self._cache:
            self._cache[name] = self._builders[name]()
        return self._cache[name]

    def __contains__(self, name: object) -> bool:
        return name in self._builders

    def __iter__(self) -> Iterator[str]:
        return iter(self._builders)

    def __len__(self) -> int:
        return len(self._builders)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@dataclass(frozen=True, repr=False)
class Result:
    """A verified answer. `print` it for the summary."""

    task: str
    guarantee: Guarantee
    headline: str
    solver: dict[str, Any]
    values: dict[str, Any]
    notes: list[str]
    spec: dict[str, Any]
    tables: Mapping[str, pl.DataFrame]
    trace: Callable[[], dict[str, Any]]
    """Computes `provenance`. It is deferred, because it hashes in-memory data."""
    failed_requirements: list[dict[str, Any]] = field(default_factory=list)
    exhibits: tuple[Exhibit | Callable[[], Exhibit], ...] = ()
    figures: tuple[Figure, ...] = ()
    stored_schemas: Mapping[str, TableSchema] | None = None
    """Of a loaded result, the column types that its `result.json` lists."""

    @cached_property
    def provenance(self) -> dict[str, Any]:
        return self.trace()

    @property
    def exit_status(self) -> int:
        return FAILED_REQUIREMENT_STATUS if self.failed_requirements else 0

    @property
    def failures(self) -> list[str]:
        return [
            f"Requirement failed: {failure['message']}." for failure in self.failed_requirements
        ]

    def __str__(self) -> str:
        return str(self._build_summary())

    def __repr__(self) -> str:
        return f"<ambiset.Result of {self.task}: {self.headline}>"

    def __getstate__(self) -> dict[str, Any]:
        """Evaluate the closures, except those that draw figures, which a pickle omits."""
        trace: Any = partial(dict, self.provenance)
        exhibits = tuple(self._build_summary().exhibits)
        return vars(self) | {"trace": trace, "exhibits": exhibits, "figures": ()}

    def format_brief(self) -> str:
        """Return the summary without its tables."""
        return str(replace(self._build_summary(), exhibits=()))

    def _build_summary(self) -> Summary:
        exhibits = [exhibit() if callable(exhibit) else exhibit for exhibit in self.exhibits]
        footer = format_footer(self.guarantee, self.solver, self.values)
        exhibits = exhibits or [tabulate_values(self.values)]
        return Summary(self.headline, exhibits, self.notes, self.failures, footer)

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of `result.json`."""
        document = {"format": FORMAT} | {key: getattr(self, key) for key in _STORED_FIELDS}
        document["tables"] = list(self.tables)
        schemas = self.stored_schemas
        if schemas is None:
            schemas = {name: describe_schema(table) for name, table in self.tables.items()}
        if schemas:
            document["table_schemas"] = schemas
        document["provenance"] = self.provenance
        if "require" in self.spec:
            document["failed_requirements"] = self.failed_requirements
        return dict(to_json_compatible(document, strict=True))

    def files(self) -> dict[str, bytes]:
        """Return what `save` writes, by file name."""
        from ambiset.result.report import render_html

        document = self.to_dict()
        page = render_html(self._build_summary(), self.figures, self.tables, document)
        files = {f"{name}.csv": format_csv(table) for name, table in self.tables.items()}
        return files | {REPORT_FILE: page.encode(), RESULT_FILE: to_json(document).encode()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `result.json`, each table as CSV and `report.html`, atomically."""
        write_files(Path(path), self.files())

    @classmethod
    def load(cls, path: str | os.PathLike[str] | Result) -> Result:
        """Load a result from its `result.json` or its directory. Tables are read on access.

        A Result, which an option of type `ResultInput` may hold, is returned as it is.
        """
        if isinstance(path, Result):
            return path
        path = Path(path, RESULT_FILE) if Path(path).is_dir() else Path(path)
        try:
            contents = path.read_bytes()
            stored = json.loads(contents)
            if stored["format"] > FORMAT:
                raise DataError(
                    f"{path} is from a later release (format {stored['format']})",
                    hint="upgrade ambiset",
                )
            schemas = stored.get("table_schemas", {})
            read_table = partial(_read_table, path.absolute(), hash(contents))
            tables = {
                name: partial(read_table, name, schemas.get(name)) for name in stored["tables"]
            }
            return cls(
                **{key: stored[key] for key in _STORED_FIELDS}
                | {"values": restore_infinities(stored["values"])},
                tables=LazyTables(tables),
                trace=partial(dict, stored["provenance"]),
                failed_requirements=stored.get("failed_requirements", []),
                stored_schemas=schemas,
            )
        except OSError as error:
            raise DataError(
                f"cannot read {path}: {error.strerror}", hint="`ambiset run --out` writes one"
            ) from None
        except ValueError, KeyError, TypeError, AttributeError:
            raise DataError(f"{path} is not the result.json of an ambiset run") from None


def tabulate_values(values: Mapping[str, Any]) -> Exhibit:
    """Return the default exhibit, which lists the values that are not mappings."""
    return Exhibit(
        [
            (key.replace("_", " "), value)
            for key, value in values.items()
            if not isinstance(value, dict)
        ]
    )


def _read_table(
    result_path: Path, result_hash: int, name: str, schema: TableSchema | None
) -> pl.DataFrame:
    path = result_path.with_name(f"{name}.csv")
    try:
        if hash(result_path.read_bytes()) != result_hash:
            raise DataError(f"{result_path} was replaced after loading", hint="load it again")
        return read_csv(path, schema)
    except (OSError, ValueError, SyntaxError, pl.exceptions.PolarsError) as error:
        raise DataError(
            f"cannot read the result's table '{name}': {str(error).splitlines()[0]}",
            location=str(path),
            hint="run the spec again",
        ) from None
