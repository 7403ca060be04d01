"""Says in words how a CPU kernel computes."""

from collections import Counter

from sketch.cpu.lanes import interpolation_method
from sketch.cpu.schedule.pipeline import PipelineSchedule
from sketch.ir.stages import Algorithm, Stage

_METHODS: dict[Algorithm, str] = {
    "elementwise": "one pass",
    "reduction": "pairwise reduction",
    "sliding": "columns slide along the row in registers",
    "tiled": "one axis at a time, in tiles",
    "ordered": "tap by tap, in float16",
    "direct": "register tiles with vectors along the channels",
    "planar": "register tiles with vectors along the row",
    "winograd": "Winograd F({0}x{0}, 3x3)",
    "sparse": "tap by tap, skipping the padding",
    "streamed": "the larger matrix is read once, as it lies",
    "scan": "a running result",
    "sort": "a sorting network, with a list in each lane",
    "resampling": "one axis at a time, with weights worked out as it goes",
    "interpolation": "a spline at each position",
    "selection": "quickselect, partitioning a vector at a time",
    "scatter": "a table for each part of the input, with runs of one place combined in registers",
    "compression": "the mask is counted as bits, and then the values are moved a vector at a time",
    "labelling": "union-find over runs of bits, in strips that are joined at their seams",
    "flooding": "on rows of bits, in time linear in the array",
    "distances": "exact, one axis after another, with each plane in the cache",
}
_INTERPOLATIONS = {
    "separable": "down whole rows, and then along their sum",
    "gathering": "with a pixel in each lane",
    "channels": "with vectors along the channels",
}

_PASSES = {
    "formula": "with every tap written out",
    "taps": "looping over the taps",
    "bands": "looping over columns of taps",
    "pairs": "looping over pairs of mirrored taps",
    "counting": "finding a rank bit by bit",
    "histogram": "sliding a histogram",
    "columns": "adding up histograms of columns",
    "heap": "sliding two heaps",
}


def describe_method(stage: Stage) -> str:
    """Returns the algorithm of a stage, in a few words."""
    method = _METHODS[stage.algorithm].format(stage.winograd_tile)
    if stage.algorithm == "selection" and stage.weights.results:
        method += ", in the bins of a histogram that hold the ranks"
    if stage.interpolates:
        method += f", {_INTERPOLATIONS[interpolation_method(stage)]}"
        if stage.interpolation.rounding != "none":
            method += "; a sum that is too near to rounding the other way is redone in float64"
    return f"{method}, of exact 8-bit dot products" if stage.multiplies_bytes else method


def describe_passes(schedule: PipelineSchedule) -> str:
    """Returns how many passes a pipeline has, their methods, and what its rings keep."""
    methods = Counter(_PASSES[each.row_pass.method] for each in schedule.passes)
    passes = ", ".join(f"{count} {words}" for words, count in methods.items())
    passes = f": {passes}" if len(methods) > 1 else f" {next(iter(methods))}"
    text = f"row by row, in {_counted(len(schedule.passes), 'pass', 'passes')}{passes}"
    if rings := sum(len(each.rings) for each in schedule.passes):
        unit = "planes" if any(any(each.spans_tile) for each in schedule.passes) else "rows"
        text += f"; {_counted(rings, 'value', 'values')} kept as a few {unit} at a time"
    if schedule.has_quick_sums:
        text += "; a quick sum that may be wrong, as by overflow, is redone in float64"
    return text


def _counted(count: int, one: str, several: str) -> str:
    return f"{count} {several if count > 1 else one}"
