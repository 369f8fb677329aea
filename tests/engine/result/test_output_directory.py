"""Output is replaced atomically, and a user's files are never touched."""

import itertools
import json
import os
import re
from pathlib import Path

import pytest

import ambiset
from ambiset.result.output_directory import list_result_files, write_files
from tests.support import DATA, SPECS, make_fit_spec


def make_files(label, *tables):
    document = {"provenance": {"versions": {"ambiset": label}}, "tables": tables}
    files = {f"{name}.csv": label.encode() for name in tables}
    return files | {"report.html": label.encode(), "result.json": json.dumps(document).encode()}


OLD, NEW, NEXT = make_files("old", "a", "b"), make_files("new", "b", "c"), make_files("next", "c")


def read_visible_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def write_until_killed(directory, operation_count, has_links):
    """Write NEW in a child that exits at that file operation. Return whether it finished."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    counter = itertools.count()

    def add_exit(operation):
        def run_or_exit(*arguments, **options):
            if next(counter) == operation_count:
                os._exit(1)
            return operation(*arguments, **options)

        return run_or_exit

    def refuse_link(*_):
        raise PermissionError

    try:
        for name in "replace", "rename", "unlink", "symlink", "link", "mkdir", "rmdir":
            setattr(os, name, add_exit(getattr(os, name)))
        if not has_links:
            Path.symlink_to = refuse_link
        write_files(directory, NEW)
    finally:
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("has_links", [True, False])
def test_a_kill_at_any_point_leaves_one_result(tmp_path, has_links):
    users_files = {"notes.txt": b"mine"}
    for operation_count in itertools.count():
        directory = tmp_path / str(operation_count)
        write_files(directory, OLD | users_files)
        is_finished = write_until_killed(directory, operation_count, has_links)
        visible = read_visible_files(directory)
        if has_links:
            assert visible in (OLD | users_files, NEW | users_files)
        else:
            assert any(visible.items() <= (files | users_files).items() for files in (OLD, NEW))
            assert visible.keys() - users_files <= list_result_files(directory)
        write_files(directory, NEXT)
        assert read_visible_files(directory) == NEXT | users_files
        assert {path.name for path in directory.iterdir()} == {*NEXT, *users_files}
        assert not any(path.is_symlink() for path in directory.iterdir())
        if is_finished:
            break
    assert visible == NEW | users_files and operation_count > 8


@pytest.mark.parametrize("name", ["result.json", "rows.csv", "report.html"])
def test_a_users_file_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(ambiset.SpecError, match=re.escape(name)):
        ambiset.run(SPECS / "fit.yaml", out=tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


@pytest.mark.parametrize(
    "change",
    [
        {"loss": "sqared"},
        {"data": {"path": DATA / "stackloss.csv", "target": "nothing"}},
        {"data": {"path": DATA / "nothing.csv", "target": "stack_loss"}},
        {"require": {"nothing": 1}},
        {"solver": {"type": "auto", "time_limit": 1e-9}},
    ],
)
def test_a_failed_run_leaves_earlier_output_intact(tmp_path, change):
    write_files(tmp_path, OLD)
    with pytest.raises(ambiset.AmbisetError):
        ambiset.run(make_fit_spec(DATA / "stackloss.csv", "stack_loss") | change, out=tmp_path)
    assert read_visible_files(tmp_path) == OLD
