"""ONNX Runtime's ops on weights of a few bits with a scale for each block.

The weights are dequantized at import, and then used like any other floats.
"""

from typing import Literal

import numpy as np

from sketch import ops
from sketch.ir.graph import Array
from sketch.ir.rounding import ceil_div
from sketch.onnx.lowerings.gathering import gather
from sketch.onnx.lowerings.precision import cast, widen
from sketch.onnx.narrow import unpacked
from sketch.onnx.table import Context, Flag, Ints, axis_of, lowers, require
from sketch.tensor import Tensor

Bits = Literal[2, 4, 8]

# What the sixteen codes of bitsandbytes stand for: in its FP4, and in its NF4.
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_CODEBOOKS = np.array(
    [
        [*_FP4, *-_FP4],
        [-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.09105004, 0.0,
         0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0],
    ],
    np.float32,
)  # fmt: skip


def _require_block(size: int) -> None:
    require(size >= 16 and size.bit_count() == 1, f"block_size={size} must be 16, 32, 64 or so on")


def _shaped(name: str, values: Array, shape: Ints) -> Array:
    """Older quantizers store these flat."""
    require(
        values.size == np.prod(shape, dtype=object),
        f"{name} has shape {values.shape}, but must have {shape}",
    )
    return values.reshape(shape)


def _by_blocks(levels: Array, scales: Array, zeros: Array | int, axis: int, size: int) -> Array:
    """The weights in the type of `scales`, which like `zeros` has one number for each block."""
    block = np.arange(levels.shape[axis]) // size
    weights = levels.astype(np.float32)
    weights -= zeros if isinstance(zeros, int) else zeros.take(block, axis)
    with np.errstate(all="ignore"):
        weights *= scales.take(block, axis)
        return weights.astype(scales.dtype, copy=False)


# The accuracy level only permits a runtime to round A, which is never done here.
@lowers("com.microsoft.MatMulNBits", inert=("accuracy_level",))
def matmul_n_bits(
    a: Tensor,
    b: Array,
    scales: Array,
    zeros: Array | None = None,
    groups: Array | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    bits: Bits,
    block_size: int,
    weight_prepacked: Literal[0],
    node: Context,
) -> Tensor:
    _require_block(block_size)
    require(not weight_prepacked and min(K, N) > 0, f"K={K} and N={N} must be positive")
    blocks = ceil_div(K, block_size)
    levels = unpacked(_shaped("B", b, (N, blocks * block_size * bits // 8)), bits)[:, :K]
    scales = _shaped("scales", scales, (N, blocks))
    if zeros is None:
        zeros = np.full((N, blocks), 2 ** (bits - 1), np.uint8)
    elif zeros.dtype == np.uint8:
        zeros = unpacked(_shaped("zero_points", zeros, (N, ceil_div(blocks * bits, 8))), bits)
    else:
        zeros = _shaped("zero_points", zeros, (N, blocks))
    if groups is not None:
        require(
            groups.shape in ((K,), (blocks * block_size,))
            and ((groups >= 0) & (groups < blocks)).all(),
            f"g_idx must name one of the {blocks} blocks for each of the {K} inputs",
        )
        scales, zeros, block_size = scales[:, groups[:K]], zeros[:, groups[:K]], 1
    y = widen(a) @ widen(node.held(_by_blocks(levels, scales, zeros, 1, block_size)).T)
    if bias is not None:
        require(bias.shape == (N,), f"bias has shape {bias.shape}, but must have {(N,)}")
        y = y + widen(bias)
    return cast(y, a.dtype)


# Training changes only what a runtime keeps for the gradient.
@lowers("com.microsoft.MatMulBnb4", inert=("training_mode",))
def matmul_bnb4(
    a: Tensor,
    b: Array,
    scales: Array,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: Flag,
    transB: Flag,
    node: Context,
) -> Tensor:
    _require_block(block_size)
    require(min(K, N) > 0, f"K={K} and N={N} must be positive")
    # Here the high half of a byte comes first.
    codes = unpacked(_shaped("B", b, (ceil_div(N * K, 2), 1)), 4)[:, ::-1].ravel()[: N * K]
    scales = _shaped("absmax", scales, (ceil_div(N * K, block_size),))
    values = _by_blocks(_CODEBOOKS[quant_type][codes], scales, 0, 0, block_size)
    weights = node.held(values.reshape(N, K))
    return ops.matmul(a, weights.T if transB else weights)


@lowers("com.microsoft.GatherBlockQuantized", takes_narrow=True)
def gather_blocks(
    data: Array,
    indices: Tensor,
    scales: Array,
    zeros: Array | None = None,
    *,
    bits: Bits,
    block_size: int,
    gather_axis: int,
    quantize_axis: int,
    node: Context,
) -> Tensor:
    _require_block(block_size)
    axis, is_packed = axis_of(quantize_axis, data.ndim), node.narrow_type(0) is None
    levels = unpacked(data, bits) if is_packed else data
    shape = tuple(ceil_div(n, block_size) if at == axis else n for at, n in enumerate(levels.shape))
    require(scales.shape == shape, f"scales has shape {scales.shape}, but must have {shape}")
    if zeros is not None:
        if is_packed:
            stored = (*shape[:-1], ceil_div(shape[-1] * bits, 8))
            zeros = unpacked(_shaped("zero_points", zeros, stored), bits)[..., : shape[-1]]
        zeros = _shaped("zero_points", zeros, shape)
    middle = 2 ** (bits - 1) if is_packed else 0
    table = _by_blocks(levels, scales, middle if zeros is None else zeros, axis, block_size)
    return gather(node.held(table), indices, axis=gather_axis, node=node)
