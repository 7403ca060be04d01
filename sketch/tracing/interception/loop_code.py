"""The bytecode that loops get: hooks where they start, turn and end, and a plain copy of each.

A *plain copy* has no hooks. The copies follow the code, which jumps to one that is best left alone.
"""

from __future__ import annotations

import dis
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

from sketch.tracing.interception.assembler import LAST_IN_BLOCK, Bytecode, CodeBlock, target_of
from sketch.tracing.interception.emitter import Emitter
from sketch.tracing.interception.flow import BytecodeLoop, loops_of

_JUMP_IF = "POP_JUMP_FORWARD_IF_" if sys.version_info < (3, 12) else "POP_JUMP_IF_"
_JUMP_BACK = "JUMP_BACKWARD_NO_INTERRUPT"
_POP = Bytecode("POP_TOP")
_TO_BOOL = [Bytecode("TO_BOOL")] if "TO_BOOL" in dis.opmap else []
LOAD_CELL = "LOAD_FAST" if sys.version_info >= (3, 13) else "LOAD_CLOSURE"
# From 3.15, an index lies on the stack above a loop's iterator.
DEPTH_OF_ITERATOR = 2 if sys.version_info >= (3, 15) else 1
# FOR_ITER names the first of these as its target, and itself jumps past so many of them.
_JUMPED_PAST = {(3, 11): 0, (3, 13): 2}.get(sys.version_info[:2], 1)


class LoopHooks(NamedTuple):
    """Each is given the `BytecodeLoop`, and all but `leaving` its iterator, or None if it has none.

    `turning` and `leaving` return None, or else a value for each of the loop's carried variables,
    and then whether to go on in the plain copy.
    """

    entering: Callable[[BytecodeLoop, Any], None]
    # A turn may be about to start.
    turning: Callable[[BytecodeLoop, Any], Sequence[Any] | None]
    # The code has come to where the loop ends, though perhaps not from inside it.
    leaving: Callable[[BytecodeLoop], Sequence[Any] | None]
    # A turn of the plain copy starts, and the loop has watchers. It is also given the turn's item
    # and the loop's cells. It returns None, or else: for each kept variable, None or a tuple of its
    # new value; whether it has run the turn itself; and whether to go back to the code with hooks.
    replaying: Callable[..., Sequence[Any] | None]


class LoopEditor(Emitter):
    def __init__(
        self,
        code: CodeType,
        instructions: Mapping[int, dis.Instruction],
        constants: list[Any],
        hooks: LoopHooks,
    ) -> None:
        super().__init__(constants)
        self._code, self._instructions, self._hooks = code, instructions, hooks
        self._following = dict(itertools.pairwise(instructions))
        self._loops = loops_of(code, instructions)
        # By offset, the loops that end there, the innermost first.
        self._ended: dict[int, list[BytecodeLoop]] = {}
        for loop in reversed(self._loops):
            for offset in loop.exits:
                self._ended.setdefault(self._landing(loop, offset), []).append(loop)

    def ahead_of(self, offset: int) -> list[CodeBlock]:
        """Returns what comes before an instruction. The first block has its offset as a label."""
        blocks = [CodeBlock(offset, offset, [])]
        for loop in self._ended.get(offset, ()):
            asking = self._calling(self._hooks.leaving, [self._load(loop)])
            blocks += self._around_loop(asking, loop, offset)
        return blocks + [
            x for loop in self._loops if loop.head == offset for x in self._at_head(loop)
        ]

    def plain_copies(self) -> list[CodeBlock]:
        return [block for loop in self._loops for block in self._plain_copy(loop)]

    def _landing(self, loop: BytecodeLoop, offset: int) -> int:
        """Returns the offset of the first instruction that runs after one of the loop's exits."""
        is_exhausted = loop.is_for and offset == target_of(loop.instructions[loop.head])
        for _ in range(_JUMPED_PAST if is_exhausted else 0):
            offset = self._following[offset]
        return offset

    def _at_head(self, loop: BytecodeLoop) -> list[CodeBlock]:
        given = [self._load(loop), DEPTH_OF_ITERATOR if loop.is_for else self._load(None)]
        asking = self._calling(self._hooks.turning, given)
        return [
            CodeBlock(None, loop.head, self._telling(self._hooks.entering, *given)),
            CodeBlock(("turn", loop.head), loop.head, []),
            *self._around_loop(asking, loop, loop.head, (loop, loop.head)),
        ]

    def _around_loop(
        self, asking: list[Bytecode], loop: BytecodeLoop, origin: int, plain: object = None
    ) -> list[CodeBlock]:
        """Calls a hook, assigns the variables that it gives, and jumps to `plain` if it says so."""
        names, cells = variables_of(self._code), self._code.co_cellvars + self._code.co_freevars
        unchanged = object()
        assigning = [
            Bytecode("COPY", 1),
            Bytecode(f"{_JUMP_IF}NONE", target=unchanged),
            Bytecode("UNPACK_SEQUENCE", len(loop.carried) + 1),
            *(
                Bytecode("STORE_DEREF" if name in cells else "STORE_FAST", names.index(name))
                for name in loop.carried
            ),
        ]
        if plain is not None:
            assigning += Bytecode(f"{_JUMP_IF}TRUE", target=plain), self._load(None)
        return [
            CodeBlock(None, origin, asking + assigning),
            CodeBlock(unchanged, origin, [_POP]),
        ]

    def _at_plain_turn(self, loop: BytecodeLoop) -> list[CodeBlock]:
        """Lets a watcher replay turns. A loop with none pays only for testing an empty list."""
        names, head, nothing = variables_of(self._code), loop.head, self._load(None)
        unchanged, replayed, again, plain = object(), object(), object(), object()
        cells = [Bytecode(LOAD_CELL, names.index(name)) for name in loop.cells]
        taken = [DEPTH_OF_ITERATOR + 1, 1] if loop.is_for else [nothing, nothing]
        asking = [
            self._load(loop.watchers),
            *_TO_BOOL,
            Bytecode(f"{_JUMP_IF}FALSE", target=plain),
            *self._calling(self._hooks.replaying, [self._load(loop), *taken, *cells]),
            Bytecode("COPY", 1),
            Bytecode(f"{_JUMP_IF}NONE", target=unchanged),
            Bytecode("UNPACK_SEQUENCE", len(loop.kept) + 2),
        ]
        blocks = [CodeBlock(None, head, asking)]
        for name in loop.kept:
            assigning = [
                Bytecode("COPY", 1),
                Bytecode(f"{_JUMP_IF}NONE", target=(left := object())),
                Bytecode("UNPACK_SEQUENCE", 1),
                Bytecode("STORE_FAST", names.index(name)),
                nothing,
            ]
            blocks += [CodeBlock(None, head, assigning), CodeBlock(left, head, [_POP])]
        running = [
            Bytecode(f"{_JUMP_IF}TRUE", target=replayed),
            Bytecode(f"{_JUMP_IF}FALSE", target=plain),
            Bytecode(_JUMP_BACK, target=self._following[head] if loop.is_for else ("turn", head)),
        ]
        ending = [
            *([Bytecode("SWAP", 2), _POP] if loop.is_for else []),
            Bytecode(f"{_JUMP_IF}FALSE", target=again),
            Bytecode(_JUMP_BACK, target=("turn", head)),
        ]
        return [
            *blocks,
            CodeBlock(None, head, running),
            CodeBlock(replayed, head, ending),
            CodeBlock(again, head, [Bytecode(_JUMP_BACK, target=(loop, head))]),
            CodeBlock(unchanged, head, [_POP]),
            CodeBlock(plain, head, []),
        ]

    def _plain_copy(self, loop: BytecodeLoop) -> list[CodeBlock]:
        """Returns the loop as it was. Wherever it ends, it jumps back to the code with hooks."""

        def label_of(offset: int) -> object:
            return (loop, offset) if offset in loop.instructions else offset

        def label(offset: int | None) -> object:
            return self.label_of_jump(loop.head, offset)

        def leaving(offset: int) -> CodeBlock:
            landing = self._landing(loop, offset)
            jumped_past = [x for at, x in self._instructions.items() if offset <= at < landing]
            back = Bytecode(_JUMP_BACK, target=label(landing))
            return CodeBlock((loop, offset), offset, [*map(self._as_it_was, jumped_past), back])

        blocks = []
        for offset, original in loop.instructions.items():
            copy, target = self._as_it_was(original), target_of(original)
            if target is not None:
                is_back_out = "BACKWARD" in copy.name and target in loop.exits
                copy = copy._replace(target=label(target) if is_back_out else (loop, target))
            own = [CodeBlock(None, offset, [copy])]
            if offset == loop.head:
                # A signal's error at a jump back is put down to the instruction before its target.
                blocks.append(CodeBlock(None, offset, [Bytecode("NOP")], label_of))
                watched = self._at_plain_turn(loop)
                own = own + watched if loop.is_for else watched + own
            blocks.append(CodeBlock((loop, offset), offset, []))
            blocks += [each._replace(label_of=label_of) for each in own]
            following = self._following.get(offset)
            if following in loop.exits and original.opname not in LAST_IN_BLOCK:
                blocks.append(leaving(following)._replace(label=None))
        return blocks + [leaving(offset) for offset in sorted(loop.exits)]

    def _as_it_was(self, original: dis.Instruction) -> Bytecode:
        if original.opname == "LOAD_CONST" and type(original.argval) is CodeType:
            self._constants.append(original.argval)
            return Bytecode("LOAD_CONST", len(self._constants) - 1)
        return Bytecode(original.opname, original.arg or 0)

    def label_of_jump(self, offset: int, target: int | None) -> object:
        """A jump to a loop's head from inside it starts a turn, and does not enter the loop."""
        is_turning = any(x.head == target and offset in x.instructions for x in self._loops)
        return ("turn", target) if is_turning else target


def variables_of(code: CodeType) -> list[str]:
    """Returns the names of its variables and cells, as instructions number them."""
    return [*dict.fromkeys(code.co_varnames + code.co_cellvars), *code.co_freevars]
