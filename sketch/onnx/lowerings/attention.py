"""Attention and rotary embeddings, written out. The planner chains the products and the softmax."""

import math
from functools import reduce
from typing import Literal

import numpy as np

from sketch import ops
from sketch.ir.graph import DType
from sketch.onnx.lowerings.checks import within
from sketch.onnx.lowerings.precision import cast, rounded_once, widen
from sketch.onnx.table import Context, Flag, lowers, require, require_broadcast
from sketch.tensor import Tensor


def by_head(name: str, x: Tensor, heads: int | None, attribute: str) -> Tensor:
    """As (batch, head, position, channel)."""
    require(x.ndim in (3, 4), f"{name} has shape {x.shape}, but must have three or four axes")
    if x.ndim == 4:
        require(heads in (None, 0, x.shape[1]), f"{attribute}={heads} contradicts shape {x.shape}")
        return x
    require(
        heads is not None and heads > 0 and x.shape[2] % heads == 0,
        f"{name} has shape {x.shape}, so {attribute} must divide its last axis, and is {heads}",
    )
    assert heads
    return ops.transpose(ops.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def heads_joined(x: Tensor) -> Tensor:
    batch, heads, positions, channels = x.shape
    return ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (batch, positions, heads * channels))


@lowers("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: Flag,
    qk_matmul_output_mode: Literal[0, 1, 2, 3],
    softcap: float,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softmax_precision: DType | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    node: Context,
) -> tuple[Tensor, ...]:
    rank, dtype = q.ndim, q.dtype
    require(k.ndim == v.ndim == rank, f"Q, K and V differ in rank: {q.shape}, {k.shape}, {v.shape}")
    require((past_key is None) == (past_value is None), "give past_key and past_value, or neither")
    require(past_key is None or lengths is None, "give a past or nonpad_kv_seqlen, not both")
    require(min(left_window_size, right_window_size) >= -1, "a window's size must be -1 or more")
    require(softcap >= 0, f"softcap={softcap} must not be negative")
    require(scale is None or scale >= 0, f"scale={scale} must not be negative")
    q = by_head("Q", q, q_num_heads, "q_num_heads")
    k, v = (by_head(*each, kv_num_heads, "kv_num_heads") for each in (("K", k), ("V", v)))
    new = k.shape[2]
    if past_key is not None:
        k, v = ops.concatenate([past_key, k], axis=2), ops.concatenate([past_value, v], axis=2)
    (batch, heads, queries, depth), (_, groups, keys, _) = q.shape, k.shape
    require(
        k.shape[:3] == v.shape[:3]
        and (batch, depth) == k.shape[::3]
        and min(groups, keys, depth) > 0
        and heads % groups == 0,
        f"by head, Q {q.shape}, K {k.shape} and V {v.shape} do not go together",
    )
    shape = batch, heads, queries, keys

    def grouped(x: Tensor) -> Tensor:
        """The heads that share keys get an axis of their own, along which those broadcast."""
        first, own, *rest = (1,) * (4 - x.ndim) + x.shape
        return ops.reshape(x, (first, min(own, groups), max(own // groups, 1), *rest))

    if lengths is not None:
        require(lengths.shape == (batch,), f"nonpad_kv_seqlen must have shape {(batch,)}")
        # A mask that is shorter than the keys must still cover the real ones.
        covered = min(keys, mask.shape[-1]) if mask is not None and mask.ndim else keys
        lengths = within("nonpad_kv_seqlen", lengths, 0, covered, node)
    reach = left_window_size, 0 if is_causal else right_window_size
    seen = _keys_in_reach(shape, keys - new, lengths, reach, node)
    bias = None
    if mask is not None:
        mask = _to_all_keys(mask, shape, node.opset)
        seen, bias = ([*seen, mask], None) if mask.dtype == bool else (seen, grouped(widen(mask)))
    factor = 1 / math.sqrt(depth) if scale is None else scale
    raw = ops.matmul(grouped(widen(q) * factor), grouped(ops.transpose(widen(k), (0, 1, 3, 2))))
    scores = capped = ops.tanh(raw / softcap) * softcap if softcap else raw
    is_open = [*map(grouped, seen)]
    if bias is not None:
        scores = scores + cast(bias, scores.dtype)
    if is_open:
        scores = ops.where(reduce(ops.logical_and, is_open), scores, -math.inf)
    wide = np.result_type(scores.dtype, softmax_precision or scores.dtype)
    weights = cast(ops.softmax(cast(scores, wide), axis=-1), scores.dtype)
    y = ops.matmul(weights, cast(grouped(v), weights.dtype))
    if is_open := is_open + ([] if bias is None else [ops.not_equal(bias, -math.inf)]):
        # A query that may see no key gives zeros.
        sees = ops.max(reduce(ops.logical_and, is_open), axis=-1, keepdims=True)
        y, weights = ops.where(sees, y, 0), ops.where(sees, weights, 0)
    y = ops.reshape(cast(y, dtype), (*shape[:3], v.shape[3]))
    shown = ops.reshape(cast((raw, capped, scores, weights)[qk_matmul_output_mode], dtype), shape)
    return heads_joined(y) if rank == 3 else y, k, v, shown


def _to_all_keys(mask: Tensor, shape: tuple[int, ...], opset: int) -> Tensor:
    """From opset 24 the keys past a mask's end are hidden. Before, a mask can only broadcast."""
    require(mask.dtype.kind in "bf", f"attn_mask is {mask.dtype}, but must be bool or a float")
    if opset >= 24 and mask.ndim and mask.shape[-1] < shape[-1]:
        widths = [(0, 0)] * (mask.ndim - 1) + [(0, shape[-1] - mask.shape[-1])]
        mask = ops.pad(mask, widths, constant_values=mask.dtype != bool and -math.inf)
    require_broadcast("attn_mask", mask, shape)
    return mask


def _keys_in_reach(
    shape: tuple[int, ...], past: int, lengths: Tensor | None, reach: tuple[int, int], node: Context
) -> list[Tensor]:
    """Masks that a key must pass. `reach` is to the left and to the right, or -1 for no limit."""
    batch, _, queries, keys = shape
    key, query, masks = node.counting(keys, 3, 4), node.counting(queries, 2, 4) + past, []
    # Anything further is as good as no limit, and int32 holds this.
    far = 4 * (queries + keys)
    if lengths is not None:
        real = ops.reshape(cast(lengths, np.int32), (batch, 1, 1, 1))
        query, masks = query + (real - queries), [key < real]
    left, right = (min(each, far) for each in reach)
    return masks + [key >= query - left] * (left >= 0) + [key <= query + right] * (right >= 0)


@lowers("RotaryEmbedding")
@rounded_once
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: Flag,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
    node: Context,
) -> Tensor:
    heads = by_head("X", x, num_heads if x.ndim == 3 else None, "num_heads")
    batch, _, length, depth = heads.shape
    half, odd = divmod(rotary_embedding_dim or depth, 2)
    require(not odd and 0 < 2 * half <= depth, f"it turns pairs among a head's {depth} channels")
    if positions is not None:
        require(cos.ndim == sin.ndim == 2, "with position_ids, the caches must have two axes")
        positions = within("position_ids", positions, 0, min(len(cos), len(sin)) - 1, node)
        cos, sin = (ops.take(each, positions, axis=0) for each in (cos, sin))
    for name, angles in (("cos_cache", cos), ("sin_cache", sin)):
        require(angles.shape[2:] == (half,), f"{name} must give {half} numbers for each position")
        require_broadcast(name, angles, (batch, length, half))
    cos, sin = cos[:, None], sin[:, None]
    turned, kept = heads[..., : 2 * half], heads[..., 2 * half :]
    parts = (
        (slice(0, None, 2), slice(1, None, 2)) if interleaved else (slice(half), slice(half, None))
    )
    a, b = (turned[..., part] for part in parts)
    pair = [cos * a - sin * b, sin * a + cos * b]
    if interleaved:
        pair = [ops.reshape(ops.concatenate([each[..., None] for each in pair], -1), turned.shape)]
    y = ops.concatenate([*pair, kept], axis=-1)
    return heads_joined(y) if x.ndim == 3 else y
