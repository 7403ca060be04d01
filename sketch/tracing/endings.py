"""What a function that had no break returned, and the one graph that gives it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from sketch.errors import ValidationError
from sketch.tensor import Tensor
from sketch.tensor_info import brief
from sketch.tracing.arguments import Argument, Call
from sketch.tracing.selections import UNKNOWN_LENGTH
from sketch.tracing.signatures import SCALARS, Path, map_leaves, parts_of, signature_of
from sketch.tracing.tape.effects import Walk
from sketch.tracing.tape.lazy import LAZY
from sketch.tracing.tape.lowering import StretchLowering
from sketch.tracing.tape.operands import NoKernel, Operands
from sketch.tracing.tape.steps import FixedArgument
from sketch.tracing.tape.tape import Tape
from sketch.tracing.trace import Trace
from sketch.tracing.variables import value_of


class _ValueNumber(int):
    """The number of a value of the stretch."""

    __slots__ = ()


class _Kept(int):
    """The position of a constant among those that were returned."""

    __slots__ = ()


class Ending:
    """A result with a number for each array, so that it keeps no tensor alive."""

    def __init__(self, tape: Tape, result: Any, written: Sequence[Argument]) -> None:
        """`written` are the arguments, if changes are written back. Raises NoKernel."""
        self._constants: list[FixedArgument] = []
        # The place among the arrays and the name of each changed argument, by its value.
        self._changed = {
            each.root.index: (place, each.name)
            for place, each in enumerate(written)
            if each.root is not None and each.is_changed
        }
        self.has_tensors = bool(self._changed)
        try:
            self._returned = map_leaves(lambda leaf, _: self._numbered(tape, leaf), result)
        except RecursionError:
            raise NoKernel("the function returned a list or dict that holds itself") from None
        if any(type(x) is dict and Walk.tensors_of(list(x)) for x in parts_of(self._returned)):
            raise NoKernel(
                "the function returned a dict with a tensor as a key; use int() or float()"
            )
        shown, constants = signature_of(self._returned, []), [x.key for x in self._constants]
        # Equal for calls that the same trace would serve, but for the tape's numbers.
        self.key: Hashable = tape.step.serial, shown, *self._changed, None, *constants

    def _numbered(self, tape: Tape, leaf: Any) -> Any:
        if type(leaf) in LAZY:
            if leaf._elements.tape is not tape:
                leaf = leaf._elements.tape.expose(leaf, "another jit function")
            elif leaf._elements.form.shape is None:
                raise NoKernel(UNKNOWN_LENGTH)
        if issubclass(type(leaf), SCALARS):
            return leaf
        if type(leaf) is not np.ndarray and not isinstance(leaf, Tensor):
            raise NoKernel(
                f"the function returned {brief(leaf)}; return tensors, alone or in tuples, lists "
                "and dicts"
            )
        (entered,), _ = Operands(tape, None, []).entered([leaf], None, None)
        if type(entered) is FixedArgument:
            self._constants.append(entered)
            return _Kept(len(self._constants) - 1)
        self.has_tensors = True
        return _ValueNumber(entered._elements.index)

    def require_outputs(self) -> None:
        if not self.has_tensors and not self._constants:
            raise ValidationError(
                f"jit: the function returned {brief(self._returned)}, which holds no tensor; pass "
                "it at least one array, and return what is computed from that, or use inplace=True "
                "if it changes its arguments"
            )

    def trace(self, lowering: StretchLowering, described: Call) -> Trace:
        """`lowering` is that of the call's one stretch, and is used up."""
        sketch, changed = lowering.sketch, dict(self._changed)
        written, scalars = dict[int, int](), set[int]()

        def new_output(leaf: Any, path: Path) -> Any:
            if type(leaf) is _Kept:
                tensor = sketch.constant(self._constants[leaf].value)
            elif type(leaf) is _ValueNumber:
                tensor = lowering.values[leaf]
                if leaf in changed:
                    written[len(sketch._outputs)], _ = changed.pop(leaf)
                if lowering.values[leaf]._is_scalar:
                    scalars.add(len(sketch._outputs))
            else:
                return leaf
            name = ".".join(map(str, path)) if any(isinstance(key, str) for key in path) else None
            sketch.output(tensor, None if name in sketch._outputs else name)
            return tensor.info

        returned = map_leaves(new_output, self._returned)
        for index, (_, name) in list(changed.items()):
            new_output(_ValueNumber(index), (name,))
        return Trace(sketch, described, returned, written, None, frozenset(scalars))

    def on_host(self, tape: Tape) -> Any:
        """Records the steps in the tape's host sketch, and returns tensors of that."""
        for _, name in self._changed.values():
            raise ValidationError(
                f"jit: argument {name!r} cannot be changed in place while a sketch is being "
                "recorded; pass a tensor of the calling jit function"
            )
        given = [x if isinstance(x, Tensor) else tape.host.constant(x) for x in tape.inputs]
        values = StretchLowering(tape.step, tape.host, tape.draft.numbers, given).values

        def handed_over(leaf: Any, path: Path) -> Any:
            if type(leaf) is _Kept:
                return self._constants[leaf].value.copy()
            return value_of(values[leaf]) if type(leaf) is _ValueNumber else leaf

        return map_leaves(handed_over, self._returned)
