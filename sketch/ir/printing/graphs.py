"""Writes a graph with a line for each node, and a routine with one for each instruction."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from sketch.ir import graph, routine
from sketch.ir.graph import Graph, Node
from sketch.ir.index import Names
from sketch.ir.printing.listing import ArrayNames, name_after, number_text, tensor_text
from sketch.ir.stages import Buffer

_SHOWN_ITEMS = 8


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def graph_lines(whole: Graph, arrays: ArrayNames) -> list[str]:
    """Returns lines such as `relu: float32[8, 64] = maximum(x, 0)`, and then what is returned."""
    names, texts, lines = Names(), dict[Node, str](), []
    for node in graph.topological_order(whole.roots):
        primitive, operands = node.primitive, [texts[x] for x in node.operands]
        if isinstance(primitive, graph.Constant) and not node.shape:
            texts[node] = number_text(primitive.value.flat[0]).code
            continue
        stem = name_after(node.origin, type(primitive).__name__.lower())
        match primitive:
            case graph.Input(index):
                stem, value = (
                    arrays.of(Buffer("input", node.dtype, node.size, index)),
                    f"input {index}",
                )
            case graph.Constant():
                stem, value = "constant", "constant"
            case graph.Map(function):
                value = f"{function}({', '.join(operands)})"
            case _:
                settings = list(_settings(node))
                value = f"{type(primitive).__name__}({', '.join([*operands, *settings])})"
        texts[node] = names.of(stem, node)
        if isinstance(primitive, graph.Loop):
            lines += [
                f"{texts[node]} = {value}:",
                *indented(graph_lines(primitive.body, ArrayNames())),
            ]
        else:
            lines.append(f"{texts[node]}: {tensor_text(node.shape, node.dtype)} = {value}")
    if whole.checks:
        lines.append(f"check {', '.join(texts[x] for x in whole.checks)}")
    return [*lines, f"return {', '.join(texts[x] for x in whole.outputs.values())}"]


def _settings(node: Node) -> Iterator[str]:
    """Yields the fields of a node's primitive that are not at their defaults."""
    primitive = node.primitive
    if isinstance(primitive, graph.Pad) and primitive.fill:
        yield from _fields(dataclasses.replace(primitive, fill=b""))
        yield f"fill={np.frombuffer(primitive.fill, node.dtype)[0]}"
        return
    yield from _fields(primitive)
    if isinstance(primitive, graph.Stencil):
        yield f"taps={primitive.taps}"


def _fields(value: object) -> Iterator[str]:
    assert dataclasses.is_dataclass(value)
    for field in dataclasses.fields(value):
        if field.repr and (held := getattr(value, field.name)) != field.default:
            yield f"{field.name}={_setting(held)}"


def _setting(value: object) -> str:
    if dataclasses.is_dataclass(value):
        return f"{type(value).__name__}({', '.join(_fields(value))})"
    if isinstance(value, tuple):
        items = [
            *map(_setting, value[:_SHOWN_ITEMS]),
            *(["..."] if len(value) > _SHOWN_ITEMS else []),
        ]
        return f"({', '.join(items)}{',' * (len(items) == 1)})"
    return str(value)


def routine_lines(whole: routine.Routine) -> list[str]:
    """Returns the instructions, with each loop's indented and each graph under its own."""
    numbers: dict[str, dict[object, int]] = defaultdict(
        lambda: defaultdict(itertools.count().__next__)
    )

    def name(place: routine.Place) -> str:
        if isinstance(place, routine.Counter):
            return f"turn{place.depth}"
        if isinstance(place, Buffer) and place.space in ("input", "output"):
            return f"{place.space}{place.index}"
        kind = place.space if isinstance(place, Buffer) else "pointer"
        return f"{kind}{numbers[kind][place]}"

    lines: list[str] = []
    depth = 0
    for action, places, _ in whole.instructions:
        names, own = list(map(name, places)), list[str]()
        match action:
            case routine.Repeat(turns):
                own = [f"for {names[0]} in range({turns}):"]
            case routine.Compute(straight):
                count = len(straight.inputs)
                inputs, outputs = ", ".join(names[:count]), ", ".join(names[count:])
                own = [f"compute {outputs} from {inputs or 'nothing'}:"]
                own += indented(graph_lines(straight, ArrayNames(names[:count])))
            case routine.Swap():
                own = [f"swap {names[0]} and {names[1]}"]
            case routine.Point(offset, moves):
                steps = [f"{x} * {move.stride}" for x, move in zip(names[2:], moves, strict=True)]
                own = [
                    " + ".join([f"{names[0]} = {names[1]} + {offset}", *steps]).replace(" + 0", "")
                ]
            case routine.Copy(nbytes, axes):
                size = " x ".join(map(str, [*(axis.length for axis in axes), nbytes]))
                own = [f"copy {size} bytes from {names[1]} to {names[0]}"]
        lines += ["    " * depth + line for line in own]
        depth += isinstance(action, routine.Repeat) - isinstance(action, routine.End)
    return lines
