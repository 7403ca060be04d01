"""Takes out of a rendered kernel what it does not use, and what its stages repeat.

A template can therefore write every helper, constant and parameter that any kernel of its family
might need. The compiler would discard the same things, so this is for the reader's sake alone.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set

from sketch.emit.definitions import (
    Definition,
    distinct_words,
    macros_in,
    runtime_macros,
    split,
    split_list,
    words_in,
)
from sketch.ir.index import Names

# For each name, the names that using it brings in.
Uses = Mapping[str, Set[str]]

# Leaving out a call of any other function might leave out a side effect.
_PURE = ("lesser", "greater", "end_of")
# A line that defines one local constant, with no side effect.
_LOCAL_CONSTANT = re.compile(
    rf"\nconst [\w *]*?(\w+) = (?!.*(?: = |\+\+|\b(?!{'|'.join(_PURE)})\w+\()).*;(?=\n)"
)
# The first arguments of a macro, up to any parenthesis within them.
_MACRO_ARGUMENTS = re.compile(r"[A-Z]\(([^()]*[,)])")
_COUNTER = re.compile(r"for \(\w+ (\w+) = ")
# What an argument is made of, besides constants, types and members.
_OPERAND = re.compile(r"(?<![.\w])(?<!->)(?!struct )(?<!struct )[a-z]\w*|\w+(?=\()|\+\+")


def pruned(source: str, headers: str = "", scopes: Sequence[str] = ()) -> str:
    """Returns `source` with only the definitions and parameters that its entry points need.

    `headers` is the folder of `runtime/` that it builds on. `scopes` are the prefixes of its
    stages' own names: what several stages define alike is defined once, as `shared_...`.
    """
    macros = runtime_macros(headers) | macros_in(source)
    definitions = _used(split(source), macros)
    if len(scopes) > 1:
        definitions = _merged(definitions, scopes)
        macros |= macros_in("\n".join(each.text for each in definitions))
    counts = Counter(each.name for each in definitions)
    # A function comes before its callers, so one sweep reaches them all.
    for each in definitions:
        if each.text.startswith("INLINE") and counts[each.name] == 1:
            _drop_parameters(each, definitions, macros)
    return "".join(map(str, _used(definitions, macros)))


def _reached(names: Iterable[str], uses: Uses) -> set[str]:
    """Returns `names`, and all that they use directly or through others."""
    reached = set(names)
    new = reached
    while new := set().union(*(uses[name] for name in new & uses.keys())) - reached:
        reached |= new
    return reached


def _used(definitions: Sequence[Definition], macros: Uses) -> list[Definition]:
    """Returns the definitions, with a gap for each that no entry point reaches."""
    uses, is_for_header = dict(macros), False
    for each in reversed(definitions):
        # The macros just ahead of an #include are that header's settings.
        is_setting = is_for_header and each.text.startswith("#")
        is_for_header = is_setting or each.text.startswith("#include")
        name = "" if is_setting else each.name
        uses[name] = each.words | uses[name] if name in uses else each.words
    reached = _reached([""], uses)
    return [each if each.name in reached else each.gap() for each in definitions]


def _merged(definitions: Sequence[Definition], scopes: Sequence[str]) -> list[Definition]:
    """Returns the definitions, with a gap for each that repeats one of an earlier stage."""
    scoped = re.compile(rf"(?<![\w.>])(?:{'|'.join([*scopes, *map(str.upper, scopes)])})(\w+)")
    # The name of each repeat, and the name of the definition that it repeats.
    originals: dict[str, str] = {}
    seen: dict[str, str] = {}
    kept = []
    for each in definitions:

        def neutral(name: re.Match[str], own: str = each.name) -> str:
            return f"${name[1]}" if name[0] == own else originals.get(name[0], name[0])

        first = each.name
        if scoped.match(each.name):
            first = seen.setdefault(scoped.sub(neutral, each.text), each.name)
        if first != each.name:
            originals[each.name] = first
        kept.append(each.gap() if each.name in originals else each)
    names, shared = Names(), set(originals.values())

    def renamed(name: re.Match[str]) -> str:
        original = originals.get(name[0], name[0])
        if original not in shared:
            return original
        return names.of(("SHARED_" if name[1].isupper() else "shared_") + name[1], original)

    mentioned = shared.union(originals)
    for each in kept:
        if not mentioned.isdisjoint(each.words):
            each.text, each.name = scoped.sub(renamed, each.text), scoped.sub(renamed, each.name)
    return kept


def _drop_parameters(function: Definition, definitions: Sequence[Definition], macros: Uses) -> None:
    """Takes the parameters that `function` does not use out of it, and out of its calls."""
    name = function.name
    parameters, body = _parameters(function.text, name)
    unused = {at for at, each in enumerate(parameters) if each not in body}
    if unused:
        used = _reached(body, macros)
        unused = {at for at in unused if parameters[at] not in used}
    if not unused or parameters == ["void"]:
        return
    callers = [x for x in definitions if name in x.text and name in x.words and x is not function]
    for caller in callers:
        # A macro that is handed the function may call it in any way.
        if name in _handed_to_macros(caller.text):
            return
        may_go = _may_go_unread(caller.text)
        for start in _calls(caller.text, name):
            arguments = split_list(caller.text, start)[0]
            if len(arguments) != len(parameters):
                return
            unused = {at for at in unused if may_go.issuperset(_OPERAND.findall(arguments[at]))}
    for each in [function, *callers] if unused else []:
        for start in reversed(_calls(each.text, name)):
            arguments, end = split_list(each.text, start)
            left = ", ".join(argument for at, argument in enumerate(arguments) if at not in unused)
            empty = "void" if each is function else ""
            each.text = each.text[:start] + (left or empty) + each.text[end:]
        each.text = _without_unread_constants(each.text, macros)


def _calls(code: str, name: str) -> list[int]:
    """Returns where the arguments start, in each call or definition of the function `name`."""
    starts, at = [], 0
    while (at := code.find(f"{name}(", at + 1)) > 0:
        if not (code[at - 1].isalnum() or code[at - 1] == "_"):
            starts.append(at + len(name) + 1)
    return starts


# Kernels of one family have many functions in common.
@functools.lru_cache(1024)
def _parameters(function: str, name: str) -> tuple[list[str], frozenset[str]]:
    """Returns the names of a function's parameters, and the words of its body."""
    declarations, end = split_list(function, _calls(function, name)[0])
    names = [words_in(each.partition("[")[0])[-1] for each in declarations]
    return names, frozenset(words_in(function[end:]))


@functools.lru_cache(1024)
def _handed_to_macros(caller: str) -> frozenset[str]:
    """Returns the words in the first arguments of the macros that a function uses."""
    return frozenset(words_in("\n".join(_MACRO_ARGUMENTS.findall(caller))))


@functools.lru_cache(1024)
def _may_go_unread(caller: str) -> set[str]:
    """Returns the names that a function can stop passing on, and leave no dead code."""
    signature = words_in(caller.partition("{")[0])
    return {*signature, *_LOCAL_CONSTANT.findall(caller), *_COUNTER.findall(caller), *_PURE}


def _without_unread_constants(function: str, macros: Uses) -> str:
    """Returns `function` less the local constants that nothing reads any more."""
    # A constant can be read only after its line, so the later ones go first.
    for line in reversed([*_LOCAL_CONSTANT.finditer(function)]):
        rest = function[line.end() :]
        words = distinct_words(rest)
        if line[1] not in words and line[1] not in _reached(words, macros):
            function = function[: line.start()] + rest
    return function
