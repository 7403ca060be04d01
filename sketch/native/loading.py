"""Loads shared libraries through cffi, and holds the one runtime library of the process."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import re
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import _cffi_backend

from sketch.errors import CompileError
from sketch.locks import no_fork
from sketch.native import cache
from sketch.native.building import Unit, build, current_setting, name_in_cache
from sketch.native.compiler import find_compiler
from sketch.resources import content_key, precompiled, replace_file, resource_folder

_RUNTIME_UNIT = Unit(
    "".join(f'#include "{name}.c"\n' for name in ("thread_pool", "runner", "binding")),
    ("-std=gnu11", "-O1", "-pthread"),
)

_runtime: Library | None = None
# By their names in the cache, for as long as some program uses them.
_loaded: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()


def runner_declarations(*more: str) -> str:
    """Returns runner.h, and any `more` headers, as cffi wants them."""
    folder = resource_folder("runtime")
    task = re.findall(r"(?m)^typedef .*sk_task.*", (folder / "thread_pool.h").read_text("utf-8"))
    headers = "".join((folder / name).read_text("utf-8") for name in ("fault.h", "runner.h", *more))
    return "".join(task) + re.sub(r"(?m)^#.*", "", headers)


def _runner_ffi() -> Any:
    """As a cffi module has it, which needs no C parser and takes no locks."""

    def generate() -> str:
        from cffi import FFI, recompiler

        builder, module = FFI(), io.StringIO()
        builder.cdef(declarations)
        # What `emit_python_code` does, less its printing.
        recompiler.make_py_source(builder, "runner", module)
        return module.getvalue()

    declarations = runner_declarations("binding.h")
    names: dict[str, Any] = {}
    key = content_key(declarations, _cffi_backend.__version__)
    exec(precompiled("runner.h", key, generate), names)
    return names["ffi"]


ffi = _runner_ffi()


class Library:
    """A loaded library, which is unloaded when this object goes."""

    def __init__(self, contents: bytes, name: str = "", flags: int = 0) -> None:
        self.name = name
        # ctypes can look up a name that was never declared, and cffi makes the quicker call.
        self._symbols = _open_copy(contents, flags)
        self.functions = ffi.dlopen(ffi.cast("void *", self._symbols._handle))
        # Not at exit, when a daemon thread may still be inside it.
        weakref.finalize(self, ffi.dlclose, self.functions).atexit = False

    def task(self, symbol: str) -> object:
        return ffi.cast("sk_task", self.address(symbol))

    def address(self, symbol: str) -> int:
        return ctypes.cast(self._symbols[symbol], ctypes.c_void_p).value or 0


def load(units: Sequence[Unit]) -> list[Library]:
    """Each unit's library. Afterwards the `runtime` is at hand too."""
    setting = current_setting()
    found = [_loaded.get(name_in_cache(unit, setting)) for unit in units]
    missing = [unit for unit, library in zip(units, found, strict=True) if library is None]
    products = build(missing if _runtime else [*missing, _RUNTIME_UNIT])
    if products:
        # The first compiler on offer may have turned out not to work.
        setting = current_setting()
    if products[len(missing) :]:
        _start_runtime(products[-1])
    made = map(_library, (name_in_cache(unit, setting) for unit in missing), products)
    return [library or next(made) for library in found]


def load_by_name(names: Sequence[str]) -> list[Library] | None:
    """None unless each is loaded or in the cache."""
    libraries = []
    for name in names:
        if not (library := _loaded.get(name)):
            if not (contents := cache.read_build(name)):
                return None
            library = _library(name, contents)
        libraries.append(library)
    return libraries


def runtime() -> Library:
    """It stays for good: workers run inside it."""
    if not _runtime:
        load([])
    assert _runtime
    return _runtime


def _start_runtime(contents: bytes) -> None:
    global _runtime
    with no_fork:
        _runtime = _runtime or Library(contents, flags=os.RTLD_NODELETE)


def _library(name: str, contents: bytes) -> Library:
    with no_fork:
        library = _loaded[name] = Library(contents, name)
    return library


def _open_copy(contents: bytes, flags: int) -> ctypes.CDLL:
    """Loads the very bytes that were checked, from a file that nothing can change afterwards."""
    _require_sanitizer_runtime(contents)
    reasons = []
    for folder in (tempfile.gettempdir, cache.builds_folder):
        try:
            path = replace_file(Path(folder(), f"{os.urandom(32).hex()}.so"), contents)
            try:
                return ctypes.CDLL(str(path), os.RTLD_NOW | os.RTLD_LOCAL | flags)
            finally:
                with contextlib.suppress(OSError):
                    path.unlink()
        except OSError as error:
            reasons.append(str(error))
    compiler, output = find_compiler(), "\n".join(reasons)
    problem = (
        f"cannot load what {compiler} compiled. If the temporary and cache folders are full or "
        "mounted noexec, set TMPDIR or SKETCH_CACHE_DIR to one that is not; if the compiler builds "
        "for another machine, correct or unset CC."
    )
    raise CompileError(f"{problem}\n{output}", compiler.command, output)


def _require_sanitizer_runtime(contents: bytes) -> None:
    """AddressSanitizer ends the process if it is loaded late."""
    checked = "verify_asan_link_order=0" not in os.getenv("ASAN_OPTIONS", "")
    if b"__asan_init" in contents and checked and not hasattr(ctypes.CDLL(None), "__asan_init"):
        raise CompileError(
            f"{find_compiler()} builds with AddressSanitizer, which must be loaded before Python; "
            'start it with LD_PRELOAD="$(gcc -print-file-name=libasan.so)" '
            "ASAN_OPTIONS=detect_leaks=0"
        )
