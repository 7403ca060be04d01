"""Carries the inputs' chunk boundaries forward through a graph, or says why an op cannot be cut."""

from collections.abc import Iterable, Mapping, Sequence

from sketch.errors import ValidationError
from sketch.ir import graph
from sketch.ir.graph import Node
from sketch.ir.reshaping import runs
from sketch.ir.rounding import ceil_div

# For each axis, the positions inside it at which a new chunk starts.
Cuts = tuple[tuple[int, ...], ...]

_MOST_CHUNKS_IN_WINDOW = 16


def carry(inputs: Mapping[Node, Cuts], roots: Iterable[Node]) -> dict[Node, Cuts]:
    cuts: dict[Node, Cuts] = {}
    for node in graph.topological_order(roots):
        if node in inputs:
            found: Sequence[Iterable[int]] = inputs[node]
        elif node.size and any(any(cuts[operand]) for operand in node.operands):
            found = _through(node, [cuts[operand] for operand in node.operands])
        else:
            found = [()] * len(node.shape)
        cuts[node] = tuple(
            tuple(sorted({cut for cut in positions if 0 < cut < length}))
            for positions, length in zip(found, node.shape, strict=True)
        )
    return cuts


def _through(node: Node, operands: Sequence[Cuts]) -> Sequence[Iterable[int]]:
    source, first = node.operands[0], operands[0]
    result: list[Iterable[int]] = list(first)

    def require_whole(axes: Iterable[int], reason: str, operand: int = 0) -> None:
        for axis in axes:
            if cut := operands[operand][axis]:
                op = node.origin
                raise ValidationError(
                    f"dask.apply: {op.name}{f' ({op.detail})' if op.detail else ''} {reason} "
                    f"axis {axis} of its {node.operands[operand].shape} operand, which is in "
                    f"{len(cut) + 1} chunks; give the array one chunk along the axis that this "
                    "comes from, with .rechunk({axis: -1}), or do this step in Dask"
                )

    match node.primitive:
        case graph.Map() | graph.Broadcast():
            return _first_cut(operands, len(node.shape))
        case graph.Gather(axes):
            require_whole(axes, "may read any part of")
            return _first_cut(operands, len(node.shape))
        case primitive if isinstance(primitive, graph.AlongAxes):
            for operand in range(len(operands)):
                require_whole(primitive.axes, "needs all of", operand)
            return _first_cut(operands, len(node.shape))
        case graph.Resample(samplings):
            for axis in (each.axis for each in samplings):
                result[axis] = [cut * node.shape[axis] // source.shape[axis] for cut in first[axis]]
        case graph.Interpolate(axes, positions="given"):
            require_whole((each.axis for each in axes), "may read any part of")
            return _first_cut([first, *operands[2:]], len(node.shape))
        case graph.Interpolate(axes):
            if not isinstance(node.operands[2].primitive, graph.Constant):
                require_whole((each.axis for each in axes), "may read any part of")
            for axis in (each.axis for each in axes):
                result[axis] = [cut * node.shape[axis] // source.shape[axis] for cut in first[axis]]
        case graph.Unfold(axis):
            result[axis] = _thinned(first[axis], node.shape[-1])
            result.append(())
        case graph.Window(axes=windows):
            for window in windows:
                axis = window.axis
                length, outputs = source.shape[axis], node.shape[axis]
                if isinstance(window, graph.Adaptive) and length % outputs:
                    require_whole([axis], "has windows of uneven sizes along")
                if outputs == 1 and (isinstance(window, graph.Adaptive) or window.span >= length):
                    require_whole([axis], "needs all of")
                stride = window.stride if isinstance(window, graph.Sliding) else length // outputs
                result[axis] = [ceil_div(cut, stride) for cut in first[axis]]
                if isinstance(window, graph.Sliding):
                    result[axis] = _thinned(result[axis], window.span // stride)
        case graph.Stencil(size=sides):
            if operands[1:]:
                require_whole(range(len(sides)), "uses, for every output, all of", 1)
            return [_thinned(on_axis, taps) for on_axis, taps in zip(first, sides, strict=True)]
        case graph.Contraction(channel_axis, slidings, transposed):
            weights = node.operands[1].shape
            batch_rank = len(weights) - len(slidings) - 3
            require_whole([channel_axis], "sums over")
            require_whole(range(batch_rank, len(weights)), "uses, for every output, all of", 1)
            for each in slidings:
                cuts, stride = first[each.axis], each.stride
                moved = [c * stride if transposed else ceil_div(c, stride) for c in cuts]
                result[each.axis] = _thinned(moved, each.span // (1 if transposed else stride))
        case graph.Reshape():
            result = [()] * len(node.shape)
            for run in runs(source.shape, node.shape):
                require_whole(run.before[1:], "interleaves the elements of")
                cuts = first[run.before[0]]
                result[run.after[0]] = [cut // run.step_before * run.step_after for cut in cuts]
        case graph.Transpose(permutation):
            return [first[axis] for axis in permutation]
        case graph.Slice(starts, steps):
            return [
                [-((start - cut) // step) if step > 0 else (start - cut) // -step + 1 for cut in on]
                for on, start, step in zip(first, starts, steps, strict=True)
            ]
        case graph.Take(axis):
            result[axis] = [cut * node.shape[axis] // source.shape[axis] for cut in first[axis]]
        case graph.Concatenate(axis):
            result = list(_first_cut(operands, len(node.shape)))
            joined, offset = [], 0
            for part, cuts_of_part in zip(node.operands, operands, strict=True):
                joined += [offset + cut for cut in (0, *cuts_of_part[axis])]
                offset += part.shape[axis]
            result[axis] = joined if any(each[axis] for each in operands) else ()
    return result


def _thinned(cuts: Iterable[int], span: int) -> list[int]:
    """Chunks far smaller than a window are joined, or each would read and pool all that again."""
    kept = [0]
    for cut in cuts:
        if cut - kept[-1] >= span // _MOST_CHUNKS_IN_WINDOW:
            kept.append(cut)
    return kept


def _first_cut(operands: Sequence[Cuts], rank: int) -> Cuts:
    """On each axis, aligned at the right, the cuts of the first operand that has any."""
    return tuple(
        next((cuts[axis] for cuts in operands if -axis <= len(cuts) and cuts[axis]), ())
        for axis in range(-rank, 0)
    )
