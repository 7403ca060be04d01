"""Calls a native program on arrays.

Extensions carry a copy, so of this package it imports only errors and arguments.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from numbers import Integral
from types import MappingProxyType
from typing import Any, Generic, TypeVar

import _cffi_backend
import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from sketch.errors import ValidationError, error_of_check
from sketch.native.arguments import (
    Description,
    in_order,
    input_array,
    output_array,
    refuse_shared_memory,
)

# Below this, finding an aligned address takes longer than split cache lines do.
_ALIGN_FROM_BYTES = 1 << 16
_CACHE_LINE = 64
_CHECK_FAILED, _PAUSED = 3, 4

# The kind of FFI object that compiled cffi modules have. Its methods are C, and so quicker.
_ffi: Any = _cffi_backend.FFI()
_pointer_to = _ffi.from_buffer
_ADDRESS, _BYTES = _ffi.typeof("uintptr_t"), _ffi.typeof("char[]")
_PAUSED_CALL = _ffi.typeof("void *[1]")


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    memory = np.empty(math.prod(shape) * dtype.itemsize + _CACHE_LINE, np.uint8)
    offset = -int(_ffi.cast(_ADDRESS, _pointer_to(memory))) % _CACHE_LINE
    return ndarray(shape, dtype, memory, offset)


def empty_result(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Returns a new array for a kernel to fill, which is aligned if it is large."""
    return _maker(shape, dtype)(shape, dtype)


def _maker(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[..., NDArray[Any]]:
    return aligned_empty if math.prod(shape) * dtype.itemsize >= _ALIGN_FROM_BYTES else np.empty


def _allocator(output: Description) -> Callable[[], NDArray[Any]]:
    return partial(_maker(output.shape, output.dtype), output.shape, output.dtype)


def _fits_kernels(array: NDArray[Any]) -> bool:
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative


def check_repeats(repeats: object) -> None:
    if not isinstance(repeats, Integral) or not 1 <= int(repeats) < 2**31:
        raise ValidationError(f"repeats={repeats!r} is not a positive whole number")


Info = TypeVar("Info", bound=Description)


class Callee(Generic[Info]):
    """Reads the arguments of a call, wherever it is to run."""

    def __init__(self, inputs: Mapping[str, Info], outputs: Mapping[str, Info]) -> None:
        self._inputs, self._outputs = inputs, outputs
        self._allocators = [_allocator(each) for each in outputs.values()]
        self._allocate_sole_output = self._allocators[0] if len(outputs) == 1 else None

    @property
    def inputs(self) -> Mapping[str, Info]:
        """The shape and type of each input, by name, in the order of the arguments."""
        return MappingProxyType(self._inputs)

    @property
    def outputs(self) -> Mapping[str, Info]:
        """The shape and type of each output, by name, in the order of the results."""
        return MappingProxyType(self._outputs)

    def __call__(self, /, *arrays: Any, out: Any = None, **unknown: Any) -> Any:
        """Runs on arrays in the order of `inputs`, or on one dict of them by name.

        One output comes back as an array and several as a tuple; a dict gives a dict.
        `out` has the form of the result, and is where the result is written.
        """
        if unknown:
            name = next(iter(unknown))
            raise ValidationError(
                f"run: {name!r} is not an option, and keywords are kept for options such as out=; "
                f"pass inputs in order, or by name as run({{{name!r}: array}})"
            )
        return self._call_in_general(arrays, out)

    def _call_in_general(self, values: Sequence[Any], out: Any) -> Any:
        if _is_by_name(values):
            return self._call_by_name(values[0], out)
        inputs = self._input_arrays(values)
        given = out if out is None or isinstance(out, tuple | list) else [out]
        if given is not None and (len(given) != len(self._outputs) or isinstance(out, Mapping)):
            raise ValidationError(
                f"run: out= must have the form of the result; pass an array for each of "
                f"{list(self._outputs)}, in a tuple if there are several"
            )
        results = self._compute(inputs, given)
        return results[0] if len(results) == 1 else tuple(results)

    def _call_by_name(self, named: Mapping[str, Any], out: Any) -> dict[str, Any]:
        values = in_order(named, self._inputs, "the inputs")
        if out is not None and not isinstance(out, Mapping):
            raise ValidationError(
                f"run: out= is of type {type(out).__name__}, but inputs by name give outputs by "
                f"name; pass a dict of {list(self._outputs)}"
            )
        given = None if out is None else in_order(out, self._outputs, "the names in out=")
        if given is None and all(type(value) is ndarray for value in values):
            results = self(*values)
            results = [results] if self._allocate_sole_output else results
        else:
            results = self._compute(self._input_arrays([named]), given)
        return dict(zip(self._outputs, results, strict=True))

    def _input_arrays(self, values: Sequence[Any]) -> list[NDArray[Any]]:
        """Checked, and copied only where kernels cannot read them as they lie."""
        if _is_by_name(values):
            values = in_order(values[0], self._inputs, "the inputs")
        elif len(values) != len(self._inputs):
            raise ValidationError(
                f"run: the workload takes {len(self._inputs)} input(s) but got {len(values)}; "
                f"pass {list(self._inputs)} in that order, or as one dict by name"
            )
        pairs = zip(values, self._inputs.items(), strict=True)
        return [self._input_array(value, name, expected) for value, (name, expected) in pairs]

    def _input_array(self, value: Any, name: str, expected: Description) -> NDArray[Any]:
        array = input_array(value, name, expected)
        return array if _fits_kernels(array) else array.astype(expected.dtype, "C")

    def _compute(self, inputs: list[NDArray[Any]], given: Sequence[Any] | None) -> Sequence[Any]:
        """The results, which are those `given`, if any are."""
        raise NotImplementedError


class LoopRunner:
    """Stands in for the functions of runner.h, for a program with loops.

    A call comes back to Python now and then, so that Ctrl-C and other signals are handled.
    """

    def __init__(self, runner: Any) -> None:
        self._runner = runner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def sk_run(self, tables: object, pointers: list[object], is_given: bool = False) -> int:
        # The runner itself notes the paused call here, so no interruption can lose its memory.
        paused = _ffi.new(_PAUSED_CALL)
        step = partial(self._runner.sk_run_awhile, tables, pointers, is_given, paused)
        try:
            with self._watching() as show:
                while (status := step()) == _PAUSED:
                    show(self._runner.sk_turns_taken(paused))
        finally:
            self._runner.sk_abandon(paused)
        # The short way of a call would find the reason by running all the turns again.
        if status == _CHECK_FAILED:
            raise _failed_check(self._runner)
        return int(status)

    def sk_run_into(self, tables: object, pointers: list[object]) -> int:
        return self.sk_run(tables, pointers, is_given=True)

    def _watching(self) -> AbstractContextManager[Callable[[int], None]]:
        """Gives a function that is told at each pause how many turns have been taken."""
        return nullcontext(lambda turns: None)


class Caller(Callee[Info]):
    """`runner` has the functions of runner.h, and `tables` is the `sk_program *` to give them."""

    def __init__(
        self,
        inputs: Mapping[str, Info],
        outputs: Mapping[str, Info],
        runner: Any,
        tables: object,
    ) -> None:
        super().__init__(inputs, outputs)
        self._input_forms = [(each.shape, each.dtype) for each in inputs.values()]
        self._output_forms = [(each.shape, each.dtype) for each in outputs.values()]
        self._run, self._run_into, self._tables = runner.sk_run, runner.sk_run_into, tables
        self._runner = runner

    def __call__(self, /, *arrays: Any, out: Any = None, **unknown: Any) -> Any:
        """Runs on arrays in the order of `inputs`, or on one dict of them by name.

        One output comes back as an array and several as a tuple; a dict gives a dict.
        `out` has the form of the result, and is where the result is written.
        """
        # This is the short way for plain arrays, and every statement in it shows in the time of a
        # small call. It judges nothing: whatever it does not recognise goes the general way.
        forms = self._input_forms
        if unknown or len(arrays) != len(forms):
            return super().__call__(*arrays, out=out, **unknown)
        pointers: list[object] = []
        try:
            for array in arrays:
                shape, dtype = forms[len(pointers)]
                if type(array) is not ndarray or array.shape != shape or array.dtype != dtype:
                    break
                pointers.append(_pointer_to(array))
            else:
                if out is None and self._allocate_sole_output:
                    result = self._allocate_sole_output()
                    pointers.append(_pointer_to(result))
                    if not self._run(self._tables, pointers):
                        return result
                elif out is None:
                    results = tuple([allocate() for allocate in self._allocators])
                    pointers += map(_pointer_to, results)
                    if not self._run(self._tables, pointers):
                        return results
                elif type(out) is ndarray and [(out.shape, out.dtype)] == self._output_forms:
                    pointers.append(_pointer_to(_BYTES, out, True))  # True: writable
                    if not self._run_into(self._tables, pointers):
                        return out
                elif type(out) is tuple and not self._allocate_sole_output:
                    given = [type(each) is ndarray and (each.shape, each.dtype) for each in out]
                    if given == self._output_forms:
                        pointers += [_pointer_to(_BYTES, each, True) for each in out]
                        if not self._run_into(self._tables, pointers):
                            return out
        except (ValueError, BufferError):
            # An array is strided or read-only. If none is, the error ended a `LoopRunner`'s call.
            if len(pointers) == len(forms) + len(self._output_forms):
                raise
        return self._call_in_general(arrays, out)

    def _compute(self, inputs: list[NDArray[Any]], given: Sequence[Any] | None) -> Sequence[Any]:
        if given is None:
            results = [allocate() for allocate in self._allocators]
            self._launch(self._run, inputs + results)
            return results
        outputs = {
            name: output_array(value, name, expected)
            for value, (name, expected) in zip(given, self._outputs.items(), strict=True)
        }
        refuse_shared_memory(outputs)

        def is_direct(output: NDArray[Any]) -> bool:
            return _fits_kernels(output) and not any(np.may_share_memory(output, x) for x in inputs)

        pairs = zip(outputs.values(), self._allocators, strict=True)
        results = [output if is_direct(output) else allocate() for output, allocate in pairs]
        self._launch(self._run_into, inputs + results)
        for output, result in zip(outputs.values(), results, strict=True):
            if result is not output:
                output[...] = result
        return given

    def _launch(self, function: Any, arrays: Sequence[NDArray[Any]], *options: object) -> None:
        status = function(self._tables, [_pointer_to(array) for array in arrays], *options)
        if status == _CHECK_FAILED:
            raise _failed_check(self._runner)
        # The arrays are aligned by now, which leaves one more way to fail.
        if status:
            raise MemoryError("run: there is no memory for the workload's intermediate results")


def _failed_check(runner: Any) -> Exception:
    fault = runner.sk_last_fault()
    return error_of_check(_ffi.string(fault.failure).decode(), fault.value, fault.length)


def _is_by_name(values: Sequence[object]) -> bool:
    return len(values) == 1 and isinstance(values[0], Mapping)
