"""A jit function, which runs a kept trace if that is proven, and else the function on a tape."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from types import MethodType
from typing import Any, cast, overload

from numpy import ndarray

from sketch.errors import NotFinite, SketchError, ValidationError, refusals_led_by
from sketch.ops import attributes
from sketch.ops.profiles import read_profile
from sketch.recording import read_dynamic, read_options
from sketch.targets.budget import CacheBudget
from sketch.tensor import Tensor
from sketch.tensor_info import TensorInfo, brief
from sketch.tracing import results
from sketch.tracing.arguments import Call, copied, with_elements
from sketch.tracing.bypass import Bypass
from sketch.tracing.classes import NotPlainError
from sketch.tracing.entries import Entries, Entry, Proof, clock
from sketch.tracing.looping.progress import showing_progress
from sketch.tracing.parameters import Layout, Parameters
from sketch.tracing.proof import Wrapper
from sketch.tracing.running import Run, Subject, inline
from sketch.tracing.signatures import arrays_in, has_own_rules, signature_of_call
from sketch.tracing.strides import strides_of
from sketch.tracing.tape.context import current_tape, errstate, errstate_traps, is_disabled
from sketch.tracing.tape.journal import Journal
from sketch.tracing.tape.lazy import LAZY
from sketch.tracing.tape.steps import Tree
from sketch.tracing.tape.stretches import StretchCompiler
from sketch.tracing.tape.tape import Tape
from sketch.tracing.trace import Trace
from sketch.workload import Workload

_PLAIN = frozenset([ndarray])


class JitFunction(Wrapper):
    """Runs a function with its array work compiled. `jit` returns one.

    Call it like the function. `out=` takes arrays to write the result into, nested as the result
    is, unless the function has a parameter of that name.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        layout: Layout = None,
        cache_size: int = 64,
        profile: str | None = None,
        *,
        inplace: bool = False,
        strict: bool = False,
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
            self._strict = attributes.flag("strict", attributes.plain(strict))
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
        if self._strict:
            self._settings["strict"] = True
        # A profile is there to refuse.
        self._strict |= profile is not None
        if cache_bytes is not None:
            self._settings["cache_bytes"] = cache_bytes
        parameters = Parameters(function, layout)
        self._takes_out = "out" in parameters.names
        self._subject = subject = Subject(function, parameters, self._inplace)
        budget, options = CacheBudget(cache_bytes), self.compile_options
        self._entries = entries = Entries(subject, self._cache_size, budget, options, self.dynamic)
        self._current = entries.current
        self._compiler = StretchCompiler(
            Tree(), profile, entries.graphs, budget, entries.lock, options["target"] == "opencl"
        )
        self._bypass = Bypass(function, self._inplace)
        # Whether the last call left no entry, and whether any has not been one graph.
        self._has_just_passed = self.has_broken = False
        self._has_been_called = False
        # Whether any call has been one that a later one could not skip.
        self._runs_again = False
        # With `inplace`, the arrays that it was last found to read, which no argument may overlap.
        self._captured: Sequence[Any] = ()
        # An `np.errstate` that is known not to trap.
        self._quiet_state: object = None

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
        entry = self._current.get(signature)
        if (
            entry is None
            or entry.compiled is None
            or errstate() is not self._quiet_state
            or not entry.is_proven()
        ):
            is_new = entry is None and errstate() is self._quiet_state
            is_new &= out is None or type(out) is ndarray
            if is_new and (run := self._entries.of_class(signature, arrays)):
                with suppress(NotPlainError):
                    return run(*arrays, out=out)
            return self._call_in_general((arguments, keywords), arrays, signature, out)
        entry.last_used = next(clock)
        try:
            if entry.direct is not None:
                if out is None:
                    return entry.direct(*arrays)
                if type(out) is ndarray:
                    return entry.direct(*arrays, out=out)
            return _run(entry, (arguments, keywords), arrays, out)
        except NotFinite:
            pass
        return self._run_on_tape((arguments, keywords), arrays, signature, out)

    def workload(self, /, *arguments: Any, **keywords: Any) -> Workload:
        """Returns the `Workload` that a call with these arguments runs.

        A TensorInfo can stand for an array. The inputs are the call's arrays in order, named after
        their parameters. The outputs are the results, and then the other arguments that are changed
        in place. A function that has a break is not one workload, and raises a ValidationError.
        """
        return self._entries.shown(self._graph_entry((arguments, keywords)))

    def explain(self, /, *arguments: Any, **keywords: Any) -> str:
        """Makes one call on copies, and says which lines ran as kernels or in NumPy, and why.

        With a TensorInfo for an array nothing runs, and it goes as far as the first break.
        `detail=True` also shows each workload after each of the compiler's passes, unless the
        function itself takes a keyword of that name.
        """
        detail = not self._subject.parameters.takes("detail") and keywords.pop("detail", False)
        call = with_elements((arguments, keywords), self._subject.parameters)
        call, arrays, journal = copied(call) if self._inplace else call, list[Any](), Journal()
        signature = self._signature(call, arrays)
        if signature in self._entries.stored or not self._entries.may_drop:
            return self.workload(*arguments, **keywords).explain(detail=detail)
        if not any(isinstance(each, TensorInfo) for each in arrays):
            self._run_on_tape(call, arrays, signature, None, journal)
            return journal.report(detail)
        journal.is_timed = False
        try:
            entry = self._traced(call, arrays, signature, journal)
            with journal.whole(self._entries.shown(entry)):
                pass
        except ValidationError:
            if not journal.has_stopped:
                raise
        return journal.report(detail)

    def trace_of(self, call: Call) -> Trace:
        """What the function records for a call, for a front door that compiles it its own way."""
        self._entries.trim(entry := self._graph_entry(call))
        return entry.trace

    def _signature(self, call: Call, arrays: list[Any]) -> Hashable:
        signature = signature_of_call(*call, arrays)
        return _with_strides(signature, arrays) if self._inplace else signature

    def _proven(self, call: Call, arrays: Sequence[Any], signature: Hashable) -> Entry | None:
        return self._entries.proven(call, signature)

    def _store(self, traces: Iterable[Trace]) -> None:
        """Keeps traces from a pickle. Each gets its guard at the first call that it serves."""
        for trace in traces:
            self._entries.stored[self._signature(trace.call, [])] = Entry(
                trace, lambda: False, None
            )

    def _graph_entry(self, call: Call) -> Entry:
        call, arrays = with_elements(call, self._subject.parameters), list[Any]()
        signature = self._signature(call, arrays)
        return self._proven(call, arrays, signature) or self._traced(call, arrays, signature)

    def _traced(
        self, call: Call, arrays: Sequence[Any], signature: Hashable, journal: Journal | None = None
    ) -> Entry:
        """Returns the entry of a function that has to be one graph, which is not run."""
        proof = self._entries.search(call, signature)
        tape = Tape(self._compiler, is_one_graph=True, journal=journal)
        with Run(self._subject, tape, call, arrays) as run:
            run.execute()
            entry = self._entries.add(run, run.ending(), signature, proof)
            run.let_go()
        assert entry is not None
        self._note_call(entry)
        return entry

    def _call_in_general(self, call: Call, arrays: list[Any], signature: Hashable, out: Any) -> Any:
        if _PLAIN.issuperset(map(type, arrays)):
            may_bypass = self._bypass.known and out is None
            if may_bypass and (known := self._bypass.serving(call, signature)):
                return self._bypass(call, arrays, known)
        else:
            outer, tensors = current_tape.get(), [each for each in arrays if type(each) in LAZY]
            if outer is not None and out is None and any(map(outer.has_varying, tensors)):
                return inline(self._subject, outer, call, arrays, self._strict)
            if tensors or any(map(has_own_rules, arrays)):
                call, arrays = with_elements(call, self._subject.parameters), []
                signature = self._signature(call, arrays)
            if hosted := [each for each in arrays if isinstance(each, Tensor)]:
                if out is not None:
                    raise ValidationError("jit: out= cannot be used in a sketch; use the result")
                return self._record_in(hosted[0]._sketch, call, arrays)
            if any(isinstance(each, TensorInfo) for each in arrays):
                raise ValidationError(
                    "jit: a TensorInfo has no elements to compute on; pass an array, or give it "
                    "to workload() or explain()"
                )
        if errstate() is not self._quiet_state and not errstate_traps():
            self._quiet_state = errstate()
        may_skip = errstate() is self._quiet_state and not is_disabled()
        if (may_skip or not self._entries.may_drop) and (
            entry := self._proven(call, arrays, signature)
        ):
            with suppress(NotFinite):
                return _run(self._entries.compile(entry), call, arrays, out)
        elif may_skip and (entry := self._entries.with_other_floats(call, signature)):
            with suppress(NotFinite):
                return _run(entry, call, arrays, out)
        return self._run_on_tape(call, arrays, signature, out)

    def _record_in(self, sketch: Any, call: Call, arrays: Sequence[Any]) -> Any:
        """Called on tensors of a WorkloadSketch, the function becomes part of that sketch."""
        tape = Tape(replace(self._compiler, tree=Tree(), profile=None), is_one_graph=True)
        tape.host = sketch
        with Run(self._subject, tape, call, arrays) as run:
            run.execute()
            return run.on_host()

    def _run_on_tape(
        self,
        call: Call,
        arrays: Sequence[Any],
        signature: Hashable,
        out: Any,
        journal: Journal | None = None,
    ) -> Any:
        if (outer := current_tape.get()) is not None:
            # The function that calls this one cannot see what it changes.
            outer.before_write(self)
        is_off = is_disabled()
        # Only a profile's refusals are of use in an explanation.
        is_strict = self._compiler.profile is not None if journal else self._strict
        is_strict &= not is_off
        tape = Tape(self._compiler, is_strict=is_strict, is_disabled=is_off, journal=journal)
        tape.runs_again = self.has_broken
        with tape.compiling():
            # A function that has just had a break or new numbers will most likely have them again.
            is_searched = journal is not None or not self._has_just_passed
            proof = self._entries.search(call, signature) if is_searched else None
        if proof is not None and self._inplace:
            self._captured = proof.captured
        is_first, self._has_been_called = not self._has_been_called and outer is None, True
        progress = showing_progress(tape, self._name) if is_first else nullcontext()
        with progress, Run(self._subject, tape, call, arrays) as run:
            run.execute()
            with tape.compiling():
                entry = self._entry_of(run, signature, proof)
            if outer is not None and (entry is None or entry.doubt):
                outer.effects.note("it calls a jit function that runs at each call")
            result, is_spare = self._result_of(run, entry, signature, out)
        may_bypass = self._settings["layout"] is None and not self._strict
        if is_spare is not None and may_bypass and not is_off:
            is_bypassed = self._bypass.note(run, signature, is_spare)
            if journal is not None:
                journal.is_bypassed = is_bypassed
        return result

    def _result_of(
        self, run: Run, entry: Entry | None, signature: Hashable, out: Any
    ) -> tuple[Any, bool | None]:
        """Also says whether the tape was spare, or None if later calls may skip the function."""
        if entry is None:
            return run.finish(out, self._captured), run.tape.costs.is_spare
        step, is_spare = run.tape.step, None
        if not step.is_inexact and run.tape.costs.is_lost_on(step):
            has_varied = self._bypass.has_other_floats(run.call, signature)
            is_spare = True if entry.doubt or has_varied else None
        with suppress(NotFinite):
            return self._run_whole(run, entry, out), is_spare
        return run.finish(out, self._captured), None

    def _entry_of(self, run: Run, signature: Hashable, proof: Proof | None) -> Entry | None:
        """Returns the compiled entry of a function that has just run, if it was one graph."""
        entries, entry = self._entries, None
        if (ending := run.ending()) is not None:
            if not run.tape.journal and (
                entry := entries.with_other_numbers(run, ending, signature, proof)
            ):
                self._has_just_passed = True
                return entry
            is_new = signature not in entries.current
            if (entry := entries.add(run, ending, signature, proof)) is not None:
                if is_new and not run.tape.journal:
                    entries.widen(entry, run, signature)
                entries.compile(entry)
        self._note_call(entry)
        return entry

    def _note_call(self, entry: Entry | None) -> None:
        """`entry` is that of a function which has just run, or None if it was not one graph."""
        self._has_just_passed = entry is None
        self.has_broken |= entry is None
        self._runs_again |= entry is None or entry.doubt is not None or bool(entry.values)
        if not self._runs_again:
            # Its steps would serve no later call.
            self._compiler.tree.clear()

    def _run_whole(self, run: Run, entry: Entry, out: Any) -> Any:
        tape = run.tape
        inputs = tape.inputs[: len(entry.trace.sketch._inputs)]
        # Tensors that outlive the call are computed first, unless SciPy may have to redo it all.
        if not tape.step.has_redo:
            run.let_go()
        if tape.journal is None:
            return _run(entry, run.call, inputs, out)
        try:
            with tape.journal.whole(self._entries.shown(entry)):
                return _run(entry, run.call, inputs, out)
        except SketchError as error:
            # A target that this machine cannot run can still be explained.
            if isinstance(error, NotFinite):
                raise
            tape.journal.is_timed = False
            return None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_bound = type(self._function) is MethodType
        return self if instance is None or is_bound else _BoundJitFunction(self, instance)

    @property
    def _name(self) -> str:
        return getattr(self._function, "__qualname__", None) or brief(self._function)

    def __repr__(self) -> str:
        return f"<jit function {self._name}: {len(self._entries.signatures)} signature(s)>"

    def __copy__(self) -> JitFunction:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> JitFunction:
        """A plain function is shared, as in Python. A method goes with the copy of its object."""
        function = copy.deepcopy(self._function, memo)
        if function is self._function:
            return self
        # Copying the object may have copied this function already.
        twin: JitFunction = memo.get(id(self)) or JitFunction(function, **self._settings)
        twin._store(entry.trace for entry in self._entries.stored.values())
        return twin


class _BoundJitFunction(functools.partial[Any]):
    """A jit function with its instance."""

    def workload(self, /, *arguments: Any, **keywords: Any) -> Workload:
        return cast(JitFunction, self.func).workload(*self.args, *arguments, **keywords)

    def explain(self, /, *arguments: Any, **keywords: Any) -> str:
        return cast(JitFunction, self.func).explain(*self.args, *arguments, **keywords)


def _with_strides(signature: Any, arrays: Sequence[Any]) -> Hashable:
    """They decide whether a reshape of the caller's array is a view of it."""
    return *signature, *map(strides_of, arrays)


def _run(entry: Entry, call: Call, arrays: Sequence[Any], out: Any) -> Any:
    assert entry.compiled is not None
    trace, workload = entry.trace, entry.compiled.workload
    places = None if out is None else results.in_order(trace, out)
    if trace.written:
        places = results.with_arguments(trace, arrays_in(call), arrays, entry.captured, places)
    elif out is not None and not places:
        places = [out]  # For the workload to say what is wrong with it.
    try:
        outputs = workload(*arrays, *entry.values, out=places)
    except ValidationError as error:
        raise entry.located(error) from None
    outputs = outputs if len(workload.outputs) > 1 else [outputs]
    return trace.assemble(trace.with_scalars(outputs) if trace.scalars and out is None else outputs)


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
    strict: bool = False,
    dynamic: bool | None = None,
    threads: int | None = None,
    fuse: bool = True,
    tune: bool = False,
    target: str | None = None,
    device: Any = None,
) -> Any:
    """Compiles a function's array work into fused kernels, and has NumPy do the other steps.

    A call returns what the function would return on row-major copies of its arrays, and raises what
    it would raise. A later call skips the Python code only where that is known to change nothing.

    layout: the names of the axes, such as "NHWC", for pooling and convolution. Give one for every
        array of that rank, a tuple by position, or a dict by parameter name.
    cache_size: how many signatures to keep, each a set of shapes, types and other arguments. The
        least recently used goes first.
    cache_bytes: how much memory they may hold, beyond what the latest one needs. None starts at
        64 MiB, and grows up to 1 GiB if signatures that were dropped come back.
    inplace: True writes the function's changes to its arguments into the caller's arrays.
    strict: True raises a ValidationError at a break, where NumPy would have had to take a step.
    dynamic: whether kernels take lengths and numbers at run time, so that new ones compile nothing.
        With None they do so once one has been seen to vary. No result depends on it.

    `profile` is that of `WorkloadSketch`, and the other settings are those of its `compile`.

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
        "strict": strict,
        "dynamic": dynamic,
        "cache_bytes": cache_bytes,
    }

    def decorate(function: Callable[..., Any]) -> JitFunction:
        return JitFunction(function, layout, cache_size, profile, **options)

    return decorate if function is None else decorate(function)
