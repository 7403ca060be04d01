"""Shows the program after each of the compiler's passes, for `explain(detail=True)`."""

from collections.abc import Callable

from sketch.ir.graph import Graph
from sketch.ir.log import Log
from sketch.ir.printing.listing import ArrayNames
from sketch.ir.printing.values import text_of
from sketch.ir.routine import Routine
from sketch.plan.partition import Segment


def passes_text(graph: Graph, plan: Callable[[Log], object]) -> str:
    """Returns the recorded graph, and the result of each pass that `plan` reports to its log."""
    sections: list[tuple[str, str]] = []
    names = [list(graph.inputs), list(graph.outputs)]

    def log(name: str, value: object) -> None:
        if isinstance(value, Routine):
            # What follows is planned graph by graph, each with inputs and outputs of its own.
            names[:] = [], []
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], Segment):
            sections.append((name, "one segment, and no pipeline"))
        else:
            sections.append((name, text_of(value, ArrayNames(*names))))

    log("recording", graph)
    plan(log)
    lines, earlier = [], ""
    for name, text in sections:
        lines.append(
            f"== after {name}: no change" if text == earlier else f"== after {name}\n{text}"
        )
        earlier = text
    return "\n\n".join(lines)
