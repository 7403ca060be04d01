"""The layers that ONNX Runtime's optimizer fuses in a transformer, and their quantized forms."""

import itertools

import numpy as np

from sketch import ops
from sketch.onnx.lowerings import quantized
from sketch.onnx.lowerings.attention import attention, by_head, heads_joined
from sketch.onnx.lowerings.checks import within
from sketch.onnx.lowerings.elementwise import swish
from sketch.onnx.lowerings.indexing import moved
from sketch.onnx.lowerings.normalization import layer_normalization
from sketch.onnx.lowerings.precision import cast, rounded_once, widen
from sketch.onnx.lowerings.qlinear import matmul_to_float
from sketch.onnx.table import Context, Flag, Ints, lowers, require, require_broadcast
from sketch.ops.builder import FLOAT32
from sketch.tensor import Tensor

# What the score of a masked key is lowered by, unless the node says otherwise.
_MASK_FILTER = -10000.0
# The attributes that ask for forms which ONNX Runtime has only for GPUs.
_GPU_FORMS = {"do_rotary": 0, "past_present_share_buffer": 0}


@lowers("com.microsoft.Attention", only=_GPU_FORMS, inert=("rotary_embedding_dim",))
def self_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    _shared_past_length: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: Flag,
    scale: float = 0.0,
    mask_filter_value: float = _MASK_FILTER,
    qkv_hidden_sizes: Ints = (),
    node: Context,
) -> tuple[Tensor, ...]:
    _require_projection(x, weights, bias)
    qkv = widen(x) @ widen(weights)
    qkv = qkv if bias is None else qkv + widen(bias)
    heads = _heads(qkv, num_heads, qkv_hidden_sizes)
    added = _mask_as_bias(mask, heads[0], past, mask_filter_value, node)
    if score_bias is not None:
        require(score_bias.ndim == 4, f"attention_bias of {score_bias.shape} must have four axes")
        added = score_bias if added is None else added + widen(score_bias)
    results = _attended(heads, added, past, unidirectional, scale, node)
    return tuple(cast(each, x.dtype) for each in results)


@lowers("com.microsoft.QAttention", only=_GPU_FORMS)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: Flag,
    scale: float = 0.0,
    mask_filter_value: float = _MASK_FILTER,
    node: Context,
) -> tuple[Tensor, ...]:
    _require_projection(x, weights, bias)
    quantized.require_per_tensor(x_scale, x_zero)
    qkv = matmul_to_float(x, weights, widen(x_scale), weight_scale, x_zero, weight_zero, bias)
    heads = _heads(qkv, num_heads, ())
    added = _mask_as_bias(mask, heads[0], past, mask_filter_value, node)
    results = _attended(heads, added, past, unidirectional, scale, node)
    return tuple(cast(each, bias.dtype) for each in results)


def _require_projection(x: Tensor, weights: Tensor, bias: Tensor | None) -> None:
    require(
        (x.ndim, weights.ndim) == (3, 2) and (bias is None or bias.shape == weights.shape[1:]),
        f"it takes an input of three axes, a matrix, and a bias for each of its columns, but has "
        f"shapes {x.shape}, {weights.shape} and {None if bias is None else bias.shape}",
    )


def _heads(qkv: Tensor, count: int, sizes: Ints) -> list[Tensor]:
    """The queries, keys and values that lie side by side in `qkv`, each by head."""
    sizes = sizes or (qkv.shape[2] // 3,) * 3
    require(
        len(sizes) == 3 and min(sizes) > 0 and sum(sizes) == qkv.shape[2],
        f"the {qkv.shape[2]} columns of its weights do not split into Q, K and V of {sizes}",
    )
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [
        by_head(name, qkv[..., start:end], count, "num_heads")
        for name, (start, end) in zip("QKV", edges, strict=True)
    ]


def _mask_as_bias(
    mask: Tensor | None, q: Tensor, past: Tensor | None, filter_value: float, node: Context
) -> Tensor | None:
    """A mask has ones and zeros, or says where each sequence ends and perhaps where it starts."""
    batch, _, queries, _ = q.shape
    require(
        past is None or (past.ndim == 5 and past.shape[0] == 2),
        f"past must stack keys and values of four axes, and has shape {getattr(past, 'shape', ())}",
    )
    keys = queries + (0 if past is None else past.shape[3])
    if mask is None:
        return None
    if mask.shape == (3 * batch + 2,):
        # The offsets that follow the lengths only tell a GPU's kernel how to pack the sequences.
        mask = mask[:batch]
    if mask.shape in ((batch,), (2 * batch,)):
        key = node.counting(keys, 3, 4)
        edges = ops.reshape(within("mask_index", mask, 0, keys, node), (-1, batch, 1, 1, 1))
        is_seen = key < edges[0] if mask.size == batch else (key < edges[0]) & (key >= edges[1])
    elif mask.shape in ((batch, keys), (batch, queries, keys)):
        is_seen = ops.reshape(mask, (batch, 1, queries if mask.ndim == 3 else 1, keys)) > 0
    else:
        # One number for all keys would move all scores alike, which changes nothing.
        require(
            mask.shape in ((batch, 1), (1, 1)),
            f"mask_index has shape {mask.shape}, but must have {(batch,)}, {(2 * batch,)}, "
            f"{(batch, keys)} or {(batch, queries, keys)}",
        )
        return None
    return ops.where(is_seen, np.float32(0), np.float32(filter_value))


def _attended(
    heads: list[Tensor],
    added: Tensor | None,
    past: Tensor | None,
    is_causal: Flag,
    scale: float,
    node: Context,
) -> tuple[Tensor, ...]:
    """The result, and the keys and values for the next call if the node has that output."""
    q, k, v = heads
    earlier = (None, None) if past is None else (widen(past[0]), widen(past[1]))
    if added is not None:
        keys = k.shape[2] + (0 if past is None else past.shape[3])
        require_broadcast("attention_bias", added, (*q.shape[:3], keys))
        added = ops.broadcast_to(added, (*added.shape[:3], keys))
    y, k, v, _ = attention(
        q, k, v, added, earlier[0], earlier[1],
        is_causal=is_causal, qk_matmul_output_mode=0, softcap=0, scale=scale or None, node=node,
    )  # fmt: skip
    if len(node.outputs) == 1:
        return (heads_joined(y),)
    return heads_joined(y), ops.concatenate([k[None], v[None]])


# The mask's type only guides the runtime's shape inference.
@lowers("com.microsoft.EmbedLayerNormalization", inert=("mask_index_type",))
def embed(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float,
    node: Context,
) -> tuple[Tensor, Tensor, Tensor]:
    rows = _embedded(ids, segment_ids, position_ids, [words, positions, segments], node)
    total = sum(map(widen, rows[1:]), widen(rows[0]))
    y = _normalised(total, gamma, beta, epsilon)[0]
    return cast(y, words.dtype), _lengths(ids, mask, node), cast(total, words.dtype)


@lowers("com.microsoft.QEmbedLayerNormalization", inert=("mask_index_type",))
def quantized_embed(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    *scales_and_zeros: Tensor,
    epsilon: float,
    node: Context,
) -> tuple[Tensor, Tensor]:
    """The five tensors from `words` to `beta` each have a scale, and then each a zero point."""

    def real(levels: Tensor, index: int) -> Tensor:
        scale, zero = scales_and_zeros[index::5]
        require(
            scale is not None and zero is not None,
            "segment_embedding needs its scale and its zero point",
        )
        quantized.require_per_tensor(scale, zero)
        return quantized.dequantize(levels, scale, zero, node=node)

    rows = _embedded(ids, segment_ids, None, [words, positions, segments], node)
    first, *others = (real(each, index) for index, each in enumerate(rows))
    y = _normalised(sum(others, first), real(gamma, 3), real(beta, 4), epsilon)[0]
    return y, _lengths(ids, mask, node)


def _embedded(
    ids: Tensor,
    segment_ids: Tensor | None,
    position_ids: Tensor | None,
    tables: list[Tensor | None],
    node: Context,
) -> list[Tensor]:
    """Each token's rows of the tables of words, of positions and, if there is one, of segments."""
    require(ids.ndim == 2, f"input_ids has shape {ids.shape}, but must have two axes")
    require(
        (segment_ids is None) == (tables[2] is None),
        "give segment_ids and segment_embedding, or neither",
    )
    if position_ids is None:
        position_ids = node.counting(ids.shape[1], 1, 2)
    named = {"input_ids": ids, "position_ids": position_ids, "segment_ids": segment_ids}
    rows = []
    for (name, indices), table in zip(named.items(), tables, strict=True):
        if indices is not None and table is not None:
            require_broadcast(name, indices, ids.shape)
            require(table.ndim == 2, f"the table for {name} has shape {table.shape}, not two axes")
            rows.append(ops.take(table, within(name, indices, 0, len(table) - 1, node), axis=0))
    require(len({each.shape[-1] for each in rows}) == 1, "its tables must be equally wide")
    return rows


def _lengths(ids: Tensor, mask: Tensor | None, node: Context) -> Tensor:
    """The number of ones in each row of the mask, and zeros where there is no mask."""
    if mask is None:
        return node.filled(ids.shape[:1], np.zeros((), np.int32))
    require(mask.shape == ids.shape, f"mask has shape {mask.shape}, but must have {ids.shape}")
    return ops.sum(ops.equal(mask, 1), axis=1, dtype=np.int32)


def _normalised(
    x: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    _require_per_channel(x, gamma=gamma, beta=beta)
    return layer_normalization(x, gamma, beta, axis=-1, epsilon=epsilon, stash_type=FLOAT32)


def _require_per_channel(x: Tensor, **operands: Tensor | None) -> None:
    for name, each in operands.items():
        if each is not None:
            wanted = x.shape[-1:]
            require(each.shape == wanted, f"{name} has shape {each.shape}, but must have {wanted}")


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    _require_per_channel(x, bias=bias)
    return x if bias is None else x + bias


@lowers("com.microsoft.SkipLayerNormalization")
def skip_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float,
) -> tuple[Tensor, ...]:
    require_broadcast("skip", skip, x.shape)
    total = _biased(widen(x) + widen(skip), bias)
    y, mean, inverse_deviation = _normalised(total, gamma, beta, epsilon)
    return cast(y, x.dtype), mean, inverse_deviation, cast(total, x.dtype)


@lowers("com.microsoft.Gelu")
@lowers("com.microsoft.BiasGelu")
@rounded_once
def gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.gelu(_biased(x, bias))


@lowers("com.microsoft.FastGelu")
@rounded_once
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.gelu(_biased(x, bias), approximate="tanh")


lowers("com.microsoft.QuickGelu")(swish)


@lowers("com.microsoft.FusedMatMul")
@rounded_once
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float,
    transA: int,
    transB: int,
    transBatchA: Flag,
    transBatchB: Flag,
) -> Tensor:
    def arranged(x: Tensor, rows_first: int, transposed: int) -> Tensor:
        if rows_first:
            require(a.ndim == b.ndim > 2, "transBatchA and transBatchB need equal ranks above 2")
            x = moved(x, 0, x.ndim - 2)
        return moved(x, x.ndim - 1, x.ndim - 2) if transposed and x.ndim > 1 else x

    y = arranged(a, transBatchA, transA) @ arranged(b, transBatchB, transB)
    return y if alpha == 1 else y * alpha
