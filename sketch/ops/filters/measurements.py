"""Statistics of the elements that have each label.

An op here measures one group of elements, or with a `count` those of each label from `index` on.
Ops on the same labels make the same places, so the planner gives their scatters one pass.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.graph import Combine, Node, Scan, identity
from sketch.ops.attributes import integer
from sketch.ops.base import Function, function
from sketch.ops.builder import BOOL, FLOAT64, Builder, Value, broadcast_shapes, index_type, scalar
from sketch.ops.filters.objects import unravelled
from sketch.ops.reductions import total_type
from sketch.ops.sorting import from_order_keys, order_keys, ranked, ranked_in_bins
from sketch.symbolic import range_of
from sketch.tensor_info import TYPES

INT32, INT64 = TYPES["int32"], TYPES["int64"]
_MOST_LABELS = 2**40


class _Groups:
    """The elements of an array, in groups. A result has an element for each group."""

    def __init__(self, b: Builder, x: Node) -> None:
        self.b, self.x = b, x

    def total(self, combine: Combine, values: Node) -> Node:
        """Returns each group's values combined."""
        raise NotImplementedError

    def spread(self, results: Node) -> Node:
        """Returns for each element the result of its group, or any if it is in none."""
        raise NotImplementedError

    def ranked(self, ranks: Sequence[Node]) -> list[Node]:
        """Returns the elements that have each of those ranks within their group."""
        raise NotImplementedError

    def sums(self) -> Node:
        """Returns the sums, in the type that SciPy has for them."""
        return self.total("sum", self.reals)

    def if_present(self, results: Node, is_present: Node) -> Node:
        """Returns results that an empty group cannot have."""
        return self.b.map("where", is_present, results, 0)

    @property
    def reals(self) -> Node:
        return self.b.cast(self.x, FLOAT64)

    @property
    def counts(self) -> Node:
        return self.total("sum", scalar(1, index_type(self.x.size)))


class _OneGroup(_Groups):
    """The elements under a mask, or all. SciPy measures those by NumPy's reductions."""

    def __init__(self, b: Builder, x: Node, mask: Node | None) -> None:
        super().__init__(b, x)
        self._mask = mask

    def total(self, combine: Combine, values: Node) -> Node:
        b = self.b
        if self._mask is not None:
            values = b.map("where", self._mask, values, identity(combine, values.dtype).item())
        return b.reshape(
            b.reduce(combine, b.broadcast(values, self.x.shape), range(len(self.x.shape))), ()
        )

    def spread(self, results: Node) -> Node:
        return results

    def ranked(self, ranks: Sequence[Node]) -> list[Node]:
        b = self.b
        last = b.map("subtract", self.counts, 1)
        *found, highest = _columns(b, ranked(b, self.x, _stacked(b, [*ranks, last]), self._mask))
        if self.x.dtype.kind != "f":
            return found
        return [b.map("where", b.map("isnan", highest), highest, each) for each in found]

    def sums(self) -> Node:
        dtype = total_type(Value(self.x), None)
        values = self.reals if dtype.kind == "f" else self.b.cast(self.x, dtype)
        return self.b.cast(self.total("sum", values), dtype)

    def if_present(self, results: Node, is_present: Node) -> Node:
        rule = "no element has the label, so there is no extreme; pass index as a list to get 0"
        return self.b.check(results, is_present, f"ndimage.{self.b.origin.name}: {rule}")


class _Labels(_Groups):
    """A group for each of `count` places. An element whose place is outside those is in none."""

    def __init__(self, b: Builder, x: Node, places: Node, count: int) -> None:
        super().__init__(b, x)
        self._places, self._count = b.broadcast(places, x.shape), count

    def total(self, combine: Combine, values: Node) -> Node:
        return self.b.scatter(combine, values, self._places, self._count)

    def spread(self, results: Node) -> Node:
        b, rank = self.b, len(self.x.shape)
        inside = b.map("minimum", b.map("maximum", self._places, 0), self._count - 1)
        return b.gather(b.reshape(results, (self._count, *[1] * (rank - 1))), [0], [inside])

    def ranked(self, ranks: Sequence[Node]) -> list[Node]:
        b, counts = self.b, self.counts
        starts = b.map("subtract", b.node(Scan("sum", (0,)), [counts], counts.shape), counts)
        wanted = _stacked(b, [b.map("add", starts, each) for each in ranks])
        found = ranked_in_bins(b, self.x, wanted, self._places, self._count)
        return _columns(b, b.reshape(found, wanted.shape))


def _groups(
    b: Builder, input: Value, labels: Value | None, index: Value | None, count: object
) -> _Groups:
    shape = input.shape if labels is None else broadcast_shapes(input.shape, labels.shape)
    if shape != input.shape or not input.node.size or not shape:
        raise ValidationError(
            f"the input has shape {input.shape}; it must have axes and elements, and the labels "
            "must broadcast to it"
        )
    x = input.node
    if labels is None:
        return _OneGroup(b, x, None)
    if index is None:
        return _OneGroup(b, x, b.broadcast(b.map("greater", labels.node, 0), shape))
    if index.ndim:
        first, count = _as_range(index)
        index = Value(scalar(first, index_type(abs(first) + count)))
    if count is None:
        return _OneGroup(b, x, b.broadcast(_are_equal(b, labels.node, index.node), shape))
    count = integer("count", count, 1, _MOST_LABELS)
    b.describe(f"{count} labels")
    return _Labels(b, x, _places(b, labels.node, index.node, count), count)


def _are_equal(b: Builder, labels: Node, label: Node) -> Node:
    """Compares as NumPy does, which is exactly even for a signed integer and a uint64."""
    common = np.result_type(labels.dtype, label.dtype)
    if {labels.dtype.kind, label.dtype.kind} != {"i", "u"} or common.kind != "f":
        return b.map("equal", b.cast(labels, common), b.cast(label, common))
    left, right = b.cast(labels, INT64), b.cast(label, INT64)
    return b.map("bitwise_and", b.map("equal", left, right), b.map("greater_equal", right, 0))


def _as_range(index: Value) -> tuple[int, int]:
    """Returns the first of some consecutive labels, and their count."""
    if (known := index.known) is None:
        raise ValidationError(
            f"index is a tensor of shape {index.shape}, but a list of labels must be known while "
            "recording; pass range(1, most + 1), and index the result with the tensor"
        )
    is_list = known.ndim == 1 and known.size and known.dtype.kind in "iu"
    if not is_list or (np.diff(known.astype(INT64)) != 1).any():
        raise ValidationError(
            "as a single op, index must be a number or a known range; call the function itself "
            "with a list or an array for any other labels"
        )
    return int(known[0]), known.size


def _places(b: Builder, labels: Node, first: Node, count: int) -> Node:
    """Returns how far each label is past `first`. What is no whole number has the place -1."""
    if labels.dtype == np.uint64:
        labels = b.map("minimum", labels, 2**63 - 1)
    is_narrow = all(np.can_cast(x.dtype, INT32) for x in (labels, first)) and count < 2**30
    dtype = INT32 if is_narrow else INT64
    places = b.map("subtract", b.cast(labels, dtype), b.cast(first, dtype))
    if labels.dtype.kind != "f":
        return places
    return b.map("where", b.map("equal", b.map("trunc", labels), labels), places, -1)


def _stacked(b: Builder, columns: Sequence[Node]) -> Node:
    """Returns the nodes joined along a new last axis."""
    return b.concatenate([b.reshape(x, (*x.shape, 1)) for x in columns], len(columns[0].shape))


def _columns(b: Builder, x: Node) -> list[Node]:
    rest = [range_of(length) for length in x.shape[:-1]]
    slices = (b.slice(x, [*rest, range(at, at + 1)]) for at in range(x.shape[-1]))
    return [b.reshape(each, x.shape[:-1]) for each in slices]


def _measurement(rule: Callable[[Builder, _Groups], Node]) -> Function:
    def lowering(
        b: Builder,
        input: Value,
        labels: Value | None = None,
        index: Value | None = None,
        count: int | None = None,
    ) -> Value:
        return Value(rule(b, _groups(b, input, labels, index, count)))

    lowering.__doc__ = rule.__doc__
    return function(3, name=f"ndimage.{rule.__name__}")(lowering)


def _mean(b: Builder, groups: _Groups, totals: Node) -> Node:
    return b.map("divide", b.cast(totals, FLOAT64), b.cast(groups.counts, FLOAT64))


def _variance(b: Builder, groups: _Groups) -> Node:
    if groups.x.dtype.kind != "f" and groups.x.dtype.itemsize <= 2 and groups.x.size < 2**31:
        return _variance_of_integers(b, groups)
    means = _mean(b, groups, groups.total("sum", groups.reals))
    deviations = b.map("subtract", groups.reals, groups.spread(means))
    return _mean(b, groups, groups.total("sum", b.map("multiply", deviations, deviations)))


def _variance_of_integers(b: Builder, groups: _Groups) -> Node:
    """Takes one pass. The sums are exact, so they can be moved to about the mean afterwards."""
    values, counts = b.cast(groups.x, INT64), b.cast(groups.counts, INT64)
    totals = groups.total("sum", groups.reals)
    squares = groups.total("sum", b.map("multiply", values, values))
    centres, sums = b.cast(b.map("rint", _mean(b, groups, totals)), INT64), b.cast(totals, INT64)
    offsets = b.map("subtract", sums, b.map("multiply", counts, centres))
    squares = b.map("subtract", squares, b.map("multiply", centres, b.map("add", sums, offsets)))
    offset = _mean(b, groups, offsets)
    return b.map("subtract", _mean(b, groups, squares), b.map("multiply", offset, offset))


def _ordered(b: Builder, groups: _Groups, combine: Combine, x: Node) -> Node:
    """Returns the keys by which an extreme is found. Among several labels, a NaN is just high."""
    keys = order_keys(b, x)
    if x.dtype.kind != "f" or combine == "max":
        return keys
    # One step short of either end is still the key of a NaN, and tells that there was an element.
    limits = np.iinfo(keys.dtype)
    nan = limits.min + 1 if isinstance(groups, _OneGroup) else limits.max - 1
    return b.map("where", b.map("isnan", x), nan, keys)


def _extreme(combine: Combine, b: Builder, groups: _Groups) -> Node:
    keys = _ordered(b, groups, combine, groups.x)
    found, dtype = groups.total(combine, keys), groups.x.dtype
    is_present = b.map("not_equal", found, identity(combine, keys.dtype).item())
    if dtype.kind != "f" and dtype.itemsize == keys.dtype.itemsize:
        is_present = groups.total("max", scalar(True, BOOL))
    return groups.if_present(from_order_keys(b, found, dtype), is_present)


def _position(combine: Combine, b: Builder, groups: _Groups) -> Node:
    # Adding 0 makes the two zeros one.
    x, shape = groups.x, groups.x.shape
    keys = _ordered(b, groups, combine, b.map("add", x, 0) if x.dtype.kind == "f" else x)
    is_extreme = b.map("equal", keys, groups.spread(groups.total(combine, keys)))
    # Among several labels SciPy sorts, which if it is stable leaves the last of equal maxima.
    tie: Combine = combine if isinstance(groups, _Labels) else "min"
    places = b.places(shape, range(len(shape)), index_type(x.size + 1))
    nowhere = identity(tie, places.dtype).item()
    found = groups.total(tie, b.map("where", is_extreme, places, nowhere))
    found = groups.if_present(found, b.map("not_equal", found, nowhere))
    return _stacked(b, [b.cast(each, INT64) for each in unravelled(b, found, shape)])


@_measurement
def sum_labels(b: Builder, groups: _Groups) -> Node:
    """Gives the sum of each group."""
    return groups.sums()


@_measurement
def sum(b: Builder, groups: _Groups) -> Node:
    """Gives what `sum_labels` does. This is its older name."""
    return groups.sums()


@_measurement
def mean(b: Builder, groups: _Groups) -> Node:
    """Gives the mean of each group."""
    is_real = groups.x.dtype.kind == "f"
    return _mean(b, groups, groups.total("sum", groups.reals) if is_real else groups.sums())


@_measurement
def variance(b: Builder, groups: _Groups) -> Node:
    """Gives each group's mean squared distance from its mean."""
    return _variance(b, groups)


@_measurement
def standard_deviation(b: Builder, groups: _Groups) -> Node:
    """Gives the square root of each group's variance."""
    return b.map("sqrt", _variance(b, groups))


@_measurement
def minimum(b: Builder, groups: _Groups) -> Node:
    """Gives the least element of each group."""
    return _extreme("min", b, groups)


@_measurement
def maximum(b: Builder, groups: _Groups) -> Node:
    """Gives the greatest element of each group."""
    return _extreme("max", b, groups)


@_measurement
def minimum_position(b: Builder, groups: _Groups) -> Node:
    """Gives the indices of each group's least element, along a last axis."""
    return _position("min", b, groups)


@_measurement
def maximum_position(b: Builder, groups: _Groups) -> Node:
    """Gives the indices of each group's greatest element, along a last axis."""
    return _position("max", b, groups)


@_measurement
def median(b: Builder, groups: _Groups) -> Node:
    """Gives the median of each group, or NaN for an empty one."""
    counts, own = groups.counts, groups.x.dtype
    last = b.map("maximum", b.map("subtract", counts, 1), 0)
    middle = [b.map("right_shift", each, 1) for each in (last, counts)]
    dtype = own if own.kind == "f" else FLOAT64
    low, high = (b.widen(b.cast(each, dtype)) for each in groups.ranked(middle))
    # Halving the sum of an element and itself could overflow.
    mean = b.map("where", b.map("equal", *middle), low, b.map("divide", b.map("add", low, high), 2))
    return b.cast(b.map("where", b.map("greater", counts, 0), mean, math.nan), dtype)


@_measurement
def center_of_mass(b: Builder, groups: _Groups) -> Node:
    """Gives each group's mean index on each axis, weighted by the elements, along a last axis."""
    shape, weights = groups.x.shape, groups.reals
    indices = (b.cast(b.places(shape, [axis], INT64), FLOAT64) for axis in range(len(shape)))
    moments = [groups.total("sum", b.map("multiply", weights, each)) for each in indices]
    mass = groups.total("sum", weights)
    return _stacked(b, [b.map("divide", each, mass) for each in moments])


@function(name="ndimage.find_objects")
def find_objects(b: Builder, input: Value, max_label: int) -> Value:
    """Gives the starts and stops of the boxes, as (2, axes, labels). Absent labels stop at 0."""
    if input.dtype.kind not in "biu" or not input.ndim:
        raise ValidationError(f"the labels are {input.info}; they must be integers with some axes")
    count, shape = integer("max_label", max_label, 1, _MOST_LABELS), input.shape
    b.describe(f"{count} labels")
    total = functools.partial(
        b.scatter, places=_places(b, input.node, scalar(1, INT32), count), length=count
    )
    indices = [b.places(shape, [axis], index_type(length + 1)) for axis, length in enumerate(shape)]
    starts = [total("min", each) for each in indices]
    stops = [b.map("maximum", b.map("add", total("max", each), 1), 0) for each in indices]
    dtype = index_type(input.node.size + 1)
    rows = [b.reshape(b.cast(each, dtype), (1, count)) for each in starts + stops]
    return Value(b.reshape(b.concatenate(rows, 0), (2, len(shape), count)))
