"""Works out, at compile time, the operands that decide a shape.

Exporters spell a shape as arithmetic on Shape, Gather and Concat. That is recorded like any other
op, and evaluated here only when an op asks for the number.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from sketch.errors import ValidationError
from sketch.ir import graph
from sketch.ir.graph import Array, Node
from sketch.plan.folding import fold
from sketch.tensor import Tensor

# Far more than any shape or list of indices, and little enough to evaluate at once.
_MAX_ELEMENTS = 2**24

# Shape arithmetic needs these beyond what the planner folds.
_NUMPYS = ("floor_divide", "fmod", "left_shift", "power", "remainder", "right_shift", "sign")
_FUNCTIONS: dict[str, Callable[..., Array]] = {name: getattr(np, name) for name in _NUMPYS}
_FUNCTIONS |= {"copy": np.asarray, "truncate_divide": lambda a, b: (a - np.fmod(a, b)) // b}


class RunTimeValueError(ValidationError):
    """An op needs a value that only a call gives."""


class KnownValues:
    def __init__(self, feeds: Mapping[str, Array] | None) -> None:
        # The feeds that some op has asked for.
        self.used_feeds: set[str] = set()
        self._feeds = feeds or {}
        self._names: dict[Node, str] = {}
        self._values: dict[Node, Array] = {}
        self._constant: dict[Node, bool] = {}

    def add_input(self, name: str, tensor: Tensor) -> None:
        self._names[tensor._value.node] = name

    def is_constant(self, tensor: Tensor) -> bool:
        """Whether it depends on no input."""
        for node in _not_yet_in(self._constant, tensor._value.node):
            self._constant[node] = not isinstance(node.primitive, graph.Input) and all(
                self._constant[operand] for operand in node.operands
            )
        return self._constant[tensor._value.node]

    def scalar(self, tensor: Tensor) -> float | None:
        """Its one value, if that is constant and can be worked out now."""
        if tensor.size != 1 or not self.is_constant(tensor):
            return None
        try:
            return cast(float, self.require(tensor, "").item())
        except ValidationError:
            return None

    def require(self, tensor: Tensor, label: str) -> Array:
        for node in _not_yet_in(self._values, tensor._value.node):
            if isinstance(node.primitive, graph.Input):
                self._values[node] = self._feed(node, label)
                continue
            value = None
            if node.size <= _MAX_ELEMENTS:
                value = _evaluate(node, [self._values[operand] for operand in node.operands])
            if value is None:
                raise ValidationError(
                    f"its input {label} must be known at compile time, which is too early for "
                    f"{node.origin.name or 'a constant'} of shape {node.shape}; store its value "
                    "as an initializer"
                )
            self._values[node] = value
        return self._values[tensor._value.node]

    def _feed(self, node: Node, label: str) -> Array:
        name = self._names.get(node)
        if name is None or name not in self._feeds:
            source = "a refused node" if name is None else f"input {name!r}"
            raise RunTimeValueError(
                f"its input {label} must be known at compile time, but depends on {source}; "
                "make it a constant, or use sketch.onnx.load, which compiles for each value"
            )
        self.used_feeds.add(name)
        return np.asarray(self._feeds[name], node.dtype)


def _evaluate(node: Node, values: list[Array]) -> Array | None:
    with np.errstate(all="ignore"):
        match node.primitive:
            case graph.Constant(value):
                return value
            case graph.Broadcast():
                return np.broadcast_to(values[0], node.shape)
            case graph.Reduce(combine, axes) if values[0].size:
                return np.asarray(
                    getattr(np, graph.COMBINING[combine]).reduce(values[0], axes, keepdims=True),
                    node.dtype,
                )
            case graph.Map("cast"):
                return values[0].astype(node.dtype)
            case graph.Map("power") if node.dtype.kind == "i" and (values[1] < 0).any():
                return None
            case graph.Map(function) if function in _FUNCTIONS:
                return np.asarray(_FUNCTIONS[function](*values))
    operands = tuple(Node(graph.Constant(each), (), each.shape, each.dtype) for each in values)
    return fold(replace(node, operands=operands))


def _not_yet_in(done: Mapping[Node, object], root: Node) -> list[Node]:
    order = graph.topological_order([root], lambda node: () if node in done else node.operands)
    return [node for node in order if node not in done]
