"""What a function's code can read, as paths such as `config.gains["red"]`."""

import dis
import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple


class Item(NamedTuple):
    key: Any


# Attribute names and constant subscripts. Anything may be done with the value at its end.
Path = tuple[str | Item, ...]
Paths = defaultdict[str, set[Path]]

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


def spelled(path: Path) -> str:
    return "".join(f".{step}" if isinstance(step, str) else f"[{step.key!r}]" for step in path)


@functools.lru_cache(maxsize=1024)
def reads_of(code: CodeType) -> Reads:
    """Includes the functions and comprehensions inside `code`. The result is shared."""
    reads = Reads()
    _scan(code, reads, {*code.co_varnames, *code.co_cellvars, *code.co_freevars})
    return reads


def _scan(code: CodeType, reads: Reads, outer_names: set[str]) -> None:
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for position, instruction in enumerate(instructions):
        operation, name = instruction.opname, instruction.argval
        if operation in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            reads.globals[name].add(_path_from(instructions, position + 1))
        elif "LOAD_FAST" in operation or (operation.startswith("LOAD") and "DEREF" in operation):
            # One instruction may load two names.
            *earlier, last = name if isinstance(name, tuple) else (name,)
            paths = dict.fromkeys(earlier, ()).items()
            for local, path in (*paths, (last, _path_from(instructions, position + 1))):
                if local in outer_names:
                    reads.locals[local].add(path)
        elif operation in (*_ATTRIBUTE_LOADS, "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            reads.attributes[name].add(_path_from(instructions, position + 1))
        elif operation in ("STORE_ATTR", "DELETE_ATTR"):
            reads.stored_attributes.add(name)
        elif operation == "IMPORT_NAME":
            reads.imports.add((name, instructions[position - 2].argval))
        elif operation == "MATCH_CLASS":
            reads.matches_classes = True
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            _scan(inner, reads, outer_names.intersection(inner.co_freevars))
        elif isinstance(inner, str):
            reads.texts.add(inner)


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
