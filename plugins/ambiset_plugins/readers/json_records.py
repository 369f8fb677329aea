"""JSON Lines, and JSON arrays of records."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from ambiset import DataError, FileOptions, FileReader, check_time_limit
from ambiset_plugins.readers.decoding import decode_text


class JsonReader(FileReader):
    """One JSON object for each row: on a line of its own, or in an array."""

    name = "jsonl"
    suffixes = (".jsonl", ".ndjson", ".json")

    def parse_contents(self, contents: bytes, file: Path, options: FileOptions) -> Any:
        text = decode_text(contents, options.encoding)
        if not text or text.isspace():
            raise DataError(f"{file.name} is empty")
        is_array = text.lstrip().startswith("[")
        try:
            read = pl.read_json if is_array else pl.read_ndjson
            return read(text.encode(), infer_schema_length=None)
        except pl.exceptions.PolarsError:  # Polars refuses Python's NaN, and names no line
            return _parse_records([text] if is_array else text.split("\n"), is_array, file)


def _parse_records(documents: list[str], is_array: bool, file: Path) -> list[Any]:
    records: list[Any] = []
    for index, document in enumerate(documents):
        check_time_limit()
        try:
            if document.strip():
                records += json.loads(document) if is_array else [json.loads(document)]
        except json.JSONDecodeError as error:
            raise DataError(
                f"this is not valid JSON ({error.msg})",
                location=f"{file.name}, line {index + error.lineno}",
                hint="write one object on each line, or one array of objects",
            ) from None
    if not all(isinstance(record, dict) for record in records):
        raise DataError(f"{file.name} must hold one JSON object for each row")
    return records
