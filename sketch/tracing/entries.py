"""The traces that a jit function keeps by signature, and the proof that lets one serve."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary, ref

import numpy as np

from sketch.ir.graph import Array
from sketch.locks import ForkSafeLock
from sketch.native.executable import BoundProgram
from sketch.targets.budget import CacheBudget, Footprint, Tally
from sketch.targets.options import options_if_cached
from sketch.tensor_info import brief
from sketch.tracing import signatures
from sketch.tracing.arguments import Call
from sketch.tracing.classes import ShapeClass, class_of, lengths_of, without_shapes
from sketch.tracing.footprints import footprint_of_trace, objects_in
from sketch.tracing.formulas import Formulas, formulas_of
from sketch.tracing.proof import Argument, Doubt, Guard, TooCostly, guard_for
from sketch.tracing.rebinding import Rebinding
from sketch.tracing.reuse import Compiled, CompiledGraphs
from sketch.tracing.running import Run, Subject
from sketch.tracing.tape.context import is_disabled
from sketch.tracing.tape.numbers import are_same, differ
from sketch.tracing.trace import Trace
from sketch.workload import Workload

clock = itertools.count()
_VARYING = Doubt("its numbers vary")
_UNSEARCHED = Doubt("its last call had a break or other numbers")


class _Lent(NamedTuple):
    """What runs another shape of an entry's class, and the lengths of its arrays."""

    call: Callable[..., Any]
    lengths: list[int]


@dataclass(slots=True, weakref_slot=True)
class Entry:
    trace: Trace
    # Whether the function would record the same again, and do nothing else.
    is_proven: Callable[[], bool]
    # The signature, or None where nothing is known of what the function reads.
    owner: Hashable
    # What stands in the way of proof, and how many calls in a row have had none.
    doubt: Doubt | None = None
    doubted: int = 0
    # Where the function runs at each call, what its tape has to end with for `trace` to serve.
    ending: Hashable = None
    numbers: Sequence[Any] = ()
    # Set once a call has ended alike but for its numbers.
    rebinding: Rebinding | None = None
    # Whether symbols can stand for its floats, and what they showed once a call differed in those.
    takes_symbols: bool = False
    formulas: Formulas | None = None
    # The arrays that the function is known to read, other than its arguments.
    captured: Sequence[Array] = ()
    last_used: int = 0
    compiled: Compiled | None = None
    # The constants that `compiled` takes as inputs.
    values: list[Array] = field(default_factory=list)
    # Set where a call is nothing but a call of this workload, whose errors need no line.
    direct: Callable[..., Any] | None = None
    # The files and lines of the steps that can fail for some data.
    failing: Sequence[tuple[str, int]] = ()
    # The class of shapes that its plan serves, and the programs for the latest of those, by their
    # signatures. `is_narrow` says that the function has been found to have no such class.
    shape_class: ShapeClass | None = None
    programs: dict[Hashable, _Lent] = field(default_factory=dict)
    is_narrow: bool = False
    # The entries for those shapes on which the function records another graph.
    alternatives: Sequence[ref[Entry]] = ()
    guard_footprint: Footprint = field(default_factory=dict)
    # Measured when it is first needed, since a function may be traced again at every call.
    _footprint: Footprint | None = None

    @staticmethod
    def guarded(trace: Trace, guard: Guard, signature: Hashable) -> Entry:
        test, footprint = guard.compiled(), guard.footprint()
        entry = Entry(trace, test, signature, captured=guard.arrays, guard_footprint=footprint)
        entry.takes_symbols = not guard.sees_through
        return entry

    def and_alternatives(self) -> list[Entry]:
        return [self, *(entry for each in self.alternatives if (entry := each()))]

    def located(self, error: Exception) -> Exception:
        """Returns a call's error with the lines that it may come from."""
        if self.failing and not str(error).startswith(("run:", "jit:")):
            places = " or ".join(f"{path}, line {line}" for path, line in self.failing[:3])
            error.add_note(
                f"The step that failed is at {places}{', or later' * (len(self.failing) > 3)}."
            )
        return error

    def footprint(self) -> Footprint:
        if self._footprint is None:
            self._footprint = footprint_of_trace(self.trace) | self.guard_footprint
        return self._footprint | (self.compiled.footprint if self.compiled else {})


class Proof(NamedTuple):
    """What a search found before the function ran: a guard, or else a doubt."""

    guard: Guard | None
    doubt: Doubt | None
    owner: Hashable
    captured: Sequence[Array] = ()


class Entries:
    def __init__(
        self,
        subject: Subject,
        size: int,
        budget: CacheBudget,
        options: Mapping[str, Any],
        dynamic: bool | None,
    ) -> None:
        self._subject, self._size, self.budget = subject, size, budget
        self.current: dict[Hashable, Entry] = {}
        # Traces from a pickle, which serve their signatures until what the function reads changes.
        self.stored: dict[Hashable, Entry] = {}
        # False where a trace could not be made again, so that none may be dropped.
        self.may_drop = True
        self.graphs = CompiledGraphs(size, options, dynamic)
        # Held while compiling, so that threads which arrive together do it once.
        self.lock = ForkSafeLock()
        # The bytes of the entries that have not been held against the budget yet.
        self._untallied = 0
        # By a tape's ending, the latest entry that had it, for as long as that is kept.
        self._siblings: WeakValueDictionary[Hashable, Entry] = WeakValueDictionary()
        # By a signature without its floats, the entry that has formulas for those.
        self._with_formulas: WeakValueDictionary[Hashable, Entry] = WeakValueDictionary()
        # By a signature without its shapes, the latest entry, and the latest with a class.
        self._other_shapes: WeakValueDictionary[Hashable, Entry] = WeakValueDictionary()
        self._with_class: WeakValueDictionary[Hashable, Entry] = WeakValueDictionary()
        # By signature, the entry that has a program for it.
        self._lenders: WeakValueDictionary[Hashable, Entry] = WeakValueDictionary()
        self._options = options
        # The hashes of the latest calls' signatures and numbers that had no entry of their own.
        self._passing: set[int] = set()

    @property
    def signatures(self) -> set[Hashable]:
        """Those that have an entry, or a program of some entry's class."""
        current = dict(self.current)
        return set(current).union(*(dict(entry.programs) for entry in current.values()))

    def proven(self, call: Call, signature: Hashable) -> Entry | None:
        """Returns an entry that serves the call without the function, if there is one."""
        entry = self.current.get(signature)
        if entry is not None and entry.is_proven():
            return entry
        with self.lock:
            stored = self.stored.pop(signature, None)
            if stored is not None and stored.owner is None:
                with suppress(Doubt):
                    stored = Entry.guarded(stored.trace, self._guard(call), signature)
            if stored is None or not stored.is_proven():
                return None
            self.stored[signature] = stored
            return self.remember(signature, replace(stored))

    def search(self, call: Call, signature: Hashable) -> Proof:
        """Finds what the function reads. It has yet to run."""
        earlier = self.current.get(signature)
        # A doubt seldom goes away, so the search is made again ever more rarely.
        if earlier and (earlier.doubted.bit_count() > 1 or isinstance(earlier.doubt, TooCostly)):
            return Proof(None, earlier.doubt, earlier.owner, earlier.captured)
        try:
            guard = self._guard(call)
        except Doubt as reason:
            return Proof(None, reason.with_traceback(None), None)
        return Proof(guard, None, signature, guard.arrays)

    def _guard(self, call: Call) -> Guard:
        fixed: list[Argument] = []

        def note(leaf: Any, path: signatures.Path) -> None:
            if type(leaf) not in signatures.SCALARS and not signatures.is_array(leaf):
                key = path[1] if len(path) == 2 else None
                fixed.append((key, self._subject.parameters.name_at(path), leaf))

        signatures.map_leaves(note, call)
        for nest in filter(signatures.is_nest, signatures.parts_of(call)):
            # A named tuple has methods, and a key may be any object.
            others = nest if isinstance(nest, dict) else [type(nest)]
            fixed += [(None, brief(x), x) for x in others if type(x) not in signatures.SCALARS]
        return guard_for(self._subject.function, fixed)

    def with_other_numbers(
        self, run: Run, ending: Hashable, signature: Hashable, proof: Proof | None
    ) -> Entry | None:
        """Returns an entry for just this call, if one that is kept differs only in its numbers.

        A call that comes again gets an entry of its own, so that later ones may skip the function.
        So does one with a `proof`, if the kept entry was made without any.
        """
        kept, numbers = self._siblings.get(ending), run.tape.draft.numbers
        if kept is None or kept.compiled is None or (kept.doubt is _UNSEARCHED and proof):
            return None
        call = hash((signature, *numbers))
        if call in self._passing or are_same(numbers, kept.numbers):
            return None
        kept.rebinding = kept.rebinding or Rebinding(kept.compiled, kept.values, kept.numbers)
        if (values := kept.rebinding.constants_for(numbers, run.sketch_with)) is None:
            return None
        if len(self._passing) >= self._size:
            self._passing.clear()
        self._passing.add(call)
        kept.last_used = next(clock)
        self._find_formulas(kept, run, ending, signature)
        return replace(kept, values=values, doubt=_VARYING)

    def _find_formulas(self, kept: Entry, run: Run, ending: Hashable, signature: Hashable) -> None:
        """The function is run once more, which nothing can tell, since it has had no effect."""
        floats, known = signatures.floats_of(*run.call), kept.formulas
        if not floats or not kept.takes_symbols or kept.rebinding is None:
            return
        key, earlier = signatures.without_floats(signature, *run.call), kept.trace.call
        if key != signatures.without_floats(kept.owner, *earlier):
            return
        if (known is None or not known.covers(floats)) and kept.is_proven():
            fixed = signatures.floats_of(*earlier) if known is None else known.fixed
            varying = [x for x in floats if x not in fixed or differ(floats[x], fixed[x])]
            if varying and not run.tape.effects.deed():
                kept.formulas = known = formulas_of(run, ending, floats, varying)
                kept.rebinding.constants_for(list(known.numbers or kept.numbers), run.sketch_with)
        if known is not None and known.program is not None:
            self._with_formulas[key] = kept

    def with_other_floats(self, call: Call, signature: Hashable) -> Entry | None:
        """Returns an entry for just this call, if its floats are proven to reach only its steps."""
        if not self._with_formulas:
            return None
        kept = self._with_formulas.get(signatures.without_floats(signature, *call))
        if kept is None or kept.formulas is None or kept.rebinding is None or not kept.is_proven():
            return None
        numbers = kept.formulas.numbers_for(signatures.floats_of(*call))
        if numbers is None or (values := kept.rebinding.constants_for(numbers, None)) is None:
            return None
        kept.last_used = next(clock)
        return Entry(kept.trace, bool, None, captured=kept.captured, compiled=kept.compiled,
                     values=values, failing=kept.failing)  # fmt: skip

    def widen(self, entry: Entry, run: Run, signature: Hashable) -> None:
        """Compiles a new entry for a class of shapes, if an earlier one differs only in those."""
        key, trace, tape = without_shapes(signature), entry.trace, run.tape
        other, self._other_shapes[key] = self._other_shapes.get(key), entry
        if other is None or entry.doubt or not other.is_proven() or not self.graphs.may_vary:
            return
        # What becomes of a loop depends on sizes in ways that a run of one graph does not follow.
        is_plain = trace.is_flat and not (
            trace.written or tape.step.has_checks or tape.has_had_turns
        )
        is_plain &= not self._subject.inplace and all(type(x) is np.ndarray for x in run.arrays)
        entry.is_narrow = other.is_narrow or not is_plain
        if entry.is_narrow or not (options := options_if_cached(self._options, dynamic=True)):
            return
        with self.lock:
            if found := class_of(run, trace.sketch, options):
                entry.shape_class, binding = found
                self._finish(
                    entry, self.graphs.of_binding(trace.sketch, entry.owner, binding), True
                )
                earlier = latest.and_alternatives() if (latest := self._with_class.get(key)) else []
                entry.alternatives = [ref(x) for x in earlier if x.shape_class != entry.shape_class]
                self._with_class[key] = entry
            entry.is_narrow = not found

    def of_class(self, signature: Hashable, arrays: Sequence[Any]) -> Callable[..., Any] | None:
        """Returns what runs a call that has no entry, if it is in the class of one that has."""
        lender = self._lenders.get(signature)
        if lender is not None and (lent := lender.programs.get(signature)):
            return lent.call if lender.is_proven() else None
        latest = self._with_class.get(without_shapes(signature)) if self._with_class else None
        if latest is None or is_disabled() or any(type(x) is not np.ndarray for x in arrays):
            return None
        for lender in latest.and_alternatives():
            assert lender.shape_class is not None
            if lender.is_proven() and (bound := lender.shape_class.program_for(arrays)):
                return self._lent(lender, signature, bound, lengths_of(arrays))
        return None

    def _lent(
        self, lender: Entry, signature: Hashable, bound: BoundProgram, lengths: list[int]
    ) -> Callable[..., Any]:
        """Keeps a program of an entry's class for later calls, and returns what runs it."""
        call = _direct_call(bound, lender.trace)
        assert call is not None
        with self.lock:
            lender.programs[signature], self._lenders[signature] = _Lent(call, lengths), lender
            if len(lender.programs) > self._size:
                self._lenders.pop(oldest := next(iter(lender.programs)), None)
                del lender.programs[oldest]
        lender.last_used = next(clock)
        return call

    def add(
        self, run: Run, ending: Hashable, signature: Hashable, proof: Proof | None
    ) -> Entry | None:
        """Returns the entry for a function that has just run, and has that `ending`."""
        if proof is None:
            # It is too late for a guard, but the owner decides what is compiled in.
            late = self.search(run.call, signature)
            proof = late._replace(guard=None, doubt=late.doubt or _UNSEARCHED)
        earlier = self.current.get(signature)
        numbers = run.tape.draft.numbers
        is_alike = earlier is not None and (earlier.ending, earlier.owner) == (ending, proof.owner)
        if earlier is not None and is_alike and are_same(earlier.numbers, numbers):
            entry = self._judged(run, earlier.trace, proof, earlier.doubted)
            entry.values, entry.direct = earlier.values, earlier.direct
            entry.compiled, entry._footprint = earlier.compiled, earlier._footprint
        elif (trace := run.trace()) is not None:
            entry = self._judged(run, trace, proof, earlier.doubted if earlier else 0)
        else:
            return None
        entry.ending, entry.numbers = ending, numbers
        entry.failing = run.tape.step.listing.places if run.tape.step.has_checks else ()
        with self.lock:
            self.budget.note_miss(signature)
            if entry.numbers:
                self._siblings[ending] = entry
            return self.remember(signature, entry)

    def _judged(self, run: Run, trace: Trace, proof: Proof, doubted: int) -> Entry:
        guard, doubt, owner, captured = proof
        if guard is not None:
            if deed := run.tape.effects.deed() or guard.unseen_effect(run.tape.rewritten):
                doubt = Doubt(deed)
            elif guard.outweighs(len(trace.sketch._steps), run.seconds):
                doubt = TooCostly(f"checking `{guard.costliest}` for changes would take longer")
            elif (entry := Entry.guarded(replace(trace, doubt=None), guard, owner)).is_proven():
                return entry
            else:
                doubt = Doubt(f"the function both reads and changes `{guard.first_failure()}`")
        trace = trace if trace.doubt == str(doubt) else replace(trace, doubt=str(doubt))
        return Entry(trace, lambda: False, owner, doubt, doubted + 1, captured=captured)

    def remember(self, signature: Hashable, entry: Entry) -> Entry:
        entry.last_used = next(clock)
        self.current[signature] = entry
        if len(self.current) > self._size:
            oldest, _ = min(list(self.current.items()), key=lambda pair: pair[1].last_used)
            self.current.pop(oldest, None)
        return entry

    def compile(self, entry: Entry) -> Entry:
        """Returns the entry, once it has its workload."""
        with self.lock:
            if entry.compiled is None:
                count = self.graphs.count
                found, entry.values = self.graphs.find(entry.trace.sketch, entry.owner)
                self._finish(entry, found, is_new=self.graphs.count != count)
        return entry

    def _finish(self, entry: Entry, compiled: Compiled, is_new: bool) -> None:
        trace = entry.trace
        if trace.is_flat and not (entry.values or trace.written or entry.failing):
            entry.direct = _direct_call(compiled.workload, trace)
        # Last, since other threads take it to mean that the entry is ready.
        entry.compiled = compiled
        if entry.doubted <= 1 or is_new:
            self.trim(entry)

    def shown(self, entry: Entry) -> Workload:
        """Returns a workload that takes just the call's arrays, and explains how `jit` uses it."""
        compiled, trace = self.compile(entry).compiled, entry.trace
        assert compiled is not None
        return self.graphs.shown(compiled, entry.values, trace.sketch, trace.doubt)

    def trim(self, newest: Entry) -> None:
        """Drops the traces and the code that do not fit the budget, least recently used first."""
        with self.lock:
            # A tally visits every entry, so small ones are left to add up first.
            self._untallied += (size := sum(newest.footprint().values()))
            if not self.may_drop or self._untallied <= self.budget.limit // 16:
                return
            tally, self._untallied = Tally(self.budget.limit, newest.footprint()), size
            for signature, entry in sorted(self.current.items(), key=lambda x: -x[1].last_used):
                if not tally.admits(footprint := entry.footprint()):
                    self.budget.note_drop(
                        signature, tally.extra(footprint), objects_in(entry.trace)
                    )
                    del self.current[signature]
            self.graphs.trim(tally)


def _direct_call(workload: Workload | BoundProgram, trace: Trace) -> Callable[..., Any] | None:
    if not trace.scalars:
        return workload.__call__
    if not isinstance(workload, BoundProgram):
        return None

    def call(*arrays: Any, out: Any = None) -> Any:
        results = workload(*arrays, out=out)
        if out is not None:
            return results
        return tuple(trace.with_scalars(results)) if type(results) is tuple else results[()]

    return call
