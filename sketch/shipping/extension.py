"""A program as one extension module, which needs only numpy and cffi."""

import hashlib
import importlib.util
import inspect
import keyword
import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from sketch import errors
from sketch.cpu.program import Program
from sketch.emit.rendering import render
from sketch.errors import CompileError, ValidationError
from sketch.native import arguments, cache, calling, host, threads
from sketch.native.building import build
from sketch.native.compiler import compiler_environment, find_compiler
from sketch.native.executable import kernel_unit
from sketch.native.loading import runner_declarations
from sketch.native.processes import run, work_folder
from sketch.native.tables import tabulate
from sketch.resources import resource_folder
from sketch.saving import save_files
from sketch.shipping.packaging import check_name, destination, template_values, weights

# Python could not import these, or would import them in place of what the module itself needs.
_RESERVED = frozenset({*keyword.kwlist, *sys.stdlib_module_names, "numpy", "cffi"})


def build_extension(program: Program, folder: str | os.PathLike[str], name: str) -> Path:
    """Builds module `name` in `folder`, and returns the path of its one file."""
    check_name("build_extension", name, _RESERVED)
    _check_build_requirements(program)
    with destination("build_extension", folder) as root:
        with work_folder() as work:
            _write_sources(program, name, work)
            built = _run_cffi(work)
            contents = built.read_bytes()
        save_files({root / built.name: contents}, may_be_loaded=True)
    return root / built.name


def _check_build_requirements(program: Program) -> None:
    if program.target.architecture not in (None, host.architecture()):
        raise ValidationError(
            f"build_extension: target {program.target.name!r} is for another architecture than "
            f"this Python's ({host.architecture()}); build on such a machine, or use export_c"
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise CompileError(
            "build_extension needs Python's headers; install them "
            "(`apt install python3-dev`, `dnf install python3-devel`)"
        )
    if sys.version_info >= (3, 12) and not importlib.util.find_spec("setuptools"):
        raise CompileError(
            "build_extension needs setuptools; run `pip install setuptools`, "
            "or `pip install 'workload-sketch[toolchain]'`"
        )


def _write_sources(program: Program, name: str, work: Path) -> None:
    # Kernels alone get the target's flags, so that the module can load anywhere and then refuse.
    units = [kernel_unit(code, program.target, ".o") for code in tabulate(program).kernels]
    files = {f"kernels/{index}.o": product for index, product in enumerate(build(units))}
    files["weights.bin"] = weights(program)
    files["module.txt"] = _python_half(program).encode()
    values = template_values(program, name) | {
        "max_threads": threads.MAX_THREADS,
        "embedded_key": hashlib.sha256(files["weights.bin"] + files["module.txt"]).hexdigest(),
    }
    files["tables.c"] = render("export/extension.c.j2", **values).encode()
    files["declarations.h"] = runner_declarations().encode()
    files["build_module.py"] = render("export/build.py.j2", name=name).encode()
    # Copied, because cffi puts each object file beside its source.
    for path in resource_folder("runtime").glob("*.[ch]"):
        files[f"runtime/{path.name}"] = path.read_bytes()
    for relative, contents in files.items():
        (work / relative).parent.mkdir(exist_ok=True)
        (work / relative).write_bytes(contents)


def _python_half(program: Program) -> str:
    """Carries the very modules that check a Workload's arguments, each after those it imports."""
    modules = (errors, threads, arguments, calling)
    sources = {module.__name__: inspect.getsource(module) for module in modules}
    descriptions = [
        [(str(name), tuple(map(int, info.shape)), info.dtype.name) for name, info in infos.items()]
        for infos in (program.inputs, program.outputs)
    ]
    return render("export/module.py.j2", sources=ascii(sources), descriptions=ascii(descriptions))


def _run_cffi(work: Path) -> Path:
    compiler = find_compiler()
    # The build runs in another folder, where a relative path would mean something else.
    program = os.path.abspath(shutil.which(compiler.command[0]) or compiler.command[0])
    driver = shlex.join([program, *compiler.command[1:]])
    linking = "-bundle -undefined dynamic_lookup" if sys.platform == "darwin" else "-shared"
    settings = {"CC": driver, "LDSHARED": f"{driver} {linking}", "PYTHONUTF8": "1"}
    command = [sys.executable, "build_module.py"]
    result = run(command, compiler_environment() | settings, work)
    if result.returncode != 0:
        kept = cache.keep_source((work / "tables.c").read_text("utf-8"))
        raise compiler.failure("failed when cffi ran it", command, result.stderr, kept)
    return work / Path(result.stdout.splitlines()[-1]).name
