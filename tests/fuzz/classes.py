"""Holds a plan that is bound to other lengths to the bits of a fresh plan for those."""

import math

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.lengths import Skeleton
from sketch.native import host
from sketch.native.executable import BoundProgram
from sketch.recording import description_of, graph_of, restore_sketch
from sketch.symbolic import FEW
from sketch.targets import workload_of
from sketch.targets.compiling import image_for
from sketch.targets.options import PlanOptions
from sketch.targets.plans import recorder_of
from tests.fuzz.guards import guarded

CHANGES = [1, 2, -1, -2, 3, 4, 8, 16, -16, 32, 64, 0.5, 0.3, 2.0, 3.0]
TRIES, MOST_SHAPES, MOST_ELEMENTS = 12, 3, 2**22


def resized(sketch, lengths):
    """The same ops on inputs of other lengths, which are given in one list."""
    description, given = description_of(sketch), iter(lengths)
    steps = [
        (*step[:2], tuple(next(given) for _ in step[2]), *step[3:]) if step[0] == "input" else step
        for step in description["steps"]
    ]
    return restore_sketch(description | {"steps": steps})


def _other_sketches(sketch, lengths, random):
    """Yields lengths near these, or a multiple of them, at which the ops are valid too."""
    for _ in range(TRIES):
        others = {}
        for length in {each for each in lengths if each > FEW and random.random() < 0.6}:
            change = CHANGES[random.integers(len(CHANGES))]
            others[length] = max(
                1, length + change if type(change) is int else int(length * change)
            )
        changed = [others.get(each, each) for each in lengths]
        try:
            other = resized(sketch, changed)
        except (ValidationError, IndexError):
            continue
        sizes = [math.prod(x.shape) for x in (*other.inputs.values(), *other.outputs.values())]
        if changed != lengths and max(sizes) <= MOST_ELEMENTS:
            yield changed, other


def check_classes(sketch, arrays, target=None, seed=0):
    """Plans the class both from the sketch's ops and from its graph. Returns the shapes bound."""
    options = PlanOptions(host.resolve_target(target), 2, True, True)
    lengths = [length for info in sketch.inputs.values() for length in info.shape]

    def record(lengths):
        other = resized(sketch, lengths)
        return graph_of(other), other.inputs, other.outputs

    skeleton = Skeleton(graph_of(sketch), vary=True)
    of_ops = image_for(lengths, options, record, True)
    from_graph = recorder_of(skeleton, sketch.inputs, sketch.outputs)
    of_graph = image_for(skeleton.lengths, options, from_graph, True)

    count = 0
    for changed, other in _other_sketches(sketch, lengths, np.random.default_rng(seed)):
        its = Skeleton(graph_of(other), vary=True)
        bindings = [of_ops.bind(changed)]
        bindings.append(its.key == skeleton.key and of_graph.bind(its.lengths))
        if any(bindings):
            _compare(other, [BoundProgram(x) for x in bindings if x], arrays, target)
            if (count := count + 1) == MOST_SHAPES:
                break
    return count


def _compare(sketch, programs, arrays, target):
    infos = sketch.inputs, sketch.outputs
    fresh = workload_of(graph_of(sketch), *infos, None, target=target, threads=2, dynamic=True)
    given = [np.resize(x, info.shape) for x, info in zip(arrays, infos[0].values(), strict=True)]
    expected = _outcome(fresh, given, True)
    for program in programs:
        assert (dict(program.inputs), dict(program.outputs)) == infos
        for at_end in (True, False):
            complaint = f"a plan that is bound to {[x.shape for x in given]} gives other bits"
            assert _outcome(program, given, at_end) == expected, complaint


def _outcome(run, arrays, at_end):
    """The bytes of the results, with one kind of NaN, or else the class of a failed check."""
    arguments = [guarded(array.shape, array.dtype, at_end) for array in arrays]
    for argument, array in zip(arguments, arrays, strict=True):
        argument[...] = array
    out = tuple(guarded(info.shape, info.dtype, at_end) for info in run.outputs.values())
    try:
        run(*arguments, out=out if len(out) > 1 else out[0])
    except ValidationError as error:
        return type(error)
    return [
        np.where(x != x, np.nan, x).astype(x.dtype).tobytes()
        if x.dtype.kind == "f"
        else x.tobytes()
        for x in out
    ]
