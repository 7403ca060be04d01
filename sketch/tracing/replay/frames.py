"""Interprets the bytecode of one turn, and of the functions that it calls, on samples.

An instruction that is not listed here ends the attempt, and so does any error.
"""

from __future__ import annotations

import builtins
import dis
import functools
import inspect
import itertools
import operator
import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from types import CellType, CodeType, FrameType
from typing import Any

from sketch.tracing.interception.assembler import instructions_of
from sketch.tracing.interception.flow import BytecodeLoop
from sketch.tracing.interception.loop_code import DEPTH_OF_ITERATOR
from sketch.tracing.interception.rewriting import OPERATORS, is_rewritten, original_of
from sketch.tracing.replay.routes import NoRoute
from sketch.tracing.tape.calls import member
from sketch.tracing.tape.context import handler_at

# It stands where the interpreter has a NULL: beside a callee, or for a variable with no value.
_NULL = object()
_MOST_INSTRUCTIONS = 20_000
COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne,
               ">": operator.gt, ">=": operator.ge}  # fmt: skip
_CONVERSIONS = (None, str, repr, ascii)
# By their flags, in the order in which they lie on the stack.
_OF_FUNCTIONS = {1: "defaults", 2: "keyword_defaults", 4: None, 8: "closure", 16: None}
_OTHER_THAN_GENERATORS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dataclass
class FollowedFunction:
    """A function as far as calling it goes. Its last three fields hold what stands for theirs."""

    code: CodeType
    globals: dict[str, Any]
    builtins: dict[str, Any]
    closure: Any = ()
    defaults: Any = None
    keyword_defaults: Any = None


# What an instruction does to a frame. It returns True to take its jump.
_Handler = Callable[["Frame", dis.Instruction], Any]
_handlers: dict[str, _Handler] = {}


def _handles(*names: str) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        _handlers.update(dict.fromkeys(names, handler))
        return handler

    return register


@functools.lru_cache(maxsize=256)
def _listing(code: CodeType, _: str) -> dict[int, tuple[dis.Instruction, int, int | None]]:
    """Returns by offset each instruction, the next one's offset and its handler's.

    The second argument is the code's file, since code objects from different files can be equal.
    """
    instructions = instructions_of(code)
    pairs = itertools.pairwise([*instructions, -1])
    return {at: (instructions[at], following, handler_at(code, at)) for at, following in pairs}


class Frame:
    def __init__(
        self, follower: Any, function: FollowedFunction, variables: dict[str, Any]
    ) -> None:
        self.follower, self.function, self.variables = follower, function, variables
        self.code = original_of(function.code)
        if is_rewritten(self.code):
            raise NoRoute("its original code is gone")
        self.stack: list[Any] = []
        self.keyword_names: tuple[str, ...] = ()
        # In the loop's own frame: what its variables held before the turn.
        self._outer: Mapping[str, Any] = {}
        self.assigned: set[str] = set()

    @staticmethod
    def of_call(
        follower: Any, function: FollowedFunction, arguments: list[Any], keywords: dict[str, Any]
    ) -> Frame:
        code = function.code
        if code.co_flags & _OTHER_THAN_GENERATORS:
            raise NoRoute("it calls async code")
        variables = _bound(follower, function, arguments, keywords)
        variables.update(zip(code.co_freevars, function.closure, strict=True))
        return Frame(follower, function, variables)

    @staticmethod
    def follow_turn(
        follower: Any, loop: BytecodeLoop, real: FrameType, variables: Mapping[str, Any], item: Any
    ) -> None:
        """Follows a turn of a loop in the `real` frame. A cell's variable holds the cell."""
        frame = Frame(follower, FollowedFunction(real.f_code, real.f_globals, real.f_builtins), {})
        frame._outer, start = variables, loop.head
        if loop.is_for:
            frame.stack.append(follower.load(item, "item"))
            start = _listing(frame.code, frame.code.co_filename)[start][1]
        next(frame._run(start, loop), None)
        for name in sorted(frame.assigned.intersection(loop.kept)):
            follower.effect("variables[{1}] = {2}", None, name, frame.variable(name))
        follower.finish()

    def result(self) -> Any:
        running = self._run(0, None)
        if self.code.co_flags & inspect.CO_GENERATOR:
            return running
        try:
            next(running)
        except StopIteration as returned:
            return returned.value

    def _run(self, offset: int, loop: BytecodeLoop | None) -> Generator[Any, None, Any]:
        """Yields what the code yields. With a `loop`, it ends where the next turn would start."""
        follower, path = self.follower, self.code.co_filename
        listing = _listing(self.code, path)
        handler_outside = None if loop is None else listing[loop.head][2]
        while True:
            instruction, following, handler = listing[offset]
            follower.instruction_count += 1
            if follower.instruction_count > _MOST_INSTRUCTIONS:
                raise NoRoute("a turn has too many steps")
            # A Ctrl-C in a replayed turn is raised between turns, where it would miss the handler.
            if handler not in (None, handler_outside):
                raise NoRoute("it has a try or a with inside")
            if instruction.positions and instruction.positions.lineno:
                follower.line = path, instruction.positions.lineno
            name = instruction.opname
            if name == "RETURN_VALUE" or name == "RETURN_CONST":
                return self.stack.pop() if name == "RETURN_VALUE" else instruction.argval
            if name == "YIELD_VALUE":
                yield self.stack.pop()
                self.stack.append(None)
            elif name not in _handlers:
                raise NoRoute(f"it has the instruction {name}")
            elif _handlers[name](self, instruction):
                following = instruction.argval
            if loop is not None and following == loop.head:
                return None
            if loop is not None and following not in loop.instructions:
                raise NoRoute("the loop ends")
            if following <= offset and listing[following][0].opname != "FOR_ITER":
                raise NoRoute("it has a while loop inside")
            offset = following

    def pop(self, count: int) -> list[Any]:
        """Removes so many values from the stack, and returns them with the top one last."""
        return [self.stack.pop() for _ in range(count)][::-1]

    def variable(self, name: str) -> Any:
        if name not in self.variables:
            self.variables[name] = self.follower.load(self._outer[name], "variables[{0}]", name)
        if self.variables[name] is _NULL:
            raise NoRoute(f"`{name}` has no value")
        return self.variables[name]

    def assign(self, name: str, value: Any) -> None:
        if value is _ASIDE:
            self.variables.pop(name, None)
            self.assigned.discard(name)
        else:
            self.variables[name] = value
            self.assigned.add(name)


# A comprehension has put aside a variable that the turn has not used.
_ASIDE = object()


def _bound(
    follower: Any, function: FollowedFunction, arguments: list[Any], keywords: dict[str, Any]
) -> dict[str, Any]:
    """Returns the values of a function's parameters in a call."""
    code, keywords = function.code, dict(keywords)
    count, names = code.co_argcount, iter(code.co_varnames)
    positional = list(itertools.islice(names, count))
    named = list(itertools.islice(names, code.co_kwonlyargcount))
    values = dict(zip(positional, arguments, strict=False))
    for place, name in [*enumerate(positional), *((count, each) for each in named)]:
        if name in values:
            continue
        if name in keywords and place >= code.co_posonlyargcount:
            values[name] = keywords.pop(name)
        elif place < count:
            values[name] = follower.item(function.defaults, place - count)
        else:
            values[name] = follower.item(function.keyword_defaults, name)
    is_spare = len(arguments) > count
    if code.co_flags & inspect.CO_VARARGS:
        values[next(names)], is_spare = tuple(arguments[count:]), False
    if code.co_flags & inspect.CO_VARKEYWORDS and values.keys().isdisjoint(keywords):
        values[next(names)], keywords = keywords, {}
    if is_spare or keywords:
        raise NoRoute(f"{code.co_name} is given the wrong arguments")
    return values


def _stack_effect(instruction: dis.Instruction) -> int:
    """Returns how it changes the depth of the stack, which differs between Python's versions."""
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=False)


# The stack and the variables.


@_handles("COPY_FREE_VARS", "NOP", "NOT_TAKEN", "PRECALL", "RESUME")
def _nothing(frame: Frame, instruction: dis.Instruction) -> None:
    pass


@_handles("END_FOR", "POP_ITER", "POP_TOP")
def _pop(frame: Frame, instruction: dis.Instruction) -> None:
    frame.pop(-_stack_effect(instruction))


@_handles("PUSH_NULL", "RETURN_GENERATOR")
def _push_null(frame: Frame, instruction: dis.Instruction) -> None:
    frame.stack.append(_NULL)


@_handles("COPY")
def _copy(frame: Frame, instruction: dis.Instruction) -> None:
    frame.stack.append(frame.stack[-instruction.argval])


@_handles("SWAP")
def _swap(frame: Frame, instruction: dis.Instruction) -> None:
    stack, depth = frame.stack, instruction.argval
    stack[-1], stack[-depth] = stack[-depth], stack[-1]


@_handles("LOAD_CONST", "LOAD_SMALL_INT")
def _load_constant(frame: Frame, instruction: dis.Instruction) -> None:
    value = instruction.argval
    frame.stack.append(tuple(value) if type(value) is frozenset else value)


@_handles("LOAD_COMMON_CONSTANT")
def _load_common_constant(frame: Frame, instruction: dis.Instruction) -> None:
    frame.stack.append(vars(dis)["_common_constants"][instruction.arg])


@_handles("LOAD_CLOSURE", "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK", "STORE_FAST",
          "LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW", "STORE_FAST_LOAD_FAST",
          "STORE_FAST_STORE_FAST")  # fmt: skip
def _move_variables(frame: Frame, instruction: dis.Instruction) -> None:
    names = instruction.argval if type(instruction.argval) is tuple else (instruction.argval,)
    verbs = [each for each in instruction.opname.split("_") if each in ("LOAD", "STORE")]
    for verb, name in zip(verbs, names, strict=True):
        if verb == "LOAD":
            frame.stack.append(frame.variable(name))
        else:
            frame.assign(name, frame.stack.pop())


@_handles("LOAD_FAST_AND_CLEAR")
def _put_aside(frame: Frame, instruction: dis.Instruction) -> None:
    name = instruction.argval
    frame.stack.append(frame.variables.get(name, _ASIDE))


@_handles("DELETE_FAST")
def _delete_variable(frame: Frame, instruction: dis.Instruction) -> None:
    frame.variable(instruction.argval)
    frame.assign(instruction.argval, _NULL)


@_handles("MAKE_CELL")
def _make_cell(frame: Frame, instruction: dis.Instruction) -> None:
    name = instruction.argval
    frame.variables[name] = CellType(*[frame.variables[name]] if name in frame.variables else [])


@_handles("LOAD_DEREF")
def _load_cell(frame: Frame, instruction: dis.Instruction) -> None:
    cell = frame.variable(instruction.argval)
    is_own = type(cell) is CellType
    frame.stack.append(cell.cell_contents if is_own else frame.follower.part(cell, "cell_contents"))


@_handles("STORE_DEREF")
def _store_cell(frame: Frame, instruction: dis.Instruction) -> None:
    if type(cell := frame.variable(instruction.argval)) is CellType:
        cell.cell_contents = frame.stack.pop()
    else:
        frame.follower.set_part(cell, "cell_contents", frame.stack.pop())


@_handles("LOAD_GLOBAL")
def _load_global(frame: Frame, instruction: dis.Instruction) -> None:
    follower, name = frame.follower, instruction.argval
    scope = follower.outside(frame.function.globals)
    if not follower.has_key(scope, name):
        scope = follower.outside(frame.function.builtins)
    frame.stack += [*[_NULL] * (_stack_effect(instruction) - 1), follower.item(scope, name)]


@_handles("STORE_GLOBAL")
def _store_global(frame: Frame, instruction: dis.Instruction) -> None:
    scope = frame.follower.outside(frame.function.globals)
    frame.follower.set_item(scope, instruction.argval, frame.stack.pop())


# Attributes, items and operators.


@_handles("LOAD_ATTR", "LOAD_METHOD")
def _load_attribute(frame: Frame, instruction: dis.Instruction) -> None:
    found = frame.follower.attribute(frame.stack.pop(), instruction.argval)
    frame.stack += [found, *[_NULL] * _stack_effect(instruction)]


@_handles("STORE_ATTR")
def _store_attribute(frame: Frame, instruction: dis.Instruction) -> None:
    value, holder = frame.pop(2)
    frame.follower.set_attribute(holder, instruction.argval, value)


def _key(frame: Frame, instruction: dis.Instruction) -> Any:
    return slice(*frame.pop(2)) if instruction.opname.endswith("SLICE") else frame.stack.pop()


@_handles("BINARY_SLICE", "BINARY_SUBSCR")
def _load_item(frame: Frame, instruction: dis.Instruction) -> None:
    key = _key(frame, instruction)
    frame.stack.append(frame.follower.item(frame.stack.pop(), key))


@_handles("STORE_SLICE", "STORE_SUBSCR")
def _store_item(frame: Frame, instruction: dis.Instruction) -> None:
    key = _key(frame, instruction)
    value, holder = frame.pop(2)
    frame.follower.set_item(holder, key, value)


@_handles("BINARY_OP")
def _binary_operator(frame: Frame, instruction: dis.Instruction) -> None:
    if (sign := instruction.argrepr) == "[]":
        frame.stack.append(frame.follower.item(*frame.pop(2)))
        return
    name, operands = OPERATORS[sign.removesuffix("=")], frame.pop(2)
    if sign.endswith("="):
        frame.stack.append(frame.follower.update(name, *operands))
    else:
        frame.stack.append(frame.follower.operate(getattr(operator, f"__{name}__"), *operands))


@_handles("UNARY_INVERT", "UNARY_NEGATIVE")
def _unary_operator(frame: Frame, instruction: dis.Instruction) -> None:
    function = getattr(operator, OPERATORS[instruction.opname])
    frame.stack.append(frame.follower.operate(function, frame.stack.pop()))


@_handles("COMPARE_OP")
def _compare(frame: Frame, instruction: dis.Instruction) -> None:
    result = frame.follower.operate(COMPARISONS[instruction.argval], *frame.pop(2))
    is_tested = instruction.argrepr.startswith("bool")
    frame.stack.append(frame.follower.truth(result) if is_tested else result)


@_handles("TO_BOOL", "UNARY_NOT")
def _to_bool(frame: Frame, instruction: dis.Instruction) -> None:
    frame.stack.append(frame.follower.truth(frame.stack.pop()) == (instruction.opname == "TO_BOOL"))


@_handles("IS_OP")
def _is(frame: Frame, instruction: dis.Instruction) -> None:
    frame.stack.append(frame.follower.is_same(*frame.pop(2)) != bool(instruction.arg))


@_handles("CONTAINS_OP")
def _in(frame: Frame, instruction: dis.Instruction) -> None:
    item, holder = frame.pop(2)
    frame.stack.append(frame.follower.contains(holder, item) != bool(instruction.arg))


# Containers and texts.


@_handles("BUILD_LIST", "BUILD_SLICE", "BUILD_TUPLE")
def _build(frame: Frame, instruction: dis.Instruction) -> None:
    kind, items = getattr(builtins, instruction.opname[6:].lower()), frame.pop(instruction.argval)
    frame.stack.append(slice(*items) if kind is slice else kind(items))


@_handles("BUILD_MAP")
def _build_dict(frame: Frame, instruction: dis.Instruction) -> None:
    items = frame.pop(2 * instruction.argval)
    frame.stack.append(dict(zip(frame.follower.fixed(items[::2]), items[1::2], strict=True)))


@_handles("BUILD_CONST_KEY_MAP")
def _build_dict_of_constants(frame: Frame, instruction: dis.Instruction) -> None:
    keys = frame.stack.pop()
    frame.stack.append(dict(zip(keys, frame.pop(instruction.argval), strict=True)))


@_handles("LIST_APPEND", "LIST_EXTEND")
def _add_to_list(frame: Frame, instruction: dis.Instruction) -> None:
    added = frame.stack.pop()
    is_one = instruction.opname == "LIST_APPEND"
    frame.stack[-instruction.argval].extend([added] if is_one else frame.follower.items(added))


@_handles("MAP_ADD")
def _add_to_dict(frame: Frame, instruction: dis.Instruction) -> None:
    key, value = frame.pop(2)
    frame.stack[-instruction.argval][frame.follower.fixed(key)] = value


@_handles("DICT_MERGE")
def _merge_keywords(frame: Frame, instruction: dis.Instruction) -> None:
    added = frame.follower.pairs(frame.stack.pop())
    frame.stack[-instruction.argval] = dict(**frame.stack[-instruction.argval], **added)


@_handles("CALL_INTRINSIC_1", "LIST_TO_TUPLE", "UNARY_POSITIVE")
def _intrinsic(frame: Frame, instruction: dis.Instruction) -> None:
    name, value = instruction.argrepr or instruction.opname, frame.stack.pop()
    if not name.endswith(("LIST_TO_TUPLE", "UNARY_POSITIVE")):
        raise NoRoute(f"it has the instruction {name}")
    is_list = name.endswith("LIST_TO_TUPLE")
    frame.stack.append(tuple(value) if is_list else frame.follower.operate(operator.pos, value))


@_handles("UNPACK_SEQUENCE")
def _unpack(frame: Frame, instruction: dis.Instruction) -> None:
    items = frame.follower.items(frame.stack.pop())
    if len(items) != instruction.argval:
        raise NoRoute("it unpacks the wrong number of values")
    frame.stack += reversed(items)


@_handles("CONVERT_VALUE")
def _convert(frame: Frame, instruction: dis.Instruction) -> None:
    frame.stack.append(frame.follower.call(_CONVERSIONS[instruction.arg or 0], frame.pop(1), {}))


@_handles("FORMAT_SIMPLE", "FORMAT_VALUE", "FORMAT_WITH_SPEC")
def _format(frame: Frame, instruction: dis.Instruction) -> None:
    value, *specification = frame.pop(1 - _stack_effect(instruction))
    if conversion := _CONVERSIONS[(instruction.arg or 0) & 3]:
        value = frame.follower.call(conversion, [value], {})
    frame.stack.append(frame.follower.call(format, [value, *specification], {}))


@_handles("BUILD_STRING")
def _join(frame: Frame, instruction: dis.Instruction) -> None:
    frame.stack.append(frame.follower.compute(member("join"), ["", frame.pop(instruction.argval)]))


# Jumps and loops.


@_handles("JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT", "JUMP_FORWARD")
def _jump(frame: Frame, instruction: dis.Instruction) -> bool:
    return True


@_handles(*(name for name in dis.opmap if name.startswith("POP_JUMP_")))
def _branch(frame: Frame, instruction: dis.Instruction) -> bool:
    value, name = frame.stack.pop(), instruction.opname
    if name.endswith("NONE"):
        return (value is None) != name.endswith("NOT_NONE")
    return bool(frame.follower.truth(value) == name.endswith("TRUE"))


@_handles("JUMP_IF_FALSE_OR_POP", "JUMP_IF_TRUE_OR_POP")
def _branch_or_pop(frame: Frame, instruction: dis.Instruction) -> bool:
    is_taken = bool(frame.follower.truth(frame.stack[-1]) == ("TRUE" in instruction.opname))
    frame.pop(not is_taken)
    return is_taken


@_handles("GET_ITER")
def _get_iterator(frame: Frame, instruction: dis.Instruction) -> None:
    frame.stack += [
        frame.follower.iterator(frame.stack.pop()),
        *[_NULL] * _stack_effect(instruction),
    ]


@_handles("FOR_ITER")
def _next_item(frame: Frame, instruction: dis.Instruction) -> bool:
    iterator: Iterator[Any] = frame.stack[-DEPTH_OF_ITERATOR]
    item = next(iterator, _NULL)
    if item is _NULL and sys.version_info < (3, 12):
        frame.stack.pop()
    else:
        frame.stack.append(item)
    return item is _NULL


# Calls.


@_handles("KW_NAMES")
def _name_keywords(frame: Frame, instruction: dis.Instruction) -> None:
    frame.keyword_names = frame.code.co_consts[instruction.arg or 0]


def _call(frame: Frame, arguments: list[Any], keywords: dict[str, Any]) -> None:
    """Beside the callee lies a NULL, or else its first argument."""
    callee, *first = (each for each in frame.pop(2) if each is not _NULL)
    frame.stack.append(frame.follower.call(callee, [*first, *arguments], keywords))


@_handles("CALL", "CALL_KW")
def _call_plainly(frame: Frame, instruction: dis.Instruction) -> None:
    names = frame.stack.pop() if instruction.opname == "CALL_KW" else frame.keyword_names
    frame.keyword_names, keywords = (), dict(zip(names, frame.pop(len(names)), strict=True))
    _call(frame, frame.pop(instruction.argval - len(names)), keywords)


@_handles("CALL_FUNCTION_EX")
def _call_unpacking(frame: Frame, instruction: dis.Instruction) -> None:
    arguments, *named = frame.pop(-1 - _stack_effect(instruction))
    keywords = frame.follower.pairs(named[0]) if named and named[0] is not _NULL else {}
    _call(frame, frame.follower.items(arguments), keywords)


@_handles("MAKE_FUNCTION")
def _make_function(frame: Frame, instruction: dis.Instruction) -> None:
    made = FollowedFunction(frame.stack.pop(), frame.function.globals, frame.function.builtins)
    for flag in reversed(_OF_FUNCTIONS):
        if flag & (instruction.arg or 0):
            _set_part(made, flag, frame.stack.pop())
    frame.stack.append(made)


@_handles("SET_FUNCTION_ATTRIBUTE")
def _complete_function(frame: Frame, instruction: dis.Instruction) -> None:
    value, made = frame.pop(2)
    _set_part(made, instruction.arg or 0, value)
    frame.stack.append(made)


def _set_part(function: FollowedFunction, flag: int, value: Any) -> None:
    if (name := _OF_FUNCTIONS[flag]) is not None:
        setattr(function, name, value)
