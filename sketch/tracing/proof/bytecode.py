"""What a function's code can read, as paths such as `config.gains["red"]`."""

import dis
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple


class Item(NamedTuple):
    key: Any


# Attribute names and constant subscripts. Anything may be done with the value at its end.
Path = tuple[str | Item, ...]
Paths = defaultdict[str, set[Path]]

# The last step of a path whose value is only the class that `isinstance` tests for.
TESTED = Item(object())

_CALLS = ("PRECALL", "CALL")
_NAME_LOADS = ("LOAD_ATTR", "LOAD_DEREF", "LOAD_FAST", "LOAD_GLOBAL")
_EFFECTS = frozenset(
    ["critical", "debug", "error", "exception", "info", "print", "warn", "warning"]
)
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")


@dataclass
class Reads:
    globals: Paths = field(default_factory=lambda: defaultdict(set))
    # From parameters, closure cells and other local names.
    locals: Paths = field(default_factory=lambda: defaultdict(set))
    # From an attribute of any object at all.
    attributes: Paths = field(default_factory=lambda: defaultdict(set))
    stored_attributes: set[str] = field(default_factory=set)
    # The module's name, and how many packages up it is looked for.
    imports: set[tuple[str, int]] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    matches_classes: bool = False
    stores_names: bool = False
    # Whether it has a handler or an `is`, which can tell a value from a stand-in without asking it.
    sees_through: bool = False
    # The paths from its parameters and from the cells of its closure.
    outer_locals: list[set[Path]] = field(default_factory=list)

    @property
    def may_have_effects(self) -> bool:
        """Whether it may print, log, append to what it did not make, or store outside itself."""
        outer = (*self.globals.values(), *self.outer_locals, *self.attributes.values())
        appends = any(path[-1:] in (("append",), ("extend",)) for x in outer for path in x)
        reports = not _EFFECTS.isdisjoint([*self.globals, *self.attributes])
        return self.stores_names or bool(self.stored_attributes) or appends or reports


def spelled(path: Path) -> str:
    return "".join(
        f".{step}" if isinstance(step, str) else f"[{step.key!r}]"
        for step in path
        if step is not TESTED
    )


@functools.lru_cache(maxsize=1024)
def reads_of(code: CodeType) -> Reads:
    """Includes the functions and comprehensions inside `code`. The result is shared."""
    reads = Reads()
    _scan(code, reads, {*code.co_varnames, *code.co_cellvars, *code.co_freevars})
    count = code.co_argcount + code.co_kwonlyargcount
    outer = (*code.co_varnames[:count], *code.co_freevars)
    reads.outer_locals = [paths for name, paths in reads.locals.items() if name in outer]
    return reads


def reads_among(
    code: CodeType, instructions: Sequence[dis.Instruction], names: Iterable[str]
) -> Reads:
    """Returns what some of the code's instructions read, from the local `names` and elsewhere."""
    reads = Reads()
    _scan(code, reads, set(names), instructions)
    return reads


def _scan(
    code: CodeType, reads: Reads, outer_names: set[str], part: Sequence[dis.Instruction] = ()
) -> None:
    instructions = part or [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    tested = _in_class_tests(instructions)

    def path_after(position: int) -> Path:
        path = _path_from(instructions, position + 1)
        return (*path, TESTED) if position in tested else path

    for position, instruction in enumerate(instructions):
        operation, name = instruction.opname, instruction.argval
        if operation in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            reads.globals[name].add(path_after(position))
        elif "LOAD_FAST" in operation or (operation.startswith("LOAD") and "DEREF" in operation):
            # One instruction may load two names.
            *earlier, last = name if isinstance(name, tuple) else (name,)
            paths = dict.fromkeys(earlier, ()).items()
            for local, path in (*paths, (last, path_after(position))):
                if local in outer_names:
                    reads.locals[local].add(path)
        elif operation in (*_ATTRIBUTE_LOADS, "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            reads.attributes[name].add(path_after(position))
        elif operation in ("STORE_ATTR", "DELETE_ATTR"):
            reads.stored_attributes.add(name)
        elif operation == "STORE_GLOBAL" or (operation == "STORE_DEREF" and name in outer_names):
            reads.stores_names |= operation == "STORE_GLOBAL" or name in code.co_freevars
        elif operation == "IMPORT_NAME":
            reads.imports.add((name, instructions[position - 2].argval))
        elif operation == "MATCH_CLASS":
            reads.matches_classes = True
        elif operation == "IS_OP":
            reads.sees_through |= instructions[position - 1].opname not in _CONSTANT_LOADS
        elif operation == "PUSH_EXC_INFO":
            reads.sees_through = True
    for inner in [each.argval for each in part] if part else code.co_consts:
        if isinstance(inner, CodeType):
            _scan(inner, reads, outer_names.intersection(inner.co_freevars))
        elif isinstance(inner, str):
            reads.texts.add(inner)


def _in_class_tests(instructions: Sequence[dis.Instruction]) -> set[int]:
    """Returns the positions of the loads that make up `classes` in `isinstance(name, classes)`."""
    found = set[int]()
    for start, (first, second) in enumerate(itertools.pairwise(instructions)):
        is_test = (first.opname, first.argval) == ("LOAD_GLOBAL", "isinstance")
        if not is_test or not second.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            continue
        for end, each in enumerate(instructions[start + 2 :], start + 2):
            is_load = each.opname.startswith(_NAME_LOADS) and "NULL" not in each.argrepr
            if not is_load and each.opname != "BUILD_TUPLE" and each.argrepr != "|":
                found.update(
                    range(start + 2, end) if each.opname in _CALLS and each.arg == 2 else ()
                )
                break
    return found


def _path_from(instructions: Sequence[dis.Instruction], position: int) -> Path:
    steps: list[str | Item] = []
    while position + 1 < len(instructions):
        first, second = instructions[position : position + 2]
        is_subscript = second.opname == "BINARY_SUBSCR" or (
            second.opname == "BINARY_OP" and second.argrepr == "[]"
        )
        if first.opname in _ATTRIBUTE_LOADS:
            steps.append(first.argval)
            position += 1
        elif is_subscript and first.opname in _CONSTANT_LOADS:
            steps.append(Item(first.argval))
            position += 2
        else:
            break
    return tuple(steps)
