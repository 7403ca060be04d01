"""Turns what a user passes into NumPy arrays of the right shape and type, or says what is wrong.

Extensions carry a copy, so of this package it imports only errors.
"""

import itertools
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sketch.errors import ValidationError

# An address that is not null.
_NOWHERE = 4096


class Description(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


def input_array(value: object, name: str, expected: Description) -> NDArray[Any]:
    """`value` as an array with any strides and byte order, sharing its memory where it has some."""
    label = f"input {name!r}"
    array = as_array(value, label, expected.dtype, _wanted(expected))
    check_form(array, label, expected)
    return array


def check_form(array: Description, label: str, expected: Description) -> None:
    if array.shape != expected.shape:
        raise ValidationError(
            f"run: {label} has shape {array.shape}, but the workload was compiled for "
            f"{expected.shape}; pass that shape, or compile a sketch for this one"
        )
    if not _same_type(array, expected):
        raise ValidationError(
            f"run: {label} is {array.dtype}, but the workload was compiled for {expected.dtype}; "
            f"convert it with .astype('{expected.dtype}'), or compile a sketch for this type"
        )


def is_on_device(value: object) -> bool:
    """Whether it is an array of PyOpenCL's."""
    return isinstance(value, getattr(sys.modules.get("pyopencl.array"), "Array", ()))


def as_array(value: object, label: str, dtype: np.dtype[Any], wanted: str) -> NDArray[Any]:
    array = shared_view(value, label)
    if array is None:
        try:
            # A Python number takes the type that it meets, as in NumPy.
            weak = isinstance(value, int | float) and np.result_type(value, dtype) == dtype
            array = np.asarray(value, dtype if weak else None)
        except (TypeError, ValueError, OverflowError) as error:
            raise ValidationError(f"run: {label} cannot be read as an array: {error}") from None
        if array.dtype.kind in "OU":
            raise ValidationError(f"run: {label} is of type {type(value).__name__}; pass {wanted}")
    return array


def output_array(value: object, name: str, expected: Description) -> NDArray[Any]:
    """A writable view of `value`."""
    label = f"out= for output {name!r}"
    array = shared_view(value, label)
    if array is None:
        problem = f"is of type {type(value).__name__}"
    elif array.shape != expected.shape or not _same_type(array, expected):
        problem = f"is {array.dtype} with shape {array.shape}"
    elif not array.flags.writeable:
        problem = "is read-only"
    elif array.size and any(array.shape[i] > 1 and not s for i, s in enumerate(array.strides)):
        problem = "is broadcast, so that its elements share memory"
    else:
        return array
    raise ValidationError(
        f"run: {label} {problem}; pass {_wanted(expected)} that can be written, or leave out= out"
    )


def in_order(given: Mapping[Any, object], names: Mapping[str, object], what: str) -> list[object]:
    """The values of `given` in the order of `names`, which must be exactly its keys."""
    if given.keys() != names.keys():
        problems = [f"{name!r} is missing" for name in names if name not in given]
        problems += [f"{name!r} is unknown" for name in given if name not in names]
        raise ValidationError(f"run: {', '.join(problems)} among {what}; pass {list(names)}")
    return [given[name] for name in names]


def shares_memory(one: Any, other: Any) -> bool:
    if not (is_on_device(one) and is_on_device(other)):
        return not (is_on_device(one) or is_on_device(other)) and np.shares_memory(one, other)
    if not (one.size and other.size):
        return False
    (memory, one), (other_memory, other) = _stand_in(one), _stand_in(other)
    return memory == other_memory and np.shares_memory(one, other)


def _stand_in(array: Any) -> tuple[int, NDArray[Any]]:
    """The buffer of an array on a device, and an array that lies alike and must never be read."""
    buffer, start = array.base_data, _NOWHERE + array.offset
    if (whole := buffer.associated_memobject) is not None:
        buffer, start = whole, start + buffer.offset
    form = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str}
    interface = form | {"data": (start, True), "version": 3}
    return buffer.int_ptr, np.asarray(SimpleNamespace(__array_interface__=interface))


def refuse_shared_memory(outputs: Mapping[str, NDArray[Any]]) -> None:
    for first, second in itertools.combinations(outputs, 2):
        if shares_memory(outputs[first], outputs[second]):
            raise ValidationError(
                f"run: out= for outputs {first!r} and {second!r} overlap; "
                "give each output memory of its own"
            )


def _same_type(array: Description, expected: Description) -> bool:
    return array.dtype == expected.dtype or array.dtype == expected.dtype.newbyteorder()


def _wanted(expected: Description) -> str:
    return f"an array of {expected.dtype} with shape {expected.shape}"


def shared_view(value: Any, label: str) -> NDArray[Any] | None:
    """An array over the memory of `value`, or None if it offers none."""
    if isinstance(value, np.ndarray | np.generic):
        if hasattr(value, "mask") and np.ma.is_masked(value):
            raise ValidationError(
                f"run: {label} has masked elements, which kernels know nothing of; "
                "pass .filled(value) or .data"
            )
        return np.asarray(value)
    if is_on_device(value):
        raise ValidationError(
            f"run: {label} lies on an OpenCL device; pass its .get(), or pass it as an argument "
            'of a workload or a jit function with target="opencl"'
        )
    if hasattr(value, "__dlpack__"):
        # PyTorch exports the memory of such a view without the sign that it has yet to apply.
        if hasattr(value, "is_neg") and value.is_neg():
            raise ValidationError(f"run: {label} is lazily negated; pass tensor.resolve_neg()")
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise ValidationError(
                f"run: {label} cannot be shared through DLPack ({error}); pass a dense tensor of a "
                "NumPy type on the CPU, for example tensor.detach().cpu()"
            ) from None
    try:
        return np.asarray(memoryview(value))
    except (TypeError, ValueError, BufferError, NotImplementedError):
        return None
