"""Builds the Dask graph, and compiles and runs each block where its task lands."""

import hashlib
import inspect
import itertools
import operator
import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sketch.control.unrolling import unrolled
from sketch.dask import cuts
from sketch.dask.blocks import OutputBlock, Whole
from sketch.errors import SketchError, ValidationError, refusals_led_by
from sketch.imaging.filter import Filter
from sketch.imaging.windows import filters as window_filters
from sketch.ir import graph
from sketch.ir.graph import Array
from sketch.ir.regions import Region, overlaps, shape_of
from sketch.plan.checks import those_that_may_fail, unread_checks
from sketch.recording import MAX_STEPS, WorkloadSketch, graph_of, storable
from sketch.targets import budget, workload_of
from sketch.targets.budget import Footprint, footprint_of_workload
from sketch.tensor_info import TensorInfo
from sketch.tracing import JitFunction, jit
from sketch.tracing.signatures import Path, as_array, map_leaves
from sketch.workload import Workload

try:
    import dask.array
    from dask.base import tokenize
    from dask.highlevelgraph import HighLevelGraph
except ImportError as error:
    raise SketchError(
        f"sketch.dask needs Dask ({error}); install it with pip install 'workload-sketch[dask]'"
    ) from None

# Dask's functions carry no annotations.
_da: Any = dask.array


@dataclass(frozen=True, eq=False)
class _BlockJob:
    """What every block of a call shares. The sketch travels as its public ops."""

    sketch: WorkloadSketch
    options: dict[str, Any]
    token: str


# Each output of the jobs in this process. Kept out of the job, which may be pickled again.
_wholes: WeakKeyDictionary[_BlockJob, dict[str | int, Whole]] = WeakKeyDictionary()


def apply(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Returns `function(*arguments, **keywords)` as lazy Dask arrays.

    function: a jit function, a plain one or a filter of `sketch.ndimage`. It must have no break.

    The function is traced once, at the shapes of the whole arrays, and each chunk of the result
    reads just the part of them that its windows reach. Chunks may be uneven, or smaller than a
    window. Where a window would span more than 16 chunks, the result's chunks are joined. An op
    that needs the whole of a chunked axis raises a ValidationError.
    Each task uses one thread, unless the function was given `threads`.
    """
    if isinstance(function, Filter):
        arguments, keywords = (), function.with_plain_settings(arguments, keywords)
    elif any(function is each for each in window_filters.FUNCTIONS):
        # Any other array, such as a footprint, has to stay a constant.
        named = inspect.signature(function).bind(*arguments, **keywords).arguments
        arguments, keywords = (named.pop("input"),), {}
        function = partial(function, **named)
    jitted = function if isinstance(function, JitFunction) else jit(function)
    arrays: list[Any] = []

    def described(leaf: Any, path: Path) -> Any:
        if not isinstance(leaf, dask.array.Array):
            if (array := as_array(leaf)) is None:
                return leaf
            leaf = _da.from_array(array, chunks=-1)
        if np.isnan(leaf.size):
            raise ValidationError(
                f"dask.apply: an array of shape {leaf.shape} has chunks of unknown size; "
                "call .compute_chunk_sizes() on it first"
            )
        arrays.append(leaf)
        return TensorInfo(leaf.shape, leaf.dtype)

    trace = jitted.trace_of(map_leaves(described, (arguments, keywords)))
    if trace.written:
        raise ValidationError(
            "dask.apply: a Dask array cannot be changed in place; "
            "leave inplace=True out, and return the changed array"
        )
    whole = _straight_graph_of(trace.sketch)
    given = {
        node: tuple(tuple(itertools.accumulate(sizes)) for sizes in array.chunks)
        for node, array in zip(whole.inputs.values(), arrays, strict=True)
    }
    carried = cuts.carry(given, _roots(whole).values())
    options = {
        **storable(jitted.compile_options),
        "threads": jitted.compile_options["threads"] or 1,
    }
    options["dynamic"] = not options["tune"] if jitted.dynamic is None else jitted.dynamic
    token = hashlib.sha256(pickle.dumps((trace.sketch, options))).hexdigest()[:32]
    job = _BlockJob(trace.sketch, options, token)
    results = [_output(job, key, x, carried[x], arrays) for key, x in _roots(whole).items()]
    results, checks = results[: len(whole.outputs)], results[len(whole.outputs) :]
    return trace.assemble(_after(results, checks) if checks else results)


def _straight_graph_of(sketch: WorkloadSketch) -> graph.Graph:
    """A chunk's halo grows with every turn of a loop, so each turn is written out."""
    with refusals_led_by("dask.apply:"):
        return unrolled(graph_of(sketch), MAX_STEPS)


def _roots(whole: graph.Graph) -> dict[str | int, graph.Node]:
    """The outputs by name, and then by number the checks that their blocks may not run in full."""
    skipping = graph.Slice | graph.Take | graph.Window | graph.Resample | graph.Contraction
    skipping |= graph.Interpolate
    checks = unread_checks(whole, lambda node: not isinstance(node.primitive, skipping))
    return dict([*whole.outputs.items(), *enumerate(those_that_may_fail(checks))])


def _after(results: Sequence[Any], checks: Sequence[Any]) -> list[Any]:
    """The results, each chunk of which is given only once all the checks have passed."""
    passed = _da.stack([check.any() for check in checks]).any()
    return [_da.map_blocks(_first, x, passed, dtype=x.dtype, meta=x._meta) for x in results]


def _first(chunk: Array, passed: object) -> Array:
    return chunk


def _output(
    job: _BlockJob, output: str | int, node: graph.Node, cut: cuts.Cuts, arrays: Sequence[Any]
) -> Any:
    whole = Whole(node)
    primitives = (each.primitive for each in whole.order)
    used = {x.index: arrays[x.index] for x in primitives if isinstance(x, graph.Input)}
    name = f"sketch-{tokenize(job.token, output, *used.values())}"
    spans = [
        [range(*ends) for ends in itertools.pairwise((0, *positions, length))]
        for positions, length in zip(cut, node.shape, strict=True)
    ]
    edges = {
        number: [[0, *itertools.accumulate(sizes)] for sizes in array.chunks]
        for number, array in used.items()
    }
    job_key = f"sketch-job-{job.token}"
    tasks: dict[Any, Any] = {job_key: job}
    for index in np.ndindex(*map(len, spans)):
        region = tuple(on_axis[position] for on_axis, position in zip(spans, index, strict=True))
        gathered = []
        for slot, (number, needed) in enumerate(OutputBlock(whole, region).reads):
            array, places, keys = arrays[number], [], []
            for chunk, inside_chunk, inside_block in _overlaps(edges[number], needed):
                # A task of its own, so that only the halo crosses between workers.
                keys.append((f"piece-{name}", *index, slot, *chunk))
                tasks[keys[-1]] = (operator.itemgetter(inside_chunk), (array.name, *chunk))
                places.append(inside_block)
            gathered.append((partial(_gather, shape_of(needed), array.dtype, places), keys))
        tasks[name, *index] = (partial(_run_block, output, region), job_key, gathered)
    layers = HighLevelGraph.from_collections(name, tasks, dependencies=list(used.values()))
    chunks = tuple(tuple(map(len, on_axis)) for on_axis in spans)
    return _da.Array(layers, name, chunks, meta=np.empty((0,) * len(chunks), node.dtype))


def _overlaps(edges: Sequence[Sequence[int]], region: Region) -> list[tuple[Any, Any, Any]]:
    """Each chunk that meets `region`: its index, and the overlap as slices of it and of that."""
    per_axis = map(overlaps, edges, region)
    return [
        (tuple(a[0] for a in axes), tuple(a[1] for a in axes), tuple(a[2] for a in axes))
        for axes in itertools.product(*per_axis)
    ]


def _gather(shape: graph.Shape, dtype: graph.DType, places: list[Any], pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    block = np.empty(shape, dtype)
    for place, piece in zip(places, pieces, strict=True):
        if np.ma.is_masked(piece):
            raise ValidationError("dask.apply: a chunk has masked elements; fill them first")
        block[place] = piece
    return block


def _run_block(output: str | int, region: Region, job: _BlockJob, inputs: list[Array]) -> Any:
    wholes = _wholes.setdefault(job, {})
    if not wholes:
        wholes.update(
            {key: Whole(node) for key, node in _roots(_straight_graph_of(job.sketch)).items()}
        )
    block = OutputBlock(wholes[output], region).graph()
    key = job.token, output, _structure(block, wholes[output].constants)

    def build() -> tuple[Workload, Footprint]:
        sides = (block.inputs, block.outputs)
        infos = [{name: TensorInfo(n.shape, n.dtype) for name, n in s.items()} for s in sides]
        workload = workload_of(block, infos[0], infos[1], None, **job.options, cached=True)
        return workload, footprint_of_workload(workload, block)

    # Most blocks have the same structure, and so share a workload.
    return budget.shared_cache.get(key, build)(*inputs)


def _structure(block: graph.Graph, uncut: Mapping[graph.Constant, int]) -> Hashable:
    """Equal for two blocks of one output exactly when one workload can compute both."""
    places: dict[graph.Node, int] = {}
    described = []
    for node in graph.topological_order(block.outputs.values()):
        primitive: Hashable = node.primitive
        if isinstance(primitive, graph.Constant):
            is_uncut = primitive in uncut
            primitive = uncut[primitive] if is_uncut else _digest(primitive.value)
        places[node] = len(places)
        described.append((primitive, node.shape, node.dtype, *map(places.get, node.operands)))
    return tuple(described)


def _digest(array: Array) -> bytes:
    return hashlib.sha256(array.tobytes()).digest()
