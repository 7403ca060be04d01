"""Finds the loops in a code object, and the variables that each takes from one turn to the next."""

from __future__ import annotations

import dis
import inspect
import itertools
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType

from sketch.tracing.interception.assembler import LAST_IN_BLOCK, handlers_of, target_of

# Code that names one of these may hold its frame's variables as a dict, which reading them changes.
_REFLECTIVE = frozenset(["eval", "exec", "f_locals", "locals", "vars"])
_LOADS = ("LOAD_DEREF", "LOAD_FAST")
_SUSPENDING = ("SEND", "YIELD_VALUE")


class Watchers(list[object]):
    """A list that can be a constant of code, whose constants are hashed and compared."""

    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]


@dataclass(eq=False)
class BytecodeLoop:
    """A loop in bytecode. Each of its turns starts at the offset `head`."""

    head: int
    # By offset, in order. Those of the loops inside it are among them.
    instructions: Mapping[int, dis.Instruction]
    # The offsets outside it that it goes on at, unless it raises.
    exits: frozenset[int]
    # The variables that a turn may read before it assigns them, and the cells that it names.
    carried: tuple[str, ...]
    # Those cells. And the other variables whose values matter where a turn starts, which are the
    # carried ones and those that it leaves for the code after it.
    cells: tuple[str, ...]
    kept: tuple[str, ...]
    is_for: bool
    # Whether it is a `for` whose turns do not look at its variable.
    ignores_item: bool
    line: int
    # Whether it may end before its items do.
    may_break: bool
    # The visits, in any thread, that want to hear of each turn of its plain copy.
    watchers: Watchers = field(default_factory=Watchers)


def loops_of(code: CodeType, instructions: Mapping[int, dis.Instruction]) -> list[BytecodeLoop]:
    """Returns the loops that can be watched, which one that yields cannot."""
    jumps = [(offset, target_of(each)) for offset, each in instructions.items()]
    backward = [(offset, to) for offset, to in jumps if to is not None and to <= offset]
    if not backward or not code.co_flags & inspect.CO_OPTIMIZED:
        return []
    if not _REFLECTIVE.isdisjoint(code.co_names):
        return []
    flow = _ControlFlow(code, instructions)
    bodies: dict[int, set[int]] = {}
    for offset, head in backward:
        # A handler that was moved to the end of the code jumps back too, but closes no loop.
        if (body := flow.natural_loop(head, offset)) is not None:
            bodies.setdefault(head, set()).update(body)
    found = (flow.loop(head, body) for head, body in sorted(bodies.items()))
    return [each for each in found if each is not None]


class _ControlFlow:
    """Which instruction may follow which."""

    def __init__(self, code: CodeType, instructions: Mapping[int, dis.Instruction]) -> None:
        self._code, self._instructions = code, instructions
        self._following = dict(itertools.pairwise(instructions))
        handlers = handlers_of(code)
        # Without errors, and with them.
        self._next: dict[int, list[int]] = {}
        self._successors: dict[int, list[int]] = {}
        self._predecessors: dict[int, list[int]] = {offset: [] for offset in instructions}
        for offset, each in instructions.items():
            following = None if each.opname in LAST_IN_BLOCK else self._following.get(offset)
            self._next[offset] = [x for x in (following, target_of(each)) if x is not None]
            raising = [x.target for x in handlers if x.start <= offset < x.end]
            self._successors[offset] = self._next[offset] + raising
            for successor in self._successors[offset]:
                self._predecessors[successor].append(offset)

    def natural_loop(self, head: int, last: int) -> set[int] | None:
        """Returns all that leads from `head` to `last`, or None if `last` has another way in."""
        body, waiting = {head}, [last]
        while waiting:
            if (offset := waiting.pop()) not in body:
                if offset == 0:
                    return None
                body.add(offset)
                waiting += self._predecessors[offset]
        return body

    def loop(self, head: int, body: set[int]) -> BytecodeLoop | None:
        own = {offset: self._instructions[offset] for offset in sorted(body)}
        if any(each.opname in _SUSPENDING for each in own.values()):
            return None
        uses = [use for each in own.values() for use in _uses(each)]
        cells = {each.argval for each in own.values() if _is_of_a_cell(each, self._code)}
        # A comprehension's variable may have the name of a cell.
        if any(name in cells for name, is_read in uses if not is_read):
            return None
        read = {name for name, is_read in uses if is_read}
        carried = cells.union(name for name in read if self._is_live(name, head, body))
        assigned = {name for name, is_read in uses if not is_read}
        kept = {x for x in assigned if self._is_live(x, head, self._instructions)} | carried - cells
        # A comprehension only seems to assign its variable, since it puts the old value back.
        aside = (x.argval for x in self._instructions.values() if x.opname == "LOAD_FAST_AND_CLEAR")
        kept |= assigned.intersection(aside)
        is_for = own[head].opname == "FOR_ITER"
        item = next(_uses(self._instructions[self._following[head]]), None) if is_for else None
        ignores_item = item is not None and item[0] not in read
        exits = frozenset(x for offset in body for x in self._next[offset] if x not in body)
        lines = (x.positions.lineno for x in own.values() if x.positions and x.positions.lineno)
        line = min(lines, default=self._code.co_firstlineno)
        names = tuple(sorted(carried)), tuple(sorted(cells)), tuple(sorted(kept))
        return BytecodeLoop(
            head, own, exits, *names, is_for, ignores_item, line, len(exits) > is_for
        )

    def _is_live(self, name: str, head: int, body: Container[int]) -> bool:
        """Whether the instructions of `body` may read it, from `head` on, before assigning it."""
        seen, waiting = set[int](), [head]
        while waiting:
            if (offset := waiting.pop()) in seen or offset not in body:
                continue
            seen.add(offset)
            uses = (is_read for used, is_read in _uses(self._instructions[offset]) if used == name)
            if (is_read := next(uses, None)) is None:
                waiting += self._successors[offset]
            elif is_read:
                return True
        return False


def _uses(instruction: dis.Instruction) -> Iterator[tuple[str, bool]]:
    """Yields each local variable that it names, in order, and whether it reads or assigns that."""
    name, argument = instruction.opname, instruction.argval
    # A comprehension puts a variable aside like this, and then has it for itself.
    if "FAST" not in name or name == "LOAD_FAST_AND_CLEAR":
        return
    first, *second = argument if isinstance(argument, tuple) else (argument,)
    yield first, not name.startswith("STORE")
    for each in second:
        yield each, "LOAD" in name


def _is_of_a_cell(instruction: dis.Instruction, code: CodeType) -> bool:
    # From Python 3.14, `dis.hasfree` leaves out LOAD_DEREF.
    is_named = instruction.opcode in dis.hasfree or instruction.opname.startswith(_LOADS)
    return is_named and instruction.argval in (*code.co_cellvars, *code.co_freevars)
