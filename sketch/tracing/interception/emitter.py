"""The instructions that call a hook and leave the stack as it was."""

from __future__ import annotations

import dis
from collections.abc import Sequence
from typing import Any

from sketch.tracing.interception.assembler import Bytecode


class Emitter:
    def __init__(self, constants: list[Any]) -> None:
        """It adds to `constants`, which are those of the code."""
        self._constants = constants
        self._places: dict[object, int] = {}

    def _load(self, constant: object) -> Bytecode:
        if constant not in self._places:
            self._places[constant] = len(self._constants)
            self._constants.append(constant)
        return Bytecode("LOAD_CONST", self._places[constant])

    def _calling(self, hook: object, arguments: Sequence[int | Bytecode]) -> list[Bytecode]:
        """An integer stands for the value that lies so deep in the stack, 1 being the top."""
        loads = [
            Bytecode("COPY", each + above) if isinstance(each, int) else each
            for above, each in enumerate(arguments, 1)
        ]
        return [self._load(hook), *loads, *_call(len(loads))]

    def _telling(self, hook: object, *arguments: int | Bytecode) -> list[Bytecode]:
        return [*self._calling(hook, arguments), Bytecode("POP_TOP")]

    def _asking(self, hook: object, depth: int, *arguments: int | Bytecode) -> list[Bytecode]:
        """Calls a hook, and puts its result in place of the value that lies `depth` deep."""
        return [
            *self._calling(hook, arguments),
            Bytecode("SWAP", depth + 1),
            Bytecode("POP_TOP"),
        ]


def _call(count: int) -> list[Bytecode]:
    """Calls a function that has no NULL beside it. Its first argument takes the place of `self`."""
    names = ["PRECALL", "CALL"] if "PRECALL" in dis.opmap else ["CALL"]
    return [Bytecode(name, count - 1) for name in names]
