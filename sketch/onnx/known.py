"""Works out, at compile time, the values that depend on constants and shapes alone.

Exporters spell a shape as arithmetic on Shape, Gather and Concat. That is recorded like any other
op, and evaluated here only when it is asked for: by NumPy where that is quick, or else by kernels.
"""

import operator
from collections.abc import Callable, Mapping
from typing import cast

import numpy as np

from sketch.errors import ValidationError
from sketch.ir import graph
from sketch.ir.graph import Array, Node
from sketch.locks import no_fork
from sketch.ops.builder import Value, constant
from sketch.ops.indexing import read_indices
from sketch.plan.folding import evaluate
from sketch.symbolic import array_of, is_symbolic, max, min
from sketch.tensor import Tensor
from sketch.tensor_info import TensorInfo

# Far more than any shape or list of indices, and little enough to evaluate at once.
_MAX_ELEMENTS = 2**24
# A constant that outgrows this and all that it is made of, as a mask does, is left to be fused.
_MOST_GROWN = 2**22

# Shape arithmetic needs these beyond what the planner folds.
_NUMPYS = ("floor_divide", "fmod", "left_shift", "power", "remainder", "right_shift", "sign")
_FUNCTIONS: dict[str, Callable[..., Array]] = {name: getattr(np, name) for name in _NUMPYS}
_FUNCTIONS |= {"short_power": np.power}
_FUNCTIONS |= {"copy": np.asarray, "truncate_divide": lambda a, b: (a - np.fmod(a, b)) // b}
# The same on single integers, which may be symbolic. None leaves a case to the plain evaluation.
_ON_LENGTHS: dict[str, Callable[..., int | None]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "maximum": max,
    "minimum": min, "cast": lambda a: a, "copy": lambda a: a,
    "floor_divide": lambda a, b: a // b if b else None,
    "truncate_divide": lambda a, b: a // b if a >= 0 and b > 0 else None,
}  # fmt: skip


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
        self._left: set[Node] = set()
        self._settled: dict[Node, Value | None] = {}

    def add_input(self, name: str, tensor: Tensor) -> None:
        self._names[tensor._value.node] = name

    def is_constant(self, tensor: Tensor) -> bool:
        """Whether it depends on no input."""
        return self._is_constant(tensor._value.node)

    def value_of(self, node: Node) -> Array | None:
        """None if it depends on an input."""
        return self._required(node, "") if self._is_constant(node) else None

    def passes(self, check: Node) -> bool:
        """Whether a check is of constants and holds. One of constants that fails raises now."""
        return check.size <= _MAX_ELEMENTS and self.value_of(check) is not None

    def _is_constant(self, root: Node) -> bool:
        for node in _not_yet_in(self._constant, root):
            self._constant[node] = not _is_input(node) and all(
                self._constant[operand] for operand in node.operands
            )
        return self._constant[root]

    def scalar(self, tensor: Tensor) -> float | None:
        """Its one value, if that is constant and can be worked out now."""
        if tensor.size != 1 or not self.is_constant(tensor):
            return None
        try:
            return cast(float, self.require(tensor, "").item())
        except ValidationError:
            return None

    def require(self, tensor: Tensor, label: str) -> Array:
        return self._required(tensor._value.node, label)

    def integers(self, tensor: Tensor, label: str) -> tuple[int, ...]:
        """Returns its elements, which are symbolic where they follow from symbolic lengths."""
        value = self._evaluated(tensor._value.node, label)
        return tuple(x if is_symbolic(x) else int(x) for x in value.reshape(-1))

    def _required(self, root: Node, label: str) -> Array:
        return _plain(self._evaluated(root, label), root)

    def _evaluated(self, root: Node, label: str) -> Array:
        """Returns the value of a node. One with symbolic elements is an array of objects."""
        for node in _not_yet_in(self._values, root):
            if isinstance(node.primitive, graph.DerivedNumber):
                self._values[node] = array_of([node.primitive.number], object, node.shape)
            elif isinstance(node.primitive, graph.Input):
                self._values[node] = self._feed(node, label)
            elif (value := self._quickly(node)) is not None:
                self._values[node] = value
            elif not self._is_constant(root) and not self._constant[node]:
                raise ValidationError(
                    f"its input {label} must be known at compile time, but comes from the data, "
                    f"through {node.origin.name} of shape {node.shape}; cut the model there with "
                    "onnx.utils.extract_model, and pass the value as an input"
                )
            elif self._constant[root]:
                self._values[root] = self._computed(root, label)
                break
            else:
                self._values[node] = self._computed(node, label)
        return self._values[root]

    def leave(self, tensor: Tensor) -> None:
        """It and its views are never `settled`, so that the planner sees how they are made."""
        self._left.add(tensor._value.node)

    def settled(self, tensor: Tensor) -> Value | None:
        """The constant that can take the place of a computed one, unless that is better fused."""
        node = tensor._value.node
        source = graph.behind_views(node)
        if not source.operands or source in self._left or not self.is_constant(tensor):
            return None
        if node not in self._settled:
            steps = graph.topological_order([node])
            largest = max((each.size for each in steps if not each.operands), default=0)
            is_stored = node.size <= max(largest, _MOST_GROWN)
            self._settled[node] = Value(constant(self.require(tensor, ""))) if is_stored else None
        return self._settled[node]

    def _quickly(self, node: Node) -> Array | None:
        values = [self._values[operand] for operand in node.operands]
        if any(value.dtype == object for value in values):
            if (derived := _derived(node, values)) is not None:
                return derived
            values = list(map(_plain, values, node.operands))
        is_small = node.size <= max([_MAX_ELEMENTS, *(each.size for each in values)])
        return _evaluate(node, values) if is_small or not values else None

    def _computed(self, node: Node, label: str) -> Array:
        with no_fork:
            from sketch.targets import workload_of

        steps = graph.topological_order([node])
        if node.size > max(_MAX_ELEMENTS, *(each.size for each in steps if not each.operands)):
            raise ValidationError(
                f"its input {label} must be known at compile time, and shape {node.shape} is too "
                "large for that; store its value as an initializer"
            )
        found = (x for x in steps if x in self._values and type(x.primitive) is not graph.Constant)
        known = {x: constant(_plain(self._values[x], x)) for x in found}
        outputs = {"value": graph.rebuilt([node], stand_in=known.get)[0]}
        infos = {"value": TensorInfo(node.shape, node.dtype)}
        # With run-time sizes, the next shape finds these kernels compiled.
        return np.array(workload_of(graph.Graph({}, outputs), {}, infos, None, dynamic=True)())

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


def _is_input(node: Node) -> bool:
    return (
        isinstance(node.primitive, graph.Input) and type(node.primitive) is not graph.DerivedNumber
    )


def _plain(value: Array, node: Node) -> Array:
    """Returns a node's value in its own type. That pins any symbolic elements."""
    return value.astype(node.dtype) if value.dtype == object else value


def _derived(node: Node, values: list[Array]) -> Array | None:
    """Returns the value of a step on symbolic integers, or None if those have to be pinned."""
    primitive, operands = node.primitive, [value.astype(object) for value in values]
    if node.dtype.kind != "i":
        return None
    if not isinstance(primitive, graph.Map):
        result = evaluate(node, operands)
    elif primitive.function in _ON_LENGTHS and all(x.dtype.kind == "i" for x in node.operands):
        elements = (each.flat for each in np.broadcast_arrays(*operands))
        result = array_of(list(map(_ON_LENGTHS[primitive.function], *elements)), object, node.shape)
    else:
        return None
    limits = np.iinfo(node.dtype)
    if result is None or not all(
        x is not None and limits.min <= x <= limits.max for x in result.flat
    ):
        return None
    return result if any(map(is_symbolic, result.flat)) else _plain(result, node)


def _evaluate(node: Node, values: list[Array]) -> Array | None:
    """Returns what the planner's `evaluate` does, and also what arithmetic on shapes needs."""
    with np.errstate(all="ignore"):
        match node.primitive:
            case graph.Constant(value):
                return value
            case graph.Broadcast():
                return np.broadcast_to(values[0], node.shape)
            case graph.Reduce(combine, axes) if values[0].size:
                # NumPy adds along an outer axis one by one, which drifts in float32.
                wide = np.float64 if node.dtype.kind == "f" and combine == "sum" else node.dtype
                reduce = getattr(np, graph.COMBINING[combine]).reduce
                return np.asarray(reduce(values[0], axes, wide, keepdims=True), node.dtype)
            case graph.Map("within"):
                return read_indices(values[0], int(values[1])).astype(node.dtype)
            case graph.Gather(axes):
                places: list[Array] = [*np.indices(values[0].shape, sparse=True)]
                for axis, index in zip(axes, values[1:], strict=True):
                    places[axis] = index
                return np.broadcast_to(values[0][tuple(places)], node.shape)
            case graph.Map("cast") if _fits(values[0], node.dtype):
                return values[0].astype(node.dtype)
            case graph.Map("power") if node.dtype.kind == "i" and (values[1] < 0).any():
                return None
            case graph.Map(function) if function in _FUNCTIONS:
                return np.asarray(_FUNCTIONS[function](*values))
    return evaluate(node, values, _MAX_ELEMENTS)


def _fits(value: Array, dtype: graph.DType) -> bool:
    """What becomes of a float that an integer type cannot hold is for the kernels to say."""
    if value.dtype.kind != "f" or dtype.kind not in "iu":
        return True
    wide, limits = value.astype(np.float64), np.iinfo(dtype)
    return bool(((wide >= limits.min) & (wide < limits.max + 1.0)).all())


def _not_yet_in(done: Mapping[Node, object], root: Node) -> list[Node]:
    order = graph.topological_order([root], lambda node: () if node in done else node.operands)
    return [node for node in order if node not in done]
