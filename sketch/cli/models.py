"""The commands on ONNX files. Each one's docstring is its help."""

from __future__ import annotations

import re
import shlex
import statistics
import time
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sketch.cli import files
from sketch.cli.reply import Reply, all_described, described, table
from sketch.errors import IndexOutOfRange, ValidationError
from sketch.ir.graph import Array, Shape
from sketch.onnx.extra import require_onnx
from sketch.tensor_info import TensorInfo, printable

if TYPE_CHECKING:
    from sketch.onnx.importer import Verdict
    from sketch.workload import Workload

_REFUSALS_ON_ONE_LINE = 8


class _ModelJob:
    """A model, with the shapes and the arrays that the command line gives it."""

    def __init__(self, arguments: Namespace, destination: Path | None = None) -> None:
        # Imported late, so that --help and info work without the onnx extra.
        require_onnx()
        from sketch.onnx.loaded import LoadedModel
        from sketch.onnx.sources import ModelFiles

        self._arguments = arguments
        names = [
            name for name in ("threads", "fuse", "tune", "target", "device") if name in arguments
        ]
        options = {name: getattr(arguments, name) for name in names}
        self.model = model = LoadedModel(ModelFiles(arguments.model), **options)
        self.input_names = model.input_names
        words = [*getattr(arguments, "arrays", ()), *getattr(arguments, "input", ())]
        arrays = files.read_inputs(words, self.input_names)
        self.arrays = {name: self._typed(name, array) for name, array in arrays.items()}
        if destination:
            read = [files.split_input(word, self.input_names)[1] for word in words]
            files.check_destination(destination, [arguments.model, *read, *model.weight_files()])

    def verdicts(self) -> list[Verdict]:
        return self._with_example(self.model.imported(self.shapes(), self.arrays).verdicts)

    def compiled(self) -> Workload:
        with self.refusals_on_one_line():
            return self.model.workload_at(self.shapes(), self.arrays)

    @contextmanager
    def refusals_on_one_line(self) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            if not hasattr(error, "verdicts"):
                raise
            refusals = _refusals(self._with_example(error.verdicts))
            if (more := len(refusals) - _REFUSALS_ON_ONE_LINE) > 0:
                refusals[-more:] = [f"and {more} more, which `sketch validate` lists"]
            raise ValidationError(" | ".join(refusals)) from None

    def _with_example(self, verdicts: list[Verdict]) -> list[Verdict]:
        from sketch.onnx.examples import with_example

        return with_example(self.model.outline, self.shapes(), verdicts)

    def _typed(self, name: str, array: Array) -> Array:
        dtype = self.model.input_types[name]
        if array.dtype.name != dtype.name and not self._arguments.cast:
            raise ValidationError(
                f"input {name!r} is {dtype}, but its file holds {array.dtype.name}; "
                "pass --cast to convert it"
            )
        with np.errstate(all="ignore"):
            return array.astype(dtype, order="C", copy=False)

    def shapes(self) -> dict[str, Shape]:
        shapes = {name: array.shape for name, array in self.arrays.items()}
        for name, shape in self._arguments.shape:
            if name is None and len(self.input_names) != 1:
                raise ValidationError(
                    f"--shape must name one of the inputs {self.input_names}, as NAME=1,3,224,224"
                )
            name = self.input_names[0] if name is None else name
            if shapes.setdefault(name, shape) != shape:
                raise ValidationError(f"input {name!r} is given shapes {shapes[name]} and {shape}")
        return shapes


def _refusals(verdicts: list[Verdict]) -> list[str]:
    return [f"{each.label}: {_reason(each)}" for each in verdicts if each.status == "refused"]


def _reason(verdict: Verdict) -> str:
    from sketch.onnx.inputs import OpenShapeError

    if verdict.status == "unused":
        return "no output needs it, so it is left out"
    if isinstance(verdict.error, OpenShapeError):
        problem, example = verdict.error.problem, verdict.error.example
        if not example:
            return f"{problem}; pass --shape with lengths that the model was made for"
        options = (shlex.quote(f"{k}={','.join(map(str, x))}") for k, x in example.items())
        return f"{problem}; pass, for example, --shape {' --shape '.join(options)}"
    if verdict.status == "unchecked":
        return "it depends on a refused part"
    return "" if verdict.error is None else str(verdict.error)


def _signature(workload: Workload) -> dict[str, Any]:
    return {"inputs": all_described(workload.inputs), "outputs": all_described(workload.outputs)}


def _kernels(workload: Workload) -> list[dict[str, Any]]:
    return [
        {"name": kernel.name, "ops": list(kernel.ops), "nodes": list(kernel.nodes)}
        for kernel in workload.kernels
    ]


def validate(arguments: Namespace) -> Reply:
    """give a verdict and a reason for each node, compiling nothing"""
    verdicts = _ModelJob(arguments).verdicts()
    refused = _refusals(verdicts)
    data: dict[str, Any] = {"valid": not refused, "inputs": [], "nodes": [], "outputs": []}
    rows = []
    for each in verdicts:
        reason = _reason(each)
        rows.append((each.status, each.op, each.name, reason or ", ".join(map(str, each.outputs))))
        outputs = [described(info) for info in each.outputs]
        entry = {"name": each.name, "op": each.op, "status": each.status, "reason": reason or None}
        data[f"{each.role}s"].append({**entry, "outputs": outputs})
    if not refused:
        return Reply(f"{table(rows)}\nvalid: every node is supported", data)
    others = f" (and {len(refused) - 1} more)" if len(refused) > 1 else ""
    return Reply(table(rows), data, f"{refused[0]}{others}")


def explain(arguments: Namespace) -> Reply:
    """show the plan: each kernel, its ops, and why it ends where it does"""
    workload = _ModelJob(arguments, arguments.report).compiled()
    if arguments.report:
        workload.report(arguments.report)
    plan = workload.explain(detail=arguments.detail)
    return Reply(plan, {**_signature(workload), "kernels": _kernels(workload), "explain": plan})


def emit(arguments: Namespace) -> Reply:
    """print the generated C"""
    workload = _ModelJob(arguments, arguments.output).compiled()
    data = {"kernels": _kernels(workload), "source": workload.source, "file": None}
    if not arguments.output:
        return Reply(workload.source, data)
    files.write_file(arguments.output, workload.source.encode())
    return Reply(_wrote(arguments.output), {**data, "file": str(arguments.output)})


def run(arguments: Namespace) -> Reply:
    """run the model on .npy or .npz files"""
    job = _ModelJob(arguments, path := arguments.output)
    if missing := [name for name in job.model.needed_names if name not in job.arrays]:
        raise ValidationError(f"no array is given for {missing}; pass .npy files or a .npz file")
    if path:
        files.check_array_destination(path, job.model.output_names)
    job.shapes()
    with job.refusals_on_one_line():
        results: Mapping[str, Array] = job.model(job.arrays)
    outputs = {name: TensorInfo(array.shape, array.dtype) for name, array in results.items()}
    data = {"outputs": all_described(outputs), "file": path and str(path)}
    if path:
        files.write_arrays(path, results)
        return Reply(f"{table(list(outputs.items()))}\n{_wrote(path)}", data)
    parts = [f"{printable(name)}  {info}\n{results[name]}" for name, info in outputs.items()]
    return Reply("\n".join([*parts, "not saved: pass -o FILE.npy or -o FILE.npz"]), data)


def bench(arguments: Namespace) -> Reply:
    """time the model, on random inputs where no files are given"""
    job = _ModelJob(arguments)
    start = time.perf_counter()
    workload = job.compiled()
    compile_seconds = time.perf_counter() - start
    arrays, out = _first_run(workload, job.arrays)
    times: list[float] = []
    deadline = time.perf_counter() + arguments.seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        workload(*arrays, out=out)
        times.append((time.perf_counter() - start) * 1e3)
    median, best, count = statistics.median(times), min(times), len(workload.kernels)
    data = {
        **_signature(workload),
        "kernels": _kernels(workload),
        "compile_seconds": compile_seconds,
        "runs": len(times),
        "median_ms": median,
        "best_ms": best,
    }
    lines = [
        f"compiled {count} kernel{'s' * (count != 1)} in {compile_seconds:.2f} s",
        f"median {median:.4g} ms, best {best:.4g} ms, over {len(times)} runs",
    ]
    if arguments.profile:
        data["profile"] = str(workload.profile(*arrays))
        lines.append(data["profile"])
    return Reply("\n".join(lines), data)


def _first_run(workload: Workload, given: Mapping[str, Array]) -> tuple[list[Array], Any]:
    """Inputs that the model takes, and its results for them. Those not `given` are random."""
    generator = np.random.default_rng(0)

    def run(limit: int) -> tuple[list[Array], Any]:
        arrays = [
            given[name] if name in given else _random(info, generator, limit)
            for name, info in workload.inputs.items()
        ]
        return arrays, workload(*arrays)

    try:
        return run(100)
    except IndexOutOfRange:
        # Some integers are indices or lengths, of which 0 is always in range.
        return run(1)


def _random(info: TensorInfo, generator: np.random.Generator, limit: int) -> Array:
    if info.dtype.kind == "f":
        return generator.standard_normal(info.shape, np.float32).astype(info.dtype)
    return generator.integers(0, 2 if info.dtype.kind == "b" else limit, info.shape).astype(
        info.dtype
    )


def export(arguments: Namespace) -> Reply:
    """write a C project that builds with make, or a Python module"""
    if (arguments.folder is None) == (arguments.output is None):
        raise ValidationError("name one folder to export to, as in `sketch export model.onnx out`")
    folder = arguments.folder or arguments.output
    name = _name_after(arguments.model) if arguments.name is None else arguments.name
    workload = _ModelJob(arguments).compiled()
    (workload.build_extension if arguments.extension else workload.export_c)(folder, name=name)
    next_step = f"import {name}" if arguments.extension else "make"
    return Reply(
        f"{_wrote(folder)}; in that folder, `{next_step}`",
        {**_signature(workload), "folder": str(folder), "name": name},
    )


def _name_after(model: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", model.stem).strip("_")
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def _wrote(path: Path) -> str:
    return f"wrote {printable(str(path))}"
