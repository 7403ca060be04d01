"""Finds the C compiler."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sketch.errors import CompileError
from sketch.native import cache, processes
from sketch.resources import content_key, resource_folder

WHAT_TO_INSTALL = (
    "install gcc or clang (`apt install gcc`, `dnf install gcc`, `xcode-select --install`), "
    "or run `pip install 'workload-sketch[toolchain]'`"
)

_GCC_OR_CLANG = re.compile(r"(.*-)?(gcc|clang)(-[\d.]+)?")

# By the compilers on offer, so that a process runs a stub only once.
_chosen: dict[str, Compiler] = {}


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    # The value of CC, when that is what chose it.
    setting: str | None = None

    def __str__(self) -> str:
        name = shlex.join(self.command) if self.setting is None else f"CC={self.setting}"
        version = self._ask(["--version"])
        return f"{name} ({version.splitlines()[0].strip()})" if version else name

    @property
    def identity(self) -> tuple[object, ...]:
        """Changes when the command does, or a program that it names; runs nothing."""
        programs = filter(None, map(shutil.which, self.command))
        files = [(os.path.realpath(path), os.stat(path)) for path in programs]
        return self.command, [(path, status.st_size, status.st_mtime_ns) for path, status in files]

    @property
    def can_leave_out_libc(self) -> bool:
        """Whether `-nolibc` does just that. With zig, it drops the compiler's own helpers too."""
        program = os.path.realpath(shutil.which(self.command[0]) or self.command[0])
        return sys.platform == "linux" and bool(_GCC_OR_CLANG.fullmatch(os.path.basename(program)))

    def accepts(self, flags: Sequence[str]) -> bool:
        trial = [*flags, "-E", "-x", "c", "-"]
        return not flags or self._passes(flags, lambda: self._ask(trial) is not None)

    def works(self) -> bool:
        """Whether it is more than a stub, and has its headers, assembler and linker."""

        def builds_a_library() -> bool:
            with processes.work_folder() as folder:
                source, product = resource_folder("runtime") / "probe.c", folder / "probe.so"
                said = self._ask(["-fPIC", str(source), "-o", str(product), "-shared", "-lm"])
                return said is not None and product.exists()

        return self._passes("library", builds_a_library)

    def _passes(self, what: object, trial: Callable[[], bool]) -> bool:
        # Only a yes is remembered: a no may be a passing failure, and would cost speed for ever.
        name = f"{content_key(self.identity, what)}.accepted"
        if cache.read_build(name) is None:
            if not trial():
                return False
            cache.write_build(name, b"")
        return True

    def _ask(self, arguments: Sequence[str]) -> str | None:
        try:
            answer = processes.run([*self.command, *arguments], env=compiler_environment())
        except CompileError:
            return None
        return None if answer.returncode else answer.stdout

    def failure(
        self, what: str, command: Sequence[str], output: str, source_path: Path | None
    ) -> CompileError:
        if self.setting is None:
            who, advice = self.command[0], f"Set CC to another compiler, or {WHAT_TO_INSTALL}."
        else:
            who = f"CC={self.setting}"
            advice = f"Correct or unset CC, and if there is no other compiler, {WHAT_TO_INSTALL}."
        lines = [f"the C compiler ({who}) {what}. {advice}", f"command: {shlex.join(command)}"]
        if source_path is not None:
            lines.append(f"source: {source_path}")
        lines += output.splitlines()[:30]
        return CompileError("\n".join(lines), command, output, source_path)


def find_compiler(on_trust: bool = False) -> Compiler:
    """CC when it is set; otherwise the first that works of cc, gcc, clang and ziglang.

    `on_trust` saves the trial build, for a caller that asks again if the compiler then fails.
    """
    if setting := os.environ.get("CC", "").strip():
        return _from_setting(setting)
    found = [Compiler((path,)) for path in map(shutil.which, ("cc", "gcc", "clang")) if path]
    package = importlib.util.find_spec("ziglang")
    if package and package.origin and (zig := shutil.which(Path(package.origin).with_name("zig"))):
        # Left alone, zig builds for this very CPU, whatever the target, and takes the time to
        # write debugging information.
        found.append(Compiler((str(zig), "cc", "-mcpu=baseline", "-g0")))
    if not found:
        raise CompileError(
            f"no C compiler was found (cc, gcc, clang or ziglang); {WHAT_TO_INSTALL}"
        )
    if on_trust and not _chosen:
        return found[0]
    key = content_key([each.identity for each in found])
    should_try = not on_trust and key not in _chosen and len(found) > 1
    if should_try and (best := next(filter(Compiler.works, found), None)):
        _chosen[key] = best
    # Where none works, the build reports what the first one says.
    return _chosen.get(key, found[0])


def compiler_environment() -> dict[str, str]:
    environment = dict(os.environ)
    # A sanitizer that is preloaded for Python would fail the compiler for the compiler's leaks.
    if "san" in environment.get("LD_PRELOAD", ""):
        preloads = environment["LD_PRELOAD"].replace(":", " ").split()
        kept = (each for each in preloads if "san" not in os.path.basename(each))
        environment["LD_PRELOAD"] = ":".join(kept)
    return environment


def _from_setting(setting: str) -> Compiler:
    try:
        # A bare path may hold spaces and quotes.
        command = [setting] if shutil.which(setting) else shlex.split(setting)
    except ValueError as error:
        problem = f"CC={setting} is not a command ({error}); correct or unset CC"
        raise CompileError(problem) from None
    if not command or not shutil.which(command[0]):
        raise CompileError(
            f"CC={setting} names no program that can be run; correct or unset CC, "
            f"and if there is no compiler, {WHAT_TO_INSTALL}",
            command,
        )
    return Compiler(tuple(command), setting)
