"""Runs a graph and judges the results.

The unfused workload outputs every tensor, so each op is held to its own promise against NumPy,
on the very operands that it had. The fused workload must then give the same bits, except for
the slack that reordered sums allow, which is carried through the ops that follow them. Kernels
that take their sizes and numbers at run time must give the fused bits exactly, and so must
OpenCL kernels in other work-groups. Their plan is also bound to other lengths: see `classes`.
"""

import numpy as np

from sketch.recording import graph_of
from sketch.targets import workload_of
from tests.fuzz.classes import check_classes
from tests.fuzz.guards import guarded
from tests.opencl.support import SMALL_GROUPS, with_work_groups
from tests.reference import cast


def check_graph(graph, target=None, tune=False, dynamic=True):
    print(graph)
    judge = judge_of(graph, _run(graph, every_tensor(graph), fuse=False, target=target))
    fused = _run(graph, graph.outputs, fuse=True, target=target)
    judge(fused.values())
    if dynamic:
        other = {"work_groups": SMALL_GROUPS} if target == "opencl" else {"dynamic": True}
        for name, actual in _run(graph, graph.outputs, target=target, **other).items():
            same = _equal(actual, fused[name])
            if actual.dtype.kind == "f":
                same &= (np.signbit(actual) == np.signbit(fused[name])) | np.isnan(actual)
            _require(same, f"{other} changes {name}", actual, fused[name])
    if dynamic and target != "opencl":
        arrays = [each.array for each in graph.entries if each.is_input]
        check_classes(graph.replay(graph.outputs), arrays, target)
    if tune:
        tuned = _run(graph, graph.outputs, tune=True, threads=3, target=target)
        for name, actual in tuned.items():
            complaint = f"tuning or the thread count changes {name}"
            _require(_equal(actual, fused[name]), complaint, actual, fused[name])


def every_tensor(graph):
    return list(dict.fromkeys([*(each for each in graph.entries if each.step), *graph.outputs]))


def judge_of(graph, unfused, all_reorder=False):
    """Holds `every_tensor`, given by name, to NumPy. Returns a check of the fused outputs.

    With `all_reorder`, each op that has a tolerance may use it, though fusion would not.
    """
    values = {each: unfused[each.name] if each.step else each.array for each in graph.entries}
    slacks = {each: np.zeros(each.array.shape) for each in graph.entries}
    for entry in (each for each in graph.entries if each.step):
        operands = entry.step.operands
        arrays = [values[each] for each in operands]
        given = [slacks[each] for each in operands]
        slacks[entry] = _check_step(entry, values[entry], arrays, given, all_reorder)

    @np.errstate(all="ignore")
    def judge(outputs):
        for entry, actual in zip(graph.outputs, outputs, strict=True):
            expected, slack = values[entry], slacks[entry]
            right = _equal(actual, expected) | np.isinf(slack)
            right |= (np.abs(actual.astype(np.float64) - expected) <= slack) & (slack > 0)
            _require(right, f"fused {entry.name} is not as unfused", actual, expected)

    return judge


def _run(graph, outputs, work_groups=None, **options):
    """Runs twice, since an array can be flush against only one guard at a time."""
    sketch = graph.replay(outputs)
    workload = workload_of(graph_of(sketch), sketch.inputs, sketch.outputs, None, **options)
    if work_groups:
        workload = with_work_groups(workload, work_groups)
    inputs = [each.array for each in graph.entries if each.is_input]
    runs = []
    for at_end in (True, False):
        arguments = [guarded(array.shape, array.dtype, at_end) for array in inputs]
        for argument, array in zip(arguments, inputs, strict=True):
            argument[...] = array
        out = tuple(guarded(each.array.shape, each.array.dtype, at_end) for each in outputs)
        workload(*arguments, out=out if len(out) > 1 else out[0])
        for argument, array in zip(arguments, inputs, strict=True):
            assert argument.tobytes() == array.tobytes(), "an input was written to"
        runs.append(out)
    for entry, first, second in zip(outputs, *runs, strict=True):
        complaint = f"{entry.name} differs between two runs with {options}"
        _require(_equal(first, second), complaint, first, second)
    return {entry.name: array for entry, array in zip(outputs, runs[0], strict=True)}


@np.errstate(all="ignore")
def _check_step(entry, actual, arrays, slacks, all_reorder):
    """Returns how far the fused result may be from `actual`."""
    step, is_float = entry.step, actual.dtype.kind == "f"
    expected = np.asarray(step.expect(*arrays))
    if step.tolerance is None:
        tolerance = np.zeros(actual.shape)
        right = _equal(actual, expected)
        if is_float and step.signs_zero:
            right &= (np.signbit(actual) == np.signbit(expected)) | np.isnan(expected)
    else:
        tolerance = np.nan_to_num(step.tolerance(*arrays), nan=np.inf, posinf=np.inf)
        low, high = _rounded_interval(expected, tolerance, actual.dtype)
        right = (low <= actual) & (actual <= high) | _equal(actual, expected) | np.isinf(tolerance)
    _require(right, f"unfused {entry.name} is not as in NumPy", actual, expected)

    carried = np.nan_to_num(step.carry(arrays, slacks), nan=np.inf, posinf=np.inf)
    if not is_float:
        return np.where(carried > 0, np.inf, 0)
    reach = np.where(step.reorders | all_reorder | (carried > 0), tolerance + carried * 1.001, 0)
    low, high = _rounded_interval(expected, reach, actual.dtype)
    width = np.nan_to_num(high.astype(np.float64) - low, nan=np.inf, posinf=np.inf)
    is_settled = (reach == 0) | (~np.isfinite(expected) & (carried == 0) & np.isfinite(reach))
    return np.where(is_settled, 0, width)


def _rounded_interval(centre, radius, dtype):
    return cast(centre - radius, dtype), cast(centre + radius, dtype)


def _equal(first, second):
    return np.asarray((first == second) | ((first != first) & (second != second)))


def _require(right, complaint, actual, expected):
    if not right.all():
        index = tuple(np.argwhere(~right)[0].tolist())
        raise AssertionError(
            f"{complaint} at {(~right).sum()} of {right.size} elements; "
            f"first at {index}: {actual[index]!r}, expected {expected[index]!r}"
        )
