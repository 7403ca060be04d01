"""Matrix multiplication."""

import math

import numpy as np

from sketch.errors import ValidationError, refusals_led_by
from sketch.ir.graph import (
    Constant,
    Contraction,
    Map,
    Node,
    Shape,
    Sliding,
    Transpose,
    behind_views,
    is_number,
)
from sketch.ops.base import function
from sketch.ops.builder import BOOL, FLOAT64, Builder, Value, broadcast_shapes
from sketch.ops.elementwise import promoted
from sketch.symbolic import range_of

_FEW_RESULTS = 16
_MOST_EXACT_TERMS = 2**34
# A sum of many times this many terms is taken in pieces, whose operands then stay in the cache.
_PIECE, _FEWEST_PIECES, _NARROW = 1024, 4, 32


@function(2)
def matmul(b: Builder, x1: Value, x2: Value) -> Value:
    """Returns the matrix product. Leading axes broadcast as a batch, as in `numpy.matmul`."""
    shapes = f"shapes {x1.shape} and {x2.shape}"
    if not x1.ndim or not x2.ndim:
        raise ValidationError(f"{shapes} must each have an axis; use * to scale by a number")
    left_shape = x1.shape if x1.ndim > 1 else (1, *x1.shape)
    right_shape = x2.shape if x2.ndim > 1 else (*x2.shape, 1)
    (rows, depth), (right_depth, columns) = left_shape[-2:], right_shape[-2:]
    if depth != right_depth:
        raise ValidationError(
            f"{shapes} do not line up: {depth} columns against {right_depth} rows; "
            "transpose or reshape one of them"
        )
    with refusals_led_by(f"with {shapes}, the batch"):
        batch = broadcast_shapes(left_shape[:-2], right_shape[:-2])
    b.describe(f"{rows}x{depth} by {depth}x{columns}")

    left, right = promoted(b, np.matmul, x1, x2)
    are_small = left.dtype.kind in "iu" and all(_is_small(x.node) for x in (x1, x2))
    dtype = left.dtype
    if are_small and columns > 1 and depth <= _MOST_EXACT_TERMS:
        # float64 holds every sum exactly, and the planner finds the bytes under the casts.
        left, right = b.cast(x1.node, FLOAT64), b.cast(x2.node, FLOAT64)
    left, right = b.reshape(left, left_shape), b.reshape(right, right_shape)
    if left.dtype != dtype:
        product = b.cast(b.cast(_contract(b, left, right, batch), np.dtype("int64")), dtype)
    elif left.dtype.kind != "f":
        product = _multiply_and_add(b, left, right)
    elif columns == 1 and not batch and _is_turned(x1) and rows >= _FEW_RESULTS and depth >= 256:
        # `A.T @ v` is `v @ A`, which can share its pass over A with what makes v.
        vector, matrix = b.reshape(right, (1, depth)), b.transpose(left, (1, 0))
        product = b.cast(_contract(b, b.widen(vector), b.widen(matrix), batch), left.dtype)
    elif columns == 1 or rows * columns <= _FEW_RESULTS <= depth // 64:
        # Packing the operands would cost more time and memory than it saves.
        product = b.cast(_multiply_and_add(b, b.widen(left), b.widen(right)), left.dtype)
    elif not batch and x2.known is None and _is_deep(rows, depth, columns):
        product = b.cast(_contract_in_pieces(b, b.widen(left), b.widen(right)), left.dtype)
    else:
        product = b.cast(_contract(b, b.widen(left), b.widen(right), batch), left.dtype)
    shape = (*batch, *[rows][: x1.ndim - 1], *[columns][: x2.ndim - 1])
    return Value(b.reshape(product, shape))


def _is_small(node: Node) -> bool:
    """Whether it holds 8-bit integers, or those less others."""
    if _is_byte(node := behind_views(node)):
        return True
    is_difference = node.primitive == Map("subtract") and node.dtype.kind == "i"
    return is_difference and all(map(_is_byte, map(behind_views, node.operands)))


def _is_byte(node: Node) -> bool:
    if node.dtype.kind in "iu" and node.dtype.itemsize == 1:
        return True
    if is_number(node) and isinstance(node.primitive, Constant):
        return bool(-128 <= node.primitive.value.item() <= 255)
    is_cast = node.primitive == Map("cast") and np.can_cast(node.operands[0].dtype, node.dtype)
    return is_cast and _is_byte(behind_views(node.operands[0]))


def _is_turned(matrix: Value) -> bool:
    return matrix.node.primitive == Transpose((1, 0))


def _contract(b: Builder, left: Node, right: Node, batch: Shape) -> Node:
    """A one-tap convolution along the rows, whose channels are the columns."""
    depth, columns = right.shape[-2:]
    if math.prod(right.shape[:-2]) == 1:
        weight_batch: Shape = ()
        right = b.reshape(right, (depth, columns))
    else:
        weight_batch = batch
        left = b.broadcast(left, (*batch, *left.shape[-2:]))
        right = b.broadcast(right, (*batch, depth, columns))
    last = len(weight_batch) + 1
    by_column = b.transpose(right, (*range(last - 1), last, last - 1))
    weights = b.reshape(by_column, (*weight_batch, 1, columns, depth, 1))
    rank = len(left.shape)
    primitive = Contraction(rank - 1, (Sliding(rank - 2, 1),))
    return b.node(primitive, [left, weights], (*left.shape[:-1], columns))


def _is_deep(rows: int, depth: int, columns: int) -> bool:
    """With no more rows than a piece has terms, the pieces' results are smaller than an operand."""
    return depth >= _FEWEST_PIECES * _PIECE and _NARROW <= rows <= _PIECE and columns >= _NARROW


def _contract_in_pieces(b: Builder, left: Node, right: Node) -> Node:
    (rows, depth), columns = left.shape, right.shape[1]
    count = depth // _PIECE

    def operands(terms: range) -> tuple[Node, Node]:
        return b.slice(left, [range_of(rows), terms]), b.slice(right, [terms, range_of(columns)])

    lefts, rights = operands(range_of(count * _PIECE))
    lefts = b.transpose(b.reshape(lefts, (rows, count, _PIECE)), (1, 0, 2))
    pieces = _contract(b, lefts, b.reshape(rights, (count, _PIECE, columns)), (count,))
    total = b.reshape(b.reduce("sum", pieces, [0]), (rows, columns))
    rest = range_of(count * _PIECE, depth)
    return b.map("add", total, _contract(b, *operands(rest), ())) if rest else total


def _multiply_and_add(b: Builder, left: Node, right: Node) -> Node:
    left = b.reshape(left, (*left.shape, 1))
    right = b.reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]))
    is_mask = left.dtype == BOOL
    terms = b.map("bitwise_and" if is_mask else "multiply", left, right)
    return b.reduce("max" if is_mask else "sum", terms, [len(terms.shape) - 2])
