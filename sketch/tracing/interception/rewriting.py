"""Rewrites bytecode so that it calls a hook before each call, operator, store and loop.

It works on bytecode and not on source, because code from `exec`, a prompt or a pickle has no
source, and a file may have been edited since it was imported. Only instructions are added, so
names, cells and source positions stay as they are, and the user's frame still makes each call.
After the code comes a *plain copy* of each loop, without hooks, for a loop that is best left alone.
"""

from __future__ import annotations

import dis
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

from sketch.tracing.interception.assembler import (
    LAST_IN_BLOCK,
    Block,
    Instruction,
    assembled,
    handlers_of,
    instructions_of,
    target_of,
)
from sketch.tracing.interception.flow import Loop, loops_of

# Wrong bytecode can crash the interpreter, so only the versions that are tested are rewritten.
IS_SUPPORTED = sys.implementation.name == "cpython" and sys.version_info < (3, 16)

# A plain call has a NULL on the stack beside its callee: above it from 3.13, and below it before.
_IS_NULL_ABOVE = sys.version_info >= (3, 13)
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
# These belong to the call that follows them, so nothing may come between.
_CALL_PREFIXES = ("KW_NAMES", "PRECALL")
_JUMP_IF = "POP_JUMP_FORWARD_IF_" if sys.version_info < (3, 12) else "POP_JUMP_IF_"
# From 3.15, an index lies on the stack above a loop's iterator.
_DEPTH_OF_ITERATOR = 2 if sys.version_info >= (3, 15) else 1
# FOR_ITER names the first of these as its target, and itself jumps past so many of them.
_JUMPED_PAST = {(3, 11): 0, (3, 13): 2}.get(sys.version_info[:2], 1)
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_OPERATORS = {
    "+": "add", "&": "and", "//": "floordiv", "<<": "lshift", "@": "matmul", "*": "mul", "%": "mod",
    "|": "or", "**": "pow", ">>": "rshift", "-": "sub", "/": "truediv", "^": "xor",
    "UNARY_NEGATIVE": "neg", "UNARY_INVERT": "invert",
}  # fmt: skip
_MOST_SHOWN = 16
# Arrays lack these, so a plain one has to become a tensor first.
METHODS_OF_TENSORS = ("with_layout", "to_layout")
# By the id of what it was rewritten into, which lives for as long as the original does.
_originals: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()


class Unseen:
    """Stands for the arguments of a call that has too many to show, or has `*` or `**`."""


class Hooks(NamedTuple):
    # Each of these returns what takes the place of its first argument: a callee, given the values
    # of its arguments; an object that is subscripted, given the key and any value to store; one
    # whose attribute is read, given the name; and the left operand of an operator or of its form
    # with `=`, given the other operand and the operator's name.
    callee: Callable[..., Any]
    loaded: Callable[[Any, Any], Any]
    stored: Callable[[Any, Any, Any], Any]
    attribute_owner: Callable[[Any, str], Any]
    operand: Callable[[Any, Any, str], Any]
    updated: Callable[[Any, Any, str], Any]
    # It returns what takes the place of the value in `holder.name = value`.
    attribute: Callable[..., Any]
    # These are only told: of an object or a global that is about to change, of what is about to be
    # iterated, and of a list or a dict that was just made.
    change: Callable[[Any], None]
    global_name: Callable[[str], None]
    loop: Callable[[Any], None]
    made: Callable[[Any], None]
    # These are given a `Loop` and its iterator, if it has one. The first is told that the loop is
    # entered, and the second that a turn may start. The third, given only the loop, is told that it
    # may have ended. The last two return None, or else a value for each of the loop's carried
    # variables and then whether to go on in the plain copy.
    entering: Callable[[Loop, Any], None]
    turning: Callable[[Loop, Any], Sequence[Any] | None]
    leaving: Callable[[Loop], Sequence[Any] | None]


class _Site(NamedTuple):
    """A call: how deep in the stack its callee lies, and whether it has `*` or `**`."""

    depth: int
    is_packed: bool


def is_rewritten(code: CodeType) -> bool:
    """Rewritten code has this class as its last constant."""
    return bool(code.co_consts) and code.co_consts[-1] is Unseen


def original_of(code: CodeType) -> CodeType:
    """Returns the code that was rewritten into this, if any was and it is still alive."""
    return _originals.get(id(code), code) if is_rewritten(code) else code


class Rewriter:
    """Rewrites each code object once, with all the code that is nested in it."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        # By id, since code objects from different files can be equal.
        self._done: dict[int, CodeType] = {}

    def rewritten(self, code: CodeType) -> CodeType:
        """Returns the code with hooks, or else the code itself if it cannot take them."""
        if (done := self._done.get(id(code))) is not None:
            return done
        is_left = code.co_flags & _ASYNCHRONOUS or code.co_name == "__annotate__"
        if is_left or not IS_SUPPORTED or is_rewritten(code):
            return code
        constants = [self.rewritten(x) if type(x) is CodeType else x for x in code.co_consts]
        blocks = _Editor(code, constants, self._hooks).blocks()
        done = self._done[id(code)] = assembled(
            code,
            blocks,
            co_consts=(*constants, Unseen),
            co_stacksize=code.co_stacksize + _MOST_SHOWN + 2 + len(_variables(code)),
        )
        _originals[id(done)] = code
        weakref.finalize(code, self._done.pop, id(code), None)
        return done


class _Editor:
    """Works out the instructions that replace each one of a code object. It adds to `constants`."""

    def __init__(self, code: CodeType, constants: list[Any], hooks: Hooks) -> None:
        self._code, self._constants, self._hooks = code, constants, hooks
        self._instructions = instructions_of(code)
        self._following = dict(itertools.pairwise(self._instructions))
        self._loops = loops_of(code, self._instructions)
        self._places: dict[object, int] = {}

    def blocks(self) -> list[Block]:
        """The label of an instruction's block is its offset. Its loop's hooks come before that."""
        callees = _callees(self._code, self._instructions)
        blocks = []
        for offset, original in self._instructions.items():
            ended = [each for each in reversed(self._loops) if offset in self._landings(each)]
            blocks.append(Block(offset, offset, []))
            for loop in ended:
                asking = self._calling(self._hooks.leaving, [self._load(loop)])
                blocks += self._around_loop(asking, loop, offset)
            for loop in (each for each in self._loops if each.head == offset):
                blocks += self._at_head(loop)
            added = self._around_callee(callees.get(offset))
            blocks.append(Block(None, offset, [*added, *self._replacing(original, offset)]))
        return blocks + [block for loop in self._loops for block in self._plain_copy(loop)]

    def _landings(self, loop: Loop) -> list[int]:
        """Returns the offsets of the first instructions that run after the loop."""
        return [self._landing(loop, each) for each in loop.exits]

    def _landing(self, loop: Loop, offset: int) -> int:
        is_exhausted = loop.is_for and offset == target_of(loop.instructions[loop.head])
        for _ in range(_JUMPED_PAST if is_exhausted else 0):
            offset = self._following[offset]
        return offset

    def _at_head(self, loop: Loop) -> list[Block]:
        given = [self._load(loop), _DEPTH_OF_ITERATOR if loop.is_for else self._load(None)]
        asking = self._calling(self._hooks.turning, given)
        return [
            Block(None, loop.head, self._telling(self._hooks.entering, *given)),
            Block(("turn", loop.head), loop.head, []),
            *self._around_loop(asking, loop, loop.head, (loop, loop.head)),
        ]

    def _around_loop(
        self, asking: list[Instruction], loop: Loop, origin: int, plain: object = None
    ) -> list[Block]:
        """Calls a hook, assigns the variables that it gives, and jumps to `plain` if it says so."""
        names, cells = _variables(self._code), self._code.co_cellvars + self._code.co_freevars
        unchanged = object()
        assigning = [
            Instruction("COPY", 1),
            Instruction(f"{_JUMP_IF}NONE", target=unchanged),
            Instruction("UNPACK_SEQUENCE", len(loop.carried) + 1),
            *(
                Instruction("STORE_DEREF" if name in cells else "STORE_FAST", names.index(name))
                for name in loop.carried
            ),
        ]
        if plain is not None:
            assigning += Instruction(f"{_JUMP_IF}TRUE", target=plain), self._load(None)
        return [
            Block(None, origin, asking + assigning),
            Block(unchanged, origin, [Instruction("POP_TOP")]),
        ]

    def _plain_copy(self, loop: Loop) -> list[Block]:
        """Returns the loop as it was. Wherever it ends, it jumps back to the code with hooks."""

        def label_of(offset: int) -> object:
            return (loop, offset) if offset in loop.instructions else offset

        def label(offset: int | None) -> object:
            return self._label_of_jump(loop.head, offset)

        def leaving(offset: int) -> Block:
            landing = self._landing(loop, offset)
            jumped_past = [x for at, x in self._instructions.items() if offset <= at < landing]
            back = Instruction("JUMP_BACKWARD_NO_INTERRUPT", target=label(landing))
            return Block((loop, offset), offset, [*map(self._as_it_was, jumped_past), back])

        blocks = []
        for offset, original in loop.instructions.items():
            copy, target = self._as_it_was(original), target_of(original)
            if target is not None:
                is_back_out = "BACKWARD" in copy.name and target in loop.exits
                copy = copy._replace(target=label(target) if is_back_out else (loop, target))
            blocks.append(Block((loop, offset), offset, [copy], label_of))
            following = self._following.get(offset)
            if following in loop.exits and original.opname not in LAST_IN_BLOCK:
                blocks.append(leaving(following)._replace(label=None))
        return blocks + [leaving(offset) for offset in sorted(loop.exits)]

    def _as_it_was(self, original: dis.Instruction) -> Instruction:
        if original.opname == "LOAD_CONST" and type(original.argval) is CodeType:
            self._constants.append(original.argval)
            return Instruction("LOAD_CONST", len(self._constants) - 1)
        return Instruction(original.opname, original.arg or 0)

    def _label_of_jump(self, offset: int, target: int | None) -> object:
        """A jump to a loop's head from inside it starts a turn, and does not enter the loop."""
        is_turning = any(x.head == target and offset in x.instructions for x in self._loops)
        return ("turn", target) if is_turning else target

    def _load(self, constant: object) -> Instruction:
        if constant not in self._places:
            self._places[constant] = len(self._constants)
            self._constants.append(constant)
        return Instruction("LOAD_CONST", self._places[constant])

    def _around_callee(self, site: _Site | None) -> list[Instruction]:
        if site is None:
            return []
        count = site.depth - (2 if _IS_NULL_ABOVE else 1)
        is_shown = count <= _MOST_SHOWN and not site.is_packed
        given: Sequence[int | Instruction] = (
            range(count, 0, -1) if is_shown else [self._load(Unseen)]
        )
        return self._asking(self._hooks.callee, site.depth, site.depth, *given)

    def _calling(self, hook: object, arguments: Sequence[int | Instruction]) -> list[Instruction]:
        """An integer stands for the value that lies so deep in the stack, 1 being the top."""
        loads = [
            Instruction("COPY", each + above) if isinstance(each, int) else each
            for above, each in enumerate(arguments, 1)
        ]
        return [self._load(hook), *loads, *_call(len(loads))]

    def _telling(self, hook: object, *arguments: int | Instruction) -> list[Instruction]:
        return [*self._calling(hook, arguments), Instruction("POP_TOP")]

    def _asking(self, hook: object, depth: int, *arguments: int | Instruction) -> list[Instruction]:
        """Calls a hook, and puts its result in place of the value that lies `depth` deep."""
        return [
            *self._calling(hook, arguments),
            Instruction("SWAP", depth + 1),
            Instruction("POP_TOP"),
        ]

    def _replacing(self, original: dis.Instruction, offset: int) -> list[Instruction]:
        name, argument, hooks = original.opname, original.arg or 0, self._hooks
        itself = [Instruction(name, argument, self._label_of_jump(offset, target_of(original)))]
        if _loads_method(original):
            # The hook is to see a bound method, and not a function with its object as an argument.
            load = ("LOAD_ATTR", argument) if name == "LOAD_METHOD" else (name, argument - 1)
            swap = [] if _IS_NULL_ABOVE else [Instruction("SWAP", 2)]
            itself = [Instruction(*load), Instruction("PUSH_NULL"), *swap]
        match "BINARY_SUBSCR" if (name, original.argrepr) == ("BINARY_OP", "[]") else name:
            case "BINARY_SUBSCR":
                return self._asking(hooks.loaded, 2, 2, 1) + itself
            case "BINARY_SLICE":
                return self._asking(hooks.loaded, 3, 3, self._load(...)) + itself
            case "STORE_SUBSCR":
                return self._asking(hooks.stored, 2, 2, 1, 3) + itself
            case "STORE_SLICE":
                return self._asking(hooks.stored, 3, 3, self._load(...), 4) + itself
            case "DELETE_SUBSCR":
                return self._telling(hooks.change, 2) + itself
            case "BINARY_OP":
                hook = hooks.updated if original.argrepr.endswith("=") else hooks.operand
                spelling = self._load(_OPERATORS[original.argrepr.removesuffix("=")])
                return self._asking(hook, 2, 2, 1, spelling) + itself
            case "UNARY_NEGATIVE" | "UNARY_INVERT":
                return self._asking(hooks.operand, 1, 1, 1, self._load(_OPERATORS[name])) + itself
            case "STORE_ATTR":
                return self._asking(hooks.attribute, 2, 1, self._load(original.argval), 2) + itself
            case "DELETE_ATTR":
                return self._telling(hooks.attribute, 1, self._load(original.argval)) + itself
            case "STORE_GLOBAL" | "DELETE_GLOBAL":
                return self._telling(hooks.global_name, self._load(original.argval)) + itself
            case "STORE_DEREF" | "DELETE_DEREF" if original.argval in self._code.co_freevars:
                cell = Instruction("LOAD_FAST" if _IS_NULL_ABOVE else "LOAD_CLOSURE", argument)
                return self._telling(hooks.change, cell) + itself
            case "LOAD_ATTR" | "LOAD_METHOD" if (
                original.argval in METHODS_OF_TENSORS or not _loads_method(original)
            ):
                name_load = self._load(original.argval)
                return self._asking(hooks.attribute_owner, 1, 1, name_load) + itself
            case "GET_ITER":
                return self._telling(hooks.loop, 1) + itself
            case "BUILD_LIST" | "BUILD_MAP" | "BUILD_CONST_KEY_MAP":
                return itself + self._telling(hooks.made, 1)
        return itself


def _variables(code: CodeType) -> list[str]:
    """Returns the names of its variables and cells, in the order in which instructions count them."""
    return [*dict.fromkeys(code.co_varnames + code.co_cellvars), *code.co_freevars]


def _call(count: int) -> list[Instruction]:
    """Calls a function that has no NULL beside it. Its first argument takes the place of `self`."""
    names = ["PRECALL", "CALL"] if "PRECALL" in dis.opmap else ["CALL"]
    return [Instruction(name, count - 1) for name in names]


def _loads_method(instruction: dis.Instruction) -> bool:
    if sys.version_info < (3, 12):
        return instruction.opname == "LOAD_METHOD"
    is_attribute = instruction.opname in ("LOAD_ATTR", "LOAD_SUPER_ATTR")
    return is_attribute and bool((instruction.arg or 0) & 1)


def _callees(code: CodeType, instructions: Mapping[int, dis.Instruction]) -> dict[int, _Site]:
    """Returns the calls, by the offset at which each starts.

    It follows the stack's depth and its NULLs along the code. A call without a NULL is one that the
    compiler made up, for a comprehension, a decorator or a `with`, and is left out.
    """
    offsets = list(instructions)
    following = dict(itertools.pairwise(offsets))
    found, seen = {}, set()
    # Only depths within one expression matter, so a handler may count from 0.
    starts = [*(handler.target for handler in handlers_of(code)), offsets[0]]
    waiting = [(offset, 0, frozenset[int]()) for offset in starts]
    while waiting:
        offset, depth, nulls = waiting.pop()
        call_start = None
        while offset not in seen:
            seen.add(offset)
            each = instructions[offset]
            name, argument = each.opname, each.arg
            if (target := target_of(each)) is not None:
                there = depth + dis.stack_effect(each.opcode, argument, jump=True)
                waiting.append((target, there, frozenset(x for x in nulls if x < there)))
            if name in _CALLS or name in _CALL_PREFIXES:
                call_start = call_start or (offset, depth)
            depth += dis.stack_effect(each.opcode, argument, jump=False)
            if name in _CALLS and call_start:
                null, callee = (depth, depth - 1) if _IS_NULL_ABOVE else (depth - 1, depth)
                if null in nulls:
                    found[call_start[0]] = _Site(call_start[1] - callee, name == "CALL_FUNCTION_EX")
                nulls, call_start = nulls - {depth - 1}, None
            nulls = frozenset(x for x in nulls if x < depth)
            if name == "PUSH_NULL":
                nulls |= {depth - 1}
            elif _loads_method(each) or (name == "LOAD_GLOBAL" and (argument or 0) & 1):
                nulls |= {depth - 1 if _IS_NULL_ABOVE else depth - 2}
            if name in LAST_IN_BLOCK:
                break
            offset = following[offset]
    return found
