"""Loads shared libraries through cffi, and holds the one runtime library of the process."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
import weakref
from pathlib import Path
from typing import Any

import cffi

from sketch.errors import CompileError
from sketch.locks import no_fork
from sketch.native import cache
from sketch.native.building import Unit
from sketch.native.compiler import find_compiler
from sketch.resources import replace_file, resource_folder

RUNTIME_UNIT = Unit(
    '#include "thread_pool.c"\n#include "runner.c"\n', ("-std=gnu11", "-O1", "-pthread")
)

_runtime: Library | None = None


class Library:
    """A loaded library, which is unloaded when this object goes."""

    def __init__(self, contents: bytes, declarations: str, flags: int = 0) -> None:
        with no_fork:
            self.ffi: Any = cffi.FFI()
            self.ffi.cdef(declarations)
            self.functions = _open_copy(self.ffi, contents, flags)
            # cffi takes a lock the first time that it is asked for a name.
            for name in dir(self.functions):
                getattr(self.functions, name)
        # Not at exit, when a daemon thread may still be inside it.
        weakref.finalize(self, self.ffi.dlclose, self.functions).atexit = False


def runner_declarations() -> str:
    """runner.h, as cffi wants it."""
    folder = resource_folder("runtime")
    task = re.findall(r"(?m)^typedef .*sk_task.*", (folder / "thread_pool.h").read_text("utf-8"))
    return "".join(task) + re.sub(r"(?m)^#.*", "", (folder / "runner.h").read_text("utf-8"))


def loaded_runtime() -> Library | None:
    return _runtime


def load_runtime(contents: bytes) -> Library:
    """The first one loaded stays for good, since the pool's workers run inside it."""
    global _runtime
    with no_fork:
        if _runtime is None:
            _runtime = Library(contents, runner_declarations(), os.RTLD_NODELETE)
        return _runtime


def _open_copy(ffi: cffi.FFI, contents: bytes, flags: int) -> Any:
    """Loads the very bytes that were checked, from a file that nothing can change afterwards."""
    _require_sanitizer_runtime(contents)
    reasons = []
    for folder in (tempfile.gettempdir, cache.builds_folder):
        try:
            path = Path(folder(), f"{os.urandom(32).hex()}.so")
            try:
                replace_file(path, contents)
                return ffi.dlopen(str(path), os.RTLD_NOW | os.RTLD_LOCAL | flags)
            finally:
                with contextlib.suppress(OSError):
                    path.unlink()
        except OSError as error:
            reasons.append(str(error).partition(".  Additionally")[0])
    compiler = find_compiler()
    raise CompileError(
        f"cannot load what {compiler} compiled. If the temporary and cache folders are full or "
        "mounted noexec, set TMPDIR or SKETCH_CACHE_DIR to one that is not; if the compiler builds "
        "for another machine, correct or unset CC.\n" + "\n".join(reasons),
        compiler.command,
        "\n".join(reasons),
    )


def _require_sanitizer_runtime(contents: bytes) -> None:
    """AddressSanitizer ends the process if it is loaded late."""
    if b"__asan_init" not in contents or "verify_asan_link_order=0" in os.getenv(
        "ASAN_OPTIONS", ""
    ):
        return
    process = cffi.FFI()
    process.cdef("void __asan_init(void);")
    if not hasattr(process.dlopen(None), "__asan_init"):
        raise CompileError(
            f"{find_compiler()} builds with AddressSanitizer, which must be loaded before Python; "
            'start it with LD_PRELOAD="$(gcc -print-file-name=libasan.so)" '
            "ASAN_OPTIONS=detect_leaks=0"
        )
