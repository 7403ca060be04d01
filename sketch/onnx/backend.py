"""Implements ONNX's Backend interface: `prepare(model).run([x])`, or `run_model(model, [x])`.

A model is compiled when it is run, for its inputs' shapes and for any values that decide a shape.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.graph import Array
from sketch.onnx.extra import require_onnx

try:
    import onnx
    from onnx.backend import base
except ImportError:
    require_onnx()
    raise

from sketch.onnx.loaded import LoadedModel
from sketch.onnx.sources import ModelFiles, Source

_OPTIONS = ("dynamic", "threads", "fuse", "tune", "target")


class PreparedModel(base.BackendRep):
    """Holds a model that has been checked and is ready to run. `prepare` returns one."""

    def __init__(self, model: LoadedModel) -> None:
        model.check()
        self._model = model
        self._results = base.namedtupledict("Outputs", model.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Returns the outputs, by position or name, for a list, a dict or one array of inputs."""
        if kwargs:
            raise ValidationError(f"run takes no options, but got {sorted(kwargs)}")
        listed = inputs if isinstance(inputs, list | tuple) else [inputs]
        given, taken = self._model.by_name(listed), self._model.input_names
        feeds = {name: _as_array(name, given[name]) for name in taken if name in given}
        return self._results(*self._model(feeds).values())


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
        """Returns whether `device` names the CPU, which is the backend's only device."""
        return isinstance(device, str) and device.upper() in ("CPU", "CPU:0")

    @classmethod
    def is_compatible(cls, model: Source, device: str = "CPU", **kwargs: Any) -> bool:
        """Returns whether `prepare` accepts the model with these options."""
        try:
            cls.prepare(model, device, **kwargs)
        except ValidationError:
            return False
        return True

    @classmethod
    def prepare(cls, model: Source, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Returns a `PreparedModel`, or raises a ValidationError if the model cannot run.

        The options are `dynamic`, `threads`, `fuse`, `tune` and `target`, as in `sketch.onnx.load`.
        """
        if not cls.supports_device(device):
            raise ValidationError(f"device {device!r} is not supported, only 'CPU'")
        # ONNX's test runner passes its tolerances to every backend.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        if unknown := sorted(set(options) - set(_OPTIONS)):
            raise ValidationError(f"{unknown} are not among {', '.join(_OPTIONS)}")
        return PreparedModel(LoadedModel(ModelFiles(model), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Returns the outputs of one node, given an array for each input that it names.

        The options are `opset_version` and those of `prepare`. `outputs_info` is ignored.
        """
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
