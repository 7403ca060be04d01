"""Finds the printer for each value that a pass returns."""

from collections.abc import Iterable, Sequence

from sketch.ir import graph
from sketch.ir.graph import NO_ORIGIN, Graph, Node
from sketch.ir.printing.graphs import graph_lines, indented, routine_lines
from sketch.ir.printing.listing import ArrayNames, Listing, name_after
from sketch.ir.printing.pipelines import write_pipeline
from sketch.ir.printing.stages import write_formula, write_stage
from sketch.ir.routine import Routine
from sketch.ir.stages import Access, Apply, Formula, Pipeline, Plan, PlannedKernel, Stage

# What the arrays behind an anchor's second operand are called, where they are no weights.
_SECOND_OPERANDS: dict[type, str] = {
    graph.Interpolate: "coordinates",
    graph.Select: "bins",
    graph.Scatter: "places",
    graph.Compress: "mask",
    graph.Flood: "seeds",
}


def text_of(value: object, arrays: ArrayNames | None = None) -> str:
    """Returns a graph, routine, formula, stage, kernel or plan, or a list of them, as text."""
    if arrays is None:
        arrays = ArrayNames(value.inputs) if isinstance(value, Graph) else ArrayNames()
    return "\n".join(_lines(value, arrays))


def name_results(work: Iterable[Stage | Pipeline], arrays: ArrayNames) -> None:
    """Names each intermediate array after the op whose result it holds, and the weights."""
    for each in work:
        if isinstance(each, Pipeline):
            made = [(node.origin, store) for node, store in each.results.items()]
        else:
            for load in each.weights.loads:
                arrays.of(load.buffer, _SECOND_OPERANDS.get(type(each.anchors[0]), "weights"))
            if each.table is not None:
                arrays.of(each.table.buffer, "table")
            last = (NO_ORIGIN, *each.before, *each.after, *each.anchor_ops)[-1]
            results = zip(each.epilogue.results, each.stores, strict=True)
            terms = [(each.prologue.terms[at], store) for at, store in each.kept]
            terms += [(each.epilogue.terms[at], store) for at, store in results]
            made = [(x.origin if isinstance(x, Apply) else last, store) for x, store in terms]
            if each.count is not None:
                arrays.of(each.count.buffer, "label_count")
        for origin, store in made:
            arrays.of(store.buffer, f"{name_after(origin, 'copy')}_result")


def loops_of(work: Sequence[Stage | Pipeline], arrays: ArrayNames) -> Listing:
    """Returns the scalar loops that say what some stages or pipelines compute."""
    name_results(work, arrays)
    listing = Listing(arrays, [access for each in work for access in _accesses(each)])
    for each in work:
        if isinstance(each, Pipeline):
            write_pipeline(listing, each)
        else:
            write_stage(listing, each)
    return listing


def _accesses(work: Stage | Pipeline) -> list[Access]:
    return work.accesses if isinstance(work, Stage) else work.loads + work.stores


def _lines(value: object, arrays: ArrayNames) -> list[str]:
    match value:
        case Graph():
            return graph_lines(value, arrays)
        case Node():
            return _lines([value], arrays)
        case Routine():
            return routine_lines(value)
        case Formula():
            write_formula(listing := Listing(arrays, value.loads), value)
            return listing.lines
        case Stage():
            return loops_of([value], arrays).lines
        case PlannedKernel():
            return [*loops_of(value.work, arrays).lines, f"# ends: {value.reason}"]
        case Plan():
            return _lines(value.kernels, arrays)
        case list() if value and isinstance(value[0], Node):
            return graph_lines(Graph({}, {str(at): node for at, node in enumerate(value)}), arrays)
        case list() | tuple() if type(value) in (list, tuple):
            lines = []
            for number, item in enumerate(value, 1):
                lines += [_title(item, number), *indented(_lines(item, arrays))]
            return lines or ["nothing"]
    return str(value).splitlines()


def _title(item: object, number: int) -> str:
    if isinstance(item, Stage) or not isinstance(item, PlannedKernel):
        return f"{type(item).__name__.lower()} {number}:"
    algorithms = (x.algorithm if isinstance(x, Stage) else "pipeline" for x in item.work)
    return f"kernel {number} ({', '.join(algorithms)}):"
