"""Read a file's bytes, and decompress them within the available memory."""

import io
import zipfile
from importlib import import_module
from pathlib import Path, PurePosixPath

from ambiset.errors import DataError, format_names
from ambiset.runtime.memory import require_memory
from ambiset.runtime.time_limit import check_time_limit

_MODULES = {".gz": "gzip", ".zst": "compression.zstd", ".bz2": "bz2", ".xz": "lzma"}
_CHUNK_BYTES = 1 << 24
_MEMORY_HINT = "use fewer rows, or save it as Parquet"


def is_hidden(name: str) -> bool:
    """Return whether a file or directory is metadata, such as `_SUCCESS` or `~$open.xlsx`."""
    return name.startswith((".", "_", "~$")) and "=" not in name


def get_inner_path(file: Path, contents: bytes) -> Path:
    """Return `file` without its compression suffix, or the name of a zip archive's one member."""
    if file.suffix.lower() == ".zip":
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            return file.with_name(PurePosixPath(_find_member(archive, file).filename).name)
    return file.with_suffix("") if file.suffix.lower() in _MODULES else file


def decompress_contents(file: Path, contents: bytes, memory_factor: float) -> bytes:
    """Decompress `contents` by the suffix of `file`.

    Raise SolveError as soon as `memory_factor` times the expanded size cannot fit in memory.
    """
    suffix, compressed = file.suffix.lower(), io.BytesIO(contents)
    if suffix == ".zip":
        with zipfile.ZipFile(compressed) as archive:
            member = _find_member(archive, file)
            require_memory(memory_factor * member.file_size, f"reading {file.name}", _MEMORY_HINT)
            with archive.open(member) as member_stream:
                return member_stream.read(member.file_size)
    if suffix not in _MODULES:
        require_memory(memory_factor * len(contents), f"reading {file.name}", _MEMORY_HINT)
        return contents
    expanded = io.BytesIO()
    with import_module(_MODULES[suffix]).open(compressed, "rb") as stream:
        while expanded.write(stream.read(_CHUNK_BYTES)):
            check_time_limit()
            projected_size = expanded.tell() * len(contents) / compressed.tell()
            require_memory(memory_factor * projected_size, f"reading {file.name}", _MEMORY_HINT)
    return expanded.getvalue()


def _find_member(archive: zipfile.ZipFile, file: Path) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not any(map(is_hidden, PurePosixPath(member.filename).parts))
    ]
    if len(members) != 1:
        names = format_names(member.filename for member in members) or "no file"
        raise DataError(
            f"{file.name} holds {names}, but expected one file",
            hint="unpack it, and set `path` to a file, a directory or a glob",
        )
    return members[0]
