"""PyTorch, eager and through torch.compile with freezing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from benchmarks.engines import Case, Form, on_device
from benchmarks.formula import SPATIAL, Expr
from benchmarks.models import Model
from benchmarks.row import Array, Row
from benchmarks.settings import THREADS

torch.set_num_threads(THREADS)
torch.set_grad_enabled(False)
# On a GPU, convolutions would otherwise round their operands to 10 bits.
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_RENAMED = {"power": "pow", "equal": "eq", "minimum": "clamp_max", "maximum": "clamp_min"}


def _spatial_call(node: Expr, *operands: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    window = node.geometry
    steps = (window.stride, window.pad)
    name, arguments = {
        "max": ("max_pool", (window.size, *steps)),
        "avg": ("avg_pool", (window.size, *steps, False, False)),
        "global_avg": ("adaptive_avg_pool", (1,)),
        "conv": ("conv", (*steps, 1, window.groups)),
        "deconv": ("conv_transpose", (*steps, 0, window.groups)),
    }[node.op]
    return getattr(functional, f"{name}{node.rank}d"), (*operands, *arguments)


class _Builder:
    """Writes a row as straight-line Python, the way a careful PyTorch user would."""

    def __init__(self, row: Row, in_place: bool, out: torch.Tensor | None = None) -> None:
        self.row, self.in_place, self.out = row, in_place, out
        self.graph = torch.fx.Graph()
        self.holder = torch.nn.Module()
        self.last_user = {child: node for node in row.result.nodes() for child in node.children}

    def hold(self, tensor: torch.Tensor) -> torch.fx.Node:
        name = f"held{len(self.graph.nodes)}"
        self.holder.register_parameter(name, torch.nn.Parameter(tensor, requires_grad=False))
        return self.graph.get_attr(name)

    def destination(self, node: Expr, operands: tuple[Any, ...]) -> dict[str, Any]:
        """The preallocated output, or an intermediate that nothing will read again."""
        if node is self.row.result and self.out is not None:
            return {"out": self.hold(self.out)}
        if self.in_place and node.op != "equal":
            for child, value in zip(node.operands, operands, strict=True):
                is_spare = isinstance(child, Expr) and child.operands and child.op != "equal"
                if is_spare and self.last_user[child] is node:
                    return {"out": value}
        return {}

    def step(self, node: Expr, *operands: Any) -> torch.fx.Node:
        if node.op in SPATIAL:
            return self.graph.call_function(*_spatial_call(node, *operands))
        if node.op == "float32":
            return self.graph.call_method("float", operands)
        keywords = self.destination(node, operands)
        name = _RENAMED.get(node.op, node.op)
        if name == "affine":
            name, operands = "addcmul", (operands[2], *operands[:2])
        elif name == "relu" and keywords:  # torch.relu takes no out=.
            name, operands = "clamp_min", (*operands, 0)
        elif name == "where":
            operands = (*operands[:2], self.hold(torch.tensor(operands[2])))
        return self.graph.call_function(getattr(torch, name), operands, keywords)

    def module(self) -> torch.fx.GraphModule:
        row = self.row
        leaves = {x: self.graph.placeholder(f"x{i}") for i, x in enumerate(row.inputs)}
        memory_format = torch.contiguous_format
        if row.channels_last:
            memory_format = _CHANNELS_LAST[len(row.layout)]
        for node, array in row.constants(channels_first=True).items():
            tensor = torch.from_numpy(array)
            if tensor.ndim == len(row.layout):
                tensor = tensor.contiguous(memory_format=memory_format)
            leaves[node] = self.hold(tensor)
        result = row.result.evaluate(leaves, self.step)
        keywords = {"memory_format": memory_format}
        self.graph.output(self.graph.call_method("contiguous", (result,), keywords))
        return torch.fx.GraphModule(self.holder, self.graph).eval()


def _compiled(module: torch.nn.Module) -> Callable[..., torch.Tensor]:
    torch.compiler.reset()
    torch._inductor.config.freezing = True
    return torch.compile(module, dynamic=False, fullgraph=True)


def place_for(target: str | None) -> torch.device:
    return torch.device(f"cuda:{on_device.same_gpu('torch')}" if target == "opencl" else "cpu")


def finished(call: Callable[[], torch.Tensor], place: torch.device) -> Callable[[], torch.Tensor]:
    """On a GPU, a call has to wait for its work."""

    def waiting() -> torch.Tensor:
        result = call()
        torch.cuda.synchronize(place)
        return result

    return waiting if place.type == "cuda" else call


def forms(engine: str, case: Case, target: str | None) -> list[Form]:
    channels_last, place = isinstance(case, Row) and case.channels_last, place_for(target)

    def tensor(array: Array) -> torch.Tensor:
        moved = torch.from_numpy(array).to(place)
        return moved.movedim(-1, 1) if channels_last else moved

    def result(returned: torch.Tensor) -> Array:
        return (returned.movedim(1, -1) if channels_last else returned).cpu().numpy()

    functions: list[Callable[..., torch.Tensor]]
    if isinstance(case, Model):
        functions = [_compiled(case.network()) if engine == "compile" else case.network()]
    elif engine == "compile":
        functions = [_compiled(_Builder(case, in_place=False).module().to(place))]
    else:
        outs = [None] if case.result.op in SPATIAL else [None, tensor(case.empty_result())]
        functions = [_Builder(case, True, out).module().to(place).forward for out in outs]
    inputs = [tensor(array) for array in case.arrays()]
    return [Form(finished(partial(function, *inputs), place), result) for function in functions]
