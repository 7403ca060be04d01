"""Compiles C files side by side, through the cache."""

from __future__ import annotations

import functools
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sketch.errors import CompileError
from sketch.native import cache
from sketch.native.compiler import Compiler, compiler_environment, find_compiler
from sketch.native.host import architecture, cpu_features
from sketch.native.processes import ProcessGroup, work_folder
from sketch.native.progress import Progress
from sketch.native.threads import usable_cpus
from sketch.resources import content_key, resource_folder

_POLL_SECONDS = 0.001
_NEARLY_FULL_BYTES = 1 << 20


@dataclass(frozen=True)
class Unit:
    """One C file, to become a shared library, or with the suffix ".o" an object file."""

    source: str
    flags: tuple[str, ...]
    suffix: str = ".so"

    def command(self, compiler: Compiler, source: Path, product: Path) -> list[str]:
        include = f"-I{resource_folder('runtime')}"
        ending = ("-c",) if self.suffix == ".o" else ("-shared", "-lm")
        files = (str(source), "-o", str(product))
        return [*compiler.command, *self.flags, "-fPIC", "-pipe", include, *files, *ending]


def build(units: Sequence[Unit]) -> list[bytes]:
    """The contents of each unit's product."""
    if not units:
        return []
    try:
        compiler = find_compiler()
    except CompileError as error:
        error.source_path = cache.keep_source(units[0].source)
        raise
    setting = (compiler.identity, _runtime_key(), architecture(), sorted(cpu_features()))
    names = {unit: content_key(unit, setting) + unit.suffix for unit in units}
    found = {unit: cache.read_build(name) for unit, name in names.items()}
    products = {unit: product for unit, product in found.items() if product}

    def finished(unit: Unit, product: bytes) -> None:
        products[unit] = product
        cache.write_build(names[unit], product)

    if missing := [unit for unit in names if unit not in products]:
        with work_folder() as folder:
            _compile_all(compiler, missing, folder, finished)
    return [products[unit] for unit in units]


@functools.cache
def _runtime_key() -> str:
    files = sorted(resource_folder("runtime").glob("*.[ch]"))
    return content_key([(path.name, path.read_text("utf-8")) for path in files])


def _compile_all(
    compiler: Compiler, units: Sequence[Unit], folder: Path, finished: Callable[[Unit, bytes], None]
) -> None:
    # The longest start first, so that none is left to run alone at the end.
    waiting = sorted(units, key=lambda unit: len(unit.source))
    running: list[_Job] = []
    jobs = usable_cpus()
    with ProcessGroup() as group, Progress("compiling", len(units)) as progress:
        while waiting or running:
            while waiting and len(running) < jobs:
                running.append(_Job(group, compiler, waiting.pop(), folder / f"unit{len(waiting)}"))
            ended = [job for job in running if job.process.poll() is not None]
            for job in ended:
                running.remove(job)
                if retry := job.retry_after_crash():
                    running.append(retry)
                else:
                    finished(job.unit, job.product())
                    progress.advance()
            progress.advance(0)
            if not ended:
                time.sleep(_POLL_SECONDS)


class _Job:
    """One run of the compiler, whose files are `stem` with various suffixes."""

    def __init__(
        self, group: ProcessGroup, compiler: Compiler, unit: Unit, stem: Path, *extra: str
    ) -> None:
        self.unit = unit
        self._group = group
        self._extra = extra
        self._compiler = compiler
        self._source = stem.with_suffix(".c")
        self._product = stem.with_suffix(unit.suffix)
        self._log = stem.with_suffix(".log")
        self._source.write_text(unit.source, "utf-8")
        with self._log.open("wb") as log:
            try:
                self.process = group.start(
                    [*unit.command(compiler, self._source, self._product), *extra],
                    stdout=log,
                    stderr=log,
                    # So that a compiler that is interrupted leaves nothing behind either.
                    env=compiler_environment() | {"TMPDIR": str(stem.parent)},
                )
            except OSError as error:
                raise self._failure("could not be started", str(error)) from None

    def retry_after_crash(self) -> _Job | None:
        """gcc 12's optimiser crashes on rare valid loops. Fewer passes give the same results."""
        if self._extra or not self.process.returncode:
            return None
        if "internal compiler error" not in self._log.read_text(errors="replace"):
            return None
        return _Job(self._group, self._compiler, self.unit, self._source.with_suffix(""), "-O1")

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
