"""A program as a folder of C that builds with make alone."""

import os
from collections.abc import Mapping
from pathlib import Path

from sketch.cpu.machine import C_FLAGS
from sketch.cpu.program import Program
from sketch.emit.rendering import render
from sketch.errors import SketchError
from sketch.native.tables import tabulate
from sketch.resources import resource_folder
from sketch.saving import save_files
from sketch.shipping.packaging import MARK, check_name, destination, template_values, weights

# The main is called by the name, and so would clash with these in make or in the linker.
_RESERVED = frozenset({"all", "clean", "Makefile", "makefile", "GNUmakefile", "sketch_runtime"})


def export_c(
    program: Program, folder: str | os.PathLike[str], name: str, headings: Mapping[str, str] = {}
) -> Path:
    """Writes into `folder`, which it returns. Only files of an earlier export are replaced.

    `headings` has the comment that opens each kernel, by the kernel's name.
    """
    check_name("export_c", name, _RESERVED)
    sources = _sources(program, name, headings)
    with destination("export_c", folder) as root:
        _refuse_to_replace_users_files(root, [*sources], name)
        earlier = list(filter(_is_generated, (root / f"{name}_kernels").glob("*.c")))
        files = {root / k: text.encode() for k, text in (sources | _runtime_sources()).items()}
        files[root / f"{name}.weights"] = weights(program)
        for subfolder in {path.parent for path in files}:
            subfolder.mkdir(exist_ok=True)
        save_files(files)
        for kernel in earlier:
            kernel.with_suffix(".o").unlink(missing_ok=True)
            if kernel not in files:
                kernel.unlink()
    return root


def _sources(program: Program, name: str, headings: Mapping[str, str]) -> dict[str, str]:
    kernels = tabulate(program).kernels
    # Numbered, since a file system may ignore case and limits length.
    files = {code.name: f"{index:02}_{code.name[:80]}" for index, code in enumerate(kernels)}
    values = template_values(program, name) | {"c_flags": C_FLAGS, "kernel_files": files}
    templates = {
        f"{name}.h": "header.h",
        f"{name}.c": "driver.c",
        f"{name}_main.c": "main.c",
        f"{name}_kernels/kernels.h": "kernels.h",
        "Makefile": "Makefile",
    }
    sources = {path: render(f"export/{each}.j2", **values) for path, each in templates.items()}
    for code in kernels:
        path = f"{name}_kernels/{files[code.name]}.c"
        source = headings.get(code.name, "") + code.source
        sources[path] = render("export/kernel.c.j2", mark=MARK, source=source)
    return sources


def _runtime_sources() -> dict[str, str]:
    runtime = resource_folder("runtime")
    paths = [runtime / "thread_pool.c", *runtime.glob("*.h")]
    used = (path for path in paths if path.name not in ("runner.h", "binding.h", "general.h"))
    return {f"sketch_runtime/{path.name}": path.read_text("utf-8") for path in used}


def _is_generated(path: Path) -> bool:
    with path.open("rb") as file:
        return MARK.encode() in file.read(100)


def _refuse_to_replace_users_files(root: Path, sources: list[str], name: str) -> None:
    existing = (each for each in sources if (root / each).exists())
    foreign = [each for each in existing if not _is_generated(root / each)]
    if not (root / f"{name}.h").exists():
        foreign += [each for each in (name, f"{name}.weights") if (root / each).exists()]
    if foreign:
        raise SketchError(
            f"export_c: {root} holds {', '.join(foreign)}, which no export wrote and this one "
            "would replace; choose another folder or name, or move what is in the way"
        )
