"""Where a call's results go: `out=`, and the arguments that it changes in place."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from sketch.errors import ValidationError
from sketch.native.arguments import (
    check_form,
    is_on_device,
    output_array,
    refuse_shared_memory,
    shares_memory,
)
from sketch.tensor_info import TensorInfo, brief
from sketch.tracing.arguments import Argument
from sketch.tracing.signatures import arrays_in, is_array, is_nest, map_leaves
from sketch.tracing.trace import Trace


def in_order(trace: Trace, out: Any) -> list[Any]:
    """The arrays of `out`, which has the form of the result or the names of the outputs."""
    names = trace.sketch._outputs
    if isinstance(out, Mapping) and out.keys() == names.keys():
        return arrays_in([out[name] for name in names])
    return _destinations(trace.returned, out)


def _destinations(returned: Any, out: Any) -> list[Any]:
    """Dicts go by key, and the rest by place."""
    if isinstance(out, Mapping):
        by_name = returned._asdict() if hasattr(returned, "_asdict") else returned
        if not isinstance(by_name, dict):
            return arrays_in(dict(out))
        wanted = [key for key, item in by_name.items() if arrays_in(item)]
        wrong = [f"{key!r} is missing" for key in wanted if key not in out]
        wrong += [f"{key!r} is unknown" for key in out if key not in by_name]
        if wrong:
            raise ValidationError(f"jit: in out=, {', '.join(wrong)}; pass {brief(wanted)}")
        return [array for key in wanted for array in _destinations(by_name[key], out[key])]
    if hasattr(out, "_asdict") and is_nest(returned):
        names = returned if isinstance(returned, dict) else getattr(returned, "_fields", ())
        if set(names) == set(out._fields):
            return _destinations(returned, out._asdict())
    if is_nest(returned) and is_nest(out):
        items = returned.values() if isinstance(returned, dict) else returned
        wanted = [item for item in items if arrays_in(item)]
        given = [item for item in out if isinstance(item, Mapping) or arrays_in(item)]
        if len(wanted) == len(given):
            pairs = zip(wanted, given, strict=True)
            return [array for pair in pairs for array in _destinations(*pair)]
    return arrays_in(out)


def with_arguments(
    trace: Trace,
    given: Sequence[Any],
    arrays: Sequence[Any],
    captured: Sequence[Any],
    out: list[Any] | None,
) -> list[Any]:
    """A place for each output: the argument that it replaces, or else `out`'s or a new array."""
    names, infos = list(trace.sketch._inputs), list(trace.sketch.outputs.values())
    if out is not None and min(trace.written) < len(arrays_in(trace.returned)):
        raise ValidationError(
            "jit: out= cannot take an argument that is changed in place and returned; "
            "leave out= out"
        )
    resident: Any = next(filter(is_on_device, arrays), None)
    empty: Any = np.empty if resident is None else partial(resident.__class__, resident.queue)
    places = [empty(info.shape, info.dtype) for info in infos] if out is None else out
    for output, index in trace.written.items():
        _check_argument(given[index], index, names, infos[output], [*arrays, *captured])
        places[output : output + 1] = [given[index]]
    return places


def _check_argument(
    given: Any, index: int, names: Sequence[str], info: TensorInfo, others: Sequence[Any]
) -> None:
    """`others` are the call's arrays, which have `names`, and then those that it captures."""
    try:
        target = given if is_on_device(given) else output_array(given, names[index], info)
    except ValidationError:
        raise ValidationError(
            f"jit: argument {names[index]!r} is changed in place, but is read-only, broadcast "
            "or not in memory; pass an array that can be written, or leave inplace=True out"
        ) from None
    for other, array in enumerate(others):
        is_comparable = isinstance(array, np.ndarray) or is_on_device(array)
        if other != index and is_comparable and shares_memory(target, array):
            twin = repr(names[other]) if other < len(names) else "an array that it captures"
            raise ValidationError(
                f"jit: argument {names[index]!r} is changed in place, and shares memory with "
                f"{twin}; pass a copy of one of them"
            )


def write_back(
    arguments: Sequence[Argument], arrays: Sequence[Any], captured: Sequence[Any]
) -> list[int]:
    """Writes the function's changes to its copies into the caller's `arrays`, and says to which."""
    names, changed = [each.name for each in arguments], {}
    for index, (each, array) in enumerate(zip(arguments, arrays, strict=True)):
        # Foreign code that was given the copy may have written to it.
        if each.root is None or each.root.loan:
            continue
        new, old = each.root.array, array.get() if is_on_device(array) else array
        if each.is_changed or new.tobytes() != old.tobytes():
            info = TensorInfo(array.shape, array.dtype)
            _check_argument(each.given, index, names, info, [*arrays, *captured])
            changed[index] = new
    for index, new in changed.items():
        _write(arrays[index], new)
    return list(changed)


def _write(place: Any, array: Any) -> None:
    if is_on_device(place):
        place.set(np.asarray(array, place.dtype, "F" if place.flags.f_contiguous else "C"))
    else:
        place[...] = array


def copied_into(out: Any, result: Any) -> Any:
    """Copies the arrays of a result into those of `out`, and returns the result with those."""
    shown = map_leaves(lambda x, _: np.asarray(x) if isinstance(x, np.generic) else x, result)
    arrays, places = arrays_in(shown), _destinations(shown, out)
    if len(places) != len(arrays):
        raise ValidationError(
            f"jit: out= has {len(places)} array(s) and the result {len(arrays)}; "
            "pass one for each, in the form of the result"
        )
    views = {}
    for n, (place, array) in enumerate(zip(places, arrays, strict=True)):
        name, array = f"output{n}", np.asarray(array)
        views[name] = place if is_on_device(place) else output_array(place, name, array)
        check_form(views[name], f"out= for output {name!r}", array)
    refuse_shared_memory(views)
    for view, array in zip(views.values(), arrays, strict=True):
        _write(view, array)
    remaining = iter(places)
    return map_leaves(lambda leaf, _: next(remaining) if is_array(leaf) else leaf, shown)


def on_device_of(resident: Any, result: Any) -> Any:
    """Returns the result with its arrays on the device, where a workload would leave them."""

    def moved(leaf: Any, path: object) -> Any:
        is_moved = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc"
        to_device = sys.modules["pyopencl.array"].to_device
        return to_device(resident.queue, np.asarray(leaf, order="C")) if is_moved else leaf

    return map_leaves(moved, result)
