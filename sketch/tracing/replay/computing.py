"""Takes a followed turn's steps on arrays and numbers in NumPy, in a way that can be undone."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from sketch.tracing.replay.memory import Undo, are_apart, owner_of
from sketch.tracing.replay.routes import Computation, NoRoute, Register, mapped, rebuilt
from sketch.tracing.replay.samples import (
    SCALARS,
    Sample,
    Samples,
    is_constant,
    register_or_constant,
)
from sketch.tracing.tape.calls import name_of, target_of
from sketch.tracing.tape.journal import Line
from sketch.tracing.tape.lowering import can_record

_MOST_COMPUTATIONS, MOST_ITEMS = 1500, 64


class Computing(Samples):
    def __init__(self) -> None:
        super().__init__()
        self.undo = Undo()
        # Where the instruction that is being followed stands in the source.
        self.line: Line = ("", 0)
        self._written: set[Register] = set()
        self._count = 0

    def compute(
        self,
        function: Any,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any] | None = None,
        is_draw: bool = False,
    ) -> Any:
        """Returns what stands for a call's result. Its samples are arrays and scalars."""
        self._count += 1
        if self._count > _MOST_COMPUTATIONS:
            raise NoRoute("a turn has too many steps")
        call = tuple(arguments), dict(keywords or {})
        samples: list[Sample] = []

        def argument(held: Any) -> Any:
            if type(held) is Sample:
                samples.append(held)
            return register_or_constant(held)

        positional, named = mapped(call[0], argument), mapped(call[1], argument) if keywords else {}
        operands = tuple([each.register for each in samples])
        computation = Computation(function, positional, named, self.line, operands, is_draw=is_draw)
        arrays = [each for each in samples if each.register.form is not None]
        target = target_of(function, *call) if arrays else None
        if target is not None:
            self._before_write(computation, target, call[0])
        if is_draw:
            self.undo.save_state(arguments[0].value)
        result = _result_of(function, call, arrays, target)
        same = next((each for each in arrays if each.value is result), None)
        if same is not None and target is None:
            _require_view(computation, arrays)
            same.register.measure()
            self.fixed([each for each in samples if each is not same])
            return same
        is_several = isinstance(result, tuple | list)
        results = list(result) if is_several else [] if result is None or same else [result]
        if not samples and ndarray not in map(type, results) and all(map(_is_plain, results)):
            return result
        if len(results) > MOST_ITEMS:
            raise NoRoute(f"{name_of(function)} gives a long list")
        made = [self._result(each, computation, arrays, results) for each in results]
        computation.results = tuple(each.register for each in made)
        computation.is_several = is_several
        self.route.operations.append(computation)
        return rebuilt(result, made) if is_several else made[0] if made else same

    def _before_write(self, computation: Computation, target: Any, arguments: Any) -> None:
        outs = computation.keywords.get("out")
        has_several = type(outs) is tuple and len(outs) > 1
        if type(target) is not Sample or target.register.form is None or has_several:
            raise NoRoute(f"{name_of(computation.function)} writes to what is not one array")
        is_store = computation.function is operator.setitem
        key = mapped(arguments[1], _value_of) if is_store else ...
        # NumPy passes over all of a mask, however few elements that picks.
        sizes = (x.size for x in (key if type(key) is tuple else (key,)) if type(x) is ndarray)
        computation.target = target.register
        computation.written = max(np.size(target.value[key]), *sizes, 0)
        if (root := target.register.root).is_outside:
            self._written.add(root)
            self.undo.save(target.value, key)

    def _result(
        self, value: Any, computation: Computation, arrays: Sequence[Sample], results: list[Any]
    ) -> Sample:
        if type(value) in SCALARS:
            return self.sample(value)
        function = computation.function
        if type(value) is not ndarray:
            raise NoRoute(f"{name_of(function)} gives a {name_of(type(value))}")
        sample = self.sample(value)
        owner = owner_of(value)
        if parents := [each for each in arrays if owner_of(each.value) is owner]:
            _require_view(computation, arrays)
            sample.register.parent, sample.register.recipe = parents[0].register, computation
        elif not owner.flags.owndata or not value.flags.writeable:
            raise NoRoute(f"{name_of(function)} gives an array whose memory is not its own")
        elif sum(type(each) is ndarray and owner_of(each) is owner for each in results) > 1:
            raise NoRoute(f"{name_of(function)} gives arrays that share memory")
        return sample

    def check_memory(self) -> None:
        """The turn has ended. No other array may overlap one that it has written."""
        arrays = [each for each in self.met.values() if each.register.is_outside]
        written = [each for each in arrays if each.register in self._written]
        others = [each.value for each in arrays if each.register not in self._written]
        if written and not are_apart([each.value for each in written], others):
            raise NoRoute("it writes to an array that may share memory with another")


def _is_plain(value: Any) -> bool:
    return type(value) in SCALARS or is_constant(value)


def _value_of(held: Any) -> Any:
    return held.value if type(held) is Sample else held


def _require_view(computation: Computation, arrays: Sequence[Sample]) -> None:
    """A route makes a view again whenever it needs it, so the elements must have no say in it."""
    function = computation.function
    if len(arrays) > 1 or function in (max, min) or not can_record(function):
        raise NoRoute(f"{name_of(function)} gives a view")


def _result_of(function: Any, call: Any, arrays: Sequence[Sample], target: Any) -> Any:
    """Makes the call. It fails if it tries to write to any array but `target`."""
    if arrays and getattr(function, "__module__", None) != "_operator":
        views = {id(each): each.value.view() for each in arrays if each is not target}
        for each in views.values():
            each.flags.writeable = False
        arguments, keywords = mapped(
            call, lambda x: views[id(x)] if id(x) in views else _value_of(x)
        )
        result = function(*arguments, **keywords)
        results = result if isinstance(result, tuple | list) else (result,)
        if target is not None or all(x.flags.writeable for x in results if type(x) is ndarray):
            return result
    # A view has to be one of the array itself, which may be written later.
    return function(*mapped(call[0], _value_of), **(call[1] and mapped(call[1], _value_of)))
