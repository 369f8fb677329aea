"""Reuse a stored result whose spec and inputs are unchanged."""

from pathlib import Path

from ambiset.data.fingerprint import compute_fingerprints, compute_table_hash
from ambiset.data.frames import convert_to_table
from ambiset.errors import AmbisetError
from ambiset.result.output_directory import list_result_files
from ambiset.result.result import Result
from ambiset.result.serialization import to_json_compatible
from ambiset.runner import InMemory
from ambiset.spec.model import Spec


class ResultCache:
    """Looks up stored results, and hashes each set of inputs once."""

    def __init__(self, in_memory: InMemory) -> None:
        self._in_memory = {key: table for key, table in in_memory.items() if table is not None}
        self._fingerprints: dict[tuple[str | None, ...], dict[str, str]] = {}

    def load_result(self, directory: Path, spec: Spec) -> Result | None:
        """Return the result in `directory`, if it is complete and `spec` would reproduce it."""
        try:
            result = Result.load(directory)
            is_current = (
                result.spec == to_json_compatible(spec.dump(), strict=True)
                and all((directory / name).is_file() for name in list_result_files(directory))
                and result.provenance["inputs"] == self._get_fingerprints(spec, result)
            )
        except AmbisetError:
            return None
        return result if is_current else None

    def _get_fingerprints(self, spec: Spec, result: Result) -> dict[str, str]:
        """The names in `result` identify the inputs of `spec`, since their specs are equal."""
        key = (spec.data.target, *result.provenance["inputs"])
        if key not in self._fingerprints:
            self._fingerprints[key] = compute_fingerprints(spec) | {
                name: compute_table_hash(
                    convert_to_table(table, name, spec.data.target if name == "data" else None)
                )
                for name, table in self._in_memory.items()
            }
        return self._fingerprints[key]
