"""sketch, through its public calls."""

from __future__ import annotations

from typing import Any

import sketch as sk
from benchmarks.engines import Case, Form, our_form, our_options
from benchmarks.formula import Expr
from benchmarks.models import Model
from benchmarks.published import Published
from benchmarks.row import Array, Row
from benchmarks.rows import find
from sketch import recording


def _step(node: Expr, x: Any, *others: Any) -> Any:
    window = node.geometry
    steps = {"stride": window.stride, "pad": window.pad}
    match node.op:
        case "max" | "avg":
            return getattr(sk, f"Pool{node.rank}d")(node.op, window.size, **steps)(x)
        case "global_avg":
            return getattr(sk, f"Pool{node.rank}d")("avg", "global")(x)
        case "conv" | "deconv":
            name = "Conv" if node.op == "conv" else "ConvTranspose"
            return getattr(sk, f"{name}{node.rank}d")(groups=window.groups, **steps)(x, *others)
        case "affine":
            return x * others[0] + others[1]
        case "float32":
            return x.astype("float32")
    return getattr(sk, node.op)(x, *others)


def record(row: Row) -> sk.WorkloadSketch:
    s = sk.WorkloadSketch()
    leaves = {x: s.input(row.laid_out(x.shape), row.dtype, row.layout) for x in row.inputs}
    leaves |= {node: s.constant(array) for node, array in row.constants().items()}
    s.output(row.result.evaluate(leaves, _step))
    return s


def sketch_and_arrays(label: str, seed: int | None = None) -> tuple[sk.WorkloadSketch, list[Array]]:
    """A row such as "stem-max/NHWC", ready to compile and call. A seed means the second set."""
    row = find(label, seed)
    return record(row), row.arrays()


def forms(engine: str, case: Case, target: str | None) -> list[Form]:
    if isinstance(case, Published):
        options = {"dynamic": engine == "dynamic", **our_options(engine, target)}
        model = sk.onnx.load(case.path, **options)
        return [our_form(model, model.workload(*case.arrays()), case)]
    s = sk.from_onnx(case.path) if isinstance(case, Model) else record(case)
    if engine == "dynamic":
        # A sketch has no such option. This is what `jit` and `onnx.load` call.
        run = recording.compiled(s, {"target": target}, dynamic=True)
    else:
        run = s.compile(**our_options(engine, target))
    return [our_form(run, run, case)]
