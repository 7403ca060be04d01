"""A kind of workload for each kind of target."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sketch.ir.graph import Graph
from sketch.locks import no_fork
from sketch.tensor_info import TensorInfo

if TYPE_CHECKING:
    from sketch.workload import Workload


def workload_of(
    graph: Graph,
    inputs: Mapping[str, TensorInfo],
    outputs: Mapping[str, TensorInfo],
    recipe: Any,
    **options: Any,
) -> "Workload":
    """`options` are `dynamic`, `cached` and those of `compile`. It is pickled as `recipe`."""
    if options.get("target") != "opencl":
        with no_fork:
            from sketch.targets.on_cpu import NativeWorkload

        return NativeWorkload(graph, inputs, outputs, recipe, **options)
    with no_fork:
        from sketch.targets.on_opencl import DeviceWorkload

    own = {name: options[name] for name in ("fuse", "tune", "device") if name in options}
    return DeviceWorkload(graph, inputs, outputs, recipe, **own)
