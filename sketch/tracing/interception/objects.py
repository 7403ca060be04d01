"""The hook for the functions on objects, such as `label`: they record, or else run on arrays."""

import contextlib
import dis
import functools
import inspect
import itertools
import sys
from collections.abc import Callable
from typing import Any

from numpy import ndarray

from sketch.errors import FilterError, ValidationError
from sketch.imaging import functions
from sketch.imaging.calls import settled
from sketch.imaging.objects import labels_and_count
from sketch.ops.base import Recordable
from sketch.tracing.interception.foreign import call_foreign
from sketch.tracing.tape.context import current_tape
from sketch.tracing.tape.lazy import LAZY

# Arrays that have their elements are recorded from this size on, so that measurements can share a
# pass. A smaller one is likely a crop, and a new shape costs far more on the tape than on arrays.
_RECORDED = 1 << 18
# Under this size, SciPy is left to do its own functions, since a kernel would not earn its compile.
_WORTH_A_KERNEL = 1 << 13
_DATA, _PLACES = ("input", "labels"), ("output", "distances", "indices")
# Of a tie, SciPy's position follows from an unstable sort, and an absent label's median from junk.
_OTHER_IN_SCIPY = ("extrema", "maximum_position", "median", "minimum_position")
# Only sums, and distances whose squares are rounded, differ from SciPy's, in their last bits.
_EXACT = ("distance_transform_edt", "find_objects", "label", "maximum", "minimum")
# These run on arrays where the target is OpenCL, which has no kernels for them.
_NOT_IN_OPENCL = ("distance_transform_edt", "label")
# SciPy passes over each element about this many times.
_PASSES = 16

_signature = functools.cache(inspect.signature)


def call_ours(ours: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Returns the result of one of `sketch.ndimage`'s functions inside a jit function."""
    if (tape := current_tape.get()) is None:
        return ours(*arguments, **keywords)
    given = _by_name(ours, arguments, keywords)
    tensors = [given[name] for name in _DATA if type(given.get(name)) in LAZY]
    fills = any(isinstance(given.get(name), ndarray) for name in _PLACES)
    is_worth = any(not tape.is_at_hand(x._elements) or x.size >= _RECORDED for x in tensors)
    if "index" in _signature(ours).parameters:
        # The turns of a loop over labels would be compiled as one long stretch, for each count.
        is_worth = is_worth and not tape.visits
    is_for_host = tape.compiler.is_for_opencl and ours.__name__ in _NOT_IN_OPENCL
    if tape.is_strict:
        return ours(*arguments, **keywords)
    if not is_worth or fills or is_for_host:
        return call_foreign(ours, *arguments, **keywords)
    is_plain = len(arguments) + len(keywords) == len(given.keys() & {"input", "structure"})
    if ours is functions.label and is_plain and _is_unpacked(sys._getframe(1)):
        # The count is a break. During the call, the caller holds its mask, which would be stored.
        with contextlib.suppress(ValidationError):
            labels, count = labels_and_count(given["input"], settled(given.get("structure")))
            return itertools.chain([labels], map(int, [count]))
    return ours(*arguments, **keywords)


def _is_unpacked(frame: Any) -> bool:
    """Returns whether the next thing that the caller does is to unpack the result of its call."""
    frame = frame.f_back if frame.f_code is call_scipys.__code__ else frame
    following = frame.f_code.co_code[frame.f_lasti + 2 :: 2].lstrip(bytes([dis.opmap["CACHE"]]))
    return bool(following[0] == dis.opmap["UNPACK_SEQUENCE"])


def call_scipys(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Returns the result of SciPy's function of the same name, from a kernel where they agree."""
    name, tape = function.__name__, current_tape.get()
    given = _by_name(ours := getattr(functions, name), arguments, keywords)
    x: Any = given.get("input")
    is_large = (type(x) in LAZY or type(x) is ndarray) and x.size >= _WORTH_A_KERNEL
    is_recorded = isinstance(x, Recordable | ndarray) and tape is not None and tape.is_strict
    if tape is None or tape.is_disabled or name in _OTHER_IN_SCIPY or not (is_large or is_recorded):
        return call_foreign(function, *arguments, **keywords)
    is_exact = name in _EXACT and _has_exact_squares(given.get("sampling"))
    if not is_exact and x.dtype == "float16":
        return call_foreign(function, *arguments, **keywords)
    try:
        result = call_ours(ours, *arguments, **keywords)
    except FilterError:
        if tape.is_strict:
            raise
    else:
        tape.costs.note_kernels(_PASSES * x.size, is_inexact=not is_exact)
        return result
    # The error is to be SciPy's own.
    return call_foreign(function, *arguments, **keywords)


def _has_exact_squares(sampling: Any) -> bool:
    """Returns whether each spacing is known to be a small multiple of 1/16, if there are any."""
    sampling = sampling.tolist() if type(sampling) is ndarray else sampling
    if type(sampling) in (list, tuple):
        return all(map(_has_exact_squares, sampling))
    is_number = type(sampling) in (int, float)
    return sampling is None or (is_number and 0 < sampling <= 64 and not sampling * 16 % 1)


def _by_name(function: Callable[..., Any], arguments: Any, keywords: Any) -> dict[str, Any]:
    return {**dict(zip(_signature(function).parameters, arguments, strict=False)), **keywords}
