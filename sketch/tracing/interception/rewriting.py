"""Rewrites bytecode so that it calls a hook before each call, operator, store and loop.

It works on bytecode and not on source, because code from `exec`, a prompt or a pickle has no
source, and a file may have been edited since it was imported. Only instructions are added, so
names, cells and source positions stay as they are, and the user's frame still makes each call.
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
    Bytecode,
    CodeBlock,
    assembled,
    handlers_of,
    instructions_of,
    target_of,
)
from sketch.tracing.interception.emitter import Emitter
from sketch.tracing.interception.loop_code import LOAD_CELL, LoopEditor, LoopHooks, variables_of

# Wrong bytecode can crash the interpreter, so only the versions that are tested are rewritten.
IS_SUPPORTED = sys.implementation.name == "cpython" and sys.version_info < (3, 16)

# A plain call has a NULL on the stack beside its callee: above it from 3.13, and below it before.
_IS_NULL_ABOVE = sys.version_info >= (3, 13)
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
# These belong to the call that follows them, so nothing may come between.
_CALL_PREFIXES = ("KW_NAMES", "PRECALL")
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
OPERATORS = {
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
    # The same for the left operand of `is`, given the right one.
    identity: Callable[[Any, Any], Any]
    # It returns what takes the place of the value in `holder.name = value`.
    attribute: Callable[..., Any]
    # These are only told: of an object or a global that is about to change, of what is about to be
    # iterated, and of a list or a dict that was just made.
    change: Callable[[Any], None]
    global_name: Callable[[str], None]
    loop: Callable[[Any], None]
    made: Callable[[Any], None]


class _CallSite(NamedTuple):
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

    def __init__(self, hooks: Hooks, loop_hooks: LoopHooks) -> None:
        self._hooks, self._loop_hooks = hooks, loop_hooks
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
        blocks = _Editor(code, constants, self._hooks, self._loop_hooks).blocks()
        done = self._done[id(code)] = assembled(
            code,
            blocks,
            co_consts=(*constants, Unseen),
            co_stacksize=code.co_stacksize + _MOST_SHOWN + 2 + len(variables_of(code)),
        )
        _originals[id(done)] = code
        weakref.finalize(code, self._done.pop, id(code), None)
        return done


class _Editor(Emitter):
    """Works out the instructions that replace each one of a code object."""

    def __init__(
        self, code: CodeType, constants: list[Any], hooks: Hooks, loop_hooks: LoopHooks
    ) -> None:
        super().__init__(constants)
        self._code, self._hooks, self._instructions = code, hooks, instructions_of(code)
        self._loops = LoopEditor(code, self._instructions, constants, loop_hooks)

    def blocks(self) -> list[CodeBlock]:
        callees = _callees(self._code, self._instructions)
        blocks = []
        for offset, original in self._instructions.items():
            added = self._around_callee(callees.get(offset))
            blocks += self._loops.ahead_of(offset)
            blocks.append(CodeBlock(None, offset, [*added, *self._replacing(original, offset)]))
        return blocks + self._loops.plain_copies()

    def _around_callee(self, site: _CallSite | None) -> list[Bytecode]:
        if site is None:
            return []
        count = site.depth - (2 if _IS_NULL_ABOVE else 1)
        is_shown = count <= _MOST_SHOWN and not site.is_packed
        given: Sequence[int | Bytecode] = range(count, 0, -1) if is_shown else [self._load(Unseen)]
        return self._asking(self._hooks.callee, site.depth, site.depth, *given)

    def _replacing(self, original: dis.Instruction, offset: int) -> list[Bytecode]:
        name, argument, hooks = original.opname, original.arg or 0, self._hooks
        itself = [Bytecode(name, argument, self._loops.label_of_jump(offset, target_of(original)))]
        if _loads_method(original):
            # The hook is to see a bound method, and not a function with its object as an argument.
            load = ("LOAD_ATTR", argument) if name == "LOAD_METHOD" else (name, argument - 1)
            swap = [] if _IS_NULL_ABOVE else [Bytecode("SWAP", 2)]
            itself = [Bytecode(*load), Bytecode("PUSH_NULL"), *swap]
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
                spelling = self._load(OPERATORS[original.argrepr.removesuffix("=")])
                return self._asking(hook, 2, 2, 1, spelling) + itself
            case "UNARY_NEGATIVE" | "UNARY_INVERT":
                return self._asking(hooks.operand, 1, 1, 1, self._load(OPERATORS[name])) + itself
            case "IS_OP":
                return self._asking(hooks.identity, 2, 2, 1) + itself
            case "STORE_ATTR":
                return self._asking(hooks.attribute, 2, 1, self._load(original.argval), 2) + itself
            case "DELETE_ATTR":
                return self._telling(hooks.attribute, 1, self._load(original.argval)) + itself
            case "STORE_GLOBAL" | "DELETE_GLOBAL":
                return self._telling(hooks.global_name, self._load(original.argval)) + itself
            case "STORE_DEREF" | "DELETE_DEREF" if original.argval in self._code.co_freevars:
                cell = Bytecode(LOAD_CELL, argument)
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


def _loads_method(instruction: dis.Instruction) -> bool:
    if sys.version_info < (3, 12):
        return instruction.opname == "LOAD_METHOD"
    is_attribute = instruction.opname in ("LOAD_ATTR", "LOAD_SUPER_ATTR")
    return is_attribute and bool((instruction.arg or 0) & 1)


def _callees(code: CodeType, instructions: Mapping[int, dis.Instruction]) -> dict[int, _CallSite]:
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
                    found[call_start[0]] = _CallSite(
                        call_start[1] - callee, name == "CALL_FUNCTION_EX"
                    )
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
