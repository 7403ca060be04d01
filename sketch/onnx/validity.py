"""The values that the ops without a lowering rule out, and that ONNX's reference lets through."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sketch.onnx.table import axis_of, require


def check_operands(op: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> None:
    """`inputs` are the values of the node's inputs, with None for one that is left out."""
    padded: list[Any] = [*inputs, None, None, None, None]
    x, second, third, fourth = padded[:4]
    match op:
        case "BlackmanWindow" | "HammingWindow" | "HannWindow":
            require(x.size == 1 and x.item() >= 0, f"size is {x}, but must be a length")
        case "DFT":
            axis = attributes.get("axis", -2) if third is None else third.item()
            require(x.shape[-1] in (1, 2), f"shape {x.shape} must end in 1 or 2 parts of a number")
            require(axis_of(axis, x.ndim) < x.ndim - 1, f"axis {axis} holds the parts of a number")
            is_inverse, is_complex = bool(attributes["inverse"]), x.shape[-1] == 2
            require(
                not attributes["onesided"] or is_inverse == is_complex,
                "a one-sided transform takes real numbers, and its inverse complex ones",
            )
        case "STFT":
            require(second.item() > 0, f"frame_step is {second}, but must be positive")
        case "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss":
            counted = second[second != attributes.get("ignore_index")]
            _require_between("target", counted, 0, x.shape[1] - 1)
        case "NonMaxSuppression" if fourth is not None:
            _require_between("iou_threshold", fourth, 0, 1)
        case "ReverseSequence":
            _require_between("sequence_lens", second, 0, x.shape[attributes["time_axis"]])
        case "RoiAlign":
            _require_between("batch_indices", third, 0, len(x) - 1)
        case "SplitToSequence" if second is not None:
            length = x.shape[axis_of(attributes["axis"], x.ndim)]
            require(
                (second >= 0).all() and second.sum() == length if second.ndim else second > 0,
                f"split is {second}, but must be a length above 0, or some that add to {length}",
            )
        case "TensorScatter" if third is not None:
            axis = attributes["axis"]
            last = x.shape[axis] - second.shape[axis] if attributes["mode"] == "linear" else np.inf
            _require_between("write_indices", third, 0, last)


def _require_between(name: str, values: Any, low: float, high: float) -> None:
    outside = values[~((values >= low) & (values <= high))]
    require(not outside.size, f"{name} holds {outside[:1]}, but must be from {low} to {high}")
