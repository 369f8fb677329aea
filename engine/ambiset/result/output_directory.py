"""Replace output atomically, and never overwrite a file that ambiset did not write."""

import json
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ambiset.errors import SpecError

RESULT_FILE = "result.json"
REPORT_FILE = "report.html"
STAGING_PREFIX = ".ambiset-staging-"
_TRANSACTION = ".ambiset-transaction"


def list_result_files(directory: Path) -> set[str]:
    """Return the names of an earlier result's files, according to its `result.json`."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads((directory / RESULT_FILE).read_bytes())
        if "ambiset" in stored["provenance"]["versions"]:
            table_files = (Path(f"{name}.csv").name for name in stored["tables"])
            return {RESULT_FILE, REPORT_FILE, *table_files}
    return set()


def check_result_paths(directory: Path) -> None:
    """Raise SpecError if a user's file would prevent saving any result in `directory`."""
    check_output_paths(directory, (RESULT_FILE, REPORT_FILE), list_result_files(directory))


def check_output_paths(directory: Path, names: Iterable[str], owned: Collection[str]) -> None:
    """Raise SpecError if writing `names` would overwrite a file that is not among `owned`."""
    for parent in directory, *directory.parents:
        if parent.exists() and not parent.is_dir():
            raise SpecError(
                f"cannot write to {directory}: {parent} is a file", hint="choose another directory"
            )
    for name in names:
        path = directory / name
        if name not in owned and os.path.lexists(path) and not _is_transaction_link(path):
            raise SpecError(
                f"{path} is not output of ambiset, so it will not be replaced",
                hint="move it, or choose another directory",
            )


def write_files(
    directory: Path, files: Mapping[str, bytes], owned: Collection[str] | None = None
) -> None:
    """Replace the `owned` files (by default, those of the directory's result) with `files`.

    Whenever the process is killed, a reader finds all of the old files or all of the new ones.
    """
    try:
        if not directory.exists():
            check_output_paths(directory, (), ())
            _create_directory(directory, files)
            return
        with _lock_directory(directory):
            owned = list_result_files(directory) if owned is None else owned
            check_output_paths(directory, files, owned)
            _finish_transaction(directory)  # one that was killed
            try:
                _replace_files(directory, files, owned)
            finally:
                _finish_transaction(directory)
    except OSError as error:
        raise SpecError(
            f"cannot write to {directory}: {error.strerror}", hint="choose another directory"
        ) from None


def _create_directory(directory: Path, files: Mapping[str, bytes]) -> None:
    staging = directory.parent / f"{STAGING_PREFIX}{uuid.uuid4().hex}"
    try:
        _write_tree(staging, files)
        staging.rename(directory)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _write_tree(directory: Path, files: Mapping[str, bytes]) -> None:
    directory.mkdir(parents=True)
    for name, contents in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(contents)


def _replace_files(directory: Path, files: Mapping[str, bytes], owned: Collection[str]) -> None:
    """Switch many files in one rename: each name becomes a link through the link `current`."""
    transaction = directory / _TRANSACTION
    _write_tree(transaction / "new", files)
    old_names = [name for name in owned if (directory / name).is_file()]
    try:
        (transaction / "old").mkdir()
        (transaction / "current").symlink_to("old")
        (transaction / "next").symlink_to("new")
        for name in old_names:
            (transaction / "old" / name).hardlink_to((directory / name).resolve())
    except OSError:
        # No links on this file system. Never mix two results, and let result.json claim its files.
        for name in sorted(old_names, key=RESULT_FILE.__eq__):
            (directory / name).unlink()
        for name in sorted(files, key=RESULT_FILE.__ne__):
            (transaction / "new" / name).replace(directory / name)
        return
    for name in {*old_names, *files}:
        (transaction / "link").symlink_to(Path(_TRANSACTION, "current", name))
        (transaction / "link").replace(directory / name)
    (transaction / "next").replace(transaction / "current")


def _finish_transaction(directory: Path) -> None:
    """Replace each link with its target: a rollback before the switch, a commit after it."""
    if not (directory / _TRANSACTION).exists():
        return
    for link in filter(_is_transaction_link, list(directory.iterdir())):
        if link.exists():
            link.resolve().replace(link)
        else:
            link.unlink()
    shutil.rmtree(directory / _TRANSACTION)


def _is_transaction_link(path: Path) -> bool:
    return path.is_symlink() and path.readlink().parts[:1] == (_TRANSACTION,)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Serialise writers, where the file system has locks."""
    if os.name != "posix":
        yield
        return
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
