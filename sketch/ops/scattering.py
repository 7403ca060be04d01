"""Storing and combining values at indices that are computed at run time."""

import math
from collections.abc import Sequence
from typing import Any, cast

from sketch.errors import ValidationError
from sketch.ir.graph import Combine, Node
from sketch.ir.view import inverse
from sketch.ops.assignment import fitted, with_places_written
from sketch.ops.attributes import choice
from sketch.ops.base import function
from sketch.ops.builder import BOOL, FLOAT64, Builder, Value, broadcast_shapes, index_type, scalar
from sketch.ops.gathering import ComputedKey, read_computed_key

_MAPS = {"sum": "add", "product": "multiply", "max": "maximum", "min": "minimum"}
# As in NumPy, a sum of masks is their union and a product their intersection.
_OF_MASKS = {"sum": "max", "product": "min"}


@function(takes_list=True)
def scatter(b: Builder, arrays: Sequence[Value], key: Any, combine: str = "assign") -> Value:
    """Returns a copy of `arrays[0]` with the values `arrays[1]` stored at `key`.

    The other arrays take the place of each INDEX, as in `gather`. Of repeated indices the last
    wins, unless `combine` is "sum", "product", "max" or "min". Those combine an element with every
    value that is meant for it, as `ufunc.at` does.
    """
    combine = choice("combine", combine, ("assign", *_MAPS))
    if len(arrays) < 3:
        raise ValidationError("it takes a tensor, the values and at least one array of indices")
    x, given, *indices = arrays
    picked = read_computed_key(b, x, key, indices)
    first, shape = picked.first, picked.table.shape
    before, after = shape[:first], shape[first + len(indices) :]
    common = broadcast_shapes(*(index.shape for index in picked.indices))
    is_rounded = combine in ("sum", "product") and x.dtype.kind == "f"
    values = b.convert(given, FLOAT64 if is_rounded else x.dtype)
    values = b.reshape(values, fitted(values.shape, before + common + after))
    stores = math.prod(before + common + after)
    facts = {"stores": stores, "places": x.node.size, "is_direct": len(shape) == 1}
    b.describe(f"{combine} {b.origin.detail}", **facts)
    if not stores:
        return Value(x.node, x.layout)
    row_count = math.prod(shape[first : first + len(indices)])
    table, rows = b.reshape(picked.table, (*before, row_count, *after)), _rows(b, picked)
    if combine == "assign":
        table = _assigned(b, table, first, rows, values)
    else:
        table = _combined(b, combine, table, first, rows, values)
    part = b.transpose(b.reshape(table, shape), inverse(tuple(picked.order)))
    lengths = dict(zip(picked.rest.sources, part.shape, strict=True))
    part = b.reshape(part, [lengths.get(axis, 1) for axis in range(x.ndim)])
    return Value(with_places_written(b, x.node, part, picked.rest.ranges, False), x.layout)


def _rows(b: Builder, picked: ComputedKey) -> Node:
    """Returns the indices as one, which counts through all their axes in row-major order."""
    dtype = max((x.dtype for x in picked.indices), key=lambda each: each.itemsize)
    dtype = dtype if dtype.itemsize == 8 else index_type(picked.table.size + 1)
    rows, *others = (b.cast(index, dtype) for index in picked.indices)
    for axis, index in enumerate(others, picked.first + 1):
        rows = b.map("add", b.map("multiply", rows, picked.table.shape[axis]), index)
    return rows


def _assigned(b: Builder, table: Node, axis: int, rows: Node, values: Node) -> Node:
    """Returns the table with the values at `rows`, whose axes they have in place of `axis`."""
    length, stop = table.shape[axis], axis + len(rows.shape)
    before, after = values.shape[:axis], values.shape[stop:]
    on_axis = [length if each == axis else 1 for each in range(len(table.shape))]
    if math.prod(values.shape[axis:stop]) == 1:
        is_written = b.reshape(b.scatter("max", scalar(True, BOOL), rows, length), on_axis)
        return b.map("where", is_written, b.reshape(values, (*before, 1, *after)), table)
    # Each row finds the last of the values that name it, whatever order they arrive in.
    numbers = b.places(rows.shape, range(len(rows.shape)), index_type(rows.size))
    sources = b.reshape(b.scatter("max", numbers, rows, length), on_axis)
    values = b.broadcast(values, (*before, *rows.shape, *after))
    values = b.reshape(values, (*before, rows.size, *after))
    latest = b.gather(values, [axis], [b.map("maximum", sources, 0)])
    return b.map("where", b.map("greater_equal", sources, 0), latest, table)


def _combined(b: Builder, combine: str, table: Node, axis: int, rows: Node, values: Node) -> Node:
    """Returns the table combined with the values, which lie as for `_assigned`."""
    before, after = table.shape[:axis], table.shape[axis + 1 :]
    shape, width = before + rows.shape + after, math.prod(after)
    places = b.reshape(rows, rows.shape + (1,) * len(after))
    if width > 1:
        columns = b.places(after, range(len(after)), rows.dtype)
        places = b.map("add", b.map("multiply", places, width), columns)
    if math.prod(before) > 1:
        blocks = b.places(before + (1,) * len(shape[axis:]), range(axis), rows.dtype)
        places = b.map("add", b.map("multiply", blocks, table.shape[axis] * width), places)
    combine = _OF_MASKS.get(combine, combine) if table.dtype == BOOL else combine
    name, values = _MAPS[combine], b.widen(values)
    if combine == "sum" and table.dtype.kind == "f":
        # Adding the 0 of an element that gets no value would turn a -0.0 into 0.0.
        name, values = "subtract", b.map("negative", values)
    totals = b.scatter(cast(Combine, combine), b.broadcast(values, shape), places, table.size)
    result = b.map(name, b.cast(table, totals.dtype), b.reshape(totals, table.shape))
    return b.cast(result, table.dtype)
