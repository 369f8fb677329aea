"""The tables of one run, each read once, from a source or from memory."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ambiset.data.dataset import Dataset, TableInput, build_dataset
from ambiset.data.files import read_files
from ambiset.data.fingerprint import compute_table_hash, get_reader_key, run_reader
from ambiset.data.fork_safety import check_not_forked
from ambiset.data.frames import convert_to_table
from ambiset.data.sample import Needs, Sample
from ambiset.data.source import Source
from ambiset.data.table import Table
from ambiset.data.transform import Transform
from ambiset.errors import SpecError
from ambiset.plugin.registry import Registry, load_registry


class Inputs:
    """Reads tables by their key in the spec, and records the fingerprint of what it read."""

    def __init__(
        self, in_memory: Mapping[str, Any] | None = None, registry: Registry | None = None
    ) -> None:
        """`in_memory` has the tables that replace the sources of `data` and `reference`."""
        self._in_memory = in_memory or {}
        self._registry = registry or load_registry()
        self._tables: dict[str, Table] = {}
        self._fingerprints: dict[str, str | Callable[[], str]] = {}

    def has(self, key: str, source: object) -> bool:
        """Return whether there is a table for `key`, whose entry in the spec is `source`."""
        is_in_memory = self._in_memory.get(key) is not None
        return is_in_memory or (isinstance(source, Source) and source.is_given)

    def load(
        self,
        data: Source,
        reference: Source | None,
        needs: Needs,
        transforms: Sequence[Transform] = (),
    ) -> Dataset:
        """Read the data and any reference, as samples with the same features."""
        data_input = self._open_table("data", data)
        reference_input = None if reference is None else self._open_table("reference", reference)
        return build_dataset(data_input, reference_input, needs, transforms)

    def read(self, key: str, source: Source, needs: Needs) -> Sample:
        """Read one table, such as a task's option `key`. `needs` may hold the data's encoding."""
        return build_dataset(self._open_table(key, source), None, needs, ()).samples[0]

    def get_fingerprints(self) -> dict[str, str]:
        """Return the fingerprint of each table as it was read. Frames are hashed only now."""
        return {k: item() if callable(item) else item for k, item in self._fingerprints.items()}

    def _open_table(self, key: str, source: Source) -> TableInput:
        check_not_forked()
        if key not in self._tables:
            self._tables[key] = self._read_table(key, source)
        return TableInput(key, self._tables[key], source)

    def _read_table(self, key: str, source: Source) -> Table:
        given = self._in_memory.get(key)
        if isinstance(given, str | os.PathLike):
            raise SpecError(
                f"`{key}=` takes a table", key, hint=f"put a file's name in `{key}.path`"
            )
        if given is not None:
            table = convert_to_table(given, key, source.target)
            self._fingerprints[key] = partial(compute_table_hash, table)
        elif source.is_file:
            table, fingerprint = read_files(source, self._registry)
            # If a file changes between two reads, the older hash makes a resumed run repeat.
            self._fingerprints.setdefault(str(source.path), fingerprint)
        elif source.is_given and source.type:
            version = source.type.compute_fingerprint()
            table = run_reader(source.type)
            self._fingerprints.setdefault(
                get_reader_key(source.type), version or partial(compute_table_hash, table)
            )
        else:
            raise SpecError(f"give the path of a file or, in Python, pass `{key}=`", key)
        return table
