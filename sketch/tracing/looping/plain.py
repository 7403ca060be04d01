"""Leaves a loop to NumPy: its plain copy runs on real arrays, as if there were no `jit`."""

from __future__ import annotations

import dis
from collections.abc import Callable
from contextlib import ExitStack, suppress
from sys import getrefcount
from types import FrameType
from typing import Any

from sketch.tracing.interception.flow import BytecodeLoop
from sketch.tracing.interception.rewriting import original_of
from sketch.tracing.looping.reach import Reach, names_in
from sketch.tracing.tape.effects import Walk
from sketch.tracing.tape.lazy import LAZY, Lazy


class Plain:
    """A loop that runs without hooks. No tensor and no code with hooks may be in its reach."""

    def __init__(
        self, tape: Any, loop: BytecodeLoop, frame: FrameType, reason: Callable[[], str]
    ) -> None:
        """`reason` says afterwards why NumPy has run its turns."""
        self._tape, self._loop, self._reason = tape, loop, reason
        self._scope, self._line = frame.f_globals, (frame.f_code.co_filename, loop.line)
        # The tensors whose arrays it was given.
        self.lent: list[Lazy] = []
        self._undoing = ExitStack()

    def _reach(self, values: list[Any], most: float) -> Reach:
        reach, instructions = Reach(most), self._loop.instructions.values()
        names = [each.argval for each in instructions if each.opcode in dis.hasname]
        reach.add_names(names + names_in(each.argval for each in instructions), self._scope)
        return reach.of(values)

    def begin(self, values: list[Any], iterator: Any, most: float) -> bool:
        """Puts arrays in place of the tensors among and behind the values, and says if that is all.

        It looks at about `most` objects.
        """
        tape, reach = self._tape, self._reach([*values, iterator], most)
        if reach.needs_hooks or any(each._elements.tape is not tape for each in reach.tensors):
            return False
        for holder in reach.holders:
            self._note_places(holder)
        walk = Walk(self._array_of)
        values[:] = map(walk.replaced, values)
        for holder in (*reach.holders, *reach.rewritten):
            walk.replaced(holder)
        if reach.holders:
            walk.inside(
                self._scope, [x for x, item in self._scope.items() if type(item) in LAZY], 0
            )
            if self._reach([*values, iterator], most).tensors:
                return False
        elif any(id(each) not in set(map(id, self.lent)) for each in reach.tensors):
            return False
        # Nothing will see what it writes, the caller's arrays included.
        tape.before_write(self)
        tape.effects.note("it has a loop that is left to NumPy")
        if reach.may_print:
            tape.hide_progress()
        for function in reach.rewritten:
            self._undoing.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = original_of(function.__code__)
        self._undoing.enter_context(tape.timed("NumPy", self._reason, (self._line,)))
        return True

    def _array_of(self, tensor: Lazy) -> Any:
        self.lent.append(tensor)
        return self._tape.expose(tensor, "a loop that is left to NumPy")

    def _note_places(self, holder: Any) -> None:
        """Sees to it that the tensors in an object's attributes or a dict are put back."""
        with suppress(AttributeError):
            holder = holder if type(holder) is dict else object.__getattribute__(holder, "__dict__")
            for key, item in holder.items():
                if type(item) in LAZY and item._elements.base is None:
                    self._undoing.callback(_put_back, holder, key, item)

    def end(self) -> None:
        self._undoing.close()


def _put_back(holder: dict[Any, Any], key: Any, tensor: Lazy) -> None:
    # The references are the holder's, the tensor's and that of `getrefcount`.
    if holder.get(key) is tensor._elements.array and getrefcount(holder[key]) == 3:
        holder[key] = tensor
