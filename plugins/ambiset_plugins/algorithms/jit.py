"""Compile kernels with numba, cache them on disk, and log the first compilation.

numba's own cache is keyed on the file that defines a kernel, although the machine code embeds
every callee and global constant, and it loads a corrupt entry unchecked. Here an entry begins with
a checksum of its payload and of all the code that the kernel embeds. A mismatch recompiles it.
"""

import hashlib
import logging
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, cast

import numba
import numpy as np
from numba.core import caching, event, serialize
from numba.extending import is_jitted

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Return a decorator: `numba.njit(**options)`, cached, and releasing the GIL."""

    def compile_lazily(function: Function) -> Function:
        dispatcher = numba.njit(**{"nogil": True, "error_model": "numpy", **options})(function)
        with suppress(RuntimeError):  # no writable cache directory: compile in every process
            function_cache = caching.FunctionCache(function)
            function_cache._cache_file = _CacheStore(dispatcher, Path(function_cache.cache_path))
            dispatcher._cache = function_cache
        return cast(Function, dispatcher)

    return compile_lazily


class _CacheStore:
    """The storage backend of a `FunctionCache`: one file for each signature and processor."""

    def __init__(self, dispatcher: Any, directory: Path) -> None:
        self._dispatcher, self._directory = dispatcher, directory

    def load(self, key: tuple[Any, ...]) -> Any:
        with suppress(OSError):
            entry = self._get_path(key).read_bytes()
            checksum, payload = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
            if checksum == self._compute_checksum(payload):
                return pickle.loads(payload)
        return None

    def save(self, key: tuple[Any, ...], compiled: Any) -> None:
        payload, path = serialize.dumps(compiled), self._get_path(key)
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # a full disk only prevents caching
            try:
                temporary_path.write_bytes(self._compute_checksum(payload) + payload)
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)

    def _get_path(self, key: tuple[Any, ...]) -> Path:
        function, (signature, target, *_) = self._dispatcher.py_func, key
        variant = f"{function.__module__} {signature} {target} {sys.implementation.cache_tag}"
        suffix = hashlib.sha256(variant.encode()).hexdigest()[:16]
        return self._directory / f"{function.__name__}-{suffix}.nbc"

    def _compute_checksum(self, payload: bytes) -> bytes:
        dependencies = [numba.__version__, *_iter_dependencies(self._dispatcher, set())]
        return hashlib.sha256(repr(dependencies).encode() + payload).digest()


def _iter_dependencies(value: Any, visited: set[Any]) -> Iterator[object]:
    """Yield the bytecode and the constants that compiling `value` embeds, callees included."""
    if is_jitted(value) and value not in visited:
        visited.add(value)
        function = value.py_func
        options = tuple(value.targetoptions.items())
        yield from _iter_dependencies((options, function.__defaults__, function.__code__), visited)
        names = list(_iter_names(function.__code__))
        referenced = [function.__globals__.get(name) for name in names]
        modules = [vars(item) for item in referenced if isinstance(item, ModuleType)]
        referenced += [module.get(name) for module in modules for name in names]
        for item in (*referenced, *(cell.cell_contents for cell in function.__closure__ or ())):
            yield from _iter_dependencies(item, visited)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        yield from _iter_dependencies(value.co_consts, visited)
    elif isinstance(value, tuple):
        for item in value:
            yield from _iter_dependencies(item, visited)
    elif isinstance(value, set | frozenset):  # its order differs between processes
        yield sorted(map(repr, value))
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, int | float | str | slice | np.generic | np.dtype):
        yield value


def _iter_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and in the functions nested in it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


@cache
def _log_compilation() -> None:
    logging.getLogger("ambiset").warning(
        "compiling the solver's kernels; this takes some seconds, and later runs reuse them"
    )


class _CompilationListener(event.Listener):  # type: ignore[misc]
    def on_start(self, compilation: Any) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""  # generated code has none
        if module.startswith("ambiset_plugins"):
            _log_compilation()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompilationListener())
