"""Gets the planned program for one call on arrays from the cache of plans."""

import functools
import hashlib
import itertools
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import FilterError, ValidationError
from sketch.imaging.arrays import Embedding
from sketch.ir.graph import Array, DType, Graph, Input, Node, Origin, Shape
from sketch.ir.interpolation import Positions
from sketch.ir.view import Order, inverse
from sketch.native.calling import empty_result
from sketch.native.executable import BoundProgram
from sketch.native.images import Binding
from sketch.native.loading import ffi, runtime
from sketch.ops.base import Op
from sketch.ops.builder import Builder
from sketch.ops.filters import sampling, splines
from sketch.ops.filters.splines import Spline
from sketch.recording import WorkloadSketch, graph_of
from sketch.resources import content_key
from sketch.symbolic import range_of
from sketch.targets import budget, plans
from sketch.targets.options import Infos, PlanOptions, Recorder
from sketch.tensor_info import TensorInfo, plainest

# The classes of shapes of each setting that has no general kernel, while any is in memory.
_classes: weakref.WeakValueDictionary[Hashable, plans.Classes] = weakref.WeakValueDictionary()


def program_for(
    op: Op,
    arrays: Mapping[str, Array],
    orders: Mapping[str, Order],
    result_order: Order,
    settings: dict[str, Any],
) -> BoundProgram:
    """Returns the program that takes each array with its axes in its order."""
    forms = [(name, plainest(x.dtype), orders[name]) for name, x in arrays.items()]
    unstored: list[Any] = []
    digest = content_key(op.name, forms, result_order, _frozen(list(settings.items()), unstored))
    key = (digest, *unstored) if unstored else digest
    lengths = [x.shape[axis] for name, x in arrays.items() for axis in orders[name]]

    def record(lengths: Sequence[int]) -> tuple[Graph, Infos, Infos]:
        sketch, tensors, given = WorkloadSketch(), {}, iter(lengths)
        for name, dtype, order in forms:
            tensor = sketch.input(list(itertools.islice(given, len(order))), dtype, name=name)
            tensors[name] = _transposed(tensor, inverse(order))
        try:
            result = sketch.create_op(op, **tensors, **settings)
        except ValidationError as error:
            raise FilterError(str(error)) from None
        sketch.output(_transposed(result, result_order))
        return graph_of(sketch), sketch.inputs, sketch.outputs

    return _shared(key, lengths, record)


def sampled(
    spline: Spline, axes: tuple[int, ...], positions: Positions, inputs: Sequence[Array],
    shape: Shape, out: Array | None, within: Embedding | None,
) -> Any:  # fmt: skip
    """Returns the samples in an array of `shape`, which is `out` if there is one.

    The `inputs` are a prefiltered image, the fill, and a table or else each axis's coordinates.
    If the image lies `within` another array, that is given in its place.
    """
    image, last = inputs[0], inputs[-1]
    lying = within and (within.order, within.reversed)
    setting = spline, axes, positions, image.dtype, last.dtype, image.ndim, len(shape), lying
    lengths = image.shape + shape + (within.shape + within.ends if within else ())
    if program := _bound_again(setting, lengths):
        return program(*inputs, out=out)

    def record(lengths: Sequence[int]) -> tuple[Graph, Infos, Infos]:
        source, rest = tuple(lengths[: image.ndim]), tuple(lengths[image.ndim :])
        own, box = rest[: len(shape)], rest[len(shape) :]
        where = {f"coordinates{k}": own for k in axes} if positions == "given" else {}
        shapes = {"input": source, "cval": (), **(where or {"table": last.shape})}
        pairs = enumerate(zip(shapes.values(), inputs, strict=True))
        nodes = [Node(Input(at), (), its, plainest(x.dtype)) for at, (its, x) in pairs]
        b, (x, fill, *placing) = Builder(Origin(0, "interpolate")), nodes
        if within:
            rank = len(within.shape)
            x = _embedded(b, x, within._replace(shape=box[:rank], ends=box[rank:]))
        if positions == "given":
            result = sampling.at_points(b, x, spline, fill, placing, own)
        else:
            result = splines.sampled(b, x, spline, fill, own, axes, positions, placing)
        whole = Graph(dict(zip(shapes, nodes, strict=True)), {"output": result})
        return whole, _infos(whole.inputs), _infos(whole.outputs)

    return _bound_first(setting, content_key("interpolate", setting), lengths, record)(
        *inputs, out=out
    )


def _bound_again(setting: Hashable, lengths: Sequence[int]) -> "_NewShapeProgram | None":
    """Returns the program for lengths of a class that `_bound_first` has met, and otherwise None.

    Binding takes no longer than looking a shape up would, so shapes are not kept.
    """
    binding = (classes := _classes.get(setting)) and classes.bind(lengths)
    if not binding:
        return None
    # The class itself is kept, as one that is in use, lest other settings' shapes push it out.
    if budget.shared_cache.find(loaded := binding.loaded) is None:
        budget.shared_cache.keep(loaded, loaded, budget.footprint_of_image(loaded))
    return _NewShapeProgram(binding)


def _bound_first(
    setting: Hashable, key: str, lengths: Sequence[int], record: Recorder
) -> BoundProgram:
    program = _shared(key, lengths, record)
    _classes[setting] = plans.classes_beside(program.loaded)
    return program


def _embedded(b: Builder, whole: Node, within: Embedding) -> Node:
    axes = zip((*within.shape, 1), within.ends, (*within.reversed, False), strict=True)
    ranges = [
        range_of(end - 1, end - n - 1, -1) if is_reversed else range_of(end - n, end)
        for n, end, is_reversed in axes
    ]
    return b.transpose(b.reshape(b.slice(whole, ranges), within.shape), inverse(within.order))


def _infos(nodes: Mapping[str, Node]) -> Infos:
    return {name: TensorInfo(node.shape, node.dtype) for name, node in nodes.items()}


def _shared(key: Hashable, lengths: Sequence[int], record: Recorder) -> BoundProgram:
    def build() -> tuple[BoundProgram, budget.Footprint]:
        options = PlanOptions.of(dynamic=True)
        program = BoundProgram(plans.bound(key, lengths, options, record))
        return program, budget.footprint_of_program(program)

    kept: BoundProgram = budget.shared_cache.get((key, *lengths), build)
    return kept


class _NewShapeProgram:
    """The program for a new shape. The caller has matched its arrays to it.

    Making a `BoundProgram` takes longer than binding does, so that waits until a call needs one.
    """

    def __init__(self, binding: Binding) -> None:
        self._binding = binding

    def __call__(self, *inputs: Array, out: Array | None = None) -> Any:
        if out is None:
            results = [empty_result(*each) for each in self._binding.output_forms()]
            pointers = [*map(ffi.from_buffer, (*inputs, *results))]
            if not runtime().functions.sk_run(self._binding.tables, pointers):
                return results[0] if len(results) == 1 else tuple(results)
        return self._checking(*inputs, out=out)

    @functools.cached_property
    def _checking(self) -> BoundProgram:
        return BoundProgram(self._binding)


class OtherShapes:
    """Binds other lengths to the classes of a filter's program, with no look at its settings."""

    def __init__(self, program: BoundProgram) -> None:
        self._classes = plans.classes_beside(program.loaded)

    def program_for(self, lengths: tuple[int, ...]) -> _NewShapeProgram | None:
        if (binding := self._classes.bind(lengths)) is None:
            return None
        program, footprint = (
            _NewShapeProgram(binding),
            budget.footprint_of_image(binding.loaded),
        )
        budget.shared_cache.keep((self, lengths), program, footprint)
        return program


class Programs:
    """The programs of one function of tensors, for given types, ranks, orders and settings."""

    def __init__(
        self,
        function: Callable[..., Sequence[Any]],
        forms: Sequence[tuple[DType, int, Order]],
        settings: Sequence[Hashable],
    ) -> None:
        self._function, self._settings = function, settings
        self._forms = [(plainest(dtype), rank, order) for dtype, rank, order in forms]
        self._key = content_key(function.__module__, function.__qualname__, self._forms, settings)

    def program_for(self, lengths: Sequence[int]) -> Callable[..., Any]:
        """Returns the program for the arrays' lengths, which the function's counts follow."""
        return _bound_again(key := self._key, lengths) or _bound_first(
            key, key, lengths, self._record
        )

    def _record(self, lengths: Sequence[int]) -> tuple[Graph, Infos, Infos]:
        sketch, given = WorkloadSketch(), iter(lengths)
        tensors = [
            _transposed(sketch.input(list(itertools.islice(given, rank)), dtype), inverse(order))
            for dtype, rank, order in self._forms
        ]
        for result in self._function(*tensors, *given, *self._settings):
            sketch.output(result)
        return graph_of(sketch), sketch.inputs, sketch.outputs


def _transposed(tensor: Any, order: Order) -> Any:
    return tensor if order == tuple(sorted(order)) else ops.transpose(tensor, order)


def _frozen(value: Any, unstored: list[Any]) -> object:
    """Returns a value whose `repr` is equal only for settings that mean the same.

    What has no such form is added to `unstored` instead.
    """
    if isinstance(value, list | tuple):
        return tuple(_frozen(each, unstored) for each in value)
    if type(value) in (str, int, bool, type(None)) or isinstance(value, np.dtype):
        return value
    if isinstance(value, type) and value.__module__ in ("numpy", "builtins"):
        return value
    if isinstance(value, str | int | type):
        unstored.append((type(value), value))
    elif (array := np.asarray(value)).dtype.hasobject:
        # An object's bytes are its address, which says nothing of what it holds now.
        unstored.append(object())
    else:
        return type(value), array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
    return ...
