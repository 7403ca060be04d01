"""Imports a model at given shapes, more than once where that settles a doubt."""

from collections.abc import Mapping

import numpy as np

from sketch.ir.graph import Array
from sketch.onnx.batches import MixedSamplesError, check_samples
from sketch.onnx.files import text
from sketch.onnx.importer import Importer, refusals
from sketch.onnx.inputs import Shapes
from sketch.onnx.lengths import ScaledLengths
from sketch.onnx.outline import ModelOutline


def import_model(
    outline: ModelOutline,
    shapes: Shapes | None,
    feeds: Mapping[str, Array] | None = None,
    evaluates: bool = False,
) -> Importer:
    """`feeds` are values of inputs, which may be built in where an op needs a known operand.

    If it `evaluates`, so is every other constant operand, which is of use only to what will run.
    """
    importer = _imported(outline, shapes, feeds, evaluates)
    if batch := importer.shapes.other_batch():
        original = _imported(outline, importer.shapes.at_fixed_batch(batch), feeds)
        if where := _held_to_batch(outline, importer, original, batch.inputs, batch[:2]):
            importer.refuse_input(
                batch.inputs[0],
                f"it is given a batch of {batch.given}, but the model was exported for "
                f"{batch.fixed}, and {where}; pass batches of {batch.fixed}, or export the "
                "model with a dynamic batch axis",
            )
    return importer


def _imported(
    outline: ModelOutline,
    shapes: Shapes | None,
    feeds: Mapping[str, Array] | None,
    evaluates: bool = False,
) -> Importer:
    meant = Importer(
        outline, shapes, feeds, ScaledLengths(outline, literal=False), evaluates
    ).completed()
    if not (meant.lengths.in_doubt and meant.conflicts):
        return meant
    # A file may fix a resized length further on, by a declared shape or the shape of its weights.
    literal = Importer(
        outline, meant.shapes.given, feeds, ScaledLengths(outline, literal=True), evaluates
    ).completed()
    return literal if literal.conflicts < meant.conflicts else meant


def _held_to_batch(
    outline: ModelOutline,
    new: Importer,
    original: Importer,
    inputs: list[str],
    batches: tuple[int, int],
) -> str | None:
    """Why the new batch cannot be trusted, unless the model is refused at any."""
    if refusals(original.verdicts):
        return None if refusals(new.verdicts) else f"{refusals(original.verdicts)[0].label} differs"
    if refused := refusals(new.verdicts):
        return f"{refused[0].label} holds to that"
    if new.operands.keys() != original.operands.keys():
        return "an If takes another branch"
    for name in new.operands:
        nodes = [each.operands[name]._value.node for each in (new, original)]
        if nodes[0] is nodes[1]:
            continue
        if not _hold_the_same(new.known.value_of(nodes[0]), original.known.value_of(nodes[1])):
            return f"its value {name!r} changes with the batch"
    outputs = {text(each.name) for each in outline.outputs.values()}
    for one, other, lengths in ((new, original, batches), (original, new, batches[::-1])):
        shapes = {name: node.shape for name, node in other.values().items()}
        try:
            # An axis of length 1 cannot be followed, and has nothing to mix.
            if lengths[0] > 1:
                check_samples(one.values(), shapes, inputs, outputs, lengths, one.known.value_of)
        except MixedSamplesError as error:
            return f"its value {error.args[0]!r} would not keep the samples apart"
    return None


def _hold_the_same(one: Array | None, other: Array | None) -> bool:
    """Of constants, which may be repeated for each sample."""
    if one is None or other is None:
        return True
    if one.shape != other.shape:
        one, other = np.unique(one), np.unique(other)
    return np.array_equal(one, other, equal_nan=True)
