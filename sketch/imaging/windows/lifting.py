"""Turns the graph of a callback into a formula for one window, by taking it on arrays of terms.

An axis that counts the windows is held at length 1. Any step that could mix two windows, or tell
one from another, is refused, so the formula of one window is that of all.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sketch.imaging.windows.formula import NoFormula, WindowForm, WindowFormula
from sketch.imaging.windows.terms import Terms, WindowTerm, WindowTerms, formula_of
from sketch.ir import graph
from sketch.ir.graph import Array, Graph, Node, Shape
from sketch.ops.builder import BOOL, FLOAT64, replaced
from sketch.ops.filters.arguments import UINT8

# The most elements that one array of the callback may have for each window.
MOST_ELEMENTS = 4096
_MIXES = "the function's result for one window depends on the others, or on the window's place"


class _Lifted(NamedTuple):
    """The terms of a node. An axis along which they are all alike may be held at length 1."""

    terms: Array
    # For each axis that counts windows, which of the input's axes it is.
    batch: dict[int, int]


def lifted(whole: Graph, form: WindowForm, sums_pairwise: bool) -> WindowFormula:
    """Returns the formula of a graph from windows to their results, or raises NoFormula.

    `sums_pairwise` says that the callback's sums are all NumPy's plain `add.reduce`.
    """
    lifting = _Lifting(form, sums_pairwise)
    for node in graph.topological_order(whole.roots):
        lifting.values[node] = lifting.lift(node)
    (windows,), (output,) = whole.inputs.values(), whole.outputs.values()
    batch = windows.shape[: form.batch_rank or 0]
    if output.shape != batch:
        raise NoFormula("the function does not return one number for each window")
    result = lifting.values[output]
    if result.terms.size > 1 or any(axis != origin for axis, origin in result.batch.items()):
        raise NoFormula(_MIXES)
    term, make = result.terms.item(), lifting.make
    if form.batch_rank is None:
        # SciPy stores a float64 by C's cast, to which a bool is a byte.
        term = make.cast(term, FLOAT64)
        term = make.cast(term, UINT8) if form.output == BOOL else term
    return formula_of(term if form.output is None else make.cast(term, form.output))


class _Lifting:
    """Holds the terms of each node so far."""

    def __init__(self, form: WindowForm, sums_pairwise: bool) -> None:
        self.make, self._form, self._sums_pairwise = WindowTerms(), form, sums_pairwise
        self.values: dict[Node, _Lifted] = {}

    def lift(self, node: Node) -> _Lifted:
        """Returns the terms of a node whose operands have theirs."""
        make, operands = self.make, node.operands
        if not node.size:
            raise NoFormula("the function makes an empty array")
        match node.primitive:
            case graph.Input():
                return self._windows(node)
            case graph.Constant(value):
                return self._numbers(value, node)
            case graph.Count(start):
                return self._numbers(start + np.arange(_few(node.shape)), node)
            case graph.Map(function):
                terms, batch = _aligned([self.values[x] for x in operands], len(node.shape))
                return _Lifted(_each(lambda *x: self._map(function, x, node), terms), batch)
            case graph.Broadcast():
                (only,), batch = _aligned([self.values[operands[0]]], len(node.shape))
                return _Lifted(only, batch)
            case graph.Reshape():
                return self._reshaped(operands[0], node.shape)
            case graph.Transpose(order):
                held, batch = self.values[operands[0]]
                return _Lifted(held.transpose(order), {order.index(a): batch[a] for a in batch})
            case graph.Slice(starts, steps):
                return self._sliced(operands[0], starts, steps, node.shape)
            case graph.Take(axis, indices):
                held, batch = self._along(operands[0], [axis])
                return _Lifted(held.take(indices, axis), batch)
            case graph.Pad(axis, begin, end, mode, fill):
                held, batch = self._along(operands[0], [axis])
                widths = [(begin, end) if each == axis else (0, 0) for each in range(held.ndim)]
                padded = np.pad(held, widths, mode)
                if fill:
                    rim = np.moveaxis(padded, axis, 0)
                    number = make.number(np.frombuffer(fill, node.dtype)[0], node.dtype)
                    rim[:begin] = rim[len(rim) - end :] = number
                return _Lifted(padded, batch)
            case graph.Concatenate(axis):
                terms, batch = _aligned([self._along(x, [axis]) for x in operands], len(node.shape))
                rest = np.broadcast_shapes(*(replaced(x.shape, axis, 1) for x in terms))
                pieces = [np.broadcast_to(x, replaced(rest, axis, x.shape[axis])) for x in terms]
                return _Lifted(np.concatenate(pieces, axis), batch)
            case graph.Gather((axis,)):
                return self._gathered(node, axis)
            case graph.Reduce(combine, axes):
                is_ordered = self._is_ordered(node)
                return self._by_lists(node, axes, lambda x: [make.combined(combine, x, is_ordered)])
            case graph.Find(combine, axes):
                return self._by_lists(node, axes, lambda *x: [self._found(combine, *x)])
            case graph.Scan(combine, axes):
                step = graph.COMBINING[combine]
                return self._by_lists(
                    node,
                    axes,
                    lambda x: [*itertools.accumulate(x, lambda *y: make.apply(step, *y))],
                )
            case graph.Sort(axes, None):
                return self._by_lists(node, axes, make.sorted)
            case graph.Sort(axes, int(rank)):
                return self._by_lists(node, axes, lambda x: [make.ranked(x, rank)])
        raise NoFormula(f"{node.origin.name} has no formula within a window")

    def _windows(self, node: Node) -> _Lifted:
        form, rank = self._form, self._form.batch_rank or 0
        plane = self.make.cast(self.make.input(form.source), node.dtype)
        taps = np.reshape(form.taps, (1,) * rank + form.shape)
        batch = {axis: axis for axis in range(rank) if node.shape[axis] > 1}
        return _Lifted(_each(lambda tap: self.make.tap(plane, int(tap)), [taps]), batch)

    def _numbers(self, value: Array, node: Node) -> _Lifted:
        bits = value.view(f"u{value.itemsize}")
        for axis in range(value.ndim):
            if (bits == (first := bits.take([0], axis))).all():
                bits = first
        _few(bits.shape)
        numbers = bits.view(value.dtype)
        return _Lifted(_each(lambda x: self.make.number(x, node.dtype), [numbers]), {})

    def _map(self, function: str, operands: Terms, node: Node) -> WindowTerm:
        if not graph.can_fail(node):
            return self.make.map(function, operands, node.dtype)
        # A formula cannot fail, so a check has to be seen to hold.
        x, length = operands
        if function == "check" and x.span.low == 1:
            return x
        if function == "within" and -length.span.low <= x.span.low <= x.span.high < length.span.low:
            if x.span.low >= 0:
                return x
            is_negative = self.make.apply("less", x, self.make.number(0, x.dtype))
            return self.make.apply("where", is_negative, self.make.apply("add", x, length), x)
        raise NoFormula(f"{node.origin.name} may raise an error for some window")

    def _along(self, node: Node, axes: Iterable[int]) -> _Lifted:
        """Returns the node's terms at their full length on these axes."""
        (terms, batch), axes = self.values[node], set(axes)
        if not axes.isdisjoint(batch):
            raise NoFormula(_MIXES)
        shape = tuple(node.shape[a] if a in axes else n for a, n in enumerate(terms.shape))
        _few(shape)
        return _Lifted(np.broadcast_to(terms, shape), batch)

    def _reshaped(self, x: Node, shape: Shape) -> _Lifted:
        # An axis comes through a reshape if it has its length, and as many elements ahead of it.
        targets = {(math.prod(shape[:axis]), n): axis for axis, n in enumerate(shape)}
        short = [a for a, n in enumerate(self.values[x].terms.shape) if n < x.shape[a]]
        keys = {axis: (math.prod(x.shape[:axis]), x.shape[axis]) for axis in short}
        moved = {axis: targets[key] for axis, key in keys.items() if key in targets}
        terms, batch = self._along(x, keys.keys() - moved.keys())
        held = [1 if axis in moved.values() else n for axis, n in enumerate(shape)]
        return _Lifted(terms.reshape(held), {moved[axis]: batch[axis] for axis in batch})

    def _sliced(self, x: Node, starts: Shape, steps: Shape, shape: Shape) -> _Lifted:
        cut = [a for a, n in enumerate(x.shape) if (starts[a], steps[a], shape[a]) != (0, 1, n)]
        terms, batch = self._along(x, cut)
        for axis in cut:
            terms = terms.take(starts[axis] + steps[axis] * np.arange(shape[axis]), axis)
        return _Lifted(terms, batch)

    def _gathered(self, node: Node, axis: int) -> _Lifted:
        table, batch = self._along(node.operands[0], [axis])
        lists = _Lifted(_lists(table, [axis]), batch)
        terms, batch = _aligned([lists, self.values[node.operands[1]]], len(node.shape))
        return _Lifted(_each(self.make.picked, terms), batch)

    def _by_lists(self, node: Node, axes: Sequence[int], rule: Callable[..., Terms]) -> _Lifted:
        """`rule` takes each operand's terms along the axes, and gives the results there."""
        whole = [self._along(x, axes) for x in node.operands]
        lists = [_Lifted(_lists(terms, axes), batch) for terms, batch in whole]
        terms, batch = _aligned(lists, len(node.shape))
        results = _each(rule, terms)
        count = len(results.flat[0])
        parts = [_each(lambda x, n=n: x[n], [results]) for n in range(count)]
        return _Lifted(np.concatenate(parts, axes[0]) if count > 1 else parts[0], batch)

    def _is_ordered(self, node: Node) -> bool:
        """Returns whether NumPy takes a reduction's elements as one list, in their order."""
        is_list = max(node.operands[0].shape) == node.operands[0].size
        is_alone = self._form.batch_rank is None
        is_plain = self._sums_pairwise and node.origin.name in ("mean", "prod", "sum")
        return is_list and is_alone and is_plain

    def _found(self, combine: str, terms: Terms, places: Terms) -> WindowTerm:
        make = self.make
        best, place = make.combined(combine, terms, is_ordered=True), places[-1]
        for term, here in zip(terms[-2::-1], places[-2::-1], strict=True):
            wins = make.apply("equal", term, best)
            if term.dtype.kind == "f":
                wins = make.apply("bitwise_or", wins, make.apply("isnan", term))
            place = make.apply("where", wins, here, place)
        return place


def _few(shape: Shape) -> int:
    """Returns the number of elements, if a formula can have so many terms."""
    if (size := math.prod(shape)) > MOST_ELEMENTS:
        raise NoFormula(f"the function makes an array of over {MOST_ELEMENTS} elements a window")
    return size


def _aligned(operands: Sequence[_Lifted], rank: int) -> tuple[list[Array], dict[int, int]]:
    """Returns terms that broadcast together at that rank, and the axes that count windows."""
    arrays, batch = [], dict[int, int]()
    for terms, own in operands:
        added = rank - terms.ndim
        arrays.append(terms.reshape((1,) * added + terms.shape))
        if any(batch.setdefault(axis + added, own[axis]) != own[axis] for axis in own):
            raise NoFormula(_MIXES)
    if len(set(batch.values())) < len(batch) or any(x.shape[a] > 1 for x in arrays for a in batch):
        raise NoFormula(_MIXES)
    return arrays, batch


def _each(rule: Callable[..., Any], arrays: Sequence[Array]) -> Array:
    """Returns the array of objects that `rule` gives for the elements, which broadcast."""
    together = np.broadcast(*arrays)
    results = (rule(*each) for each in together)
    return np.fromiter(results, object, _few(together.shape)).reshape(together.shape)


def _lists(terms: Array, axes: Sequence[int]) -> Array:
    """Returns an array with length 1 on those axes, which holds the list of the terms there."""
    shape = [1 if axis in axes else n for axis, n in enumerate(terms.shape)]
    rows = np.moveaxis(terms, axes, range(-len(axes), 0)).reshape(math.prod(shape), -1)
    return np.fromiter(rows.tolist(), object, len(rows)).reshape(shape)
