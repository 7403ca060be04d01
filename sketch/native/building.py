"""Compiles C files side by side, through the cache."""

import functools
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sketch.errors import CompileError
from sketch.native import cache
from sketch.native.compiler import Compiler, compiler_environment, find_compiler
from sketch.native.host import architecture, cpu_description
from sketch.native.processes import ProcessGroup, wait_for_any, work_folder
from sketch.native.progress import TICK_SECONDS, Progress
from sketch.native.threads import usable_cpus
from sketch.resources import content_key, resource_folder

_KEPT_NAMES = 256
_NEARLY_FULL_BYTES = 1 << 20
_INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]')


class Unit(NamedTuple):
    """One C file, to become a shared library, or with the suffix ".o" an object file."""

    source: str
    flags: tuple[str, ...]
    suffix: str = ".so"
    # A kernel has no state to set up, and calls no more of the C library than the likes of memset.
    is_kernel: bool = False

    def command(self, compiler: Compiler, source: Path, product: Path) -> list[str]:
        include = f"-I{resource_folder('runtime')}"
        ending = ("-c",) if self.suffix == ".o" else ("-shared", *self._linked(compiler))
        files = (str(source), "-o", str(product))
        return [*compiler.command, *self.flags, "-fPIC", "-pipe", include, *files, *ending]

    def _linked(self, compiler: Compiler) -> tuple[str, ...]:
        if not (self.is_kernel and compiler.can_leave_out_libc):
            return ("-lm",)
        # Reading the C library is most of a link's time, and the process has loaded it anyway.
        needs_libm = "vector_math.h" in included_headers(self.source)
        return "-nostartfiles", "-nolibc", *["-lm"] * needs_libm


def build(units: Sequence[Unit]) -> list[bytes]:
    """The contents of each unit's product."""
    if not units:
        return []
    try:
        first = find_compiler(on_trust=True)
    except CompileError as error:
        error.source_path = cache.keep_source(units[0].source)
        raise
    try:
        return _build_with(first, units)
    except CompileError:
        if (working := find_compiler()) == first:
            raise
    return _build_with(working, units)


def _build_with(compiler: Compiler, units: Sequence[Unit]) -> list[bytes]:
    setting = setting_of(compiler)
    names = {unit: name_in_cache(unit, setting) for unit in units}
    products = {unit: found for unit, name in names.items() if (found := cache.read_build(name))}
    if missing := {unit: name for unit, name in names.items() if unit not in products}:
        products |= _compile_all(compiler, missing)
    return [products[unit] for unit in units]


def setting_of(compiler: Compiler) -> str:
    """A key for what every product depends on: the compiler and the machine."""
    # The CPU counts because a compiler can be set up to build for it, as by `-march=native`.
    return content_key(compiler.identity, architecture(), cpu_description())


def current_setting() -> str:
    """Empty without a compiler: a build says what is wrong."""
    try:
        return setting_of(find_compiler(on_trust=True))
    except CompileError:
        return ""


@functools.lru_cache(_KEPT_NAMES)
def name_in_cache(unit: Unit, setting: str) -> str:
    headers = [(name, _header(name).key) for name in included_headers(unit.source)]
    return content_key(unit, headers, setting) + unit.suffix


def included_headers(source: str) -> list[str]:
    """The names that C includes, directly or through the runtime's files, whatever `#if` says."""
    found: set[str] = set()
    waiting = _INCLUDE.findall(source)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += _header(name).includes
    return sorted(found)


class _Header(NamedTuple):
    key: str
    includes: tuple[str, ...]


@functools.cache
def _header(name: str) -> _Header:
    """Reads a file of the runtime. A system header is left to the compiler's identity."""
    path = resource_folder("runtime") / name
    text = path.read_text("utf-8") if path.is_file() else ""
    return _Header(content_key(text), tuple(_INCLUDE.findall(text)))


def _compile_all(compiler: Compiler, names: dict[Unit, str]) -> dict[Unit, bytes]:
    """Saves each product under its name as soon as it is made."""
    # The longest start first, so that none is left to run alone at the end.
    waiting = sorted(names, key=lambda unit: len(unit.source))
    running: list[_CompileJob] = []
    products = {}
    jobs = usable_cpus()
    with work_folder() as folder, ProcessGroup() as group, Progress("compiling", len(names)) as bar:
        while waiting or running:
            while waiting and len(running) < jobs:
                running.append(
                    _CompileJob(group, compiler, waiting.pop(), folder / f"unit{len(waiting)}")
                )
            ended = [job for job in running if job.has_ended()]
            for job in ended:
                running.remove(job)
                products[job.unit] = job.product()
                cache.write_build(names[job.unit], products[job.unit])
            bar.advance(len(ended))
            if not ended:
                wait_for_any([job.process for job in running], TICK_SECONDS)
    return products


class _CompileJob:
    """The compiling of one unit, whose files are `stem` with various suffixes."""

    def __init__(self, group: ProcessGroup, compiler: Compiler, unit: Unit, stem: Path) -> None:
        self.unit = unit
        self._group = group
        self._compiler = compiler
        self._source = stem.with_suffix(".c")
        self._product = stem.with_suffix(unit.suffix)
        self._log = stem.with_suffix(".log")
        self._source.write_text(unit.source, "utf-8")
        self._start()

    def _start(self, *extra: str) -> None:
        self._extra = extra
        command = [*self.unit.command(self._compiler, self._source, self._product), *extra]
        # So that a compiler that is interrupted leaves nothing behind either.
        environment = compiler_environment() | {"TMPDIR": str(self._log.parent)}
        with self._log.open("wb") as log:
            try:
                self.process = self._group.start(command, stdout=log, stderr=log, env=environment)
            except OSError as error:
                raise self._failure("could not be started", str(error)) from None

    def has_ended(self) -> bool:
        failed = self.process.poll()
        # gcc 12's optimiser crashes on rare valid loops. Fewer passes give the same results.
        if failed and not self._extra and b"internal compiler error" in self._log.read_bytes():
            self._start("-O1")
        return self.process.returncode is not None

    def product(self) -> bytes:
        status = self.process.returncode
        if status == 0 and self._product.exists() and (product := self._product.read_bytes()):
            return product
        what = f"failed with status {status}" if status else "wrote nothing"
        output = self._log.read_text(errors="replace")
        if shutil.disk_usage(self._log.parent).free < _NEARLY_FULL_BYTES:
            what += "; the temporary folder is full, so set TMPDIR to one that is not"
        raise self._failure(what, output)

    def _failure(self, what: str, output: str) -> CompileError:
        kept = cache.keep_source(self.unit.source)
        if kept is None:
            with tempfile.NamedTemporaryFile(prefix="sketch-", suffix=".c", delete=False) as file:
                file.write(self.unit.source.encode())
            kept = Path(file.name)
        command = self.unit.command(self._compiler, kept, Path(f"kernel{self.unit.suffix}"))
        output = output.replace(str(self._source), str(kept))
        return self._compiler.failure(what, command, output, kept)
