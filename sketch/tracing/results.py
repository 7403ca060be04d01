"""Where a call's results go: `out=`, and the arguments that it changes in place."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from sketch.errors import ValidationError
from sketch.native.arguments import is_on_device, output_array, shares_memory
from sketch.tensor_info import brief
from sketch.tracing.signatures import arrays_in, is_nest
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
        try:
            target = given[index]
            if not is_on_device(target):
                target = output_array(target, names[index], infos[output])
        except ValidationError:
            raise ValidationError(
                f"jit: argument {names[index]!r} is changed in place, but is read-only, broadcast "
                "or not in memory; pass an array that can be written, or leave inplace=True out"
            ) from None
        for other, array in enumerate([*arrays, *captured]):
            if other != index and shares_memory(target, array):
                twin = repr(names[other]) if other < len(arrays) else "an array that it captures"
                raise ValidationError(
                    f"jit: argument {names[index]!r} is changed in place, and shares memory with "
                    f"{twin}; pass a copy of one of them"
                )
        places[output : output + 1] = [given[index]]
    return places
