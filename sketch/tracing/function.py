"""A function that keeps one compiled workload for each signature that it is called with."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

from sketch.errors import ValidationError
from sketch.ops import attributes
from sketch.ops.profiles import read_profile
from sketch.recording import _read_options
from sketch.tensor import Tensor
from sketch.tensor_info import TensorInfo, brief
from sketch.tracing.signatures import as_array, map_leaves, signature_of
from sketch.tracing.trace import Call, Layout, Parameters, Trace, record
from sketch.tracing.watching import Watch

if TYPE_CHECKING:
    from sketch.workload import Workload

_clock = itertools.count()


@dataclass(slots=True)
class _Entry:
    trace: Trace
    watch: Watch
    last_used: int
    workload: Workload | None = None


class JitFunction:
    """What `jit` returns. Call it like the function, with `out=` to write into given arrays."""

    def __init__(
        self,
        function: Callable[..., Any],
        layout: Layout = None,
        cache_size: int = 64,
        profile: str | None = None,
        **options: Any,
    ) -> None:
        if not callable(function):
            raise ValidationError(
                f'jit: {brief(function)} is not a function; write @jit or @jit(layout="NHWC")'
            )
        try:
            self._cache_size = attributes.integer("cache_size", attributes.plain(cache_size), 1)
            self._profile = read_profile(profile)
            self._options = _read_options(**options)
        except ValidationError as error:
            raise ValidationError(f"jit: {error}") from None
        functools.update_wrapper(self, function, updated=())
        self._function, self._layout = function, layout
        self._parameters = Parameters(function, layout)
        self._takes_out = "out" in self._parameters.names
        self._entries: dict[Hashable, _Entry] = {}
        # Held while tracing and compiling, so that threads which arrive together do it once.
        self._lock = threading.RLock()

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        out = keywords.pop("out", None) if keywords and not self._takes_out else None
        arrays: list[Any] = []
        signature = _signature(arguments, keywords, arrays)
        entry = self._entries.get(signature)
        if entry is None or entry.workload is None or not entry.watch.is_current():
            if tensors := [array for array in arrays if isinstance(array, Tensor)]:
                return self._inline((arguments, keywords), tensors[0], out)
            entry = self._entry((arguments, keywords), compiled=True)
        entry.last_used = next(_clock)
        workload: Any = entry.workload
        if type(entry.trace.returned) is TensorInfo:
            return workload(*arrays, out=out)
        results = workload(*arrays, out=None if out is None else _arrays_in(out))
        return entry.trace.assemble(results if len(workload.outputs) > 1 else [results])

    def workload(self, /, *arguments: Any, **keywords: Any) -> Workload:
        """The workload that a call with these arguments runs. A TensorInfo can stand for an array.

        Its inputs are the call's arrays in order, named after their parameters.
        """
        workload = self._entry((arguments, keywords), compiled=True).workload
        assert workload is not None
        return workload

    def _entry(self, call: Call, compiled: bool) -> _Entry:
        signature = _signature(*call, [])
        with self._lock:
            entry = self._entries.get(signature)
            if entry is None or not entry.watch.is_current():
                watch = Watch(self._function, _fixed_arguments(call))
                trace = record(self._function, self._parameters, call, self._profile)
                watch.ignore_changes_so_far()
                entry = self._remember(signature, trace, watch)
            entry.last_used = next(_clock)
            if compiled and entry.workload is None:
                entry.workload = entry.trace.sketch.compile(**self._options)
            return entry

    def _remember(self, signature: Hashable, trace: Trace, watch: Watch) -> _Entry:
        entry = self._entries[signature] = _Entry(trace, watch, next(_clock))
        if len(self._entries) > self._cache_size:
            del self._entries[min(self._entries, key=lambda key: self._entries[key].last_used)]
        return entry

    def _inline(self, call: Call, tensor: Tensor, out: object) -> Any:
        """Called while another sketch is being recorded, the function becomes part of that one."""
        if out is not None:
            raise ValidationError("jit: out= cannot be used on tensors; use the result instead")

        def laid_out(array: Any, name: str, layout: str | None) -> Any:
            inner = array if isinstance(array, Tensor) else tensor._sketch.constant(array)
            return inner if inner.layout == layout else inner.with_layout(layout)

        arguments, keywords = self._parameters.bind(call, laid_out)
        return self._function(*arguments, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method, it and its `workload` are given the instance."""
        if instance is None:
            return self
        method: Any = functools.partial(self, instance)
        method.workload = functools.partial(self.workload, instance)
        return method

    def __repr__(self) -> str:
        name = getattr(self._function, "__qualname__", None) or brief(self._function)
        return f"<jit function {name}: {len(self._entries)} signature(s)>"

    def __reduce__(self) -> tuple[Any, ...]:
        from sketch.tracing.pickling import describe, restore_jit

        return restore_jit, (describe(self),)


def _signature(arguments: tuple[Any, ...], keywords: dict[str, Any], arrays: list[Any]) -> Hashable:
    parts = []
    for argument in arguments:
        parts.append(signature_of(argument, arrays))
    return tuple(parts), signature_of(keywords, arrays) if keywords else None


def _leaves(nest: object) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(lambda leaf, _: leaves.append(leaf), nest)
    return leaves


def _arrays_in(nest: object) -> list[Any]:
    return [leaf for leaf in _leaves(nest) if as_array(leaf) is not None]


def _fixed_arguments(call: Call) -> list[Any]:
    return [leaf for leaf in _leaves(call) if as_array(leaf) is None]


@overload
def jit(function: Callable[..., Any], /, **settings: Any) -> JitFunction: ...
@overload
def jit(**settings: Any) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(  # type: ignore[misc]
    function: Callable[..., Any] | None = None,
    /,
    *,
    layout: Layout = None,
    cache_size: int = 64,
    profile: str | None = None,
    threads: int | None = None,
    fuse: bool = True,
    tune: bool = False,
    target: str | None = None,
) -> Any:
    """Traces a function on its first call with each signature, and runs it as a workload.

    Arrays among the arguments become inputs. Everything else that the function reads (numbers,
    globals, closure cells, captured arrays) is compiled in, and a change to it traces again. To
    vary a number without compiling, pass it as a 0-d array.

    layout: one for every array of its rank; or a tuple by position; or a dict by parameter.
    cache_size: how many signatures to keep. The least recently used goes first.
    The other settings are those of `WorkloadSketch` and its `compile`.

    >>> import numpy as np, sketch as sk
    >>> @sk.jit(layout="HW")
    ... def brightest(x):
    ...     return sk.Pool2d("max", 2)(np.abs(x))
    >>> brightest(np.array([[1, -4], [3, 2]], "int32"))
    array([[4]], dtype=int32)
    """
    options: dict[str, Any] = {"threads": threads, "fuse": fuse, "tune": tune, "target": target}

    def decorate(function: Callable[..., Any]) -> JitFunction:
        return JitFunction(function, layout, cache_size, profile, **options)

    return decorate if function is None else decorate(function)
