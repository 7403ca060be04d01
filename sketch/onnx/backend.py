"""ONNX's Backend interface: `prepare(model).run([x])`.

A model is compiled when it is run, for the shapes and the shape-like operands that it is given.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.graph import Array
from sketch.locks import ForkSafeLock
from sketch.onnx.extra import require_onnx

try:
    import onnx
    from onnx.backend import base
except ImportError:
    require_onnx()
    raise

from sketch.onnx.files import Model, Source, load
from sketch.onnx.importer import import_model, raise_refusals
from sketch.onnx.inputs import OpenShapeError
from sketch.onnx.known import RunTimeValueError
from sketch.onnx.outline import Outline
from sketch.workload import Workload

_KEPT_WORKLOADS = 16


@dataclass(frozen=True)
class _Compiled:
    workload: Workload
    # The bytes of the inputs whose values are built into it.
    built_in: Mapping[str, bytes]

    def serves(self, feeds: Mapping[str, Array]) -> bool:
        return all(
            feeds[name].shape == info.shape for name, info in self.workload.inputs.items()
        ) and all(feeds[name].tobytes() == value for name, value in self.built_in.items())


class PreparedModel(base.BackendRep):
    def __init__(self, model: Model, options: Mapping[str, Any]) -> None:
        self._outline = Outline(model)
        verdicts = import_model(self._outline, None).verdicts
        settled_at_run = OpenShapeError | RunTimeValueError
        raise_refusals([each for each in verdicts if not isinstance(each.error, settled_at_run)])
        self._options = options
        self._results = base.namedtupledict("Outputs", list(self._outline.outputs))
        self._compiled: deque[_Compiled] = deque(maxlen=_KEPT_WORKLOADS)
        self._lock = ForkSafeLock()

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list, a dict by name or one array. The results index by position or name."""
        if kwargs:
            raise ValidationError(f"run takes no options, but got {sorted(kwargs)}")
        feeds = self._by_name(inputs)
        return self._results(*self._workload_for(feeds)(feeds).values())

    def _by_name(self, inputs: Any) -> dict[str, Array]:
        """An input that is ignored may be given or not."""
        names = list(self._outline.inputs)
        taken = [name for name in names if not self._outline.is_ignored(name)]
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) not in (len(names), len(taken)):
                raise ValidationError(f"the model's inputs are {names}, but got {len(listed)}")
            inputs = dict(zip(names if len(listed) == len(names) else taken, listed, strict=True))
        if not set(taken) <= set(inputs) <= set(names):
            raise ValidationError(f"the model's inputs are {names}, but got {list(inputs)}")
        return {name: _as_array(name, inputs[name]) for name in taken}

    def _workload_for(self, feeds: Mapping[str, Array]) -> Workload:
        with self._lock:
            for compiled in self._compiled:
                if compiled.serves(feeds):
                    return compiled.workload
            shapes = {name: array.shape for name, array in feeds.items()}
            importer = import_model(self._outline, shapes, feeds)
            workload = importer.finished_sketch().compile(**self._options)
            built_in = {name: feeds[name].tobytes() for name in importer.known.used_feeds}
            self._compiled.appendleft(_Compiled(workload, built_in))
            return workload


def _as_array(name: str, value: Any) -> Array:
    try:
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value)
        return np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValidationError(f"input {name!r} is not an array: {error}") from None


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return isinstance(device, str) and device.upper() in ("CPU", "CPU:0")

    @classmethod
    def is_compatible(cls, model: Source, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except ValidationError:
            return False
        return True

    @classmethod
    def prepare(cls, model: Source, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """`threads`, `fuse`, `tune` and `target` go to `compile`."""
        if not cls.supports_device(device):
            raise ValidationError(f"device {device!r} is not supported, only 'CPU'")
        # ONNX's test runner passes its tolerances to every backend.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        if unknown := sorted(set(options) - {"threads", "fuse", "tune", "target"}):
            raise ValidationError(f"{unknown} are not among threads, fuse, tune and target")
        return PreparedModel(load(model), options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each input that the node names."""
        names = list(filter(None, node.input))
        if len(inputs) != len(names):
            raise ValidationError(f"the node's inputs are {names}, but got {len(inputs)}")
        feeds = {name: _as_array(name, each) for name, each in zip(names, inputs, strict=True)}
        helper = onnx.helper
        types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in feeds.items()}
        given = [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()]
        wanted = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], "node", given, wanted)
        opset = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        return cls.prepare(model, device, **kwargs).run(feeds)


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
is_compatible = Backend.is_compatible
