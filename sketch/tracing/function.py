"""A function that keeps one compiled workload for each signature that it is called with."""

from __future__ import annotations

import copy
import functools
import itertools
import sys
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import MethodType
from typing import Any, cast, overload

from numpy import ndarray

from sketch.errors import ValidationError, refusals_led_by
from sketch.ir.graph import Array
from sketch.locks import ForkSafeLock
from sketch.ops import attributes
from sketch.ops.profiles import read_profile
from sketch.recording import read_dynamic, read_options
from sketch.targets.budget import Budget, Footprint, Tally
from sketch.tensor import Tensor
from sketch.tensor_info import brief
from sketch.tracing import results, signatures
from sketch.tracing.arguments import Call
from sketch.tracing.footprints import footprint_of_trace, objects_in
from sketch.tracing.meanings import check_alignment, is_labelled, meaning_of
from sketch.tracing.parameters import Layout, Parameters
from sketch.tracing.proof import Argument, Doubt, Guard, TooCostly, Wrapper, guard_for
from sketch.tracing.reuse import Compiled, CompiledGraphs
from sketch.tracing.signatures import arrays_in, is_array, map_leaves, signature_of_call
from sketch.tracing.strides import strides_of
from sketch.tracing.trace import Trace, Tracer
from sketch.tracing.variables import as_constant
from sketch.workload import Workload

_clock = itertools.count()


@dataclass(slots=True)
class _Entry:
    trace: Trace
    # Whether the function would record the same again.
    is_proven: Callable[[], bool]
    # The signature, or None where nothing is known of what the function reads.
    owner: Hashable
    # What stands in the way of proof, and how many traces in a row have had none.
    doubt: Doubt | None = None
    doubted: int = 0
    # The arrays that the function is known to read, other than its arguments.
    captured: Sequence[Array] = ()
    last_used: int = 0
    compiled: Compiled | None = None
    # The constants that `compiled` takes as inputs.
    values: list[Array] = field(default_factory=list)
    # Set where a call is nothing but a call of this workload.
    direct: Callable[..., Any] | None = None
    has_labels: bool = False
    guard_footprint: Footprint = field(default_factory=dict)
    # Measured when it is first needed, since a function may be traced again at every call.
    _footprint: Footprint | None = None

    @staticmethod
    def guarded(trace: Trace, guard: Guard, signature: Hashable) -> _Entry:
        test, footprint = guard.compiled(), guard.footprint()
        return _Entry(trace, test, signature, captured=guard.arrays, guard_footprint=footprint)

    def footprint(self) -> Footprint:
        if self._footprint is None:
            self._footprint = footprint_of_trace(self.trace) | self.guard_footprint
        return self._footprint | (self.compiled.footprint if self.compiled else {})


class JitFunction(Wrapper):
    """What `jit` returns. Call it like the function, with `out=` to write into given arrays."""

    def __init__(
        self,
        function: Callable[..., Any],
        layout: Layout = None,
        cache_size: int = 64,
        profile: str | None = None,
        *,
        inplace: bool = False,
        dynamic: bool | None = None,
        cache_bytes: int | None = None,
        **options: Any,
    ) -> None:
        if not callable(function):
            raise ValidationError(
                f'jit: {brief(function)} is not a function; write @jit or @jit(layout="NHWC")'
            )
        with refusals_led_by("jit:"):
            self._cache_size = attributes.integer("cache_size", attributes.plain(cache_size), 1)
            self._inplace = attributes.flag("inplace", attributes.plain(inplace))
            if cache_bytes is not None:
                cache_bytes = attributes.integer(
                    "cache_bytes", attributes.plain(cache_bytes), 0, sys.maxsize
                )
            self.dynamic = read_dynamic(dynamic)
            profile = read_profile(profile)
            self.compile_options = read_options(**options)
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._settings: dict[str, Any] = {"layout": layout, "cache_size": self._cache_size}
        self._settings |= {"profile": profile, "inplace": self._inplace, **self.compile_options}
        if dynamic is not None:
            self._settings["dynamic"] = self.dynamic
        if cache_bytes is not None:
            self._settings["cache_bytes"] = cache_bytes
        self._budget = Budget(cache_bytes)
        # The bytes of the entries that have not been held against the budget yet.
        self._untallied = 0
        self._parameters = Parameters(function, layout)
        self._takes_out = "out" in self._parameters.names
        self._tracer = Tracer(function, self._parameters, self._inplace, profile)
        self._entries: dict[Hashable, _Entry] = {}
        # Traces from a pickle, which serve their signatures until what the function reads changes.
        self._stored: dict[Hashable, _Entry] = {}
        self._compiled = CompiledGraphs(self._cache_size, self.compile_options, self.dynamic)
        # Held while tracing and compiling, so that threads which arrive together do it once.
        self._lock = ForkSafeLock()

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        out = keywords.pop("out", None) if keywords and not self._takes_out else None
        arrays: list[Any] = []
        try:
            signature = signature_of_call(arguments, keywords, arrays)
        except RecursionError:
            raise ValidationError(
                "jit: a list or dict among the arguments holds itself, or is nested too deeply; "
                "pass the arrays in it, or make it an attribute of an object"
            ) from None
        if self._inplace:
            signature = _with_strides(signature, arrays)
        entry = self._entries.get(signature)
        if entry is None or entry.compiled is None or not entry.is_proven():
            if any(isinstance(array, Tensor) for array in arrays):
                if out is not None:
                    raise ValidationError("jit: out= cannot be used on tensors; use the result")
                return self._tracer.inline((arguments, keywords), arrays)
            entry = self._prepared((arguments, keywords), arrays, signature, compiled=True)
        entry.last_used = next(_clock)
        if entry.direct is not None:
            if out is None:
                return entry.direct(*arrays)
            if type(out) is ndarray:
                return entry.direct(*arrays, out=out)
        return _run(entry, (arguments, keywords), arrays, out)

    def workload(self, /, *arguments: Any, **keywords: Any) -> Workload:
        """The workload that a call with these arguments runs. A TensorInfo can stand for an array.

        Its inputs are the call's arrays in order, named after their parameters. Its outputs are
        the results, and then the other arguments that are changed in place.
        """
        entry = self._entry((arguments, keywords), compiled=True)
        assert entry.compiled is not None
        trace = entry.trace
        return self._compiled.shown(entry.compiled, entry.values, trace.sketch, trace.doubt)

    def explain(self, /, *arguments: Any, **keywords: Any) -> str:
        """That workload's `explain()`, which says so if the function is traced at every call."""
        return self.workload(*arguments, **keywords).explain()

    def trace_of(self, call: Call) -> Trace:
        """What the function records for a call, for a front door that compiles it its own way."""
        return self._entry(call, compiled=False).trace

    def _entry(self, call: Call, compiled: bool) -> _Entry:
        arrays: list[Any] = []
        return self._prepared(call, arrays, self._signature(call, arrays), compiled)

    def _signature(self, call: Call, arrays: list[Any]) -> Hashable:
        signature = signature_of_call(*call, arrays)
        return _with_strides(signature, arrays) if self._inplace else signature

    def _prepared(
        self, call: Call, arrays: Sequence[Any], signature: Hashable, compiled: bool
    ) -> _Entry:
        with self._lock:
            entry = earlier = self._entries.get(signature)
            earlier_code = earlier and earlier.compiled
            if entry is None or not entry.is_proven():
                self._budget.note_miss(signature)
                stored = self._stored_entry(call, signature)
                entry = stored or self._traced(call, arrays, signature, entry)
            self._remember(signature, entry)
            if compiled and entry.compiled is None:
                trace = entry.trace
                found, entry.values = self._compiled.find(trace.sketch, entry.owner)
                entry.has_labels = sum(is_labelled(meaning_of(a)) for a in arrays_in(call)) > 1
                is_special = entry.values or entry.has_labels or trace.written
                if trace.is_flat and not is_special:
                    entry.direct = found.workload.__call__
                # Last, since other threads take it to mean that the entry is ready.
                entry.compiled = found
            if earlier is None or entry.compiled is not earlier_code:
                self._trim(entry)
            return entry

    def _trim(self, newest: _Entry) -> None:
        """Drops the traces and the code that do not fit the budget, least recently used first."""
        # A tally visits every entry, so small ones are left to add up first.
        self._untallied += (size := sum(newest.footprint().values()))
        if self._untallied <= self._budget.limit // 16:
            return
        tally, self._untallied = Tally(self._budget.limit, newest.footprint()), size
        for signature, entry in sorted(self._entries.items(), key=lambda pair: -pair[1].last_used):
            if not tally.admits(footprint := entry.footprint()):
                self._budget.note_drop(signature, tally.extra(footprint), objects_in(entry.trace))
                del self._entries[signature]
        self._compiled.trim(tally)

    def _store(self, traces: Iterable[Trace]) -> None:
        """Keeps traces from a pickle. Each gets its guard at the first call that it serves."""
        for trace in traces:
            self._stored[self._signature(trace.call, [])] = _Entry(trace, lambda: False, None)

    def _stored_entry(self, call: Call, signature: Hashable) -> _Entry | None:
        stored = self._stored.pop(signature, None)
        if stored is not None and stored.owner is None:
            with suppress(Doubt):
                stored = _Entry.guarded(stored.trace, self._guard(call), signature)
        if stored is None or not stored.is_proven():
            return None
        self._stored[signature] = stored
        return replace(stored)

    def _traced(
        self, call: Call, arrays: Sequence[Any], signature: Hashable, earlier: _Entry | None
    ) -> _Entry:
        doubted = earlier.doubted if earlier else 0
        guard: Guard | None = None
        # A doubt seldom goes away, so the search is made again ever more rarely.
        if earlier and (doubted.bit_count() > 1 or isinstance(earlier.doubt, TooCostly)):
            doubt, owner = earlier.doubt, earlier.owner
        else:
            try:
                guard, doubt, owner = self._guard(call), None, signature
            except Doubt as reason:
                doubt, owner = reason.with_traceback(None), None
        start = time.thread_time()
        trace = self._tracer.record(call, arrays)
        seconds = time.thread_time() - start
        if trace.doubt is not None:
            doubt, owner = Doubt(trace.doubt), None
        elif guard is not None:
            if guard.outweighs(len(trace.sketch._steps), seconds):
                doubt = TooCostly(f"checking `{guard.costliest}` for changes would take longer")
            elif (entry := _Entry.guarded(trace, guard, owner)).is_proven():
                return entry
            else:
                doubt = Doubt(f"the function both reads and changes `{guard.first_failure()}`")
        return _Entry(replace(trace, doubt=str(doubt)), lambda: False, owner, doubt, doubted + 1)

    def _guard(self, call: Call) -> Guard:
        fixed: list[Argument] = []

        def note(leaf: Any, path: signatures.Path) -> None:
            if type(leaf) not in signatures.SCALARS and not is_array(leaf):
                key = path[1] if len(path) == 2 else None
                fixed.append((key, self._parameters.name_at(path), leaf))

        map_leaves(note, call)
        for nest in filter(signatures.is_nest, signatures.parts_of(call)):
            # A named tuple has methods, and a key may be any object.
            others = nest if isinstance(nest, dict) else [type(nest)]
            fixed += [(None, brief(x), x) for x in others if type(x) not in signatures.SCALARS]
        return guard_for(self._function, fixed, as_constant)

    def _remember(self, signature: Hashable, entry: _Entry) -> None:
        entry.last_used = next(_clock)
        self._entries[signature] = entry
        if len(self._entries) > self._cache_size:
            oldest, _ = min(list(self._entries.items()), key=lambda pair: pair[1].last_used)
            self._entries.pop(oldest, None)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_bound = type(self._function) is MethodType
        return self if instance is None or is_bound else _Method(self, instance)

    def __repr__(self) -> str:
        name = getattr(self._function, "__qualname__", None) or brief(self._function)
        return f"<jit function {name}: {len(self._entries)} signature(s)>"

    def __copy__(self) -> JitFunction:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> JitFunction:
        """A plain function is shared, as in Python. A method goes with the copy of its object."""
        function = copy.deepcopy(self._function, memo)
        if function is self._function:
            return self
        # Copying the object may have copied this function already.
        twin: JitFunction = memo.get(id(self)) or JitFunction(function, **self._settings)
        twin._store(entry.trace for entry in self._stored.values())
        return twin


class _Method(functools.partial[Any]):
    """A jit function with its instance."""

    def workload(self, /, *arguments: Any, **keywords: Any) -> Workload:
        return cast(JitFunction, self.func).workload(*self.args, *arguments, **keywords)

    def explain(self, /, *arguments: Any, **keywords: Any) -> str:
        return self.workload(*arguments, **keywords).explain()


def _with_strides(signature: Hashable, arrays: Sequence[Any]) -> Hashable:
    """They decide whether a reshape of the caller's array is a view of it."""
    return signature, *map(strides_of, arrays)


def _run(entry: _Entry, call: Call, arrays: Sequence[Any], out: Any) -> Any:
    assert entry.compiled is not None
    trace, workload = entry.trace, entry.compiled.workload
    if entry.has_labels:
        check_alignment([each for each in arrays_in(call) if is_labelled(meaning_of(each))])
    places = None if out is None else results.in_order(trace, out)
    if trace.written:
        places = results.with_arguments(trace, arrays_in(call), arrays, entry.captured, places)
    elif out is not None and not places:
        places = [out]  # For the workload to say what is wrong with it.
    outputs = workload(*arrays, *entry.values, out=places)
    return trace.assemble(outputs if len(workload.program.outputs) > 1 else [outputs])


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
    cache_bytes: int | None = None,
    profile: str | None = None,
    inplace: bool = False,
    dynamic: bool | None = None,
    threads: int | None = None,
    fuse: bool = True,
    tune: bool = False,
    target: str | None = None,
    device: Any = None,
) -> Any:
    """Traces a function on its first call with each signature, and runs it as a workload.

    A call returns what the function would return on copies of its arrays, or it raises. A trace
    is reused only while all else that the function can read is known to be unchanged.

    layout: one for every array of its rank; or a tuple by position; or a dict by parameter.
    cache_size: how many signatures to keep. The least recently used goes first.
    cache_bytes: how much memory they may hold, beyond what the latest one needs. None starts at
        64 MiB, and grows up to 1 GiB if signatures that were dropped come back.
    inplace: True writes the function's changes to its arguments into the caller's arrays.
    dynamic: whether kernels take lengths and numbers at run time, so that new ones compile nothing.
        None does so once one has been seen to vary. No result depends on it.
    The other settings are those of `WorkloadSketch` and its `compile`.

    >>> import numpy as np, sketch as sk
    >>> @sk.jit(layout="HW")
    ... def brightest(x):
    ...     return sk.Pool2d("max", 2)(np.abs(x))
    >>> brightest(np.array([[1, -4], [3, 2]], "int32"))
    array([[4]], dtype=int32)
    """
    options: dict[str, Any] = {"threads": threads, "fuse": fuse, "tune": tune, "target": target}
    options |= {
        "device": device,
        "inplace": inplace,
        "dynamic": dynamic,
        "cache_bytes": cache_bytes,
    }

    def decorate(function: Callable[..., Any]) -> JitFunction:
        return JitFunction(function, layout, cache_size, profile, **options)

    return decorate if function is None else decorate(function)
