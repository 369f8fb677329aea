"""The on-disk cache of compiled kernels."""

import importlib
import subprocess
import sys

import numba
import pytest

from ambiset_plugins.algorithms.jit import kernel

HEADER = "from ambiset_plugins.algorithms.jit import kernel\n"
CALLEE = HEADER + "OFFSET = {offset}\n@kernel()\ndef scale(x):\n    return {factor} * x + OFFSET\n"
CALLER = HEADER + "from jit_callee import scale\n@kernel()\ndef call(x):\n    return scale(x)\n"


@pytest.fixture
def run_kernel(tmp_path, monkeypatch):
    """Import a caller and its callee afresh. Return call(10), and whether it was cached."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    (tmp_path / "jit_caller.py").write_text(CALLER)

    def run(factor=2, offset=0):
        (tmp_path / "jit_callee.py").write_text(CALLEE.format(factor=factor, offset=offset))
        importlib.invalidate_caches()
        call = importlib.import_module("jit_caller").call
        value = call(10)
        del sys.modules["jit_caller"], sys.modules["jit_callee"]
        return value, bool(call.stats.cache_hits)

    return run


def test_changing_a_callee_or_its_constant_invalidates_the_caller(run_kernel):
    assert run_kernel() == (20, False)
    assert run_kernel() == (20, True)
    assert run_kernel(factor=3) == (30, False)
    assert run_kernel(factor=3, offset=1) == (31, False)


def test_a_corrupt_cache_entry_is_rebuilt(run_kernel, tmp_path):
    run_kernel()
    for corrupt in (lambda entry: entry[:9], lambda entry: entry[:999] + bytes(99) + entry[1098:]):
        for path in tmp_path.rglob("*.nbc"):
            path.write_bytes(corrupt(path.read_bytes()))
        assert run_kernel() == (20, False)
    assert run_kernel() == (20, True)


def test_another_process_reuses_a_kernel_whose_options_hold_a_set(tmp_path, monkeypatch):
    source = "@kernel(fastmath={'nnan', 'nsz', 'contract', 'reassoc'})\ndef one():\n    return 1\n"
    (script := tmp_path / "one.py").write_text(
        f"{HEADER}{source}one()\nprint(len(one.stats.cache_hits))"
    )
    for hash_seed in "01":
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        assert subprocess.check_output([sys.executable, script], text=True).strip() == hash_seed


def test_a_kernel_without_a_cache_directory_compiles_in_memory():
    triple = kernel()(eval("lambda x: 3 * x"))  # no source file, so no directory beside it
    assert triple(4) == 12
    assert triple.stats.cache_path is None


def test_another_librarys_function_without_a_module_compiles():
    def add_one(value):
        return value + 1

    add_one.__module__ = None
    assert numba.njit(add_one)(1) == 2
